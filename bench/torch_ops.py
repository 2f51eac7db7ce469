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


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return lambda attrs, x: reduce(x, attrs.get("dims") or None, attrs.get("keep_dim", False))


def _matmul(attrs: Attrs, x: Any, y: Any) -> Any:
    left = x.mT if attrs.get("transpose_x") and x.ndim > 1 else x
    return left @ (y.mT if attrs.get("transpose_y") and y.ndim > 1 else y)


def _layer_norm(attrs: Attrs, x: Any, scale: Any = None, bias: Any = None) -> Any:
    return F.layer_norm(
        x, x.shape[attrs.get("begin_norm_axis", 1) :], scale, bias, attrs.get("epsilon", 1e-5)
    )


def _scale(attrs: Attrs, x: Any) -> Any:
    scale, bias = attrs.get("scale", 1.0), attrs.get("bias", 0.0)
    return x * scale + bias if attrs.get("bias_after_scale", True) else (x + bias) * scale


def _pad(attrs: Attrs, x: Any) -> Any:
    pairs = [attrs["paddings"][2 * axis : 2 * axis + 2] for axis in reversed(range(x.ndim))]
    return F.pad(x, [padding for pair in pairs for padding in pair], value=attrs.get("pad_value", 0))


# Each takes the attributes and then the inputs.
_BETWEEN_CONVOLUTIONS: dict[str, Callable[..., Any]] = {
    "swish": lambda attrs, x: F.silu(x),
    "leaky_relu": lambda attrs, x: F.leaky_relu(x, attrs.get("alpha", 0.02)),
    "elu": lambda attrs, x: F.elu(x, attrs.get("alpha", 1.0)),
    "hardsigmoid": lambda attrs, x: (x * attrs.get("slope", 0.2) + attrs.get("offset", 0.5)).clamp(0, 1),
    "gelu": lambda attrs, x: F.gelu(x, approximate="tanh" if attrs.get("approximate") else "none"),
    "softplus": lambda attrs, x: F.softplus(x, attrs.get("beta", 1.0), attrs.get("threshold", 20.0)),
    "pow": lambda attrs, x: x.pow(attrs.get("factor", 1.0)),
    "clip": lambda attrs, x: x.clamp(attrs.get("min", -torch.inf), attrs.get("max", torch.inf)),
    "scale": _scale,
    "cast": lambda attrs, x: x.to(getattr(torch, attrs["out_dtype"]), copy=True),
    "sum": _reduction(torch.sum),
    "mean": _reduction(torch.mean),
    "max": _reduction(torch.amax),
    "softmax": lambda attrs, x: x.softmax(attrs.get("axis", -1)),
    "layer_norm": _layer_norm,
    "matmul": _matmul,
    "concat": lambda attrs, *parts: torch.cat(parts, attrs.get("axis", 0)),
    "split": lambda attrs, x: tuple(
        part.clone() for part in x.split(attrs["sections"], attrs.get("axis", 0))
    ),
    "transpose": lambda attrs, x: x.permute(attrs["axis"]).clone(memory_format=torch.contiguous_format),
    "reshape": lambda attrs, x: x.reshape(attrs["shape"]).clone(),
    "pixel_shuffle": lambda attrs, x: F.pixel_shuffle(x, attrs.get("upscale_factor", 1)),
    "pad": _pad,
    "pad3d": lambda attrs, x: F.pad(
        x, attrs["paddings"], attrs.get("mode", "constant"), attrs.get("pad_value")
    ),
}


def bind(op: str, x: Any, attrs: Attrs) -> Callable[..., Any]:
    """Return a function of the op's inputs, the first of which is like `x`."""
    if op in _BETWEEN_CONVOLUTIONS:
        return functools.partial(_BETWEEN_CONVOLUTIONS[op], attrs)
    if op.endswith("_interp"):
        return _interpolation(op, x.ndim - 2, attrs)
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
    if "slice" in op:
        return _slice(x.shape, attrs)
    return getattr(torch, op, None) or getattr(F, op)


def _interpolation(op: str, rank: int, attrs: Attrs) -> Callable[..., Any]:
    corners, mode = attrs.get("align_corners", True), op.removesuffix("_interp")
    if corners if mode == "nearest" else not corners and attrs.get("align_mode", 1) == 1:
        raise Unsupported("no such alignment")
    size = None if "scale" in attrs else [attrs[name] for name in ("out_d", "out_h", "out_w")[-rank:]]
    return lambda x: F.interpolate(x, size, attrs.get("scale"), mode, None if mode == "nearest" else corners)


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
