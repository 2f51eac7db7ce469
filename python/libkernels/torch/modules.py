"""Models that version 0.1 saved after `convert` name their classes here. They open as PyTorch's own."""

from typing import Any

from torch import nn


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(nn, name)
