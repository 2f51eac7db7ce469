"""Runs a function with our kernels off and on, and compares all that a program could see."""

import copy
import functools

import host_stats
import libkernels as lk
import torch
from torch.utils import _pytree

counting = functools.partial(host_stats.counting, lk.torch)
# Of a tensor's largest magnitude. PyTorch's own 16-bit loops round after every term.
TOLERANCES = {torch.float64: 1e-11, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def strides_of(tensor):
    """That of an axis of extent 1 places nothing, and PyTorch's own backends disagree on it."""
    return [stride for stride, extent in zip(tensor.stride(), tensor.shape, strict=True) if extent != 1]


def assert_same(ours, theirs, tolerance=None):
    ours, theirs = _pytree.tree_leaves(ours), _pytree.tree_leaves(theirs)
    dtypes = [tensor.dtype for tensor in theirs if isinstance(tensor, torch.Tensor)]
    tolerance = tolerance or max((TOLERANCES.get(dtype.to_real(), 0) for dtype in dtypes), default=0)
    for index, (mine, other) in enumerate(zip(ours, theirs, strict=True)):
        if not isinstance(other, torch.Tensor):
            assert mine == other, f"{mine} is not {other}"
            continue
        assert isinstance(mine, torch.Tensor), f"result {index} is {mine}"
        assert (mine.dtype, mine.shape) == (other.dtype, other.shape), f"result {index}"
        assert strides_of(mine) == strides_of(other), f"strides of result {index}"
        inexact = other.numel() > 0 and (other.is_floating_point() or other.is_complex())
        largest = other.detach().abs().nan_to_num(0, 0).max().item() if inexact else 0
        torch.testing.assert_close(
            mine, other, rtol=0, atol=tolerance * max(largest, 1) * inexact, equal_nan=True
        )


def outcome(function, arguments):
    torch.manual_seed(0)
    try:
        return function(*copy.deepcopy(arguments))
    except Exception as error:
        return type(error), str(error)


def compare(function, *arguments, device="cpu", may_raise=False, **options):
    """Returns the stats of the run on our kernels. Each run gets a copy of the arguments."""
    with lk.torch.disable():
        theirs = outcome(function, arguments)
    assert may_raise or not (type(theirs) is tuple and isinstance(theirs[0], type)), theirs
    with lk.torch.enable(cuda=device == "cuda"), counting() as stats:
        ours = outcome(function, arguments)
    assert_same(ours, theirs, **options)
    return stats
