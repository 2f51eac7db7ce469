"""Dynamic sizes. Each is an expression of symbols, whose numbers a call's arguments tell."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import sympy
import torch
from torch import fx

# A number, or an expression that each call gives a number.
Size = Any
Shape = tuple[Size, ...]
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _plain(number: Any) -> Size:
    if isinstance(number, sympy.logic.boolalg.BooleanAtom):
        return bool(number)
    return number if not number.is_number else int(number) if number.is_Integer else float(number)


def size_of(value: Any) -> Size:
    return _plain(value.node.expr) if isinstance(value, SYMBOLIC) else value


def hint(value: Any) -> Any:
    """The number that a value has in the call that is being compiled, or 1 if it depends on data."""
    return value if not isinstance(value, SYMBOLIC) else 1 if value.node.hint is None else value.node.hint


def is_dynamic(size: Size) -> bool:
    return isinstance(size, sympy.Basic) and not size.is_number


def shape_of(node: fx.Node) -> Shape:
    return tuple(map(size_of, node.meta["val"].shape))


def strides_of(node: fx.Node) -> Shape:
    return tuple(map(size_of, node.meta["val"].stride()))


def spanned_elements(tensor: torch.Tensor) -> int:
    """How many elements lie from a tensor's first to its last, in the call that is being compiled or run."""
    axes = zip(map(hint, tensor.shape), map(hint, tensor.stride()), strict=True)
    return 1 + int(sum((extent - 1) * stride for extent, stride in axes))


class Sizes:
    """The numbers of one call. Calling it evaluates a size."""

    def __init__(self, numbers: dict[Size, Any]) -> None:
        self._given = {size: sympy.sympify(number) for size, number in numbers.items()}
        self._known = dict(numbers)

    def __call__(self, size: Size) -> Any:
        if not isinstance(size, sympy.Basic):
            return size
        if size not in self._known:
            self._known[size] = _plain(size.xreplace(self._given))
        return self._known[size]

    def all(self, sizes: Iterable[Size]) -> tuple[Any, ...]:
        return tuple(map(self, sizes))


class Symbols:
    """Where a graph's arguments hold its dynamic sizes."""

    def __init__(self, placeholders: Sequence[fx.Node]) -> None:
        # An argument's index, and for a tensor the place among its extents and strides.
        candidates: list[tuple[Any, int, int | None]] = []
        for index, node in enumerate(placeholders):
            value = node.meta.get("val")
            if isinstance(value, torch.Tensor) and value.layout == torch.strided:
                candidates += [(it, index, place) for place, it in enumerate((*value.shape, *value.stride()))]
            else:
                candidates.append((value, index, None))
        candidates = [it for it in candidates if is_dynamic(size_of(it[0])) and it[0].node.hint is not None]
        self._places: dict[Size, tuple[int, int | None]] = {}
        hints = {}
        for value, index, place in sorted(candidates, key=lambda it: not size_of(it[0]).is_Symbol):
            if not self.knows(size := size_of(value)):
                self._places[size], hints[size] = (index, place), hint(value)
        self.example = Sizes(hints)
        self._sizes = functools.lru_cache(maxsize=64)(
            lambda *it: Sizes(dict(zip(self._places, it, strict=True)))
        )

    def knows(self, size: Size) -> bool:
        """Whether the arguments tell a size. They do not if it depends on a tensor's data."""
        return (
            not is_dynamic(size)
            or size in self._places
            or (bool(size.args) and all(map(self.knows, size.args)))
        )

    def read(self, arguments: Sequence[Any]) -> Sizes:
        return self._sizes(
            *(
                arguments[index]
                if place is None
                else (*arguments[index].shape, *arguments[index].stride())[place]
                for index, place in self._places.values()
            )
        )
