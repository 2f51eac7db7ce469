"""Seeded random calls of the ops between the convolutions, in both memory formats, with ours on and off."""

import math
import random
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from on_and_off import compare


def laid_out(tensor, channels_last):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else tensor


def with_gradient(function, channels_last=False):
    def run(x):
        y = function(x.requires_grad_())
        return y, torch.autograd.grad(y, x, laid_out(torch.randn(y.shape, dtype=y.dtype), channels_last))

    return run


def interpolation(mode):
    def make(rng, shape):
        options = {"mode": mode if mode == "nearest" else ("linear", "bilinear", "trilinear")[len(shape) - 3]}
        if mode == "linear":
            options["align_corners"] = rng.random() < 0.4
        if rng.random() < 0.5:
            options["scale_factor"] = [rng.choice([0.5, 0.7, 1, 1.05, 1.5, 2, 2.05, 3]) for _ in shape[2:]]
        else:
            options["size"] = [rng.randint(1, 3 * extent) for extent in shape[2:]]
        return lambda x: F.interpolate(x, **options)

    return make


def padding(mode):
    def make(rng, shape):
        paddings = [
            rng.randint(-(rng.random() < 0.1), extent - 1) for extent in shape[:1:-1] for _ in range(2)
        ]
        return lambda x: F.pad(x, paddings, mode)

    return make


# Each makes a function of one image, and names the aten ops that must run on our kernels.
LAYERS = {
    "nearest": (
        interpolation("nearest"),
        [f"upsample_nearest{n}d{end}" for n in "123" for end in ("", "_backward")],
    ),
    "linear": (
        interpolation("linear"),
        [
            f"upsample_{op}d{end}"
            for op in ("linear1", "bilinear2", "trilinear3")
            for end in ("", "_backward")
        ],
    ),
    "reflect": (padding("reflect"), [f"reflection_pad{n}d{end}" for n in "123" for end in ("", "_backward")]),
    "replicate": (padding("replicate"), [f"replication_pad{n}d_backward" for n in "123"]),
    "shuffle": (lambda rng, shape: lambda x: F.pixel_shuffle(x, 2), ["pixel_shuffle", "pixel_unshuffle"]),
    "silu": (lambda rng, shape: lambda x: F.silu(F.silu(x), True), ["silu", "silu_", "silu_backward"]),
    "gelu": (lambda rng, shape: torch.nn.GELU(rng.choice(["none", "tanh"])), ["gelu", "gelu_backward"]),
    "softmax": (lambda rng, shape: torch.nn.Softmax(rng.randrange(-len(shape), len(shape))), ["_softmax"]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_random_layers(name, small_calls):
    make, ops = LAYERS[name]
    ran = Counter()
    for seed in range(200):
        rng = random.Random(seed)
        axes = rng.randint(1, 3)
        shape = [
            rng.randint(1, 2),
            rng.choice([1, 4, 12]),
            *(rng.randint(2, 60 // axes**2 + 3) for _ in range(axes)),
        ]
        x = laid_out(
            torch.randn(shape, dtype=rng.choice([torch.float32] * 3 + [torch.float64])), rng.random() < 0.4
        )
        ran += compare(with_gradient(make(rng, shape), rng.random() < 0.4), x, may_raise=True).ran
    assert all(ran[op] >= 5 for op in ops), ran


@pytest.mark.parametrize("function", [F.silu, torch.nn.GELU("tanh"), torch.nn.Softmax(-1)])
def test_values_that_are_not_finite(function, small_calls):
    x = torch.tensor([[math.nan, 1], [math.inf, 1], [-math.inf, 1], [-math.inf] * 2, [1e30, -1e30]])
    assert compare(function, x).ran


def test_thin_float32_products_are_ours():
    weight = torch.randn(512, 600)
    assert compare(with_gradient(lambda x: x @ weight.T), torch.randn(2, 600)).ran == {"mm": 2}
    assert compare(torch.bmm, torch.randn(8, 1, 64), torch.randn(8, 64, 512)).ran == {"bmm": 1}
    doubles = weight.double()
    assert compare(torch.mm, doubles, doubles.T).declined == {("mm", "no faster than PyTorch's"): 1}


def test_wide_products_have_pytorchs_values(small_calls):
    weight = torch.randn(130, 600)
    assert compare(with_gradient(lambda x: x @ weight.T), torch.randn(70, 600)).ran == {"mm": 2}


def test_small_calls_stay_with_pytorch():
    assert compare(lambda x: F.silu(x, True), torch.ones(8)).declined == {("silu_", "too small to gain"): 1}
    assert compare(lambda x: F.silu(x, True) is x, torch.ones(1 << 16)).ran == {"silu_": 1}
