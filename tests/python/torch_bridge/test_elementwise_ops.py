"""Each elementwise op against PyTorch's function of the same name, through autograd and the tracer."""

import libkernels as lk
import pytest
import torch
from random_calls import forward_ops

OPS = forward_ops("elementwise")


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("op", OPS)
def test_values_and_gradients_are_pytorchs(op, dtype):
    torch.manual_seed(0)
    for shape in [(), (0, 3), (7,), (2, 5, 3, 9), (3, 1, 200, 131)]:
        x = (3 * torch.randn(shape)).to(dtype).movedim(0, -1).requires_grad_()
        out_grad = torch.randn(x.shape).to(dtype)
        ours, theirs = getattr(lk.torch, op)(x), getattr(torch, op)(x)
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(*(torch.autograd.grad(out, x, out_grad) for out in (ours, theirs)))


@pytest.mark.parametrize("op", OPS)
def test_opcheck(op):
    lk.torch.call  # noqa: B018 (registers the ops)
    x = torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    torch.library.opcheck(getattr(torch.ops.libkernels, op), (x,))
