"""A training step through the usual blocks, which needs no download, and its capture in a CUDA graph."""

import subprocess
import sys

import libkernels as lk
import pytest
import torch
from on_and_off import assert_same, compare
from torch import nn
from torch_marks import DEVICES, needs_gpu


def blocks():
    return nn.Sequential(
        nn.Conv2d(3, 16, 7, 2, 3),
        nn.AvgPool2d(3, 2),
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
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_batch_norm_on_cuda_trains_and_infers(dtype, memory_format):
    def both(norm, x, out_grad):
        out = norm(x.requires_grad_())
        gradients = torch.autograd.grad(out, [x, *norm.parameters()], out_grad)
        return out, gradients, norm.running_mean, norm.running_var, norm.eval()(x)

    x, out_grad = (torch.randn(8, 24, 40, 40).to("cuda", dtype, memory_format=memory_format) for _ in "xg")
    stats = compare(both, nn.BatchNorm2d(24).cuda(), x, out_grad, device="cuda")
    assert sum(stats.ran.values()) == 3 and not stats.declined


@needs_gpu
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_cudas_own_batch_norm_backward_takes_what_we_saved(dtype, memory_format):
    x, out_grad = (torch.randn(8, 24, 9, 9).to("cuda", dtype, memory_format=memory_format) for _ in "xg")
    norm = nn.BatchNorm2d(24).cuda()
    with lk.torch.enable(cuda=True):
        out = norm(x.requires_grad_())
    assert_same(torch.autograd.grad(out, x, out_grad), torch.autograd.grad(norm(x), x, out_grad))


@needs_gpu
@pytest.mark.parametrize(
    ("flags", "reason", "kept"),
    [({"benchmark": True}, "cudnn.benchmark is True", 2), ({"enabled": False}, "cudnn.enabled is False", 0)],
)
def test_cudnns_switches_send_dense_layers_back_on_cuda(flags, reason, kept):
    with torch.backends.cudnn.flags(**{"enabled": True, "allow_tf32": False} | flags):
        stats = compare(step, blocks().cuda(), torch.randn(2, 3, 56, 56, device="cuda"), device="cuda")
    for op in ("convolution", "convolution_backward"):
        assert stats.ran.get(op, 0) == kept and stats.declined[op, reason] == 5 - kept


@needs_gpu
def test_cuda_follows_the_tf32_switch_of_convolutions():
    script = """
import libkernels as lk, torch
x, w = torch.randn(8, 64, 28, 28, device="cuda"), torch.randn(64, 64, 3, 3, device="cuda")
exact = torch.conv2d(x.double(), w.double())
lk.torch.enable(cuda=True)
torch.backends.fp32_precision = "ieee"
for precision in ("ieee", "tf32"):
    torch.backends.cudnn.conv.fp32_precision = precision
    for convolve in (torch.conv2d, lk.torch.conv2d):
        assert ((convolve(x, w) - exact).abs().max() > 3e-3) == (precision == "tf32"), (precision, convolve)
assert lk.torch.stats().ran["convolution"] == 2
"""
    subprocess.run([sys.executable, "-c", script], check=True)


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
