"""The gradients of the ops that have no gradient op, because other forward ops compute them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._graph import dtype_name
from . import _dispatch

Tensors = dict[str, Any]
Keywords = dict[str, Any]
# It takes a function that calls an op, the forward call's tensors, its outputs' gradients and its attributes.
Formula = Callable[[Callable[..., Any], Tensors, Tensors, Keywords], Tensors]


def _cast(call: Callable[..., Any], saved: Tensors, grads: Tensors, attrs: Keywords) -> Tensors:
    return {"x": call("cast", grads["out"], out_dtype=dtype_name(saved["x"].dtype))}


def _concat(call: Callable[..., Any], saved: Tensors, grads: Tensors, attrs: Keywords) -> Tensors:
    axis = attrs.get("axis", 0)
    parts = {name: tensor.shape[axis] for name, tensor in saved.items() if name != "out"}
    return dict(zip(parts, grads["out"].split(list(parts.values()), axis), strict=True))


def _split(call: Callable[..., Any], saved: Tensors, grads: Tensors, attrs: Keywords) -> Tensors:
    x, axis, parts = saved["x"], attrs.get("axis", 0), []
    for i, extent in enumerate(attrs["sections"]):
        shape = list(x.shape)
        shape[axis] = extent if extent >= 0 else shape[axis] - sum(attrs["sections"]) - 1
        parts.append(grads[f"out{i}"] if f"out{i}" in grads else x.new_zeros(shape))
    return {"x": call("concat", *parts, axis=axis)}


def _max(call: Callable[..., Any], saved: Tensors, grads: Tensors, attrs: Keywords) -> Tensors:
    """Equal maxima share the gradient, as in `torch.amax`."""
    x = saved["x"].detach()
    dims = attrs.get("dims", [])
    largest = call("max", x, dims=dims, keep_dim=True)
    winners = (x == largest).to(x.dtype)
    counts = winners.sum(dims, keepdim=True, dtype=torch.promote_types(x.dtype, torch.float32))
    return {"x": winners * (grads["out"].reshape(largest.shape) / counts).to(x.dtype)}


def _transpose(call: Callable[..., Any], saved: Tensors, grads: Tensors, attrs: Keywords) -> Tensors:
    rank = saved["x"].ndim
    order = [axis % rank for axis in attrs["axis"]] if rank > 1 else list(range(rank))
    return {"x": call("transpose", grads["out"], axis=[order.index(axis) for axis in range(rank)])}


FORMULAS: dict[str, Formula] = {
    "cast": _cast,
    "concat": _concat,
    "max": _max,
    "reshape": lambda call, saved, grads, attrs: {"x": grads["out"].reshape(saved["x"].shape)},
    "scale": lambda call, saved, grads, attrs: {
        "x": call("scale", grads["out"], scale=attrs.get("scale", 1.0), bias=-0.0)
    },
    "split": _split,
    "transpose": _transpose,
}


def needs(op: _dispatch.Op) -> Sequence[tuple[str, bool]]:
    """The inputs that a formula needs, and whether it reads more of each than its shape."""
    return [(name, op.name == "max") for name in op.inputs] if op.name in FORMULAS else []


def first_order(op: _dispatch.Op, saved: Tensors, grads: Tensors, keywords: Keywords) -> Tensors:
    options = {name: value for name, value in keywords.items() if name not in op.attrs}

    def call(name: str, *inputs: Any, **attrs: Any) -> Any:
        return _dispatch.apply(name, inputs, options | attrs, ("out",))[0]

    return FORMULAS[op.name](call, saved, grads, keywords)
