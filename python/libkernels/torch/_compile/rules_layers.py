"""Translates convolutions, products, pooling, resampling and reductions."""

from typing import Any

import torch
from torch import fx

from . import interception  # noqa: F401, which defines two of the ops
from .symbols import is_dynamic, shape_of, size_of
from .translation import IS_ONLY_SAVED, Held, Translation, dtype_of, require, rule, with_height

aten, ours = torch.ops.aten, torch.ops.libkernels_compile


def _convolution(a: Any) -> tuple[str, dict[str, Any]]:
    axes = len(shape_of(a.weight)) - 2
    require(len(shape_of(a.input)) == axes + 2, "an image without a batch axis")

    def per_axis(entries: list[int], for_height: int) -> list[int]:
        return [for_height] * (axes == 1) + list(entries) * (axes // len(entries))

    attributes = {
        "strides": per_axis(a.stride, 1),
        "paddings": per_axis(a.padding, 0),
        "dilations": per_axis(a.dilation, 1),
        "groups": a.groups,
    }
    if a.transposed:
        attributes["output_padding"] = per_axis(a.output_padding, 0)
    return f"conv{max(axes, 2)}d" + "_transpose" * a.transposed, attributes


@rule(aten.convolution.default)
def _convolve(t: Translation, a: Any) -> Held:
    op, attributes = _convolution(a)
    return Held(
        t.call(op, t.image(a.input), t.image(a.weight), a.bias, **attributes), with_height(shape_of(a.node))
    )


@rule(aten.convolution_backward.default)
def _convolve_backward(t: Translation, a: Any) -> dict[int, Any]:
    op, attributes = _convolution(a)
    shapes = [with_height(shape_of(a.input)), with_height(shape_of(a.weight)), shape_of(a.grad_output)[1:2]]
    x = t.image(a.input) if 1 in a.wanted else t.stand_in(shapes[0], dtype_of(a.input))
    results = t.call(
        f"{op}_grad", x, t.image(a.weight), t.image(a.grad_output), wanted=a.wanted, **attributes
    )
    return {index: Held(value, shapes[index]) for index, value in results.items()}


def _product(t: Translation, left: fx.Node, right: fx.Node) -> Held:
    factors: list[Any] = [left, right]
    flags = [factor.target is aten.t.default for factor in factors]
    factors = [it.args[0] if flag else it for it, flag in zip(factors, flags, strict=True)]
    shape = (*shape_of(left)[:-1], shape_of(right)[-1])
    # A linear layer flattens its input and restores the axes afterwards. With them it can be a convolution.
    if len(shape) == 2 and not flags[0]:
        held = t.held(left)
        if not held.is_broadcast and held.shape[-1:] == shape_of(left)[-1:] and len(held.shape) > 2:
            factors[0], shape = held.value, (*held.shape[:-1], shape[-1])
    return Held(t.call("matmul", *factors, transpose_x=flags[0], transpose_y=flags[1]), shape)


@rule(aten.mm.default, aten.bmm.default)
def _multiply(t: Translation, a: Any) -> Held:
    return _product(t, a.self, a.mat2)


@rule(aten.addmm.default)
def _multiply_and_add(t: Translation, a: Any) -> Held:
    require(a.alpha == 1 and a.beta == 1, "alpha or beta")
    product = _product(t, a.mat1, a.mat2)
    if len(shape_of(a.self)) == 2:
        product = Held(t.reshape(product, shape_of(a.node)), shape_of(a.node))
    return product._replace(value=t.call("elementwise", product.value, a.self, program="x0 + x1"))


def _pooling_ops(*names: str) -> list[Any]:
    return [getattr(aten, name.format(axes)).default for name in names for axes in (2, 3)]


def _windows(a: Any, pooled: Any) -> tuple[str, dict[str, Any]]:
    """The rank as it stands in the ops' names, and the attributes of the windows."""
    rank = "3d" if "3d" in str(a.node.target) else "2d"
    require(len(shape_of(a.self)) == int(rank[0]) + 2, "an image without a batch axis")
    if not hasattr(a, "kernel_size"):
        return rank, {"adaptive": True, "kernel_size": [size_of(size) for size in pooled.shape[2:]]}
    lists = {"kernel_size": a.kernel_size, "strides": a.stride or a.kernel_size, "paddings": a.padding}
    lists["dilations"] = getattr(a, "dilation", 1)
    attributes = {name: it[0] if isinstance(it, list) and len(it) == 1 else it for name, it in lists.items()}
    if hasattr(a, "count_include_pad"):
        require(a.divisor_override is None, "divisor_override")
        attributes["exclusive"] = not a.count_include_pad
    return rank, attributes | {"ceil_mode": a.ceil_mode}


@rule(*_pooling_ops("avg_pool{}d", "_adaptive_avg_pool{}d"))
def _average(t: Translation, a: Any) -> Any:
    rank, windows = _windows(a, a.node.meta["val"])
    return t.call(f"pool{rank}", a.self, pooling_type="avg", **windows)


@rule(*_pooling_ops("avg_pool{}d_backward", "_adaptive_avg_pool{}d_backward"))
def _average_backward(t: Translation, a: Any) -> Any:
    rank, windows = _windows(a, a.grad_output.meta["val"])
    x = t.stand_in(shape_of(a.node), dtype_of(a.node))
    return t.call(f"pool{rank}_grad", x, a.grad_output, a.grad_output, pooling_type="avg", **windows)


_MAXIMA_BACKWARD = _pooling_ops("max_pool{}d_with_indices_backward", "adaptive_max_pool{}d_backward")


def _serves_only_gradients(indices: fx.Node) -> bool:
    return all(
        user.target in _MAXIMA_BACKWARD or (user.op == "output" and IS_ONLY_SAVED in indices.meta)
        for user in indices.users
    )


@rule(*_pooling_ops("max_pool{}d_with_indices", "adaptive_max_pool{}d"))
def _maximum(t: Translation, a: Any) -> Any:
    rank, windows = _windows(a, a.node.meta["val"][0])
    if 1 not in a.wanted:
        return [t.call(f"pool{rank}", a.self, pooling_type="max", **windows)]
    # Among several NaNs, PyTorch names another one.
    require(
        all(_serves_only_gradients(it) for it in a.node.users if it.args[1] == 1),
        "indices that the program reads",
    )
    return t.call(f"max_pool{rank}_with_index", a.self, wanted=[0, 1], mask_dtype="int64", **windows)


@rule(*_MAXIMA_BACKWARD)
def _maximum_backward(t: Translation, a: Any) -> Any:
    rank, windows = _windows(a, a.grad_output.meta["val"])
    x = t.stand_in(shape_of(a.node), dtype_of(a.node))
    return t.call(f"max_pool{rank}_with_index_grad", x, a.indices, a.grad_output, **windows)


@rule(ours.upsample.default, ours.upsample_backward.default)
def _resample(t: Translation, a: Any) -> Any:
    is_forward = hasattr(a, "x")
    source, target = (shape_of(it)[2:] for it in ((a.x, a.node) if is_forward else (a.node, a.grad)))
    scales = a.scales * (not a.align_corners)
    has_whole_scales = scales and all(scale.is_integer() for scale in scales)
    # PyTorch finds the nearest pixel in float32, and ignores a scale that about keeps or doubles an extent.
    require(a.mode != "nearest" or dtype_of(a.node) != torch.float64 or has_whole_scales, "float64")
    for scale, given, wanted in zip(scales, source, target, strict=False):
        may_be_ignored = is_dynamic(given) or wanted in (given, 2 * given)
        require(scale.is_integer() or not may_be_ignored, "a scale that PyTorch may ignore")
    sizes = dict(zip(("out_d", "out_h", "out_w")[-len(target) :], target, strict=True))
    attributes = {"align_corners": a.align_corners, "align_mode": 0} | (
        {"scale": scales} if scales else sizes
    )
    if is_forward:
        return t.call(f"{a.mode}_interp", a.x, **attributes)
    return t.call(
        f"{a.mode}_interp_grad", t.stand_in(shape_of(a.node), dtype_of(a.node)), a.grad, **attributes
    )


@rule(aten.sum.default, aten.sum.dim_IntList, aten.mean.default, aten.mean.dim, aten.amax.default)
def _reduce(t: Translation, a: Any) -> Any:
    op = a.node.target.overloadpacket.__name__.removeprefix("a")
    x = t.tensor(a.self, dtype_of(a.node))
    return t.call(op, x, dims=getattr(a, "dim", None) or [], keep_dim=getattr(a, "keepdim", False))


@rule(aten._softmax.default)
def _softmax(t: Translation, a: Any) -> Any:
    return t.call("softmax", t.tensor(a.self, dtype_of(a.node)), axis=a.dim)


@rule(aten._softmax_backward_data.default)
def _softmax_backward(t: Translation, a: Any) -> Any:
    return t.call("softmax_grad", a.output, a.grad_output, axis=a.dim)
