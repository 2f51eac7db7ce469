"""Seeded random normalisations and fused convolutions against Paddle."""

import libkernels as lk
import paddle
import pytest
import random_calls
import random_norms
from paddle import _C_ops
from paddle.nn import functional as F
from random_calls import assert_close


@pytest.mark.parametrize("op", random_norms.NORMS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_norms(op, dtype):
    for seed in range(40):
        norm = random_norms.random_norm(op, seed, dtype)
        given = {name: paddle.to_tensor(array) for name, array in norm.inputs.items()}
        leaves = [given[name] for name in ("x", "scale", "bias")]
        for leaf in leaves:
            leaf.stop_gradient = False
        attrs, theirs = norm.attrs, {}
        if op == "batch_norm":
            tensors = (given[name] for name in ("x", "mean", "variance", "scale", "bias"))
            options = (attrs["is_test"], attrs["momentum"], attrs["epsilon"], "NCHW", attrs["is_test"], False)
            out, *statistics = _C_ops.batch_norm(*tensors, *options)
            names = ["mean_out", "variance_out"] + ["saved_mean", "saved_variance"] * (not attrs["is_test"])
            theirs = dict(zip(names, statistics, strict=False))
        elif op == "group_norm":
            out = _C_ops.group_norm(*leaves, attrs["epsilon"], attrs["groups"], "NCHW")
        else:
            out = _C_ops.instance_norm(*leaves, attrs["epsilon"])
        gradients = paddle.grad(out, leaves, paddle.to_tensor(norm.out_grad))
        theirs |= dict(zip(("out", "x_grad", "scale_grad", "bias_grad"), (out, *gradients), strict=True))
        ours = random_norms.results(norm, channels_last=seed % 2)
        # Paddle keeps epsilon in float32, and its float32 group norm subtracts the mean's square.
        tolerance = 1e-6 if dtype == "float64" else 2e-2 if op == "group_norm" else 1e-3
        assert_close([ours[name] for name in theirs], [t.numpy() for t in theirs.values()], norm, tolerance)


@pytest.mark.parametrize("activation", ["relu", "relu6", "sigmoid", "tanh", "swish", "hardswish", "gelu"])
def test_fused_convolution(activation):
    for seed in range(10):
        call = random_calls.random_call("conv2d", seed)
        (sums,) = random_calls.forward(call)
        residual = random_calls.like(sums, seed)
        ours = lk.fused_conv2d_add_act(
            *call.inputs, residual_data=residual, activation=activation, **call.attrs
        )
        assert_close([ours], [getattr(F, activation)(paddle.to_tensor(sums + residual)).numpy()], call, 1e-7)
