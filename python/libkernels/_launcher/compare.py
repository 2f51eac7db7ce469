"""`--compare`: runs a program or a model without us, with us and with Winograd, and says what it gains."""

import os
import select
import shlex
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from . import program, summary
from .program import Outcome, Refusal, Settings

SIDES = {"without": "without libkernels", "with": "with libkernels", "winograd": "with --allow-winograd"}
# A smaller difference is not reported, however steady the runs are.
_LEAST_DIFFERENCE = 1.03
_SHOWN_LINES = 20


class Subject(Protocol):
    kind: str
    name: str

    def announcement(self, runs: int) -> str: ...

    def run(self, side: str, settings: Settings | None) -> Outcome:
        """The first run is with us, and is not counted."""

    def details(self) -> dict[str, dict[str, Any]]:
        """Further results: for each side, and under "" for the whole."""


class Program:
    kind = "program"

    def __init__(self, words: Sequence[str], command: Sequence[str], folder: Path) -> None:
        self.name, self._command = shlex.join(words), command
        self._input, self._log = folder / "input", folder / "log"
        # Each run gets the same input. A terminal, or a pipe that stays silent, gives none.
        is_given = sys.stdin and not sys.stdin.isatty() and select.select([sys.stdin], [], [], 1)[0]
        self._input.write_bytes(sys.stdin.buffer.read() if is_given else b"")

    def announcement(self, runs: int) -> str:
        return (
            f"The program will run {runs} times, and each run does all that the program does, such as "
            "writing files. Its output is hidden. Ctrl-C stops the comparison."
        )

    def run(self, side: str, settings: Settings | None) -> Outcome:
        with self._input.open("rb") as given, self._log.open("wb") as log:
            outcome = program.run(self._command, settings, stdin=given, stdout=log, stderr=log)
        check(outcome, f"the program failed {SIDES[side]}", self._log)
        return outcome

    def details(self) -> dict[str, dict[str, Any]]:
        return {}


def check(outcome: Outcome, failure: str, log: Path) -> None:
    if outcome.status == 0:
        return
    with log.open(errors="replace") as file:
        file.seek(max(0, os.path.getsize(log) - (1 << 14)))
        lines = [f"\n  {summary.printable(line)}" for line in file.read().splitlines()[-_SHOWN_LINES:]]
    output = f" Its output ended with:{''.join(lines)}" if lines else ""
    raise Refusal(f"{failure}, with {program.describe_failure(outcome.status)}.{output}", outcome.status)


def compare(subject: Subject, settings: Settings, rounds: int) -> dict[str, Any]:
    """The sides take turns, so that a change in the machine's load falls on all of them."""
    choices = {"without": None, "with": settings, "winograd": settings._replace(allow_winograd=True)}
    turns = ["with", *list(SIDES) * rounds]
    print(f"libkernels: {subject.announcement(len(turns))}", file=sys.stderr)
    outcomes: dict[str, list[Outcome]] = {side: [] for side in SIDES}
    for turn, side in enumerate(turns):
        label = SIDES[side] if turn else "to warm up"
        print(f"[{turn + 1}/{len(turns)}] {label}: ", end="", file=sys.stderr, flush=True)
        try:
            outcome = subject.run(side, choices[side])
            print(summary.duration(outcome.seconds), end="", file=sys.stderr)
        finally:
            print(file=sys.stderr)
        outcomes[side] += [outcome] * (turn > 0)

    details = subject.details()
    sides = {
        side: _describe(own, outcomes["without"]) | details.get(side, {}) for side, own in outcomes.items()
    }
    usual = sorted(outcomes["with"], key=lambda it: it.seconds)[(rounds - 1) // 2]
    return {
        "kind": subject.kind,
        "name": subject.name,
        **details.get("", {}),
        "sides": sides,
        "seconds": usual.seconds,
        "ops": [part._asdict() for part in usual.times.parts],
        "our_share": min(1, usual.times.ours() / usual.seconds),
        "notes": summary.left_to_hosts(usual.times),
        "verdict": _verdict(subject.kind, sides, usual.times),
    }


def _describe(own: list[Outcome], plain: list[Outcome]) -> dict[str, Any]:
    speeds = [theirs.seconds / ours.seconds for ours, theirs in zip(own, plain, strict=True)]
    return {
        "seconds": [it.seconds for it in own],
        "speed": statistics.median(speeds),
        "speed_range": [min(speeds), max(speeds)],
        "peak_bytes": max(it.peak_bytes for it in own),
    }


def _verdict(kind: str, sides: dict[str, Any], times: summary.Times) -> str:
    def gains(side: str) -> bool:
        return bool(sides[side]["speed"] >= _LEAST_DIFFERENCE and sides[side]["speed_range"][0] > 1)

    speed, with_winograd = sides["with"]["speed"], sides["winograd"]["speed"]
    if not times.hosts:
        return f"This {kind} gains nothing, since it uses none of PyTorch, Paddle and ONNX Runtime."
    if gains("with"):
        start, joint = f"libkernels makes this {kind} {speed:.2f} times as fast", "and"
    elif speed <= 1 / _LEAST_DIFFERENCE and sides["with"]["speed_range"][1] < 1:
        start, joint = f"This {kind} takes {1 / speed:.2f} times as long with libkernels", "but"
    elif times.ours() == 0:
        return f"This {kind} gains nothing, since none of its work ran on our kernels."
    else:
        start, joint = f"libkernels makes no difference to this {kind} beyond the spread of the runs", "but"
    if gains("winograd") and times.winograd_saving > 0 and with_winograd > _LEAST_DIFFERENCE**2 * speed:
        start += f", {joint} --allow-winograd makes it {with_winograd:.2f} times as fast, with less accuracy"
    return f"{start}."


def as_text(result: dict[str, Any]) -> str:
    is_model = result["kind"] == "model"
    rows = [["", "a call" if is_model else "a run", "speed", "spread", "peak memory"]]
    rows[0] += ["largest difference"] * is_model
    for side, own in result["sides"].items():
        rows.append(
            [
                SIDES[side],
                summary.duration(statistics.median(own["seconds"])),
                f"{own['speed']:.2f}x",
                "{:.2f} to {:.2f}".format(*own["speed_range"]) if side != "without" else "",
                f"{own['peak_bytes'] / 1e6:.0f} MB",
            ]
        )
        if is_model:
            difference = own.get("largest_difference", "")
            rows[-1].append("not finite" if difference is None else f"{difference:.2}")
    lines = ["", summary.printable(result["name"])]
    if is_model:
        lines += [summary.printable(f"Input {name}: {sizes}") for name, sizes in result["inputs"].items()]
    lines += ["", *summary.table(rows, numeric=range(1, len(rows[0])))]
    if is_model:
        lines.append(f"The largest of the outputs has a magnitude of {result['largest_output']:.3g}.")
    lines += ["", f"With libkernels, {result['our_share']:.0%} of the time is on our kernels:"]
    lines += summary.bars([summary.Part(**part) for part in result["ops"]], result["seconds"])
    return "\n".join([*lines, *result["notes"], "", result["verdict"]])
