"""Runs a script or a module as the `python` command does.

`runpy`'s public functions lend the program a `__main__` and take it back when its last line has run. But its
threads, process pools and exit handlers still need that module, to pickle its classes and functions.
"""

import builtins
import importlib.machinery
import os
import pkgutil
import runpy
import sys
from types import ModuleType, TracebackType

_launcher = sys.modules["__main__"]  # which must outlive its place in sys.modules


def run(program: str, is_module: bool) -> None:
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    try:
        if is_module:
            runpy._run_module_as_main(program)  # type: ignore[attr-defined]
        else:
            _run_path(os.path.join(os.getcwd(), program), main)
    except SystemExit:
        raise
    except BaseException as error:
        _hide_our_frames(error)
        raise


def _run_path(path: str, main: ModuleType) -> None:
    # Unless told not to, Python has put the current folder first, for `-m libkernels`.
    is_safe = getattr(sys.flags, "safe_path", sys.flags.isolated)
    if pkgutil.get_importer(path) is not None:  # a folder or a zip file
        sys.path[: 0 if is_safe else 1] = [path]
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        return
    if not is_safe:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    if path.endswith(".pyc"):
        compiled = importlib.machinery.SourcelessFileLoader("__main__", path)
        main.__loader__, code = compiled, compiled.get_code("__main__")
    else:
        source = importlib.machinery.SourceFileLoader("__main__", path)
        main.__loader__, code = source, compile(source.get_data(path), path, "exec", dont_inherit=True)
    assert code is not None
    vars(main).update(__file__=path, __cached__=None)
    exec(code, vars(main))


def _hide_our_frames(raised: BaseException) -> None:
    """Have the interpreter print only the program's part of this exception's traceback."""
    frames = raised.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    report = sys.excepthook

    def report_from_the_program(
        kind: type[BaseException], error: BaseException, _: TracebackType | None
    ) -> None:
        sys.excepthook = report
        report(kind, error.with_traceback(frames), frames)

    sys.excepthook = report_from_the_program
