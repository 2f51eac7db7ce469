"""Run a program unchanged, with our kernels beneath PyTorch, Paddle and ONNX Runtime in all its processes."""

import argparse
import contextlib
import json
import os
import signal
import sys
import tempfile
from pathlib import Path

from ._launcher import compare, program, summary
from ._launcher.model import Model
from ._launcher.program import Refusal

EXAMPLES = """examples:
  python -m libkernels train.py --epochs 3
  python -m libkernels yolo predict source=bus.jpg
  python -m libkernels --compare train.py --epochs 1
  python -m libkernels --compare model.onnx --size width=100-800"""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m libkernels",
        usage="%(prog)s [options] (script | command | -m module | -c code) [arguments]\n"
        "       %(prog)s --compare model.onnx [options]",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--allow-winograd", action="store_true", help="faster dense layers, with less accuracy")
    add("--cuda", action="store_true", help="take PyTorch's CUDA tensors too")
    add("--no-keep-memory", dest="keep_memory", action="store_false", help="give freed memory back at once")
    add("-m", dest="way", action="store_const", const="-m", help="run a module, as python -m does")
    add("-c", dest="way", action="store_const", const="-c", help="run a string, as python -c does")
    add("words", nargs=argparse.PARSER, metavar="program", help="a script or a command, and its arguments")
    add = parser.add_argument_group("comparing").add_argument
    add("--compare", action="store_true", help="time it without us, with us and with Winograd")
    add("--rounds", type=int, metavar="N", help="how often each of the three is run (default: 3)")
    add("--json", action="store_true", help="print the result as JSON")
    add(
        "--size",
        action="append",
        metavar="NAME=SIZES",
        help="the sizes of a model's input, or of a named axis",
    )
    add(
        "--inputs", metavar="FILE", help="an .npz file with some of a model's inputs, in place of random ones"
    )
    return parser


def is_model(arguments: argparse.Namespace) -> bool:
    path = Path(arguments.words[0])
    if arguments.way or not os.path.isfile(path):
        return False
    if path.suffix.lower() in (".onnx", ".ort"):
        return True
    return bool(arguments.compare and path.suffix and not program.is_program(path))


def read_arguments() -> argparse.Namespace:
    parser = make_parser()
    arguments = parser.parse_args()
    # argparse would drop a "--" among the program's own arguments.
    arguments.words = sys.argv[-len(arguments.words) :]
    if arguments.words[0] == "--" and arguments.words[1:]:
        del arguments.words[0]
    arguments.is_model = is_model(arguments)
    if arguments.is_model:  # what follows it can only be meant for us
        model, *rest = arguments.words
        parser.parse_args([*rest, model], arguments)
        if arguments.words != [model]:
            parser.error(f"{arguments.words[0]!r} follows the model, and is no option")
        if not arguments.compare:
            parser.error(f"{model!r} is a model and no program; --compare times it")
    given = [
        name for name in ("rounds", "json", "size", "inputs") if vars(arguments)[name] not in (None, False)
    ]
    if given and not arguments.compare:
        parser.error(f"--{given[0]} needs --compare")
    if (arguments.size or arguments.inputs) and not arguments.is_model and os.path.exists(arguments.words[0]):
        parser.error("--size and --inputs are for a model, and this is a program")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def command_of(arguments: argparse.Namespace) -> list[str]:
    words = arguments.words
    return [*program.python(), arguments.way, *words] if arguments.way else program.command_for(words)


def launch(arguments: argparse.Namespace) -> int:
    settings = program.Settings(arguments.allow_winograd, arguments.cuda, arguments.keep_memory)
    outcome = program.run(command_of(arguments), settings)
    with contextlib.suppress(OSError):  # a closed terminal must not change the status
        print(summary.closing_summary(outcome.times), file=sys.stderr)
        if outcome.status != 0:
            print(
                f"libkernels: the program ended with {program.describe_failure(outcome.status)}.",
                file=sys.stderr,
            )
    return outcome.status


def run_comparison(arguments: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="libkernels-") as folder:
        subject: compare.Subject
        if arguments.is_model:
            subject = Model(arguments.words[0], arguments.size or [], arguments.inputs, Path(folder))
        else:
            words = [arguments.way, *arguments.words] if arguments.way else arguments.words
            subject = compare.Program(words, command_of(arguments), Path(folder))
        settings = program.Settings(False, arguments.cuda, arguments.keep_memory)
        result = compare.compare(subject, settings, arguments.rounds or 3)
    print(json.dumps(result, indent=2) if arguments.json else compare.as_text(result), flush=True)
    return 0


def main() -> None:
    arguments = read_arguments()
    try:
        status = run_comparison(arguments) if arguments.compare else launch(arguments)
    except Refusal as refusal:
        print("libkernels:", *map(summary.printable, str(refusal).splitlines()[:1]), file=sys.stderr)
        for line in str(refusal).splitlines()[1:]:
            print(summary.printable(line), file=sys.stderr)
        status = refusal.status
    except KeyboardInterrupt:
        status = -signal.SIGINT
    program.exit_as(status)


if __name__ == "__main__":
    main()
