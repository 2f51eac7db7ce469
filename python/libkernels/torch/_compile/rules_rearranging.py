"""Translates views, and the ops that only move elements."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch import fx

from .symbols import Shape, Size, is_dynamic, shape_of, size_of, strides_of
from .translation import VIEWS, Held, Translation, dtype_of, require, rule

aten = torch.ops.aten
_MOST_JOINED = 16


@rule(aten.alias.default, aten.detach.default, kind=VIEWS)
def _alias(t: Translation, a: Any) -> Held:
    return t.held(a.self)


@rule(aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default, kind=VIEWS)
@rule(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, kind=VIEWS)
def _reshape(t: Translation, a: Any) -> Held:
    held = t.held(a.self)
    return Held(t.tensor(a.self), shape_of(a.self)) if held.is_broadcast else held


def _require_all_in_order(base: fx.Node, shape: Shape, strides: Shape, offset: Size) -> None:
    """PyTorch's global pooling restates the strides of its axes of one element, which moves nothing."""

    def is_row_major(shape: Shape, strides: Shape) -> bool:
        return all(
            size == 1 or strides[axis] == math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape)
        )

    is_whole = (
        math.prod(shape) == math.prod(shape_of(base))
        and not offset
        and size_of(base.meta["val"].storage_offset()) == 0
    )
    require(
        is_whole and is_row_major(shape, strides) and is_row_major(shape_of(base), strides_of(base)),
        "strides of its own",
    )


@rule(aten.as_strided.default, kind=VIEWS)
def _restride(t: Translation, a: Any) -> Held:
    _require_all_in_order(a.self, a.size, a.stride, a.storage_offset)
    return _reshape(t, a)


@rule(aten.as_strided_scatter.default)
def _restride_backward(t: Translation, a: Any) -> Held:
    _require_all_in_order(a.self, a.size, a.stride, a.storage_offset)
    return Held(t.tensor(a.src), shape_of(a.src))


@rule(aten.expand.default, kind=VIEWS)
def _expand(t: Translation, a: Any) -> Held:
    if shape_of(a.self) == shape_of(a.node):
        return t.held(a.self)
    return t.operand(a.self, len(shape_of(a.node)))._replace(is_broadcast=True)


@rule(aten.permute.default, aten.transpose.int, aten.t.default, kind=VIEWS)
def _permute(t: Translation, a: Any) -> Any:
    rank = len(shape_of(a.self))
    if rank < 2:
        return t.held(a.self)
    axes = [axis % rank for axis in getattr(a, "dims", range(rank))]
    if not hasattr(a, "dims"):
        first, second = getattr(a, "dim0", 0), getattr(a, "dim1", 1)
        axes[first], axes[second] = axes[second], axes[first]
    return t.call("transpose", a.self, axis=axes)


def _bounds(whole: Shape, axis: int, start: Size, end: Size, step: Size) -> dict[str, Any]:
    """The attributes of a slice. A dynamic bound that is negative counts from the end, as others do."""
    bounds: list[Size] = [0 if start is None else start, 2**63 - 1 if end is None else end]
    for index, bound in enumerate(bounds):
        if is_dynamic(bound) and not bound.is_nonnegative:
            bounds[index] = sympy.Piecewise((bound, bound >= 0), (sympy.Max(bound + whole[axis], 0), True))
    return {"axes": [axis], "starts": bounds[:1], "ends": bounds[1:], "strides": [step]}


def _slice_of(a: Any, whole: Shape) -> dict[str, Any]:
    if hasattr(a, "index"):
        return _bounds(whole, a.dim, a.index, None if a.index == -1 else a.index + 1, 1)
    return _bounds(whole, a.dim, a.start, a.end, a.step)


def _with_extent(shape: Shape, axis: int, extent: Size) -> Shape:
    return tuple(extent if index == axis % len(shape) else size for index, size in enumerate(shape))


@rule(aten.slice.Tensor, aten.select.int, kind=VIEWS)
def _slice(t: Translation, a: Any) -> Held:
    whole = shape_of(a.self)
    if shape_of(a.node) == whole:
        return t.held(a.self)
    part = _with_extent(whole, a.dim, 1) if hasattr(a, "index") else shape_of(a.node)
    return Held(t.call("strided_slice", a.self, **_slice_of(a, whole)), part)


@rule(aten.slice_backward.default, aten.select_backward.default)
def _slice_backward(t: Translation, a: Any) -> Any:
    whole = shape_of(a.node)
    if shape_of(a.grad_output) == whole:
        return t.held(a.grad_output)
    grad = t.tensor(a.grad_output, shape=_with_extent(whole, a.dim, 1) if hasattr(a, "index") else None)
    return t.call("strided_slice_grad", t.stand_in(whole, dtype_of(a.node)), grad, **_slice_of(a, whole))


@rule(aten.split.Tensor, aten.split_with_sizes.default, aten.unbind.int, kind=VIEWS)
def _split(t: Translation, a: Any) -> dict[int, Held]:
    whole = shape_of(a.self)
    extents = [size_of(part.shape[a.dim]) if part.ndim == len(whole) else 1 for part in a.node.meta["val"]]
    starts = [0, *itertools.accumulate(extents)]
    return {
        i: Held(
            t.call("strided_slice", a.self, **_bounds(whole, a.dim, starts[i], starts[i + 1], 1)),
            _with_extent(whole, a.dim, extents[i]),
        )
        for i in a.wanted
    }


@rule(aten.cat.default, aten.stack.default)
def _concatenate(t: Translation, a: Any) -> Any:
    is_stack = a.node.target is aten.stack.default
    shape = _with_extent(shape_of(a.node), a.dim, 1) if is_stack else None
    parts = [t.tensor(part, dtype_of(a.node), shape) for part in a.tensors]
    while len(parts) > 1:
        parts[:_MOST_JOINED] = [t.call("concat", *parts[:_MOST_JOINED], axis=a.dim)]
    return parts[0]


@rule(aten.constant_pad_nd.default)
def _pad(t: Translation, a: Any) -> Any:
    """Negative padding crops."""
    value, shape = t.tensor(a.self), shape_of(a.self)
    pairs = [(0, 0)] * (len(shape) - len(a.pad) // 2) + [*zip(a.pad[::2], a.pad[1::2], strict=True)][::-1]
    for axis, pair in enumerate(pairs):
        before, after = (sympy.Max(-size, 0) for size in pair)
        if (before, after) != (0, 0):
            end = shape[axis] - after if is_dynamic(after) or after == 0 else -after
            value = t.call(
                "strided_slice", value, axes=[axis], starts=[before], ends=[2**63 - 1 if after == 0 else end]
            )
    paddings = [sympy.Max(size, 0) for pair in pairs for size in pair]
    if all(size == 0 for size in paddings):
        return value
    return t.call("pad", value, paddings=paddings, pad_value=a.value)


def _edge_padding_ops(ending: str) -> Sequence[Any]:
    kinds = itertools.product(("reflection", "replication"), (1, 2, 3))
    return [getattr(aten, f"{kind}_pad{axes}d{ending}").default for kind, axes in kinds]


def _edge_padding(image: fx.Node, a: Any) -> dict[str, Any]:
    require(len(shape_of(image)) == len(a.padding) // 2 + 2, "an image without a batch axis")
    return {"paddings": a.padding, "mode": "reflect" if "reflection" in str(a.node.target) else "replicate"}


@rule(*_edge_padding_ops(""))
def _pad_from_edges(t: Translation, a: Any) -> Any:
    return t.call("pad3d", a.self, **_edge_padding(a.self, a))


@rule(*_edge_padding_ops("_backward"))
def _pad_from_edges_backward(t: Translation, a: Any) -> Any:
    x = t.stand_in(shape_of(a.node), dtype_of(a.node))
    return t.call("pad3d_grad", x, a.grad_output, **_edge_padding(a.node, a))


@rule(aten.pixel_shuffle.default)
def _pixel_shuffle(t: Translation, a: Any) -> Any:
    return t.call("pixel_shuffle", a.self, upscale_factor=a.upscale_factor)


@rule(aten.pixel_unshuffle.default)
def _pixel_unshuffle(t: Translation, a: Any) -> Any:
    return t.call("pixel_shuffle_grad", a.self, upscale_factor=a.downscale_factor)
