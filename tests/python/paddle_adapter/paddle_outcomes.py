"""Runs a function with our kernels on and off, and compares what comes of it."""

import libkernels as lk
import paddle
import random_calls
from host_stats import counting


def outcome(function, arrays, order):
    """The outputs, and the gradients of the first one up to this order; or the error."""
    paddle.seed(0)
    tensors = [paddle.to_tensor(array, stop_gradient=array.dtype.kind != "f") for array in arrays]
    leaves = [tensor for tensor in tensors if not tensor.stop_gradient]
    try:
        results = function(*tensors)
        found = results = list(results) if isinstance(results, tuple | list) else [results]
        for remaining in reversed(range(order)):
            weights = [paddle.to_tensor(random_calls.like(results[0].numpy(), 0), stop_gradient=False)]
            results = paddle.grad(results[0], leaves, weights, create_graph=remaining > 0, allow_unused=True)
            found, leaves = found + results, leaves + weights
    except (ValueError, RuntimeError, IndexError, OSError) as error:
        return type(error), str(error).split("(at ")[0].split("Error Message Summary")[-1]
    return [tensor.numpy() for tensor in found if tensor is not None and tensor._is_initialized()]


def compare(function, arrays, order=1, context=None, *tolerance):
    theirs = outcome(function, arrays, order)
    with lk.paddle.enable(), counting(lk.paddle) as stats:
        ours = outcome(function, arrays, order)
    if isinstance(theirs, tuple):
        assert ours == theirs, context
    else:
        assert [array.dtype for array in ours] == [array.dtype for array in theirs], (context, ours)
        random_calls.assert_close(ours, theirs, context, *tolerance)
    return stats
