"""Our forward ops as PyTorch spells them, for the benchmark and the differential tests.

Tensors are channels first, and lists have one entry per axis.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from .sides import Unsupported

Attrs = dict[str, Any]


def bind(op: str, x: Any, attrs: Attrs) -> Callable[..., Any]:
    """Return a function of the op's inputs, the first of which is like `x`."""
    if op.startswith("fused"):
        return _fused(op, x, attrs)
    if "conv" in op:
        return _convolution(op, x, attrs)
    if op.endswith("_norm"):
        return _normalization(op, attrs)
    if op.startswith("unpool"):
        unpool = getattr(torch._C._nn, f"max_unpool{x.ndim - 2}d")
        extra = ([1] * 3, [0] * 3) if x.ndim == 5 else ()
        return lambda values, indices: unpool(values, indices, attrs["output_size"], *extra)
    if op.startswith("fractional"):
        return _fractional(x, attrs)
    if "pool" in op:
        return _pooling(op, x.ndim - 2, attrs)
    if op.endswith("fold"):
        return _patches(op, attrs)
    return _slice(x.shape, attrs)


def _symmetric(paddings: list[int], rank: int) -> list[int]:
    if len(paddings) == rank:
        return paddings
    if paddings[::2] != paddings[1::2]:
        raise Unsupported("no unequal padding")
    return paddings[::2]


def _convolution(op: str, x: Any, attrs: Attrs) -> Callable[..., Any]:
    rank = x.ndim - 2
    options = {
        "stride": attrs.get("strides", 1),
        "padding": _symmetric(attrs.get("paddings", [0] * rank), rank),
        "dilation": attrs.get("dilations", 1),
        "groups": attrs.get("groups", x.shape[1] if op.startswith("depthwise") else 1),
    }
    if "transpose" in op:
        options["output_padding"] = attrs.get("output_padding", 0)
    return functools.partial(getattr(F, f"conv{'_transpose' * ('transpose' in op)}{rank}d"), **options)


def _pooling(op: str, rank: int, attrs: Attrs) -> Callable[..., Any]:
    reducer = "lp" if op.startswith("lp") else attrs.get("pooling_type", "max")
    options: Attrs = {"return_indices": True} if "with_index" in op else {}
    if attrs.get("global_pooling") or attrs.get("adaptive"):
        if reducer == "lp":
            raise Unsupported("no adaptive Lp pooling")
        size = 1 if attrs.get("global_pooling") else attrs["kernel_size"]
        return functools.partial(getattr(F, f"adaptive_{reducer}_pool{rank}d"), output_size=size, **options)

    paddings = _symmetric(attrs.get("paddings", [0] * rank), rank)
    dilations = attrs.get("dilations", [1] * rank)
    if any(2 * padding > size for padding, size in zip(paddings, attrs["kernel_size"], strict=True)):
        raise Unsupported("no padding beyond half the window")
    if reducer != "max" and max(dilations) > 1:
        raise Unsupported("only max pooling has a dilation")
    options |= {
        "kernel_size": attrs["kernel_size"],
        "stride": attrs.get("strides", 1),
        "ceil_mode": attrs.get("ceil_mode", False),
    }
    if reducer == "max":
        options |= {"padding": paddings, "dilation": dilations}
    elif reducer == "avg":
        options |= {"padding": paddings, "count_include_pad": not attrs.get("exclusive", True)}
    elif any(paddings):
        raise Unsupported("Lp pooling has no padding")
    else:
        options["norm_type"] = attrs.get("norm_type", 2.0)
    return functools.partial(getattr(F, f"{reducer}_pool{rank}d"), **options)


def _fused(op: str, x: Any, attrs: Attrs) -> Callable[..., Any]:
    convolve = _convolution(op.removeprefix("fused_").removesuffix("_add_act"), x, attrs)
    name = attrs.get("activation", "relu")
    unlike: dict[str, Callable[[Any], Any]] = {
        "identity": lambda sums: sums,
        "swish": F.silu,
        "leaky_relu": lambda sums: F.leaky_relu(sums, attrs.get("fuse_alpha", 0)),
    }
    activate = unlike.get(name) or getattr(F, name)

    def fused(image: Any, weight: Any, bias: Any = None, residual: Any = None) -> Any:
        sums = convolve(image, weight, bias)
        return activate(sums if residual is None else sums + residual)

    return fused


def _normalization(op: str, attrs: Attrs) -> Callable[..., Any]:
    """A function of x, scale and bias, without running statistics."""
    options = {"eps": attrs.get("epsilon", 1e-5)}
    if op == "group_norm":
        return lambda x, scale, bias: F.group_norm(x, attrs["groups"], scale, bias, **options)
    return lambda x, scale, bias: getattr(F, op)(x, None, None, scale, bias, True, **options)


def _fractional(x: Any, attrs: Attrs) -> Callable[..., Any]:
    if not any(attrs.get("kernel_size", [0])):
        raise Unsupported("no disjoint fractional windows")
    rank = x.ndim - 2
    axes = zip(attrs["output_size"], attrs["kernel_size"], x.shape[2:], strict=True)
    if rank == 3 and any(count + size > extent for count, size, extent in axes):
        raise Unsupported("3-D windows must leave a position to spare")
    return functools.partial(
        getattr(F, f"fractional_max_pool{rank}d"),
        kernel_size=attrs["kernel_size"],
        output_size=attrs["output_size"],
        return_indices=True,
        _random_samples=x.detach().new_full((*x.shape[:2], rank), attrs["random_u"]),
    )


def _patches(op: str, attrs: Attrs) -> Callable[..., Any]:
    paddings = attrs.get("paddings", [0, 0])
    if paddings[:2] != paddings[-2:]:
        raise Unsupported("no unequal padding")
    return functools.partial(
        getattr(F, op),
        kernel_size=attrs["kernel_sizes"],
        stride=attrs.get("strides", 1),
        dilation=attrs.get("dilations", 1),
        padding=paddings[:2],
        **({"output_size": attrs["output_sizes"]} if op == "fold" else {}),
    )


def _slice(shape: Any, attrs: Attrs) -> Callable[..., Any]:
    """PyTorch's slices only ascend, so a descending one is flipped afterwards, which also materialises it."""
    index, flipped = [slice(None)] * len(shape), []
    for axis, *bounds in zip(attrs["axes"], attrs["starts"], attrs["ends"], attrs["strides"], strict=True):
        taken = range(shape[axis])[slice(*bounds)]
        if taken.step < 0:
            taken = taken[::-1]
            flipped.append(axis)
        index[axis] = slice(taken.start, taken.stop, taken.step) if taken else slice(0, 0)
    key = tuple(index)
    if flipped:
        return lambda x: x[key].flip(flipped)
    return lambda x: x[key].clone(memory_format=torch.contiguous_format)
