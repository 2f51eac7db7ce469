"""Starts a program as a child process, with our kernels or without, and waits for it."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .summary import Times

_HOOK = Path(__file__).with_name("hook")
_PYTHON_FILES = (".py", ".pyc", ".pyz", ".zip")
_FORWARDED = {
    getattr(signal, f"SIG{name}") for name in ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "WINCH")
}


class Refusal(Exception):
    """What the user asked for cannot be done. The launcher prints the message, and exits with `status`."""

    def __init__(self, message: str, status: int = 2) -> None:
        super().__init__(message)
        self.status = status


class Settings(NamedTuple):
    """The arguments of each adapter's `enable`."""

    allow_winograd: bool
    cuda: bool
    keep_memory: bool


class Outcome(NamedTuple):
    status: int  # as Popen.returncode: negative for a signal
    seconds: float
    peak_bytes: int  # the resident memory of its largest process
    times: Times


def python() -> list[str]:
    """This interpreter with its options. It must read PYTHONPATH, so `run` does the work of -E."""
    options: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    if sys.flags.isolated:
        options += ["-s", "-P"] if sys.version_info >= (3, 11) else ["-s"]
    if getattr(sys.__stdout__, "write_through", False):
        options.append("-u")
    return [sys.executable, *(option for option in options if option not in ("-E", "-I"))]


def is_program(path: Path) -> bool:
    """Whether a file is a script or an executable, and so no model."""
    return path.suffix in _PYTHON_FILES or _start_of(path).startswith((b"#!", b"\x7fELF"))


def command_for(words: Sequence[str]) -> list[str]:
    """The first word is a script, or else a command on PATH."""
    path = Path(words[0])
    if os.path.isfile(path):
        start = _start_of(path).partition(b"\n")[0]
        runs_itself = start.startswith(b"\x7fELF") or (start.startswith(b"#!") and b"python" not in start)
        if runs_itself and path.suffix not in _PYTHON_FILES:
            return [str(path.absolute()), *words[1:]]
    elif not os.path.exists(path) or (path.is_dir() and not any(path.glob("__main__.py*"))):
        # An environment's commands are found even if it has not been activated.
        folders = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
        if found := shutil.which(words[0], path=folders):
            return [found, *words[1:]]
        if os.path.isdir(path):
            raise Refusal(f"the folder {words[0]!r} has no __main__.py")
        whole = next(
            (it for end in range(len(words), 1, -1) if os.path.exists(it := " ".join(words[:end]))), ""
        )
        advice = f"; to run {whole!r}, put it in quotes" if whole else ", and no command of that name on PATH"
        raise Refusal(f"there is no file {words[0]!r}{advice}")
    return [*python(), *words]


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(256)
    except OSError as error:
        raise Refusal(f"cannot read {str(path)!r}: {error.strerror}") from None


def run(command: Sequence[str], settings: Settings | None, **streams: Any) -> Outcome:
    """Without settings, it runs without us. `streams` go to Popen."""
    with tempfile.TemporaryDirectory(prefix="libkernels-", ignore_cleanup_errors=True) as folder:
        start = time.perf_counter()
        status, peak_bytes = _run_to_its_end(command, _environment(settings, folder), streams)
        seconds = time.perf_counter() - start
        records = [json.loads(path.read_bytes()) for path in Path(folder).glob("*.json")]
    return Outcome(status, seconds, peak_bytes, Times.of(records))


def _environment(settings: Settings | None, folder: str) -> dict[str, str]:
    variables = {
        name: value
        for name, value in os.environ.items()
        if name != "KERNELS_LAUNCHER" and not (sys.flags.ignore_environment and name.startswith("PYTHON"))
    }
    if settings is None:
        return variables
    if os.pathsep in str(_HOOK):
        raise Refusal(
            f"libkernels is installed in {str(_HOOK.parents[1])!r}, and PYTHONPATH cannot hold its colon"
        )
    return variables | {
        "KERNELS_LAUNCHER": json.dumps(settings._asdict() | {"folder": folder}),
        "KERNELS_TIMES": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_HOOK), variables.get("PYTHONPATH")])),
    }


def _run_to_its_end(command: Sequence[str], variables: dict[str, str], streams: Any) -> tuple[int, int]:
    """Return its status and its peak of memory. Signals that other processes send to us are passed on."""
    awaited = {*_FORWARDED, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, the child would leave no status
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)

    def in_child() -> None:
        set_death_signal = 1  # in <linux/prctl.h>
        ctypes.CDLL(None).prctl(set_death_signal, int(signal.SIGKILL))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        child = subprocess.Popen(command, env=variables, close_fds=False, preexec_fn=in_child, **streams)
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            # A plugin's thread could take the SIGCHLD, so the wait has a limit.
            received = signal.sigtimedwait(awaited, 0.5)
            # A terminal's signals have no sender, and have reached the child already.
            if received and received.si_signo in _FORWARDED and received.si_code <= 0:
                os.kill(child.pid, received.si_signo)
    except OSError as error:
        raise Refusal(f"cannot run {command[0]!r}: {error.strerror}", 126) from None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    child.returncode = os.waitstatus_to_exitcode(ended[1])
    return child.returncode, 1024 * ended[2].ru_maxrss


def describe_failure(status: int) -> str:
    return f"exit status {status}" if status > 0 else f"signal {-status} ({signal.strsignal(-status)})"


def exit_as(status: int) -> None:
    """End this process as the program ended, so that a shell or a supervisor sees no difference."""
    if status < 0:
        set_dumpable = 4  # in <linux/prctl.h>; our core dump would replace the program's
        ctypes.CDLL(None).prctl(set_dumpable, 0)
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)
