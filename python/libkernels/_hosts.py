"""What the adapters for PyTorch, Paddle and ONNX Runtime share."""

import ctypes
import functools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from . import _core, _graph
from ._records import NOT_FOUND, Error

HOSTS = {"torch": "PyTorch", "paddle": "Paddle", "onnxruntime": "ONNX Runtime"}
# When an adapter's first timed call began and its last ended, and the seconds that Winograd would have saved.
Timeline = tuple[float, float, float]


class Row(NamedTuple):
    """One of an adapter's totals."""

    op: str
    reason: str | None  # why the calls were handed back
    calls: int
    backend: str | None = None  # for the nodes and steps of a whole network
    seconds: float = 0  # only if KERNELS_TIMES is 1


class _Counts(NamedTuple):
    ran: dict[str, int]  # by op: the calls that we computed
    declined: dict[tuple[str, str], int]  # by op and reason: the calls that we handed back


class Stats(_Counts):
    """The calls of a host's ops that reached us since the process began. It prints as a table."""

    @functools.cached_property
    def backends(self) -> dict[tuple[str, str], int]:
        """By op and backend: those of the calls in `ran` that were nodes of a whole network."""
        return {}

    def __str__(self) -> str:
        alone = Counter(self.ran)
        rows = []
        for (op, backend), calls in self.backends.items():
            alone[op] -= calls
            rows.append((op, calls, f"libkernels on {backend}"))
        rows += [(op, calls, "libkernels") for op, calls in alone.items() if calls]
        rows += [(op, calls, f"handed back: {reason}") for (op, reason), calls in self.declined.items()]
        if not rows:
            return "No call has reached libkernels."
        lines = [("op", "calls", "computed by"), *sorted(rows, key=lambda row: row[0])]
        width = max(len(op) for op, _, _ in lines)
        return "\n".join(f"{op:{width}}  {calls:>9}  {outcome}" for op, calls, outcome in lines)


def read_stats(rows: Iterable[tuple[Any, ...]]) -> Stats:
    stats = Stats({}, {})
    for op, reason, calls, backend, _ in rows:
        if reason is not None:
            stats.declined[op, reason] = stats.declined.get((op, reason), 0) + calls
        elif calls:
            stats.ran[op] = stats.ran.get(op, 0) + calls
            if backend:
                stats.backends[op, backend] = stats.backends.get((op, backend), 0) + calls
    return stats


def backend_names(backends: str | Sequence[str] | None) -> str:
    """Check the names, by default those in KERNELS_BACKENDS, and join them with commas."""
    given = _graph.names(backends) or _graph.names(os.environ.get("KERNELS_BACKENDS"))
    known = list(_core.backends())
    for name in given:
        if not isinstance(name, str) or name.lower() not in map(str.lower, known):
            raise Error(f"unknown backend {name!r}; the backends are {', '.join(known)}", NOT_FOUND)
    return ",".join(given)


class Switch:
    """What `enable` and `disable` return. As a context manager, it undoes that call at the block's end."""

    def __init__(self, undo: Callable[[], object]) -> None:
        self._undo = undo

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self._undo()


def keep_freed_memory() -> None:
    """Make glibc keep up to 2 GB of freed memory, so that each step need not fault its tensors in again."""
    trim_threshold, mmap_max = -1, -4  # the parameters' numbers in <malloc.h>
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(mmap_max, 0)
    mallopt(trim_threshold, 2**31 - 1)


def check_flags(**flags: object) -> None:
    """Refuse `enable(model)` and `cuda="no"`, which would otherwise count as true."""
    for name, value in flags.items():
        if value not in (True, False):
            raise Error(f"{name} must be True or False, not {value!r}")
