"""The ops between the convolutions against Paddle's kernels of the same names."""

import libkernels as lk
import numpy as np
import paddle
import pytest
import random_calls
from paddle_layers import paddles
from random_layers import OPS, random_layer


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
