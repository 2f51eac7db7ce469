"""Autograd formulas. Each is made of ops that have a formula too, so gradients of any order follow."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from .._records import Error
from . import _dispatch, _normalization, _plain_gradients

Tensors = dict[str, Any]
Keywords = dict[str, Any]


@functools.cache
def _needs(op: _dispatch.Op, reducer: str | None) -> tuple[tuple[str, bool], ...]:
    """The tensors that `backward` needs, and whether it reads more of each than its shape."""
    if op.is_gradient:
        specs = op.schema.inputs
    elif reducer in ("max", "avg"):
        # PyTorch's own pooling lets its output be changed in place, so that is not kept.
        return ((op.input("data"), reducer == "max"),)
    elif op.schema.gradient:
        specs = _dispatch.find(op.schema.gradient).schema.inputs
    else:
        return tuple(_plain_gradients.needs(op))
    return tuple((spec.name, not spec.shape_only) for spec in specs)


def save(ctx: Any, op: _dispatch.Op, inputs: Sequence[Any], outputs: Tensors, keywords: Keywords) -> None:
    """Keep what `backward` needs."""
    known = dict(zip(op.inputs, inputs, strict=False), **outputs)
    kept, layouts = {}, {}
    for name, is_read in _needs(op, _reducer(op, keywords)):
        tensor = known.get(name)
        if isinstance(tensor, torch.Tensor) and is_read:
            kept[name] = tensor
        elif isinstance(tensor, torch.Tensor):
            layouts[name] = (tensor.shape, tensor.stride(), tensor.dtype)
    if op.statistics:
        ctx.mark_non_differentiable(*(outputs[name] for name in op.statistics if name in outputs))
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*kept.values())
    ctx.saved_names, ctx.layouts = tuple(kept), layouts
    # A kernel named for this op need not serve its gradient.
    ctx.keywords = (
        _without(keywords, ["kernel"]) if "kernel" in keywords and "kernel" not in op.attrs else keywords
    )


def backward(ctx: Any, op: _dispatch.Op, output_grads: Tensors, needs: Sequence[bool]) -> tuple[Any, ...]:
    """Return one gradient, or None, for each entry of `needs`."""
    names = op.inputs[: len(needs)]
    grads = {name: grad for name, grad in output_grads.items() if grad is not None}
    found: Tensors = {}
    if grads:
        needed = [name for name, need in zip(names, needs, strict=False) if need]
        saved = dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
        if op.is_gradient:
            found = _second_order(op, saved, grads, needed, ctx.keywords)
        else:
            like = next(iter(grads.values()))
            for name, (shape, strides, dtype) in ctx.layouts.items():
                saved[name] = like.new_empty_strided(shape, strides, dtype=dtype)
            found = _first_order(op, saved, grads, needed, ctx.keywords)
    return tuple(found.get(name) if need else None for name, need in zip(names, needs, strict=False))


def _one(op: str, inputs: Sequence[Any], keywords: Keywords, output: str = "out") -> Any:
    return _dispatch.apply(op, inputs, keywords, (output,))[0]


def _reducer(op: _dispatch.Op, keywords: Keywords) -> str | None:
    """ "max", "avg" or "lp", for the pooling ops that choose among those by an attribute."""
    if op.schema.family != "pooling":
        return None
    if "norm_type" in op.attrs:
        return "max" if keywords.get("norm_type") == math.inf else "lp"
    return keywords["pooling_type"].lower() if "pooling_type" in op.attrs else None


def _channel_axis(keywords: Keywords) -> int:
    return -1 if keywords.get("data_format", "NCHW").upper().endswith("C") else 1


def _without(keywords: Keywords, names: Any) -> Keywords:
    return {name: value for name, value in keywords.items() if name not in names}


def _winners(x: Any, keywords: Keywords) -> tuple[str, Keywords, Any]:
    """Max pooling as the op that has a mask: its name, its keywords and that mask."""
    op = f"max_pool{x.ndim - 2}d_with_index"
    keywords = _without(keywords, ("pooling_type", "exclusive", "norm_type"))
    return op, keywords, _one(op, [x.detach()], keywords, "mask")


def _first_order(
    op: _dispatch.Op, saved: Tensors, grads: Tensors, needed: list[str], keywords: Keywords
) -> Tensors:
    """The schema's gradient op, whose tensors are matched by their meanings. It serves plugins' ops too."""
    name = op.schema.gradient
    if name is None:
        if op.schema.family and op.name in _plain_gradients.FORMULAS:
            return _plain_gradients.first_order(op, saved, grads, keywords)
        raise Error(f"{op.name} has no gradient op")
    reducer = _reducer(op, keywords)
    if reducer == "max":
        masked, keywords, saved["mask"] = _winners(saved["x"], keywords)
        name = _dispatch.find(masked).schema.gradient or ""
    elif reducer == "avg":
        saved["out"] = grads["out"].detach()  # an average's gradient reads only its shape
    gradient = _dispatch.find(name)
    wanted = []
    for tensor in needed:
        if (output := gradient.gradient_output(tensor)) is None:
            raise Error(f"{op.name}: its gradient op {name} has no output {tensor}_grad")
        wanted.append(output)
    inputs = [(grads if spec.is_gradient else saved).get(spec.primal) for spec in gradient.schema.inputs]
    return dict(zip(needed, _dispatch.apply(name, inputs, keywords, tuple(wanted)), strict=True))


def _second_order(
    op: _dispatch.Op, saved: Tensors, grads: Tensors, needed: list[str], keywords: Keywords
) -> Tensors:
    forward = _dispatch.find(op.schema.gradient_of or "")
    if op.schema.family == "convolution" and not forward.is_gradient:
        return _convolution(op, saved, grads, needed, keywords)
    if op.schema.family == "normalization" and "begin_norm_axis" not in op.attrs:
        return _normalization.second_order(op, saved, grads, keywords, _channel_axis(keywords))
    u, reducer = grads.get("x_grad"), None if forward.is_gradient else _reducer(forward, keywords)
    if forward.schema.is_linear or reducer == "avg" or (reducer == "lp" and keywords.get("norm_type") == 1):
        return {"out_grad": _one(forward.name, [u], keywords)}
    if "pad_value" in op.attrs:
        return {"out_grad": _one(forward.name, [u], _without(keywords, ["pad_value"]))}
    if op.schema.family == "matmul":
        return _matmul(saved, grads, keywords)
    if reducer == "lp":
        return _lp_pooling(saved["x"], saved["out"], saved["out_grad"], u, keywords)
    if reducer == "max" or op.input("mask"):
        mask = _winners(saved["x"], keywords)[2] if reducer else saved[op.input("mask")]
        return {"out_grad": _gather(u, mask, saved["out_grad"], op, keywords)}
    if indices := op.input("indices"):
        return {"out_grad": _scatter_add(u, saved[indices], saved["out_grad"], _channel_axis(keywords))}
    raise Error(f"{op.name} cannot be differentiated; differentiate its forward op again instead")


def _convolution(
    op: _dispatch.Op, saved: Tensors, grads: Tensors, needed: list[str], keywords: Keywords
) -> Tensors:
    """The gradient op is linear in each of x, the filter and out_grad."""
    x_name, forward = op.input("data"), op.schema.gradient_of or ""
    x, weight, out_grad = saved[x_name], saved["filter"], saved["out_grad"]
    u, v, bias = (grads.get(name) for name in op.outputs)

    def first_order(image: Any, kernel: Any, output: str) -> Any:
        given = {x_name: image, "filter": kernel, "out_grad": out_grad}
        return _one(op.name, [given.get(name) for name in op.inputs], keywords, output)

    found = {}
    if x_name in needed and v is not None:
        found[x_name] = first_order(x.detach(), v, op.outputs[0])
    if "filter" in needed and u is not None:
        found["filter"] = first_order(u, weight.detach(), "filter_grad")
    if "out_grad" in needed:
        pairs = [(a, b) for a, b in ((u, weight), (x, v)) if a is not None and b is not None]
        terms = [_one(forward, pair, keywords) for pair in pairs]
        if bias is not None:
            trailing = [1] * (x.ndim - 2) if _channel_axis(keywords) == 1 else []
            terms.append(bias.reshape(len(bias), *trailing).expand_as(out_grad))
        found["out_grad"] = sum(terms[1:], terms[0])
    return found


def _matmul(saved: Tensors, grads: Tensors, keywords: Keywords) -> Tensors:
    """x_grad is linear in y and in out_grad, and y_grad in x and in out_grad."""
    x, y, out_grad = saved["x"], saved["y"], saved["out_grad"]
    found, terms = {}, []
    if (u := grads.get("x_grad")) is not None:
        found["y"] = _one("matmul_grad", [u, y.detach(), out_grad], keywords, "y_grad")
        terms.append(_one("matmul", [u, y], keywords))
    if (v := grads.get("y_grad")) is not None:
        found["x"] = _one("matmul_grad", [x.detach(), v, out_grad], keywords, "x_grad")
        terms.append(_one("matmul", [x, v], keywords))
    return found | {"out_grad": sum(terms[1:], terms[0])}


def _gather(source: Any, mask: Any, like: Any, op: _dispatch.Op, keywords: Keywords) -> Any:
    """unpool's gradient reads `source` at a mask."""
    spatial = source.shape[2:] if _channel_axis(keywords) == 1 else source.shape[1:-1]
    keywords = _without(keywords, op.attrs - {"data_format"}) | {"output_size": [int(n) for n in spatial]}
    name = "unpool_grad" if source.ndim == 4 else "unpool3d_grad"
    return _one(name, [like.detach(), mask, source.detach(), source], keywords, "x_grad")


def _scatter_add(values: Any, indices: Any, like: Any, channel_axis: int) -> Any:
    """unpool itself would keep only the last of duplicate indices."""
    values, indices = (tensor.movedim(channel_axis, 1).flatten(2) for tensor in (values, indices))
    shape = like.movedim(channel_axis, 1).shape
    planes = values.new_zeros(*shape[:2], math.prod(shape[2:]))
    planes = planes.scatter_add(2, indices.long().clamp(min=0), values.masked_fill(indices < 0, 0))
    return planes.view(shape).movedim(1, channel_axis)


def _lp_pooling(x: Any, out: Any, out_grad: Any, u: Any, keywords: Keywords) -> Tensors:
    """x_grad is x^(p-1) times a sum of out_grad * out^(1-p) over windows, and p = 1 sums over windows."""
    p = keywords.get("norm_type", 2.0)
    summing = keywords | {"norm_type": 1.0}
    safe_out = out.masked_fill(out == 0, 1)
    scale = safe_out.pow(1 - p).masked_fill(out == 0, 0)
    pooled = _one("lp_pool2d", [u * x.pow(p - 1)], summing) * scale
    spread = _one("lp_pool2d_grad", [x.detach(), out.detach(), out_grad * scale], summing, "x_grad")
    return {
        "x": (p - 1) * u * x.masked_fill((x == 0) & (spread == 0), 1).pow(p - 2) * spread,
        "out": (1 - p) * out_grad * pooled / safe_out,
        "out_grad": pooled,
    }
