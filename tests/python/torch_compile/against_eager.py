"""Runs a module compiled and in eager mode, and compares all that a training step leaves behind."""

import copy
import functools

import host_stats
import libkernels as lk
import torch
from torch.utils._pytree import tree_leaves

counting = functools.partial(host_stats.counting, lk.torch)
# What runs in eager mode in any network: dropout's draws, and the count of a norm's batches.
BOOKKEEPING = {"bernoulli", "dropout_mask", "empty", "empty_permuted", "add"}


def compiled(module, dynamic=None, **options):
    return torch.compile(module, backend="libkernels", dynamic=dynamic, options=options)


def left_to_pytorch(stats):
    return {key for key in stats.declined if key[0] not in BOOKKEEPING or "lack" not in key[1]}


def assert_near(ours, theirs, tolerance, scale=None):
    assert (ours is None) == (theirs is None)
    if ours is not None:
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        error = (ours.double() - theirs.double()).norm()
        assert error <= tolerance * (theirs.double().norm() if scale is None else scale)


def strides(tensor):
    """Those of the axes that have more than one element. PyTorch's own kernels disagree on the others."""
    return [stride for stride, extent in zip(tensor.stride(), tensor.shape, strict=True) if extent > 1]


def step(function, x, is_training, seed=1):
    torch.manual_seed(seed)
    x = x.detach().requires_grad_(is_training and x.is_floating_point())
    with torch.set_grad_enabled(is_training):
        outputs = tree_leaves(function(x))
        drawn = torch.rand(())
        if is_training:
            sum(
                (it * torch.randn(it.shape, dtype=it.dtype)).sum() for it in outputs if it.requires_grad
            ).backward()
    return outputs, x.grad, drawn


class Pair:
    """A module, compiled, and a copy of it that stays eager."""

    def __init__(self, module, dynamic=None, **options):
        self.module, self.eager = module, copy.deepcopy(module)
        self.compiled = compiled(module, dynamic, **options)

    def check(self, x, is_training=True, tolerance=1e-9):
        (ours, our_grad, our_draw), (theirs, their_grad, their_draw) = (
            step(function, x, is_training) for function in (self.compiled, self.eager)
        )
        assert our_draw == their_draw
        for mine, other in zip(ours, theirs, strict=True):
            assert_near(mine, other, tolerance)
            assert strides(mine) == strides(other) and mine.requires_grad == other.requires_grad
        # A gradient that is only rounding, as that of a bias before a norm, is measured by the others.
        grads = [their_grad, *(parameter.grad for parameter in self.eager.parameters())]
        scale = max((grad.double().norm() for grad in grads if grad is not None), default=0)
        for mine, other in zip([our_grad, *(it.grad for it in self.module.parameters())], grads, strict=True):
            assert_near(mine, other, tolerance, scale)
        for mine, other in zip(self.module.buffers(), self.eager.buffers(), strict=True):
            assert_near(mine, other, tolerance, 1 + other.double().norm())
