"""Seeded random calls against Paddle, and each row of docs/use/operators.md that concerns it."""

import math

import libkernels as lk
import numpy as np
import paddle
import pytest
import random_calls
from random_calls import FORWARD_OPS, Call, assert_close

from bench import paddle_ops
from bench.sides import Unsupported


def paddle_results(call):
    """The differentiable inputs and the outputs."""
    tensors = [paddle.to_tensor(array, stop_gradient=array.dtype.kind != "f") for array in call.inputs]
    outputs = paddle_ops.bind(call.op, tensors[0], call.attrs)(*tensors)
    return [t for t in tensors if not t.stop_gradient], outputs if isinstance(outputs, tuple | list) else [
        outputs
    ]


def documented_difference(call, outputs):
    op, attrs, extents = call.op, call.attrs, np.array(call.inputs[0].shape[2:])
    paddings, same = np.array(attrs.get("paddings", [0])), attrs.get("padding_algorithm") == "SAME"
    if "conv" in op:
        wide_output_padding = np.any(np.greater_equal(attrs.get("output_padding", 0), attrs["strides"]))
        return wide_output_padding or (same and max(attrs["dilations"]) > 1)
    if op == "fold":
        return np.any(paddings[:2] != paddings[2:])
    if op.startswith("fractional"):
        return "kernel_size" in attrs and 1 in attrs["output_size"]
    if op == "lp_pool2d" and (outputs[0] == 0).any():
        return True
    if attrs.get("adaptive"):
        return attrs.get("pooling_type") == "max"
    if "ceil_mode" not in attrs:
        return False
    if "with_index" in op and len(paddings) > len(extents):
        return True
    unequal = same or (len(paddings) > len(extents) and np.any(paddings[::2] != paddings[1::2]))
    if unequal and attrs.get("pooling_type") == "avg" and not attrs["exclusive"]:
        return True
    return attrs["ceil_mode"] and paddle_results(call)[1][0].numpy().size > outputs[0].size


def arrays(tensors):
    return [tensor.numpy() for tensor in tensors]


@pytest.mark.parametrize("op", [op for op in FORWARD_OPS if op in paddle_ops.SIGNATURES])
def test_random_calls(op):
    compared = 0
    for seed in range(300):
        call = random_calls.random_call(op, seed, ("float64", "float32")[seed % 2], ties=seed % 3 == 0)
        try:
            if documented_difference(call, random_calls.forward(call)):
                continue
            if seed % 4 > 1 and "data_format" in paddle_ops.SIGNATURES[op] and "unpool" not in op:
                call.inputs[0] = np.moveaxis(call.inputs[0], 1, -1).copy()
                call.attrs["data_format"] = "NHWC"
            leaves, theirs = paddle_results(call)
        except Unsupported:
            continue
        compared += 1
        # Paddle takes Lp powers, and the reciprocal in an average's gradient, in float32.
        tolerance = 2e-4 if op == "lp_pool2d" else 1e-6 if call.attrs.get("pooling_type") == "avg" else None
        outputs = random_calls.forward(call)
        assert_close(outputs, arrays(theirs), call, tolerance)

        out_grad = random_calls.like(outputs[0], seed)
        seed_grad = paddle.to_tensor(out_grad, stop_gradient=False)
        # On the CPU, Paddle has no other second-order kernel.
        has_second = op in ("conv2d", "conv3d", "pool2d") and call.attrs.get("pooling_type") != "max"
        grads = paddle.grad(theirs[0], leaves, seed_grad, create_graph=has_second)
        assert_close(random_calls.gradients(call, outputs, out_grad), arrays(grads), call, tolerance)

        if has_second:
            cotangents = [random_calls.like(array, seed + 1) for array in call.inputs[:2]]
            wrt = [*leaves[:2], seed_grad] if "conv" in op else [seed_grad]
            second = paddle.grad(grads[:2], wrt, [paddle.to_tensor(array) for array in cotangents])
            assert_close(
                random_calls.second_order(call, out_grad, cotangents), arrays(second), call, tolerance
            )
    assert compared >= 100


def row(*values):
    return np.array([[[values]]], np.float64)


MAX, MEAN = {"pooling_type": "max"}, {"pooling_type": "avg", "exclusive": False}
# Each is a call, our result and Paddle's, where None is a refusal.
DIFFERENCES = {
    "SAME with a dilation": (
        Call("conv2d", [row(1, 2, 3), row(1, 10)], {"dilations": [1, 2], "padding_algorithm": "SAME"}),
        [20, 31, 2],
        [21, 32, 3],
    ),
    "output_padding of a stride or more": (
        Call("conv2d_transpose", [row(1, 2), row(1, 10)], {"dilations": [1, 2], "output_padding": [0, 1]}),
        [1, 2, 10, 20, 0],
        None,
    ),
    "a window past the input": (
        Call("pool2d", [row(1, 2)], MAX | {"kernel_size": [1, 1], "strides": [1, 2], "ceil_mode": True}),
        [1],
        [1, -3.4028234663852886e38],
    ),
    "a window wider than the input": (
        Call("pool2d", [row(1, 2)], MAX | {"kernel_size": [1, 3], "strides": [1, 2]}),
        None,
        [2],
    ),
    "NaN in a maximum": (Call("pool2d", [row(math.nan, 1)], MAX | {"kernel_size": [1, 2]}), [math.nan], [1]),
    "-inf in a maximum": (
        Call("pool2d", [row(-math.inf)], MAX | {"kernel_size": [1, 1]}),
        [-math.inf],
        [-3.4028234663852886e38],
    ),
    "unequal padding in the divisor": (
        Call("pool2d", [row(2, 4)], MEAN | {"kernel_size": [1, 2], "paddings": [0, 0, 0, 1]}),
        [3, 2],
        [3, 4],
    ),
    "adaptive maximum": (
        Call("pool2d", [row(1, 2, 3, 4)], MAX | {"kernel_size": [1, 2], "adaptive": True}),
        [2, 4],
        [2, 3],
    ),
    "one fractional window": (
        Call(
            "fractional_max_pool2d",
            [np.arange(6.0).reshape(1, 1, 2, 3)],
            {"output_size": [2, 1], "kernel_size": [1, 2], "random_u": 0.5},
        ),
        [2, 5],
        [1, 4],
    ),
    "fold with unequal padding": (
        Call(
            "fold",
            [row(1, 2, 3)[0]],
            {"output_sizes": [1, 2], "kernel_sizes": [1, 1], "paddings": [0, 1, 0, 0]},
        ),
        [2, 3],
        None,
    ),
}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_a_documented_difference(name):
    call, ours, theirs = DIFFERENCES[name]

    def outcome(compute, refusal):
        try:
            return compute().ravel().tolist()
        except refusal:
            return None

    np.testing.assert_equal(outcome(lambda: random_calls.forward(call)[0], lk.Error), ours)
    np.testing.assert_equal(outcome(lambda: paddle_results(call)[1][0].numpy(), ValueError), theirs)


def test_the_lp_gradient_of_zeros():
    call = Call("lp_pool2d", [row(0, 0)], {"kernel_size": [1, 2]})
    leaves, outputs = paddle_results(call)
    assert np.isnan(paddle.grad(outputs, leaves)[0].numpy()).all()
    assert not random_calls.gradients(call, [row(0)], row(1))[0].any()


def test_paddle_reads_ndhwc_as_channels_first_in_conv3d_transpose():
    x, weight = np.ones((1, 2, 1, 1, 2)), np.ones((2, 3, 1, 1, 1))
    options = ([1] * 3, [0] * 3, [], [], "EXPLICIT", 1, [1] * 3, "NDHWC")
    theirs = paddle._C_ops.conv3d_transpose(paddle.to_tensor(x), paddle.to_tensor(weight), *options)
    assert list(theirs.shape) == [1, 3, 1, 1, 2]
    assert lk.conv3d_transpose(x, weight, data_format="NDHWC").shape == (1, 2, 1, 1, 3)
