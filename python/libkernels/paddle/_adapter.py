"""Switches the kernels of adapters/paddle/, which replace PHI's CPU kernels, on and off."""

import functools
import os
import threading
from collections.abc import Sequence

import paddle

from .. import _core, _paddle
from .._hosts import Row, Stats, Switch, Timeline, backend_names, check_flags, keep_freed_memory, read_stats
from .._records import UNAVAILABLE, Error
from . import _glue, _predictors

_switches = (False, False, "")
_switching = threading.RLock()


def enable(
    *, backends: str | Sequence[str] | None = None, allow_winograd: bool = False, keep_memory: bool = False
) -> Switch:
    """Run this process's layers on our kernels, on Paddle's threads.

    A call for which we would not give Paddle's answer goes to Paddle's kernel; see `stats`. The first call
    may compile a small library. `allow_winograd` trades accuracy for speed.
    `keep_memory` makes the process keep the memory that it frees, from then on. `backends` are those of the
    predictors that are created from now on: by default those in KERNELS_BACKENDS, or else the CPU.
    """
    check_flags(allow_winograd=allow_winograd, keep_memory=keep_memory)
    switch = _switch(True, bool(allow_winograd), backend_names(backends))
    if keep_memory:
        keep_freed_memory()
    return switch


def disable() -> Switch:
    """Give every call to Paddle's kernels again."""
    return _switch(False, False, "")


def stats() -> Stats:
    """Count the calls that we computed and those that we handed back, since the process began."""
    return read_stats(_rows())


def _rows() -> list[Row]:
    return [Row(*fields) for fields in _paddle.counts()]


def _timelines() -> list[Timeline]:
    return [_paddle.timeline()]


def _switch(enabled: bool, allow_winograd: bool, backends: str) -> Switch:
    global _switches
    with _switching:
        if enabled:
            _install()
        before, _switches = _switches, (enabled, allow_winograd, backends)
        _paddle.set_switches(*_switches)
    return Switch(lambda: _switch(*before))


@functools.cache
def _install() -> None:
    with _glue.library() as glue:
        try:
            # By its descriptor, so that what is loaded is the very file that was checked.
            opened = f"/proc/self/fd/{glue.fileno()}".encode()
            other = _paddle.install(opened, os.fsencode(paddle.base.libpaddle.__file__), _core.runtime())
        except RuntimeError as error:
            advice = f". Delete {glue.name} to have it built again" if isinstance(glue.name, str) else ""
            raise Error(f"{error}{advice}", UNAVAILABLE) from None
    if other is not None:
        raise Error(f"Paddle {paddle.__version__} has another kernel {other}. {_glue.SUPPORTED}", UNAVAILABLE)
    # A to_static function that has run holds copies of Paddle's kernels.
    paddle.base.core.clear_executor_cache()
    _predictors.watch(lambda: _switches[0], stats)
    cores = len(os.sched_getaffinity(0))
    if cores > 1 and os.environ.get("OMP_NUM_THREADS", "1") == "1":
        _paddle.set_thread_advice(
            f"libkernels: Paddle is set to one thread, and so are we. To use more, set "
            f"OMP_NUM_THREADS={cores} or call paddle.base.core.set_num_threads({cores}); for a predictor, "
            f"config.set_cpu_math_library_num_threads({cores}).\n"
        )
