"""lk.torch's ops: their registration, and their gradients of the first and second order."""

import subprocess
import sys

import libkernels as lk
import numpy as np
import pytest
import random_calls
import torch
from random_calls import FORWARD_OPS
from torch.utils.checkpoint import checkpoint

VARIANTS = {"pool2d": "pooling_type", "pool3d": "pooling_type", "lp_pool2d": "norm_type"}


def small_calls(op, count):
    """`count` calls that select something, and further ones until each variant has come up."""
    seen = set()
    for seed in range(200):
        call = random_calls.random_call(op, seed)
        variant = call.attrs.get(VARIANTS.get(op))
        if 8 < sum(array.size for array in call.inputs) < 400 and (count > 0 or variant not in seen):
            outputs = random_calls.forward(call)
            if outputs[0].size > 1 and np.isfinite(outputs[0]).all():
                seen.add(variant)
                count -= 1
                yield call, outputs
        if count <= 0 and op not in VARIANTS:
            return


def leaves(arrays):
    return tuple(None if a is None else torch.tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays)


@pytest.mark.parametrize("op", FORWARD_OPS)
def test_opcheck(op):
    lk.torch.call  # noqa: B018 (registers the ops)
    call, outputs = next(small_calls(op, 1))
    torch.library.opcheck(getattr(torch.ops.libkernels, op), leaves(call.inputs), call.attrs)
    gradient, inputs = random_calls.gradient_inputs(call, outputs, random_calls.like(outputs[0], 0))
    torch.library.opcheck(getattr(torch.ops.libkernels, gradient), leaves(inputs), call.attrs)


def test_an_int64_mask_is_traced_and_differentiated():
    x = torch.randn(
        1, 2, 5, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
    ).requires_grad_()
    attrs = {"kernel_size": 2, "strides": 1, "mask_dtype": "int64"}
    mask = lk.torch.max_pool2d_with_index(x, **attrs)[1]
    assert mask.dtype == torch.int64
    assert torch.equal(mask, torch.nn.functional.max_pool2d(x, 2, 1, return_indices=True)[1])
    torch.library.opcheck(torch.ops.libkernels.max_pool2d_with_index, (x,), attrs)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda x: lk.torch.max_pool2d_with_index(x, **attrs)[0], x)


@pytest.mark.parametrize("op", [op for op in lk.ops() if op.endswith("_double_grad")])
def test_opcheck_of_double_grads(op):
    lk.torch.call  # noqa: B018
    call, outputs = next(small_calls(op.removesuffix("_double_grad"), 1))
    inputs = [*call.inputs[:2], outputs[0], *call.inputs[:2]] if "conv" in op else call.inputs * 2
    torch.library.opcheck(getattr(torch.ops.libkernels, op), tuple(map(torch.tensor, inputs)), call.attrs)


@pytest.mark.parametrize("op", FORWARD_OPS)
@pytest.mark.parametrize("route", ["eager", "dispatcher", "channels last"])
def test_gradcheck_and_gradgradcheck(op, route):
    function = getattr(lk.torch, op) if route != "dispatcher" else lk.torch._dispatch.find(op).overload
    for call, _ in small_calls(op, 2):
        inputs, attrs = call.inputs, call.attrs
        if route == "channels last" and "fold" not in op and "slice" not in op:
            images = 2 if op.startswith("unpool") else 1
            inputs = [np.moveaxis(array, 1, -1).copy() for array in inputs[:images]] + inputs[images:]
            attrs = attrs | {"data_format": "NHWC"}

        def out(*tensors, attrs=attrs):
            results = function(*tensors, **attrs)
            return results[0] if isinstance(results, tuple) else results

        torch.manual_seed(0)
        assert torch.autograd.gradcheck(out, leaves(inputs), fast_mode=True), call
        assert torch.autograd.gradgradcheck(out, leaves(inputs), fast_mode=True), call


@pytest.mark.parametrize("op", FORWARD_OPS)
def test_symbolic_shapes_hold_at_other_sizes(op):
    """Wherever a trace's guards admit another size, its output shape is that of the real call."""
    from torch.fx.experimental.proxy_tensor import make_fx

    for seed in range(6):
        call = random_calls.random_call(op, seed)
        x, *others = map(torch.tensor, call.inputs)

        def function(*tensors, call=call):
            return lk.torch.call(op, *tensors, outputs="out", **call.attrs)

        graph = make_fx(function, tracing_mode="symbolic")(x, *others)
        traced = next(node for node in graph.graph.nodes if node.op == "output").args[0].meta["val"]
        symbols = [node.meta["val"] for node in graph.graph.nodes if node.op == "placeholder"]
        guards = graph.shape_env.produce_guards_expression(symbols, ignore_static=False)
        for growth in range(4):
            for axes in ([0], [x.ndim - 1], range(2, x.ndim)):
                grown = x.new_ones([size + growth * (axis in axes) for axis, size in enumerate(x.shape)])
                tensors = [grown, *(grown.int() if op.startswith("unpool") else other for other in others)]
                if graph.shape_env.evaluate_guards_expression(guards, tensors):
                    values = graph.shape_env.bind_symbols(symbols, tensors)
                    shape = [s if isinstance(s, int) else s.node.expr.subs(values) for s in traced.shape]
                    assert shape == list(lk.infer(op, *tensors, **call.attrs)["out"].shape), call


def test_random_windows_follow_pytorchs_generator():
    x = torch.randn(1, 2, 23, 23, requires_grad=True)

    def gradient(run):
        torch.manual_seed(3)
        pooled = run(lambda t: lk.torch.fractional_max_pool2d(t, output_size=13)[0])
        return torch.autograd.grad(pooled.square().sum(), x)[0]

    assert torch.equal(gradient(lambda f: f(x)), gradient(lambda f: checkpoint(f, x, use_reentrant=False)))


def test_an_op_of_a_plugin_gets_autograd(plugin_path):
    """It takes the name of a built-in op for good, so it gets a process of its own."""
    code = """
import libkernels as lk, sys, torch
x = torch.ones(3, dtype=torch.float64, requires_grad=True)
assert lk.torch.scale(x, scale=2).tolist() == [2, 2, 2]
lk.load_plugin(sys.argv[1])
lk.torch.scale(x, factor=3, backend="reference").sum().backward()
torch.ops.libkernels.scale(x, factor=2, option_backend="reference").sum().backward()
print(x.grad.tolist())"""
    assert (
        subprocess.check_output([sys.executable, "-c", code, plugin_path], text=True) == "[5.0, 5.0, 5.0]\n"
    )


@pytest.mark.parametrize("route", ["lk", "lk.torch", "compiled"])
@pytest.mark.parametrize("allowed", [None, True])
def test_gradients_use_winograd_only_where_the_call_allowed_it(route, allowed):
    """Beside a large pixel, Winograd's rounding shows even through an identity filter."""
    x, w = torch.ones(1, 32, 16, 16), torch.eye(32)[..., None, None] * torch.eye(9)[4].view(3, 3)
    x[:, :, 7, 7] = 1e8

    def function(t, conv2d=lk.conv2d if route == "lk" else lk.torch.conv2d):
        return conv2d(t, w, paddings=1, allow_winograd=allowed)

    torch.compiler.reset()
    function = (
        torch.compile(function, backend="aot_eager", fullgraph=True) if route == "compiled" else function
    )
    y = function(x.requires_grad_())
    (grad,) = torch.autograd.grad(y, x, x.detach())
    assert torch.equal(y, x) == torch.equal(grad, x) == (not allowed)


@pytest.mark.parametrize(
    "stored",
    [
        "conv2d(Tensor input, Tensor filter, Tensor? bias=None, *, int[1]? strides=None, int[1]? "
        "paddings=None, str? padding_algorithm=None, int[1]? dilations=None, str? data_format=None, int? "
        "groups=None) -> (Tensor)",
        "conv2d_grad(Tensor input, Tensor filter, Tensor out_grad, *, int[1]? strides=None, int[1]? "
        "paddings=None, str? padding_algorithm=None, int[1]? dilations=None, str? data_format=None, int? "
        "groups=None, bool[]? output_mask=None) -> (Tensor, Tensor, Tensor)",
    ],
)
def test_graphs_stored_by_version_0_1_still_match_the_ops(stored):
    old = torch._C.parse_schema(f"libkernels::{stored}")
    assert lk.torch._dispatch.find(stored.partition("(")[0]).overload._schema.is_backward_compatible_with(old)
