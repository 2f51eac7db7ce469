"""What `torch.compile` has run on our kernels, and what it has left to PyTorch."""

import collections
from collections.abc import Iterator
from typing import Any


class Runs:
    """Counts the runs of one model. `nodes` has how many of its nodes each pair of op and backend has."""

    def __init__(self) -> None:
        self.runs = 0
        self.nodes: dict[tuple[str, str], int] = {}
        _models.append(self)


_models: list[Runs] = []
_declined: collections.Counter[tuple[str, str]] = collections.Counter()


def decline(op: str, reason: str) -> None:
    _declined[op, reason] += 1


def counts() -> Iterator[tuple[Any, ...]]:
    """The rows that `read_stats` sums."""
    for model in list(_models):
        for (op, backend), nodes in model.nodes.items():
            yield op, None, nodes * model.runs, backend
    for (op, reason), nodes in list(_declined.items()):
        yield op, reason, nodes
