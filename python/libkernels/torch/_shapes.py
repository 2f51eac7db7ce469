"""Outputs for fake tensors. The runtime infers them from example sizes; this keeps sizes symbolic."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from .. import _api
from .._records import Schema, Spec
from ._gradients import NORMS

_LONGEST_STRIDE = 64
_IMAGE_OP = re.compile(
    r"(depthwise_|fused_|lp_|max_|fractional_max_|un)?(conv|pool)([23]d)?"
    r"(_bias|_transpose|_with_index)?(_add_act)?"
)


def _example(size: Any) -> int:
    """A size's present value, without committing the compiled graph to it."""
    return size if isinstance(size, int) else size.node.hint or int(size)


def _spec(tensor: Any) -> Spec | None:
    if tensor is None:
        return None
    dtype = str(tensor.dtype).removeprefix("torch.")
    return Spec(
        [_example(size) for size in tensor.shape], dtype, [_example(step) for step in tensor.stride()]
    )


def empty_outputs(
    schema: Schema, inputs: Sequence[Any], attrs: dict[str, Any], wanted: Sequence[str]
) -> list[Any]:
    specs = [_spec(tensor) for tensor in inputs]
    inferred = _api.infer(schema.name, *specs, outputs=wanted, **attrs)
    given = {
        spec.name: tensor for spec, tensor in zip(schema.inputs, inputs, strict=False) if tensor is not None
    }
    like = next(iter(given.values()))
    is_static = all(isinstance(size, int) for tensor in given.values() for size in tensor.shape)

    outputs = []
    for name in wanted:
        spec = inferred[name]
        dtype, strides = getattr(torch, spec.dtype), spec.strides or ()
        if is_static:
            outputs.append(like.new_empty_strided(spec.shape, strides, dtype=dtype))
            continue
        shape = _symbolic_shape(schema.name, name, given, specs, attrs, list(spec.shape))
        order = sorted(range(len(shape)), key=lambda axis: (-strides[axis], spec.shape[axis] == 1))
        outputs.append(torch.empty_permuted(shape, order, dtype=dtype, device=like.device))
    return outputs


def _symbolic_shape(
    op: str, output: str, given: dict[str, Any], specs: list[Any], attrs: dict[str, Any], shape: list[Any]
) -> Sequence[Any]:
    """`shape`, the example's, in terms of the inputs' sizes. Otherwise int() ties the graph to a size."""
    x = next(iter(given.values()))
    channels_last = attrs.get("data_format", "NCHW").upper().endswith("C")
    channel = x.ndim - 1 if channels_last else 1
    if output.endswith("_grad") and output.removesuffix("_grad") in given:
        return given[output.removesuffix("_grad")].shape
    if "residual_data" in given:
        return given["residual_data"].shape
    if op.removesuffix("_grad") in NORMS:
        if output in ("out", "y"):
            return x.shape
        if op == "group_norm":
            return [x.shape[0], shape[1]]
        return [x.shape[channel] * (x.shape[0] if op == "instance_norm" else 1)]
    if output == "bias_grad" and "out_grad" in given:
        return [given["out_grad"].shape[channel]]

    fixed = list(given.values())
    if op in ("unfold", "fold"):
        shape[0], fixed = x.shape[0], [x[0]]
    elif _IMAGE_OP.fullmatch(op):
        shape[0], fixed = x.shape[0], [given["filter"]] if "filter" in given else []
        shape[channel] = shape[channel] if fixed else x.shape[channel]
        spatial = [axis for axis in range(1, x.ndim) if axis != channel]
        strides = list(attrs.get("strides", [1])) * len(spatial)
        for axis, stride in zip(spatial, strides, strict=False):
            if not isinstance(x.shape[axis], int):
                shape[axis] = _extent(op, specs, attrs, axis, x.shape[axis], stride, shape[axis])
    for tensor in fixed:
        for size in tensor.shape:
            int(size)
    return shape


def _extent(
    op: str, specs: list[Any], attrs: dict[str, Any], axis: int, size: Any, stride: int, out: int
) -> Any:
    """One spatial extent of the output, which is `out` for the example."""
    example = specs[0].shape[axis]
    if attrs.get("adaptive") or attrs.get("global_pooling") or attrs.get("output_size"):
        return out
    if "transpose" in op:
        if attrs.get("padding_algorithm", "").upper() != "SAME":
            return out + (size - example) * stride
    elif stride <= _LONGEST_STRIDE:
        # Whatever the padding and rounding, one more window fits per stride. The runtime says where.
        for growth in range(1, stride + 1):
            grown = [extent + growth * (index == axis) for index, extent in enumerate(specs[0].shape)]
            result, *_ = _api.infer(op, Spec(grown, specs[0].dtype), *specs[1:], **attrs).values()
            if result.shape[axis] > out:
                return (size + ((out + 1) * stride - example - growth)) // stride
    int(size)
    return out
