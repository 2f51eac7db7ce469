"""Seeded random calls against PyTorch, and each row of docs/use/operators.md that concerns it."""

import math

import libkernels as lk
import numpy as np
import pytest
import random_calls
import torch
import torch.nn.functional as F
from random_calls import FORWARD_OPS, assert_close

from bench import torch_ops
from bench.sides import Unsupported


def documented_difference(call, outputs):
    attrs = call.attrs
    if call.op == "lp_pool2d":
        return attrs.get("ceil_mode") or (attrs["norm_type"] == 1 and (outputs[0] == 0).any())
    return np.isinf(outputs[0]).any()  # a dilated window without a real tap


def pytorch_function(call):
    if "padding_algorithm" in call.attrs:
        raise Unsupported
    slides_a_3d_average = (
        call.op == "pool3d" and call.attrs["pooling_type"] == "avg" and "strides" in call.attrs
    )
    if slides_a_3d_average and any(np.less(call.inputs[0].shape[2:], call.attrs["kernel_size"])):
        raise Unsupported
    return torch_ops.bind(call.op, torch.tensor(call.inputs[0]).double(), call.attrs)


def arrays(tensors):
    return [tensor.detach().numpy() for tensor in tensors]


@pytest.mark.parametrize("op", FORWARD_OPS)
def test_random_calls(op):
    compared = 0
    for seed in range(3000):
        if compared == 120:
            break
        call = random_calls.random_call(op, seed, ("float64", "float32")[seed % 2], ties=seed % 3 == 0)
        if seed % 4 > 1 and call.inputs[0].ndim > 3:
            call.inputs[0] = np.moveaxis(np.moveaxis(call.inputs[0], 1, -1).copy(), -1, 1)
        try:
            function = pytorch_function(call)
        except Unsupported:
            continue
        outputs = random_calls.forward(call)
        if documented_difference(call, outputs):
            continue
        compared += 1

        # In float64, PyTorch uses its own plain kernels.
        tensors = [torch.tensor(np.ascontiguousarray(array)) for array in call.inputs]
        tensors = [t.double().requires_grad_() if t.is_floating_point() else t.long() for t in tensors]
        leaves = [tensor for tensor in tensors if tensor.requires_grad]
        theirs = function(*tensors)
        theirs = theirs if isinstance(theirs, tuple) else (theirs,)
        assert_close(outputs, arrays(theirs), call)

        out_grad = random_calls.like(outputs[0], seed)
        seed_grad = torch.tensor(out_grad).double().requires_grad_()
        grads = torch.autograd.grad(theirs[0], leaves, seed_grad, create_graph=True)
        assert_close(random_calls.gradients(call, outputs, out_grad), arrays(grads), call)

        if f"{op}_double_grad" in lk.ops():
            cotangents = [random_calls.like(array, seed + 1) for array in call.inputs[:2]]
            wrt = [*leaves[:2], seed_grad] if "conv" in op else [seed_grad]
            second = torch.autograd.grad(grads[:2], wrt, [torch.tensor(c).double() for c in cotangents])
            assert_close(random_calls.second_order(call, out_grad, cotangents), arrays(second), call)
    assert compared == 120


def row(*values):
    return torch.tensor([[[values]]], dtype=torch.float64)


def test_of_several_nans_we_take_the_first_and_pytorch_the_last():
    x = row(math.nan, 1, math.nan)
    assert lk.max_pool2d_with_index(x, kernel_size=[1, 3])[1].item() == 0
    assert F.max_pool2d(x, [1, 3], return_indices=True)[1].item() == 2


def test_a_window_without_a_real_tap():
    out, mask = lk.max_pool2d_with_index(row(1, 2), kernel_size=[1, 2], dilations=[1, 3], paddings=[0, 1])
    theirs, index = F.max_pool2d(row(1, 2), [1, 2], 1, [0, 1], [1, 3], return_indices=True)
    assert (out.item(), mask.item()) == (-math.inf, -1) and (theirs.item(), index.item()) == (-math.inf, 2)


def test_pytorch_scales_an_overhanging_lp_window():
    attrs = {"kernel_size": [1, 2], "ceil_mode": True, "norm_type": 1}
    assert lk.lp_pool2d(row(1, 2, 3), strides=2, **attrs).flatten().tolist() == [3, 3]
    assert F.lp_pool2d(row(1, 2, 3), stride=2, **attrs).flatten().tolist() == [3, 6]


def test_the_gradient_of_a_zero_sum_at_p_1():
    x = row(1, -1).requires_grad_()
    for function, expected in ((lk.lp_pool2d, 1), (F.lp_pool2d, 0)):
        (grad,) = torch.autograd.grad(function(x, kernel_size=[1, 2], norm_type=1), x)
        assert grad.flatten().tolist() == [expected] * 2
