"""The contestants. Each module has a `Contestant`, and is imported only in that side's own process."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..cases import Case, digest

Call = Callable[[], Sequence[Any]]
# What cuDNN may do on every side. PyTorch's default allows Winograd and engines whose bits vary.
GPU_ARITHMETIC = {"allow_tf32": False, "deterministic": False, "allow_winograd": True}


class Unsupported(Exception):
    """The library has no way to make this call."""


class Side:
    version = ""
    compared: int | None = None  # how many of the results are checked, if not all

    def bind(self, case: Case) -> Call:
        """Set up the tensors, and return the call to time."""
        raise NotImplementedError

    def to_numpy(self, tensor: Any, case: Case) -> Any:
        """Return a result in N, C, spatial order."""
        raise NotImplementedError

    def digest(self, tensor: Any, case: Case) -> list[float]:
        return digest(np.asarray(self.to_numpy(tensor, case), np.float32))

    def synchronize(self) -> None:
        """Wait for the device."""

    def remark(self) -> str:
        """Say how the bound case runs."""
        return ""
