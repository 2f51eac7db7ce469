"""The ops between the convolutions against Paddle's kernels of the same names."""

import libkernels as lk
import numpy as np
import paddle
import pytest
import random_calls
from paddle import _C_ops
from random_layers import OPS, random_layer


def in_schema_order(op, attrs):
    return [attrs.get(spec.name, spec.default) for spec in lk.schema(op).attrs]


def paddles(op, inputs, attrs):
    x, values = inputs[0], in_schema_order(op, attrs)
    if op.endswith("_interp"):
        _, *sizes, scale, corners, mode = values
        sizes = [size or -1 for size in sizes]
        return getattr(_C_ops, op)(
            x, None, None, None, "NCHW", *sizes, scale, op.split("_")[0], corners, mode
        )
    special = {
        "cast": lambda: x.astype(attrs["out_dtype"]),
        "concat": lambda: _C_ops.concat(inputs, *values),
        "layer_norm": lambda: _C_ops.layer_norm(x, *(each.flatten() for each in inputs[1:]), *values),
        "pad3d": lambda: _C_ops.pad3d(x, *values[:3], "NCDHW"),
        "split": lambda: _C_ops.split(x, attrs["sections"], attrs["axis"] % x.ndim),
        "sum": lambda: _C_ops.sum(x, values[0], None, values[1]),
    }
    return special[op]() if op in special else getattr(_C_ops, op)(*inputs, *values)


def paddle_takes(call):
    rank = call.inputs[0].ndim
    if call.op.endswith("_interp"):
        # Paddle reads the first pixel for an extent of 1, and copies an image whose extents stay.
        out = lk.infer(call.op, *call.inputs, **call.attrs)["out"].shape
        return (
            1 not in out[2:]
            and tuple(out) != call.inputs[0].shape
            and (call.op != "nearest_interp" or rank > 3)
        )
    if call.op == "matmul":
        return not (rank == 3 < call.inputs[1].ndim and len(call.inputs[0]) == 1)  # its gradient fails
    return call.op != "pad3d" or rank == 5


@pytest.mark.parametrize("op", OPS)
def test_values_and_gradients_are_paddles(op):
    calls = [call for seed in range(80) if paddle_takes(call := random_layer(op, seed, "float32"))]
    assert len(calls) > 15
    for call in calls:
        leaves = [paddle.to_tensor(np.array(array, order="C"), stop_gradient=False) for array in call.inputs]
        theirs = paddles(op, leaves, call.attrs)
        theirs = list(theirs) if isinstance(theirs, list | tuple) else [theirs]
        ours = random_calls.forward(call)
        random_calls.assert_close(ours[: len(theirs)], [tensor.numpy() for tensor in theirs], call, 5e-5)
        if lk.schema(op).gradient:
            out_grad = np.asarray(random_calls.like(ours[0], 0))
            grads = paddle.grad(theirs[0], leaves, paddle.to_tensor(out_grad))
            random_calls.assert_close(
                random_calls.gradients(call, ours, out_grad), [grad.numpy() for grad in grads], call, 5e-5
            )
