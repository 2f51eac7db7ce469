"""The kernels between the convolutions, with ours on and off."""

import functools
import math
from collections import Counter

import libkernels as lk
import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
import random_layers
from paddle_layers import paddles
from paddle_outcomes import compare

OPS = [op for op in random_layers.OPS if op not in ("reshape", "transpose")]  # those two give views


def kernels_of(op):
    return {op, f"{op}_grad"} if lk.schema(op).gradient or op == "concat" else {op}


KERNELS = {name for op in OPS for name in kernels_of(op)} | {"split_with_num"}


def bound(op, attrs):
    return lambda *tensors: paddles(op, list(tensors), attrs)


@pytest.mark.parametrize("op", OPS)
def test_random_layers(op, small_calls):
    ran = Counter()
    for seed in range(60):
        call = random_layers.random_layer(op, seed, "float64" if seed % 3 == 2 else "float32")
        if call.inputs[0].ndim < {"pad3d": 5, "nearest_interp": 4}.get(op, 0):
            continue
        if op == "matmul" and call.inputs[0].ndim == 3 < call.inputs[1].ndim and len(call.inputs[0]) == 1:
            continue  # Paddle's own gradient fails
        arrays = [np.array(array, order="C") for array in call.inputs]
        ran += compare(bound(op, call.attrs), arrays, 1, call, 5e-5).ran
    assert all(ran[name] >= 8 for name in kernels_of(op)), ran


@pytest.mark.parametrize("op", [op for op in OPS if lk.schema(op).family == "elementwise" and op != "prelu"])
def test_kinks_and_ties(op, small_calls):
    values = np.array([-6, -3, -2.5, -1, -0.0, 0, 1, 2.5, 3, 6], "float32")
    values = (
        values[values > 0]
        if op in random_layers.POSITIVE
        else values[values != 0]
        if op == "divide"
        else values
    )
    arrays = [grid.copy() for grid in np.meshgrid(*[values] * len(lk.schema(op).inputs))]
    attrs = {"min": -1.0, "max": 3.0} if op == "clip" else {}
    assert kernels_of(op) <= set(compare(bound(op, attrs), arrays, 1, op, 5e-5).ran)


@pytest.mark.parametrize("function", [F.relu, F.relu6, F.hardsigmoid, F.leaky_relu, F.hardswish])
def test_a_gradient_that_is_nan_passes_a_closed_gate(function, small_calls):
    x = np.array([-7, -1, 0, 1, 7], "float32")
    assert len(compare(lambda x: function(x) * math.nan, [x]).ran) >= 2


def test_relu_turns_nan_into_zero(small_calls):
    assert compare(F.relu, [np.array([math.nan, 1] * 16, "float32")], 0).ran["relu"] == 1


def test_a_softmax_of_a_line_that_is_all_masked_is_paddles(small_calls):
    x = np.zeros((3, 16), "float32")
    x[1] = -math.inf
    assert "without a finite maximum" in str(compare(F.softmax, [x], 0))


def test_calls_in_place(small_calls):
    x = np.random.default_rng(0).standard_normal((4, 6), "float32")
    for step in (F.relu_, F.softmax_, paddle.tanh_, lambda y: y.scale_(2, 1), lambda y: y.cast_("float64")):
        compare(lambda x, step=step: step(x * 2), [x], 0)
    assert compare(lambda x: F.relu_(x * 2), [x]).ran["relu_grad"] == 1


def test_equal_parts_and_many_parts(small_calls):
    x = np.arange(48, dtype="float32").reshape(2, 24)
    assert (
        compare(functools.partial(paddle.split, num_or_sections=3, axis=-1), [x]).ran["split_with_num"] == 1
    )
    assert "too many tensors" in str(compare(lambda x: paddle.concat(paddle.split(x, 12, 1)), [x]))


def test_small_calls_stay_with_paddle():
    assert compare(F.sigmoid, [np.ones(8, "float32")], 0).declined == {("sigmoid", "too small to gain"): 1}
    assert compare(F.sigmoid, [np.ones(1 << 16, "float32")], 0).ran == {"sigmoid": 1}
