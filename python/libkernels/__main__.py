"""Run a script unchanged, with our kernels enabled in each framework that it imports."""

import argparse
import atexit
import os
import sys
from pathlib import Path

from . import _on_import, _program


def print_stats(enabler: _on_import.Enabler, process: int) -> None:
    if os.getpid() != process:
        return
    for host, adapter in enabler.enabled.items():
        print(f"libkernels in {_on_import.HOSTS[host]}:\n{adapter.stats()}", file=sys.stderr)
    if not enabler.enabled:
        print(f"libkernels: the program did not import {' or '.join(_on_import.HOSTS)}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m libkernels", description=__doc__)
    parser.add_argument("--allow-winograd", action="store_true", help="faster 3x3 layers, with less accuracy")
    parser.add_argument("--cuda", action="store_true", help="take PyTorch's CUDA tensors too")
    parser.add_argument(
        "--no-keep-memory",
        dest="keep_memory",
        action="store_false",
        help="give freed memory back to the system",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    parser.add_argument("program", nargs=argparse.PARSER, metavar="script", help="and its own arguments")
    arguments = parser.parse_args()
    program = arguments.program[0]
    if not arguments.is_module and not Path(program).exists():
        parser.error(f"there is no file {program!r}")

    enabler = _on_import.installed(arguments.allow_winograd, arguments.cuda, arguments.keep_memory)
    atexit.register(print_stats, enabler, os.getpid())
    sys.argv = sys.argv[-len(arguments.program) :]
    _program.run(program, arguments.is_module)


if __name__ == "__main__":
    main()
