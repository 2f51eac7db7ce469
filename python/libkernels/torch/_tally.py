"""What `torch.compile` has run on our kernels, and what it has left to PyTorch."""

import collections
import os
import time
from collections.abc import Iterator

from .. import _pytorch
from .._graph import Report
from .._hosts import Row, Timeline

IS_TIMED = os.environ.get("KERNELS_TIMES") == "1"


class Runs:
    """Counts the runs of one model. `nodes` has how many of its nodes each pair of op and backend has."""

    def __init__(self) -> None:
        self.runs = 0
        self.nodes: dict[tuple[str, str], int] = {}
        self.seconds = self.start = self.end = self.winograd_share = 0.0
        self.shares: list[
            tuple[str, str, float]
        ] = []  # the op and backend of each step, and its share of time
        _models.append(self)

    def divide_time(self, profile: Report) -> None:
        for step in profile.steps if profile.seconds else []:
            self.shares.append((step.op, step.backend, step.seconds / profile.seconds))
            self.winograd_share += step.seconds / profile.seconds * _pytorch.winograd_share(step.declined)

    def add(self, start: float) -> None:
        """A run that began at this time has ended."""
        self.runs += 1
        if IS_TIMED:
            self.start, self.end = self.start or start, time.monotonic()
            self.seconds += self.end - start


_models: list[Runs] = []
_declined: collections.Counter[tuple[str, str]] = collections.Counter()


def decline(op: str, reason: str) -> None:
    _declined[op, reason] += 1


def rows() -> Iterator[Row]:
    for model in list(_models):
        for (op, backend), nodes in model.nodes.items():
            yield Row(op, None, nodes * model.runs, backend)
        for op, backend, share in model.shares:
            yield Row(op, None, 0, backend, share * model.seconds)
    for (op, reason), nodes in list(_declined.items()):
        yield Row(op, reason, nodes)


def timelines() -> list[Timeline]:
    return [(model.start, model.end, model.winograd_share * model.seconds) for model in list(_models)]
