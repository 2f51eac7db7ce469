"""Checks and times one case on every side."""

import dataclasses
import statistics
from typing import Any

from .cases import Case, agree
from .sides import Unsupported
from .worker import Crashed, Worker

ROUNDS = 3
# A call this slow is timed once: next to it, cold caches are within the noise.
SLOW_SECONDS = 0.5
WRONG, CRASHED = "wrong result", "crashed"


def expected_digests(case: Case, workers: dict[str, Worker], use_torch: bool) -> list[list[float]]:
    """PyTorch's float32 result where there is one, since the reference backend takes its time."""
    plain = dataclasses.replace(case, column="f32-nchw")
    if use_torch:
        try:
            return workers["torch"].ask("bind", plain)[0]
        except Unsupported:
            pass
    return workers["reference"].ask("bind", plain)[0]


def measure(case: Case, workers: dict[str, Worker], expected: Any, budget: float) -> dict[str, Any]:
    """Return each side's median `seconds`, and in `notes` how it ran or why it has none."""
    samples: dict[str, list[float]] = {}
    notes = {}
    for name, worker in workers.items():
        try:
            digests, notes[name] = worker.ask("bind", case)
        except Unsupported as refusal:
            notes[name] = str(refusal)
        except Crashed:
            notes[name] = CRASHED
        else:
            if name not in ("floor", "plain") and not agree(digests, expected, case.dtype):
                notes[name] = WRONG
            else:
                samples[name] = []

    for _ in range(ROUNDS):
        for name, taken in samples.items():
            if sum(taken) < max(SLOW_SECONDS, 2 * budget):
                taken += workers[name].ask("sample", budget / ROUNDS)

    seconds = {name: statistics.median(taken) for name, taken in samples.items()}
    if "floor" in seconds:
        # That side has timed the copy, and its remark is the time of the arithmetic.
        seconds["floor"] = max(seconds["floor"], float(notes["floor"]))
    return {"seconds": seconds, "notes": notes}
