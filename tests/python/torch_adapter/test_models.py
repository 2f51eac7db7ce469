"""Whole models: pretrained, compiled, under autocast and distributed."""

import os

import libkernels as lk
import pytest
import timm
import torch
import torch.distributed
from host_stats import refusals
from hub import skipping_if_offline
from on_and_off import counting
from torch import nn
from torch_marks import DEVICES

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
import transformers

FORMATS = [torch.contiguous_format, torch.channels_last]
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d)


def logits_and_gradients(model, x):
    logits = model(x)
    loss = nn.functional.cross_entropy(logits, torch.arange(len(x), device=x.device))
    return [logits, *torch.autograd.grad(loss, list(model.parameters()))]


def assert_near(ours, theirs, tolerance):
    for mine, other in zip(ours, theirs, strict=True):
        assert mine.dtype == other.dtype and (mine - other).norm() <= tolerance * other.norm()


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.Conv2d(8, 8, 3, groups=8, padding="same"),
        nn.GroupNorm(2, 8),
        nn.ConvTranspose2d(8, 4, 2, stride=2),
        nn.AvgPool2d(2),
        nn.AdaptiveAvgPool2d(2),
        nn.Unfold(1),
        nn.Flatten(),
    )


def download(load, name, **options):
    with skipping_if_offline():
        return load(name, **options).eval()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-3), (torch.float64, 1e-10)])
def test_training_a_pretrained_resnet18(memory_format, dtype, tolerance, device):
    model = download(timm.create_model, "resnet18.a1_in1k", pretrained=True)
    model.to(device, dtype, memory_format=memory_format)
    x = torch.randn(2, 3, 96, 96).to(device, dtype, memory_format=memory_format)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        theirs = logits_and_gradients(model, x)
        with lk.torch.enable(cuda=device == "cuda"), counting() as stats:
            ours = logits_and_gradients(model, x)
    assert stats.ran["convolution"] == stats.ran["convolution_backward"] == 20
    assert not refusals(stats) or device == "cuda"
    assert_near(ours[:1], theirs[:1], tolerance / 100)
    assert_near(ours, theirs, tolerance)


def nfnet():
    model = timm.create_model("dm_nfnet_f0").eval()
    for name, parameter in model.named_parameters():
        if "skipinit" in name:  # they start at 0, which would hide most convolutions
            nn.init.ones_(parameter)
    return model


def pretrained(name):
    return lambda: download(transformers.AutoModel.from_pretrained, name)


@pytest.mark.parametrize(
    ("load", "shape", "convolutions"),
    [
        pytest.param(pretrained("microsoft/resnet-50"), (1, 3, 224, 224), 53, id="resnet-50"),
        pytest.param(pretrained("facebook/wav2vec2-base-960h"), (1, 16000), 8, id="wav2vec2"),
        pytest.param(lambda: pretrained("openai/whisper-tiny")().encoder, (1, 80, 3000), 2, id="whisper"),
        pytest.param(nfnet, (1, 3, 96, 96), 81, id="nfnet"),
    ],
)
@torch.no_grad()
def test_every_convolution_of_a_published_model_is_ours(load, shape, convolutions):
    model, x = load(), torch.randn(shape)
    assert sum(isinstance(module, CONVOLUTIONS) for module in model.modules()) == convolutions
    theirs = model(x)[0]
    with lk.torch.enable(), counting() as stats:
        ours = model(x)[0]
    assert stats.ran["convolution"] == convolutions
    assert set(refusals(stats)) <= {("gelu", "inputs that are not dense in one layout")}  # wav2vec2 trims one
    assert_near([ours], [theirs], 1e-4)


@pytest.mark.parametrize("memory_format", FORMATS)
def test_compile(memory_format):
    torch.compiler.reset()
    model = small_network().to(memory_format=memory_format)
    x = torch.randn(2, 3, 11, 12).contiguous(memory_format=memory_format)
    theirs = logits_and_gradients(model, x)
    with lk.torch.enable(), counting() as stats:
        ours = logits_and_gradients(torch.compile(model, fullgraph=True), x)
    assert stats.ran["convolution"] == stats.ran["convolution_backward"] == 3
    assert_near(ours, theirs, 1e-4)


@pytest.mark.parametrize("compiled", [False, True])
def test_autocast(compiled):
    torch.compiler.reset()
    model, x = small_network(), torch.randn(4, 3, 12, 12)
    other = torch.compile(model, backend="aot_eager", fullgraph=True) if compiled else model
    with torch.autocast("cpu", torch.bfloat16):
        theirs = logits_and_gradients(model, x)
        with lk.torch.enable(), counting() as stats:
            ours = logits_and_gradients(other, x)
    assert ours[0].dtype == torch.bfloat16 and stats.ran["convolution"] == 3 and not stats.declined
    assert_near(ours, theirs, 0.1)


def train(model, share):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for step in range(3):
        x = torch.randn(4, 3, 12, 12, generator=torch.Generator().manual_seed(step))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[share]), torch.arange(4)[share]).backward()
        optimizer.step()
    return [parameter.detach() for parameter in model.parameters()]


def train_one_rank(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    lk.torch.enable()
    parameters = train(nn.parallel.DistributedDataParallel(small_network()), slice(2 * rank, 2 * rank + 2))
    assert lk.torch.stats().ran["convolution_backward"] == 9
    torch.save(parameters, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_distributed_data_parallel(tmp_path, monkeypatch):
    """Two ranks on our kernels, with half the batch each, end where PyTorch alone does with all of it."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_one_rank, (tmp_path,), nprocs=2)
    expected = train(small_network(), slice(None))
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)
