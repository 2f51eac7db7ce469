"""The fused convolutions against PyTorch's separate ops, and as lk.torch ops."""

import libkernels as lk
import pytest
import random_calls
import torch

from bench import torch_ops
from bench.sides import Unsupported

ACTIVATIONS = next(spec for spec in lk.schema("activation").attrs if spec.name == "activation").choices


@pytest.mark.parametrize("plain", ["conv2d", "conv3d", "conv2d_transpose", "conv3d_transpose"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_random_calls_agree_with_pytorch(plain, dtype):
    op, compared = f"fused_{plain}_add_act", set()
    for seed in range(90):
        call = random_calls.random_call(plain, seed, dtype)
        attrs = call.attrs | {"activation": ACTIVATIONS[seed % len(ACTIVATIONS)], "fuse_alpha": 0.1}
        if attrs.get("padding_algorithm", "EXPLICIT") != "EXPLICIT" or "output_size" in attrs:
            continue
        tensors = [*map(torch.tensor, call.inputs), None][:3]
        tensors.append(
            torch.tensor(random_calls.like(random_calls.forward(call)[0], seed)) if seed % 2 else None
        )
        try:
            theirs = torch_ops.bind(op, tensors[0], attrs)(*tensors)
        except Unsupported:
            continue
        random_calls.assert_close([lk.torch.call(op, *tensors, **attrs).numpy()], [theirs.numpy()], call)
        compared.add(attrs["activation"])
    assert len(compared) >= len(ACTIVATIONS) - 1


def test_it_is_compiled_for_any_size_and_has_no_gradient():
    w = torch.randn(4, 3, 3, 3)

    def function(x):
        return lk.torch.fused_conv2d_add_act(x, w, strides=2, activation="gelu")

    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager", dynamic=True, fullgraph=True)
    for size in (9, 14):
        x = torch.randn(2, 3, size, size)
        torch.testing.assert_close(compiled(x), function(x))
    torch.library.opcheck(torch.ops.libkernels.fused_conv2d_add_act, (x, w, None, torch.randn(2, 4, 12, 12)))
    with pytest.raises(lk.Error, match="has no gradient"):
        function(x.requires_grad_()).sum().backward()
