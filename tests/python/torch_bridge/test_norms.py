"""The norms against PyTorch's, and as lk.torch ops."""

import libkernels as lk
import pytest
import random_norms
import torch
import torch.nn.functional as F
from random_calls import assert_close
from random_norms import NORMS


def tensors_of(norm):
    return {
        name: torch.tensor(array, requires_grad=name in ("x", "scale", "bias"))
        for name, array in norm.inputs.items()
    }


@pytest.mark.parametrize("op", NORMS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_random_calls_agree_with_pytorch(op, dtype):
    for seed in range(40):
        norm = random_norms.random_norm(op, seed, dtype)
        given, attrs = tensors_of(norm), norm.attrs
        x, *affine = leaves = [given[name] for name in ("x", "scale", "bias")]
        theirs, more = {}, {}
        if op == "batch_norm":
            theirs, more = (
                {"mean_out": given["mean"], "variance_out": given["variance"]},
                {"unbiased_variance": True},
            )
            out = F.batch_norm(
                x, *theirs.values(), *affine, not attrs["is_test"], 1 - attrs["momentum"], attrs["epsilon"]
            )
        elif op == "group_norm":
            out = F.group_norm(x, attrs["groups"], *affine, attrs["epsilon"])
        else:
            out = F.instance_norm(x, None, None, *affine, eps=attrs["epsilon"])
        gradients = torch.autograd.grad(out, leaves, torch.tensor(norm.out_grad))
        theirs |= dict(zip(("out", "x_grad", "scale_grad", "bias_grad"), (out, *gradients), strict=True))
        ours = random_norms.results(norm, channels_last=seed % 2, **more)
        tolerance = (
            2e-3 if dtype == "float32" else 1e-9
        )  # a set of two close values magnifies PyTorch's rounding
        assert_close(
            [ours[name] for name in theirs], [t.detach().numpy() for t in theirs.values()], norm, tolerance
        )


@pytest.mark.parametrize("op", NORMS)
@pytest.mark.parametrize("route", ["eager", "dispatcher", "channels last", "x alone"])
def test_gradcheck_and_gradgradcheck(op, route):
    function = lk.torch._dispatch.find(op).overload if route == "dispatcher" else getattr(lk.torch, op)
    for seed in range(4):
        norm = random_norms.random_norm(op, seed)
        given, attrs = tensors_of(norm), norm.attrs
        if route == "channels last":
            given["x"], attrs = given["x"].movedim(1, -1), attrs | {"data_format": "NHWC"}
        if route == "x alone":
            given, attrs = {"x": given["x"]}, {name: attrs[name] for name in attrs if name != "is_test"}

        def out(*tensors, names=tuple(given), attrs=attrs):
            return function(**dict(zip(names, tensors, strict=True)), **attrs)[0]

        torch.manual_seed(0)
        assert torch.autograd.gradcheck(out, tuple(given.values()), fast_mode=True), norm
        assert torch.autograd.gradgradcheck(out, tuple(given.values()), fast_mode=True), norm


@pytest.mark.parametrize("op", NORMS)
def test_opcheck(op):
    norm = random_norms.random_norm(op, 1)
    given = tensors_of(norm)
    definition = lk.torch._dispatch.find(op)
    torch.library.opcheck(definition.overload, tuple(given[name] for name in definition.inputs), norm.attrs)


@pytest.mark.parametrize("op", NORMS)
def test_a_compiled_norm_follows_the_batch_size(op):
    attrs = {"groups": 2} if op == "group_norm" else {}

    def function(x):
        return lk.torch.call(op, x, **attrs)

    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager", dynamic=True, fullgraph=True)
    for batch in (3, 5):
        x = torch.randn(batch, 4, 6, 7, requires_grad=True)
        ours, eager = compiled(x), function(x)
        torch.testing.assert_close(ours, eager)
        assert [result.requires_grad for result in eager] == [True, False, False]
        torch.testing.assert_close(
            *(torch.autograd.grad(results[0], x, x.detach() ** 2) for results in (ours, eager))
        )


def test_float32_parameters_of_a_bfloat16_norm_get_float32_gradients():
    x = torch.full((1, 2, 257), 1, dtype=torch.bfloat16)
    scale, bias = (torch.ones(2, requires_grad=True) for _ in range(2))
    lk.torch.instance_norm(x, scale, bias, outputs="y").backward(x)
    assert bias.grad.tolist() == [257, 257]
