"""A training step through the usual blocks, which needs no download, and its capture in a CUDA graph."""

import libkernels as lk
import pytest
import torch
from on_and_off import DEVICES, assert_same, compare
from torch import nn
from torch_marks import needs_gpu


def blocks():
    return nn.Sequential(
        nn.Conv2d(3, 16, 7, 2, 3),
        nn.AvgPool2d(3, 2, 1),
        nn.Conv2d(16, 16, 7, padding=3, groups=16),
        nn.Conv2d(16, 32, 1),
        nn.Conv2d(32, 32, 3, 2, 1, groups=32),
        nn.ConvTranspose2d(32, 8, 4, 2, 1),
        nn.AdaptiveAvgPool2d(1),
    )


def step(model, x):
    out = model(x)
    return out, torch.autograd.grad(out.square().sum(), list(model.parameters()))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_training_step(dtype, memory_format, device):
    model = blocks().to(device, dtype, memory_format=memory_format)
    x = torch.randn(2, 3, 56, 56).to(device, dtype, memory_format=memory_format)
    stats = compare(step, model, x, device=device)
    assert stats.ran["convolution"] == stats.ran["convolution_backward"] == 5


@needs_gpu
@torch.no_grad()
def test_a_cuda_graph_replays_our_kernels():
    model, x = blocks().cuda(), torch.zeros(2, 3, 56, 56, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with lk.torch.enable(cuda=True):
        model(x)  # the first run plans, and loads code
        with torch.cuda.graph(graph):
            out = model(x)
    x.normal_()
    graph.replay()
    assert_same(out, model(x))


@needs_gpu
def test_a_cuda_graph_does_not_freeze_a_drawn_u():
    x = torch.randn(1, 2, 9, 9, device="cuda")
    lk.torch.fractional_max_pool2d(x, output_size=5)
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(lk.Error, match="cannot be captured"):
        lk.torch.fractional_max_pool2d(x, output_size=5)
