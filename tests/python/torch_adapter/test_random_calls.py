"""Seeded random calls of each aten op that we take, right and wrong, in every dtype and memory format."""

import math
import os
import random
from collections import Counter

import libkernels as lk
import pytest
import torch
from on_and_off import TOLERANCES, compare, counting
from torch_marks import DEVICES

aten = torch.ops.aten
CALLS = int(os.environ.get("KERNELS_RANDOM_CALLS", "150"))


class Draw(random.Random):
    def start(self, device):
        self.device = device
        self.dtype = self.choice([torch.float32] * 3 + [torch.float64] * 2 + [torch.bfloat16, torch.float16])
        self.usual_form = self.choice(["dense", "last"])
        self.may_be_wrong = self.random() < 0.25
        torch.set_num_threads(self.choice([1, 2]))

    def mostly(self, right, *wrong):
        return self.choice(wrong) if self.may_be_wrong and self.random() < 0.12 else right

    def extents(self, count, most=7):
        return [self.mostly(self.choice([1, *range(1, most + 1)]), 0) for _ in range(count)]

    def ints(self, count, *values):
        count = self.mostly(self.choice([count] * 4 + [1]), count + 1, 0)
        return [self.mostly(self.choice(values), 0, -1, 9) for _ in range(count)]

    def laid_out(self, tensor):
        form = self.choice([self.usual_form] * 8 + ["dense", "last", "permuted", "sliced"])
        order = list(range(tensor.ndim))
        if form == "last" and tensor.ndim > 2:
            order = [0, *order[2:], 1]
        if form == "permuted":
            self.shuffle(order)
        shape = [tensor.shape[axis] + (form == "sliced") for axis in order]
        room = tensor.new_zeros(shape).permute([order.index(axis) for axis in range(tensor.ndim)])
        return room[tuple(slice(extent) for extent in tensor.shape)].copy_(tensor)

    def tensor(self, shape, dtype=None, special=()):
        values = torch.randn(self.mostly(list(shape), [*shape, 2], shape[1:], [*shape[:-1], 3]))
        if special:
            values = values.round() if self.random() < 0.5 else values
            values[torch.rand(values.shape) < self.choice([0, 0, 0.1, 0.9])] = self.choice(special)
        dtype = self.mostly(dtype or self.dtype, torch.float32, torch.float64, torch.int64)
        return self.laid_out(values.to(self.device, dtype))

    def maybe(self, tensor):
        return tensor if self.random() < 0.75 else None

    def mask(self):
        return self.choice([[True] * 3, [self.random() < 0.6 for _ in range(3)]])

    def images(self, axes, special=()):
        return self.tensor(self.extents(self.choice([2, 2, 2, 1]), 4) + self.extents(axes, 9), None, special)


def with_backward(draw, forward, arguments, backward):
    """The forward call, and if PyTorch takes it, the call that `backward` makes from its results."""
    yield forward, arguments
    try:
        results = forward(*[value.clone() if torch.is_tensor(value) else value for value in arguments])
    except (RuntimeError, IndexError, ValueError):
        return
    results = results if isinstance(results, tuple) else (results,)
    out_grad = draw.laid_out(torch.randn(results[0].shape).to(results[0]))
    yield backward(out_grad, *results[1:])


def convolution(draw, axes):
    groups, transposed = draw.choice([1, 1, 2, 3]), draw.random() < 0.4
    batch, inputs, outputs = draw.extents(3, 3)
    x = draw.tensor([batch, inputs * groups, *draw.extents(axes, 9)])
    channels = [inputs * groups, outputs] if transposed else [outputs * groups, inputs]
    weight = draw.tensor(channels + draw.extents(axes, 3))
    bias = draw.maybe(draw.tensor([outputs * groups]))
    geometry = [draw.ints(axes, 1, 1, 2), draw.ints(axes, 0, 1, 2), draw.ints(axes, 1, 1, 1, 2), transposed]
    geometry += [draw.ints(axes, 0, 0, 0, int(transposed)), draw.mostly(groups, 0, 5)]
    mask = draw.mask()
    return with_backward(
        draw,
        aten.convolution,
        [x, weight, bias, *geometry],
        lambda grad: (wanted(aten.convolution_backward), [grad, x, weight, [grad.shape[1]], *geometry, mask]),
    )


def wanted(op):
    """Some of PyTorch's kernels return gradients that the mask does not ask for."""
    return lambda *arguments: [x for x, keep in zip(op(*arguments), arguments[-1], strict=True) if keep]


def windows(draw, axes):
    return [
        draw.ints(axes, 1, 2, 2, 3, 3),
        draw.choice([[], draw.ints(axes, 1, 2, 3)]),
        draw.ints(axes, 0, 0, 1),
    ]


def max_pool(draw, axes):
    x = draw.images(axes, [math.nan, -math.inf, math.inf])
    geometry = [*windows(draw, axes), draw.ints(axes, 1, 1, 2), draw.random() < 0.5]
    backward = getattr(aten, f"max_pool{axes}d_with_indices_backward")
    calls = with_backward(
        draw,
        getattr(aten, f"max_pool{axes}d_with_indices"),
        [x, *geometry],
        lambda grad, indices: (backward, [grad, x, *geometry, indices]),
    )
    # For a window that misses the input, PyTorch's backward writes outside its result.
    misses = x.ndim > axes and max(geometry[3], default=1) > min(x.shape[-axes:])
    return [next(calls)] if misses else calls


def with_values_from_the_cpu(op):
    """On CUDA, PyTorch 2.11 ignores the padding in the gradient of a channels-last average."""

    def run(grad, x, *geometry):
        with counting() as stats:
            result = op(grad, x, *geometry)
        if x.is_cuda and not stats.ran:
            result.copy_(op(grad.cpu().double(), x.cpu().double(), *geometry))
        return result

    return run


def avg_pool(draw, axes):
    x = draw.images(axes)
    geometry = [*windows(draw, axes), draw.random() < 0.5, draw.random() < 0.5, draw.mostly(None, 0, 3)]
    backward = with_values_from_the_cpu(getattr(aten, f"avg_pool{axes}d_backward"))
    forward = getattr(aten, f"avg_pool{axes}d")
    return with_backward(draw, forward, [x, *geometry], lambda grad: (backward, [grad, x, *geometry]))


def adaptive_max_pool(draw, axes):
    x, name = draw.images(axes, [math.nan, -math.inf]), f"adaptive_max_pool{axes}d"
    backward = getattr(aten, f"{name}_backward")
    return with_backward(
        draw, getattr(aten, name), [x, draw.extents(axes)], lambda grad, at: (backward, [grad, x, at])
    )


def adaptive_avg_pool(draw, axes):
    x, name = draw.images(axes), f"_adaptive_avg_pool{axes}d"
    backward = getattr(aten, f"{name}_backward")
    return with_backward(
        draw, getattr(aten, name), [x, draw.extents(axes)], lambda grad: (backward, [grad, x])
    )


def unpool(draw, axes):
    x = draw.images(axes)
    size = [2 * extent + draw.choice([0, 1]) for extent in [1, 1, 1, *x.shape][-axes:]]
    count = math.prod(x.shape[-axes:])
    indices = torch.rand(*x.shape[:-axes], math.prod(size)).argsort()[..., :count].reshape(x.shape)
    if draw.device == "cpu" and indices.numel():
        indices[(0,) * x.ndim] = draw.mostly(indices[(0,) * x.ndim], -1, math.prod(size))
    indices = draw.laid_out(indices.to(draw.device, draw.mostly(torch.int64, torch.int32)))
    geometry = [[draw.mostly(2, 0)] * 3, [0] * 3] * (axes == 3)
    return [(getattr(aten, f"max_unpool{axes}d"), [x, indices, size, *geometry])]


def patches(draw, axes):
    draw.dtype = draw.choice([draw.dtype] * 4 + [torch.complex64])
    x = draw.images(axes)
    geometry = [draw.mostly([draw.choice(values) for _ in "hw"], [1], [0, 1], [-1, 1]) for values in PATCHES]
    return with_backward(
        draw, aten.im2col, [x, *geometry], lambda grad: (aten.col2im, [grad, x.shape[-2:], *geometry])
    )


PATCHES = [(1, 2, 3), (1, 1, 2), (0, 1, 3), (1, 2)]


def parameters(draw, channels, count):
    dtype = draw.choice([draw.dtype, torch.float32]) if draw.dtype.itemsize == 2 else draw.dtype
    # PyTorch's kernels read past a parameter that is too short.
    return [draw.laid_out(torch.rand(channels).add(0.5).to(draw.device, dtype)) for _ in range(count)]


def with_statistics(op):
    return lambda *arguments: (op(*arguments), arguments[3:5])


def unambiguous(tensor):
    """PyTorch's backward misreads a channels-last tensor whose axes of extent 1 have other strides."""
    return tensor.contiguous() if 1 in tensor.shape else tensor


def batch_norm(draw, axes):
    x, training = draw.tensor(draw.extents(2, 5) + draw.extents(axes, 6)), draw.random() < 0.7
    if x.ndim < 2 or x.numel() == 0:
        return
    weight, bias, *running = parameters(draw, x.shape[1], 4)
    weight, bias, momentum, eps = draw.maybe(weight), draw.maybe(bias), draw.choice([0.1, 0.0, 1.0]), 0.1
    yield with_statistics(aten._native_batch_norm_legit), [x, weight, bias, *running, training, momentum, eps]
    yield aten._native_batch_norm_legit.no_stats, [x, weight, bias, True, momentum, eps]
    running = [None, None] if training and draw.random() < 0.3 else running
    calls = with_backward(
        draw,
        aten.native_batch_norm,
        [x, weight, bias, *running, training, momentum, eps],
        lambda grad, *saved: (
            wanted(aten.native_batch_norm_backward),
            [unambiguous(grad), unambiguous(x), weight, *running, *saved, training, eps, draw.mask()],
        ),
    )
    yield with_statistics(aten.native_batch_norm), next(calls)[1]
    yield from calls


def group_norm(draw, axes):
    groups, (batch, width) = draw.choice([1, 2, 3]), draw.extents(2, 4)
    x = draw.tensor([batch, groups * width, *draw.extents(axes, 6)])
    if x.ndim < 2:
        return []
    weight, bias = (draw.maybe(parameter) for parameter in parameters(draw, x.shape[1], 2))
    groups, mask = draw.mostly(groups, 5), draw.mask()
    mask[0] |= torch.__version__ < "2.16"  # PyTorch 2.10 crashes without it, if x is channels last

    # Through autograd, which gives the kernels only the memory formats that they can read.
    def both(x, weight, bias, out_grad):
        leaves = [
            t.requires_grad_() for t, m in zip((x, weight, bias), mask, strict=True) if t is not None and m
        ]
        y = torch.group_norm(x, groups, weight, bias, 0.1)
        return y, torch.autograd.grad(y, leaves, out_grad) if leaves else ()

    return [(both, [x, weight, bias, draw.laid_out(torch.randn(x.shape).to(x))])]


FAMILIES = [(convolution, axes) for axes in (1, 2, 3)] + [(patches, 2)]
FAMILIES += [
    (f, axes) for f in (max_pool, avg_pool, adaptive_max_pool, adaptive_avg_pool, unpool) for axes in (2, 3)
]
FAMILIES += [(norm, axes) for norm in (batch_norm, group_norm) for axes in range(4)]


def describe(value):
    return (
        f"{value.dtype}{list(value.shape)}@{list(value.stride())}" if torch.is_tensor(value) else repr(value)
    )


def test_a_gradient_that_pytorch_misreads():
    x, grad = torch.randn(3, 2, 1, 4), torch.randn(24).as_strided((3, 2, 1, 4), (8, 1, 24, 2))
    y = torch.nn.functional.batch_norm(x.requires_grad_(), None, None, training=True)
    expected = torch.autograd.grad(y, x, grad.contiguous(), retain_graph=True)
    with lk.torch.enable():
        torch.testing.assert_close(torch.autograd.grad(y, x, grad), expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("family", "axes"), FAMILIES)
def test_random_calls(family, axes, device):
    ran, failures = Counter(), []
    for seed in range(CALLS):
        draw = Draw(seed)
        draw.start(device)
        for op, arguments in family(draw, axes):
            tolerance = max(TOLERANCES.get(x.dtype.to_real(), 0) for x in arguments if torch.is_tensor(x))
            try:
                ran += compare(op, *arguments, device=device, may_raise=True, tolerance=tolerance).ran
            except (AssertionError, ValueError) as error:
                call = ", ".join(map(describe, arguments))
                failures.append(f"seed {seed}: {op}({call}): {' '.join(str(error).split())[:200]}")
    assert not failures, f"{len(failures)} calls differ:\n" + "\n".join(failures[:8])
    if device == "cpu":
        assert len(ran) >= (1 if family is unpool else 2) and min(ran.values()) > CALLS / 8, ran
