"""Adds up the records of a program's processes, and says where the time went and what would save more."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .. import _api
from .._hosts import HOSTS, Row
from .._records import Error

# Advice is given for a gain of a fifth.
WORTHWHILE = 1.2
_MOST_OPS, _MOST_REASONS, _BAR_WIDTH = 10, 3, 40
# What torch.compile saves, in units of the time of these aten ops. It joins norms and activations to the
# convolutions, and with each batch norm also the ReLU and the addition behind it, which never reach us.
_COMPILE_SAVINGS = {"batch_norm": 1.5, "group_norm": 0.5, "silu": 0.7, "gelu": 0.7}


class Part(NamedTuple):
    op: str
    computed_by: str
    is_ours: bool
    seconds: float


@dataclasses.dataclass
class Times:
    """The seconds of several processes are added."""

    hosts: set[str]
    parts: list[Part]  # the longest first
    untimed: collections.Counter[tuple[str, str]]  # by host and reason: the nodes or calls left to it
    seconds: float  # from each process's first timed call to its last
    winograd_saving: float

    @staticmethod
    def of(records: Iterable[dict[str, Any]]) -> "Times":
        times = Times(set(), [], collections.Counter(), 0, 0)
        seconds: dict[tuple[str, str, bool], float] = collections.defaultdict(float)
        for record in records:
            moments = [moment for own in record.values() for moment in own["moments"]]
            times.seconds += max(moments, default=0) - min(moments, default=0)
            for host, own in record.items():
                times.hosts.add(HOSTS[host])
                times.winograd_saving += own["winograd_saving"]
                for row in map(Row._make, own["rows"]):
                    if row.seconds > 0:
                        seconds[_name(row), _computer(row, HOSTS[host]), row.reason is None] += row.seconds
                    elif row.reason is not None:
                        times.untimed[HOSTS[host], row.reason] += row.calls
        times.parts = sorted(
            (Part(*key, value) for key, value in seconds.items()), key=lambda it: -it.seconds
        )
        # A server's threads compute side by side.
        times.seconds = max(times.seconds, sum(seconds.values()))
        return times

    def ours(self) -> float:
        return sum(part.seconds for part in self.parts if part.is_ours)

    def compile_saving(self) -> float:
        if not any("convolution" in part.op and part.computed_by == "libkernels" for part in self.parts):
            return 0
        return sum(
            factor * part.seconds
            for part in self.parts
            for word, factor in _COMPILE_SAVINGS.items()
            if self.hosts == {"PyTorch"} and word in part.op
        )


def _name(row: Row) -> str:
    """A step of a graph is often a fused pass, or an op "with programs", so it goes by its family."""
    try:
        return (row.backend and _api.schema(row.op.split()[0]).family) or row.op
    except Error:
        return row.op


def _computer(row: Row, host: str) -> str:
    if row.reason is not None:
        return f"{host}: {row.reason}"
    return f"libkernels on {row.backend}" if row.backend else "libkernels"


def printable(text: str) -> str:
    """Names from a model or a plugin must not steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def duration(seconds: float) -> str:
    number, unit = (seconds, "s") if seconds >= 0.9995 else (1e3 * seconds, "ms")
    return f"{number:.0f} {unit}" if number >= 99.95 else f"{number:#.3g} {unit}"


def table(rows: Sequence[Sequence[str]], numeric: Sequence[int]) -> list[str]:
    """The first row is the heading. The `numeric` columns are aligned on the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = (
        (f"{cell:{'>' if i in numeric else '<'}{widths[i]}}" for i, cell in enumerate(row)) for row in rows
    )
    return [printable("  ".join(cells).rstrip()) for cells in aligned]


def bars(parts: Sequence[Part], seconds: float) -> list[str]:
    """A table of where `seconds` went. Our parts are drawn with #, and the others with -."""
    shown = list(parts[:_MOST_OPS])
    if rest := sum(part.seconds for part in parts[_MOST_OPS:] if part.is_ours):
        shown.append(Part("other ops", "libkernels", True, rest))
    shown.append(Part("everything else", "", False, max(0, seconds - sum(part.seconds for part in shown))))
    rows = [("op", "time", "share", "", "computed by")]
    for part in shown:
        share = part.seconds / seconds
        bar = ("#" if part.is_ours else "-") * round(_BAR_WIDTH * min(share, 1))
        rows.append((part.op, duration(part.seconds), f"{share:.0%}", bar, part.computed_by))
    return table(rows, numeric=(1, 2))


def left_to_hosts(times: Times) -> list[str]:
    return [
        printable(f"Left to {host} {'once' if count == 1 else f'{count} times'}, and not timed: {reason}.")
        for (host, reason), count in times.untimed.most_common(_MOST_REASONS)
    ]


def closing_summary(times: Times) -> str:
    if not times.hosts:
        return f"libkernels: the program did not import {' or '.join(HOSTS)}, or did not end in order."
    start = f"libkernels in {' and '.join(sorted(times.hosts))}:"
    if not times.parts:
        return "\n".join([f"{start} no call ran on our kernels.", *left_to_hosts(times)])
    lines = [
        f"{start} our kernels ran for {duration(times.ours())}, which is {times.ours() / times.seconds:.0%} "
        "of the time from the first call to the last.",
        *bars(times.parts, times.seconds),
        *left_to_hosts(times),
    ]
    for way, saving, price in (
        ("--allow-winograd", times.winograd_saving, "with less accuracy"),
        ("torch.compile", times.compile_saving(), "after some seconds of compiling"),
    ):
        if (gain := times.seconds / max(times.seconds - saving, times.seconds / 3)) >= WORTHWHILE:
            lines.append(f"By our estimate, {way} would make that part {gain:.1f} times as fast, {price}.")
    return "\n".join(lines)
