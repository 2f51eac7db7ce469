"""A process for each side, so that their OpenMP runtimes and heaps never meet."""

import contextlib
import importlib
import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

from .cases import Case
from .sides import Side, Unsupported

SETTLING_CALLS, SETTLING_SECONDS = 10, 0.3
# A side may run again under each of these, in a process of its own, and is then named as in "torch kept".
VARIANTS = {
    # Freed memory stays with the process, and NumPy's tensors get no huge pages, as the peers' get none.
    "kept": {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40), "NUMPY_MADVISE_HUGEPAGE": "0"},
    # Paddle's MKL then takes the paths on AMD's CPUs that it takes on Intel's.
    "mkl": {"MKL_DEBUG_CPU_TYPE": "5"},
}


def time_calls(call: Callable[[], Any], synchronize: Callable[[], None], count: int = 1) -> float:
    """Return the seconds per call."""
    start = time.perf_counter()
    for _ in range(count):
        call()
    synchronize()
    return (time.perf_counter() - start) / count


class Session:
    """The worker's end: holds one bound case."""

    def __init__(self, name: str, device: str, threads: int) -> None:
        self.side: Side = importlib.import_module(f"bench.sides.{name}").Contestant(device, threads)
        # A sample lasts long enough to hide the clock, and on a GPU the wait for the device.
        self.shortest_sample = 2e-3 if device == "gpu" else 1e-4

    def version(self) -> str:
        return self.side.version

    def bind(self, case: Case) -> tuple[list[list[float]], str]:
        """Make the first call, which is never timed. Returns its results' digests and the side's remark."""
        self.call = self.side.bind(case)
        self.side.synchronize()
        deadline = time.perf_counter() + SETTLING_SECONDS
        results = list(self.call())[: self.side.compared]
        self.side.synchronize()
        is_quick = time.perf_counter() < deadline
        digests = [self.side.digest(result, case) for result in results]
        del results
        if is_quick:
            self._settle_heap()
        return digests, self.side.remark()

    def _settle_heap(self) -> None:
        """The heap can grow for several calls before a freed result's memory is used again."""
        deadline = time.perf_counter() + SETTLING_SECONDS
        for _ in range(SETTLING_CALLS):
            faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            time_calls(self.call, self.side.synchronize)
            if resource.getrusage(resource.RUSAGE_SELF).ru_minflt == faults or time.perf_counter() > deadline:
                return

    def sample(self, seconds: float) -> list[float]:
        """Time calls for about this long. The first warms the caches, and counts only if none follows."""
        deadline = time.perf_counter() + seconds
        warm_up = time_calls(self.call, self.side.synchronize)
        count = max(1, int(self.shortest_sample / warm_up))
        samples: list[float] = []
        while time.perf_counter() < deadline:
            samples.append(time_calls(self.call, self.side.synchronize, count))
        return samples or [warm_up]

    def invoke(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


def in_new_process(function: Callable[..., Any], *given: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *given).result()


def wait_for_idle_threads() -> None:
    """OpenMP threads spin after their work, and would slow down whoever is timed next."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def _serve(connection: Connection, name: str, device: str, threads: int) -> None:
    if name == "paddle":
        # It loads two OpenMP runtimes. Were both to pin, the second would find only the first one's core.
        del os.environ["OMP_PROC_BIND"]
        # Its threads then spin about as long as GNU's do, rather than for 200 ms.
        os.environ |= {"KMP_AFFINITY": "scatter", "KMP_BLOCKTIME": "5"}
    if name == "onnx":
        del os.environ["OMP_PROC_BIND"]  # or the engines' own threads would all inherit one core
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    session = Session(name, device, threads)
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            method, arguments = connection.recv()
            try:
                reply = getattr(session, method)(*arguments)
            except Unsupported as refusal:
                reply = refusal
            wait_for_idle_threads()
            connection.send(reply)


class Crashed(Exception):
    """The side's process ended; it has printed why."""


class Worker:
    """The driver's end. The process starts at the first request, and again after a crash."""

    def __init__(self, name: str, device: str, threads: int) -> None:
        side, _, variant = name.partition(" ")
        self.arguments = (side, device, threads)
        self.environment = VARIANTS.get(variant, {})
        self.connection: Connection | None = None

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call a method of `Session`."""
        if self.connection is None:
            context = multiprocessing.get_context("spawn")
            self.connection, remote = context.Pipe()
            with mock.patch.dict(os.environ, self.environment):
                context.Process(target=_serve, args=(remote, *self.arguments)).start()
            remote.close()
        try:
            self.connection.send((method, arguments))
            reply = self.connection.recv()
        except (EOFError, ConnectionError):
            self.connection = None
            raise Crashed(f"the process of {self.arguments[0]} ended") from None
        if isinstance(reply, Unsupported):
            raise reply
        return reply

    def close(self) -> None:
        """The process ends when it finds its pipe closed."""
        if self.connection is not None:
            self.connection.close()
