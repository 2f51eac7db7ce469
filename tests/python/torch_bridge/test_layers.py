"""The ops between the convolutions against PyTorch, through autograd and the tracer, on both devices."""

import libkernels as lk
import pytest
import torch
import torch.nn.functional as F
from random_layers import OPS, random_layer
from torch_marks import DEVICES

from bench import torch_ops
from bench.sides import Unsupported


def as_tuple(results, op):
    return (results if isinstance(results, tuple) else (results,))[: 1 if op == "layer_norm" else None]


def leaves_of(call, device="cpu"):
    return tuple(torch.from_numpy(array).to(device).requires_grad_() for array in call.inputs)


def keeps_an_extent(call):
    """PyTorch copies along such an axis, whatever its scale."""
    scales = call.attrs.get("scale", []) if call.op.endswith("_interp") else []
    return any(
        int(n * scale) in (n, 2 * n) and scale != 2
        for n, scale in zip(call.inputs[0].shape[2:], scales, strict=False)
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("op", OPS)
def test_values_and_gradients_are_pytorchs(op, device):
    compared = 0
    for seed in range(60):
        call = random_layer(op, seed, "float32" if seed % 3 else "float64")
        leaves = leaves_of(call, device)
        try:
            theirs = as_tuple(torch_ops.bind(op, leaves[0], call.attrs)(*leaves), op)
        except Unsupported:
            continue
        # PyTorch finds the nearest pixel in float32 for any dtype.
        if keeps_an_extent(call) or (op == "nearest_interp" and leaves[0].dtype == torch.float64):
            continue
        ours = as_tuple(getattr(lk.torch, op)(*leaves, **call.attrs), op)
        out_grads = [torch.randn_like(result) for result in theirs]
        ours, theirs = (
            results + torch.autograd.grad(results, leaves, out_grads) for results in (ours, theirs)
        )
        for own, other in zip(ours, theirs, strict=True):
            tolerance = 1e-10 if own.dtype == leaves[0].dtype == torch.float64 and op != "cast" else 5e-5
            scale = max(1, other.abs().max().item())
            torch.testing.assert_close(
                own, other, rtol=0, atol=tolerance * scale, msg=lambda text, call=call: f"{call}: {text}"
            )
        compared += 1
    assert compared > 10


@pytest.mark.parametrize("op", OPS)
def test_opcheck(op):
    lk.torch.call  # noqa: B018 (registers the ops)
    call = next(call for seed in range(99) if 8 < (call := random_layer(op, seed)).inputs[0].size < 2000)
    torch.library.opcheck(getattr(torch.ops.libkernels, op), leaves_of(call), call.attrs)


@pytest.mark.parametrize(
    "op",
    ["matmul", "sum", "mean", "max", "bilinear_interp", "pad", "pad3d", "pixel_shuffle", "concat", "split"],
)
def test_gradgradcheck(op):
    calls = [random_layer(op, seed) for seed in range(200)]
    calls = [call for call in calls if sum(x.size for x in call.inputs) < 60]
    assert calls
    for call in calls[:3]:
        assert torch.autograd.gradgradcheck(
            lambda *xs, call=call: lk.torch.call(op, *xs, **call.attrs), leaves_of(call)
        )


@pytest.mark.parametrize("op", ["relu", "softmax", "layer_norm"])
def test_a_missing_second_order_is_an_error(op):
    x = torch.randn(3, 4, requires_grad=True)
    (grad,) = torch.autograd.grad(as_tuple(lk.torch.call(op, x), op)[0].square().sum(), x, create_graph=True)
    with pytest.raises(lk.Error, match="cannot be differentiated"):
        grad.sum().backward()


def test_numbers_stand_for_lists_in_a_traced_call():
    def function(x):
        first, second = lk.torch.split(x, sections=2, axis=1)
        return lk.torch.nearest_interp(first, scale=2, align_corners=False), second

    x = torch.randn(1, 4, 3, 3)
    enlarged, second = torch.fx.experimental.proxy_tensor.make_fx(function)(x)(x)
    assert torch.equal(enlarged, F.interpolate(x[:, :2], scale_factor=2)) and torch.equal(second, x[:, 2:])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("sampling", ["floor", "ceil", "half_up", "half_down"])
def test_the_pass_breaks_the_ties_of_half_pixel_coordinates_exactly(sampling, device):
    for extent in range(1, 20):
        x = torch.arange(extent, dtype=torch.float32, device=device).view(1, 1, -1)
        for size in range(1, 45):
            # Output o has the coordinate above / (2 * size).
            above = (2 * torch.arange(size) + 1) * extent - size
            rise = {"floor": 0, "ceil": 2 * size - 1, "half_up": size, "half_down": size - 1}[sampling]
            expected = ((above + rise) // (2 * size)).clamp(0, extent - 1)
            coordinates = {"shifts": 0.5, "multipliers": extent, "divisors": size, "offsets": -0.5}
            ours = lk.call(
                "resample", x, input_size=extent, output_size=size, sampling=sampling, **coordinates
            )
            assert ours.flatten().tolist() == expected.tolist(), (extent, size)


@pytest.mark.parametrize("device", DEVICES)
def test_matmul_keeps_float32_unless_pytorchs_own_switch_allows_less(device):
    x = torch.full((256, 256), 1 + 2**-20, device=device)
    assert torch.equal(lk.torch.matmul(x, torch.eye(256, device=device)), x)
    with torch.autocast(device, torch.bfloat16):
        assert lk.torch.matmul(x, x).dtype == torch.bfloat16
