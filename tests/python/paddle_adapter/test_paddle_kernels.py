"""Seeded random calls of every kernel that we replace, with ours on and off."""

import math
import os
import random
from collections import Counter

import libkernels as lk
import numpy as np
import paddle
import pytest
import random_calls
from host_stats import counting
from libkernels import _paddle
from paddle import _C_ops
from paddle_outcomes import compare, outcome
from random_norms import NORMS, random_norm
from test_paddle_between import KERNELS

from bench import paddle_ops
from bench.sides import Unsupported

CALLS = int(os.environ.get("KERNELS_RANDOM_CALLS", "150"))
OPS = [op for op in random_calls.FORWARD_OPS if op in paddle_ops.SIGNATURES and not op.endswith("_bias")]
SECOND_ORDER = ("conv2d", "conv3d", "pool2d")


def kernels_of(op):
    """The kernels that we replace for this op. A slice is a view, so only its gradient has one."""
    return [f"{op}_grad", *[op] * ("slice" not in op), *[f"{op}_double_grad"] * (op in SECOND_ORDER)]


def spoil(array, rng):
    """Sometimes with the values that Paddle treats in its own way."""
    if rng.random() < 0.3:
        value = rng.choice([math.nan, -math.inf, math.inf, 0, np.finfo(array.dtype).min])
        array[np.random.default_rng(0).random(array.shape) < rng.choice([0.05, 0.9])] = value


@pytest.mark.parametrize("op", OPS)
def test_random_calls(op):
    ran = Counter()
    for seed in range(CALLS):
        rng = random.Random(seed)
        call = random_calls.random_call(op, seed, rng.choice(["float64", "float32"]), ties=seed % 3 == 0)
        if "pool" in op:
            call.attrs.pop("dilations", None)
            if call.attrs.get("pooling_type") != "avg" and "fractional" not in op:
                spoil(call.inputs[0], rng)
        if "data_format" in paddle_ops.SIGNATURES[op] and "unpool" not in op and rng.random() < 0.4:
            call.inputs[0] = np.moveaxis(call.inputs[0], 1, -1).copy()
            call.attrs["data_format"] = "NHWC"
        if "with_index" in op and len(call.attrs.get("paddings", ())) > call.inputs[0].ndim - 2:
            continue
        try:
            function = paddle_ops.bind(op, paddle.to_tensor(call.inputs[0]), call.attrs)
        except Unsupported:
            continue
        order = 2 if op in SECOND_ORDER and seed % 2 else 1
        if "transpose" in op and "data_format" in call.attrs and paddle.__version__.startswith("3.2"):
            order = 0  # its channels-last gradient is wrong beside padding
        if "with_index" in op and outcome(function, call.inputs, 0)[1].min() < 0:
            order = 0  # Paddle's gradient would write outside the tensor
        ran += compare(function, call.inputs, order, call).ran
    assert all(ran[name] >= CALLS / 20 for name in kernels_of(op)), ran


@pytest.mark.parametrize("op", NORMS)
def test_random_norms(op):
    ran = Counter()
    for seed in range(CALLS):
        rng = random.Random(seed)
        norm = random_norm(op, seed, rng.choice(["float64", "float32"]))
        x, epsilon = norm.inputs["x"], norm.attrs["epsilon"]
        if seed % 10 == 0:
            x = x[(slice(1), slice(None), *[slice(1)] * (x.ndim - 2))]
        data_format = rng.choice(["NCHW", "NHWC"]) if op != "instance_norm" else "NCHW"
        x = np.moveaxis(x, 1, -1 if data_format == "NHWC" else 1).copy()
        flags = [rng.random() < 0.25 for _ in range(3)]

        def normalise(x, scale=None, bias=None, norm=norm, epsilon=epsilon, layout=data_format, flags=flags):
            if op == "group_norm":
                return _C_ops.group_norm(x, scale, bias, epsilon, norm.attrs["groups"], layout)
            if op == "instance_norm":
                return _C_ops.instance_norm(x, scale, bias, epsilon)
            running = [paddle.to_tensor(norm.inputs[name]) for name in ("mean", "variance")]
            results = _C_ops.batch_norm(x, *running, scale, bias, flags[0], 0.9, epsilon, layout, *flags[1:])
            return [results[0], *running]

        norm.inputs["scale"][0] *= rng.random() < 0.9
        affine = [norm.inputs["scale"], norm.inputs["bias"]][: rng.choice([2, 2, 2, 2, 1, 0])]
        ran += compare(normalise, [x, *affine], 1, (norm, x.shape, data_format, flags, len(affine))).ran
    assert min(ran[op], ran[f"{op}_grad"]) > CALLS / 2


def test_random_additions(small_calls):
    ran = Counter()
    for seed in range(CALLS):
        rng = np.random.default_rng(seed)
        shape = rng.integers(1, 6, rng.integers(1, 6))
        kept = np.arange(len(shape)) == rng.integers(len(shape)) if seed % 4 else rng.random(len(shape)) < 0.5
        other = np.where(kept, shape, 1)[rng.integers(0, 2) :]
        arrays = [
            rng.standard_normal(extents).astype(["float32", "float64"][seed % 2])
            for extents in (shape, other)
        ]
        ran += compare(lambda x, y: x + y, arrays[:: rng.choice([1, -1])], 1, (shape, other)).ran
        ran += compare(lambda x, y: (2 * x).add_(y), arrays, 1, (shape, other)).ran
    assert min(ran["add"], ran["add_grad"]) > CALLS / 2


def test_random_slices():
    ran = Counter()
    for seed in range(2 * CALLS):
        rng = random.Random(seed)
        shape = [rng.randint(1, 6) for _ in range(rng.randint(1, 4))]
        bounds, steps = [None, *range(-7, 8)], [1, 1, 1, 2, -1, -2] if seed % 2 else [1]
        index = tuple(
            rng.choice(
                [rng.randrange(-size, size), slice(None), slice(*rng.choices(bounds, k=2), rng.choice(steps))]
            )
            for size in shape
        )
        x = np.arange(math.prod(shape), dtype="float32").reshape(shape)
        if x[index].size:
            ran += compare(lambda x, index=index: x[index] * 1, [x], 1, (shape, index)).ran
    assert min(ran["slice_grad"], ran["strided_slice_grad"]) > CALLS / 20


def test_group_norm_of_a_large_mean_is_paddles():
    x = np.random.default_rng(0).normal(1000, 1, (2, 4, 8, 8)).astype("float32")
    stats = compare(lambda x: paddle.nn.functional.group_norm(x, 2), [x], 0)
    assert not stats.ran and "mean far from zero" in str(stats)


def test_an_unpooling_index_outside_the_plane_is_paddles_error():
    def unpool(x, indices):
        return paddle.nn.functional.max_unpool2d(x, indices, 2)

    arrays = [np.ones((1, 1, 1, 1), "float32"), np.full((1, 1, 1, 1), 4, "int32")]
    assert compare(unpool, arrays).declined and outcome(unpool, arrays, 0)[0] is ValueError


def test_fractional_pooling_follows_paddles_seed():
    x = np.random.default_rng(0).random((1, 2, 11, 11))
    assert compare(lambda x: paddle.nn.functional.fractional_max_pool2d(x, 4), [x]).declined


def test_views_are_read_by_their_strides():
    x, w = np.random.default_rng(0).random((2, 3, 6, 7, 3))
    conv = paddle.nn.functional.conv2d
    assert compare(lambda x, w: conv(x.transpose([0, 3, 1, 2]), w[:, ::2, :3, :2]), [x, w]).ran["conv2d_grad"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("op", [op for op in OPS if op != "strided_slice"] + NORMS)
def test_16_bit_kernels_agree_with_float32(op, dtype):
    if op in NORMS:
        norm = random_norm(op, 1, "float32")
        arrays = [norm.inputs[name] for name in ("x", "scale", "bias")]
        function = paddle_ops.bind(op, paddle.to_tensor(arrays[0]), norm.attrs)
    else:
        arrays, function = next(plain_calls(op))
    rounded = [
        paddle.to_tensor(a).astype(dtype).astype("float32").numpy() if a.dtype.kind == "f" else a
        for a in arrays
    ]

    def narrowly(*tensors):
        count = 1 if op in NORMS or "unpool" in op else len(tensors)
        results = function(*[tensor.astype(dtype) for tensor in tensors[:count]], *tensors[count:])
        out = results[0] if isinstance(results, tuple | list) else results
        assert out.dtype == getattr(paddle, dtype)
        return out.astype("float32")

    expected = outcome(lambda *tensors: paddle.utils.flatten(function(*tensors))[0], rounded, 1)
    with lk.paddle.enable():
        ours = outcome(narrowly, rounded, 1)
    assert isinstance(ours, list), ours
    for mine, other in zip(ours, expected, strict=True):
        np.testing.assert_allclose(mine, other, atol=0.03 * max(np.abs(other).max(), 1))


def plain_calls(op):
    """Those that we compute in float32, forward and backward."""
    for seed in range(100):
        call = random_calls.random_call(op, seed, "float32")
        try:
            function = paddle_ops.bind(op, paddle.to_tensor(call.inputs[0]), call.attrs)
        except Unsupported:
            continue
        with lk.paddle.enable(), counting(lk.paddle) as stats:
            outcome(function, call.inputs, 1)
        if stats.ran[f"{op}_grad"] and not stats.declined:
            yield call.inputs, function


def test_without_an_original_a_refusal_raises():
    x = paddle.ones([1, 1, 4, 4]).astype("bfloat16")
    with lk.paddle.enable():
        assert (
            paddle.nn.functional.max_pool2d(x.astype("float32").scale(math.nan).astype("bfloat16"), 2).shape[
                2
            ]
            == 2
        )
        with pytest.raises(
            RuntimeError, match="no CPU kernel fractional_max_pool2d for bfloat16.*own generator"
        ):
            paddle.nn.functional.fractional_max_pool2d(x, 2)
    # Paddle has no kernel to go back to, so this stays ours after `disable`.
    assert paddle.nn.functional.conv2d(x, x).dtype == paddle.bfloat16


def test_every_replaced_kernel_has_random_calls():
    """Each of those tests asserts that its kernels ran. Only graphs call batch_norm_infer."""
    tested = {name for op in [*OPS, *NORMS, "slice"] for name in kernels_of(op)}
    with lk.paddle.enable():
        assert set(_paddle.replaced()) == tested | KERNELS | {"batch_norm_infer"}
