"""Outputs for fake tensors. The runtime infers them from example sizes, and its rules keep sizes symbolic."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _api
from .._graph import dtype_name
from .._records import AxisRule, Schema, Spec


def _example(size: Any) -> int:
    """A size's present value, without committing the compiled graph to it."""
    return size if isinstance(size, int) else size.node.hint or int(size)


def spec_of(tensor: Any) -> Spec | None:
    if tensor is None:
        return None
    dtype = dtype_name(tensor.dtype)
    return Spec(
        [_example(size) for size in tensor.shape], dtype, [_example(step) for step in tensor.stride()]
    )


def empty_outputs(
    schema: Schema, inputs: Sequence[Any], attrs: dict[str, Any], wanted: Sequence[str]
) -> list[Any]:
    specs = [spec_of(tensor) for tensor in inputs]
    inferred = _api.infer(schema.name, *specs, outputs=wanted, **attrs)
    given = [tensor for tensor in inputs if tensor is not None]
    is_static = all(isinstance(size, int) for tensor in given for size in tensor.shape)
    rules = {} if is_static else _api.infer_axes(schema.name, *specs, outputs=wanted, **attrs)

    outputs = []
    for name in wanted:
        spec = inferred[name]
        dtype, strides = getattr(torch, spec.dtype), spec.strides or ()
        if is_static:
            outputs.append(given[0].new_empty_strided(spec.shape, strides, dtype=dtype))
            continue
        shape = [_extent(rule, inputs) for rule in rules[name]]
        order = sorted(range(len(shape)), key=lambda axis: (-strides[axis], spec.shape[axis] == 1))
        outputs.append(torch.empty_permuted(shape, order, dtype=dtype, device=given[0].device))
    return outputs


def _extent(rule: AxisRule, inputs: Sequence[Any]) -> Any:
    """An output's extent from the inputs' sizes. int() ties the graph to those that the rule holds fixed."""
    for index, tensor in enumerate(inputs):
        for axis in range(tensor.ndim if tensor is not None and rule.held_inputs >> index & 1 else 0):
            if rule.held_axes >> axis & 1:
                int(tensor.shape[axis])
    if rule.scale == 0:
        return rule.offset
    return (inputs[rule.input].shape[rule.axis] * rule.scale + rule.offset) // rule.divisor
