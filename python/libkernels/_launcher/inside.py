"""What runs in each launched process that imports a framework: it enables us, and records the times."""

import atexit
import contextlib
import importlib
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from .._hosts import HOSTS, Row
from .._records import Error

_settings = json.loads(os.environ.get("KERNELS_LAUNCHER", "{}"))
_folder = _settings.pop("folder", None)
_adapters: dict[str, Any] = {}
# A forked process inherits its parent's totals, which the parent records.
_inherited: dict[str, dict[str, Any]] = {}
_start = 0.0


def on_import(name: str) -> None:
    if name in HOSTS:
        _enable(name)
    elif "torch" in _adapters and hasattr(sys.modules[name], "set_default_backend"):  # since PyTorch 2.16
        sys.modules[name].set_default_backend("libkernels")


def _enable(host: str) -> None:
    adapter = importlib.import_module(f"libkernels.{host}{'' if host == 'onnxruntime' else '._adapter'}")
    options = {name: value for name, value in _settings.items() if name != "cuda" or host == "torch"}
    try:
        adapter.enable(**options)
    except Error as error:
        # Many packages import a framework in passing, and its age should not stop their programs.
        if error.status != "unavailable" or options.get("cuda"):
            raise
        print(f"libkernels leaves {HOSTS[host]} alone: {error}", file=sys.stderr)
    else:
        _adapters[host] = adapter


def _totals(host: str) -> dict[str, Any]:
    calls: Counter[tuple[Any, ...]] = Counter()
    seconds: Counter[tuple[Any, ...]] = Counter()
    for row in map(Row._make, _adapters[host]._rows()):
        calls[row.op, row.reason, row.backend] += row.calls
        seconds[row.op, row.reason, row.backend] += row.seconds  # type: ignore[assignment]
    timelines = _adapters[host]._timelines()
    return {
        "calls": calls,
        "seconds": seconds,
        "winograd_saving": sum(saving for *_, saving in timelines),
        "moments": [max(it, _start) for *moments, _ in timelines for it in moments if moments[1] > _start],
    }


def _record() -> None:
    record = {}
    for host in _adapters:
        now = _totals(host)
        for key in _inherited.get(host, {}).keys() - {"moments"}:
            now[key] -= _inherited[host][key]
        calls, seconds = now.pop("calls"), now.pop("seconds")
        rows = [(*key[:2], calls[key], key[2], seconds[key]) for key in calls + seconds]
        record[host] = now | {"rows": rows}
    # A daemon outlives the launcher and its folder.
    with contextlib.suppress(OSError):
        path = Path(_folder, f"{os.getpid()}-{time.monotonic_ns()}")
        path.write_text(json.dumps(record))
        path.rename(path.with_suffix(".json"))


def _after_fork() -> None:
    global _start
    _start = time.monotonic()
    _inherited.update({host: _totals(host) for host in _adapters})


def _record_in_workers() -> None:
    """The processes that `multiprocessing` forks run its own exit handlers, and not those of `atexit`."""
    util: Any = importlib.import_module("multiprocessing.util")

    def in_worker(_: object) -> None:
        atexit.unregister(_record)
        util.Finalize(None, _record, exitpriority=0)

    util.register_after_fork(_record, in_worker)
    if importlib.import_module("multiprocessing").parent_process() is not None:
        in_worker(None)


if _folder is not None:
    atexit.register(_record)
    os.register_at_fork(after_in_child=_after_fork)
    _record_in_workers()
