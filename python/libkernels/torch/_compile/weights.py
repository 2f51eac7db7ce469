"""Keeps a region's weights folded and packed in its model, for as long as they stay the same."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from torch import Tensor

from ... import _pytorch
from .. import _adapter
from .symbols import spanned_elements

Compiled = TypeVar("Compiled")
# Packing repays its time after about this many calls. Weights that twice in a row change sooner, as a
# teacher's running average does, are inputs of the model from then on.
_LEAST_CALLS = 16
_MOST_EARLY_CHANGES = 2


class Weights(Generic[Compiled]):
    def __init__(
        self, indices: list[int], is_frozen: bool, build: Callable[[dict[int, Tensor]], Compiled]
    ) -> None:
        """`indices` are the weights among a region's inputs. `build` makes a model with some as constants."""
        self._indices, self._is_frozen, self._build = indices, is_frozen, build
        self._sizes: list[int] = []  # in bytes; Dynamo compiles again for other shapes or strides
        # One value, so that another thread never sees a model beside the wrong state of the weights.
        self._latest: tuple[Any, Compiled] | None = None
        self._calls = self._early_changes = 0

    def _state(self, inputs: list[Any]) -> Any:
        weights = [inputs[index] for index in self._indices]
        # PyTorch counts the writes that it sees, but not those through `.data` or to an inference tensor.
        if not weights or (self._is_frozen and not any(map(Tensor.is_inference, weights))):
            return [(weight.data_ptr(), weight._version) for weight in weights]
        if not self._sizes:
            _adapter.load()
            self._sizes = [spanned_elements(it) * it.itemsize if it.numel() else 0 for it in weights]
        return _pytorch.fingerprint([weight.data_ptr() for weight in weights], self._sizes)

    def model_for(self, inputs: list[Any]) -> Compiled:
        state, latest = self._state(inputs), self._latest
        if latest is None or latest[0] != state:
            is_early = latest is not None and self._calls < _LEAST_CALLS
            self._calls, self._early_changes = 0, self._early_changes + 1 if is_early else 0
            if self._early_changes >= _MOST_EARLY_CHANGES:
                self._indices, state = [], []
            latest = self._latest = None  # the old copies go before the new ones come
            latest = self._latest = state, self._build({index: inputs[index] for index in self._indices})
        self._calls += 1
        return latest[1]
