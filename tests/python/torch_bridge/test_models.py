"""Whole converted models: pretrained, compiled and distributed."""

import copy

import libkernels as lk
import pytest
import timm
import torch
import torch.distributed
from torch import nn

FORMATS = [torch.contiguous_format, torch.channels_last]


def logits_and_gradients(model, x):
    logits = model(x)
    loss = nn.functional.cross_entropy(logits, torch.arange(len(x)))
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
        nn.ConvTranspose2d(8, 4, 2, stride=2),
        nn.AvgPool2d(2),
        nn.AdaptiveAvgPool2d(2),
        nn.Unfold(1),
        nn.Flatten(),
    )


@pytest.fixture(scope="module")
def resnet18():
    try:
        return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-3), (torch.float64, 1e-10)])
def test_pretrained_resnet18(resnet18, memory_format, dtype, tolerance):
    model = copy.deepcopy(resnet18).to(dtype, memory_format=memory_format)
    torch.manual_seed(0)
    x = torch.randn(2, 3, 96, 96, dtype=dtype).contiguous(memory_format=memory_format)
    theirs = logits_and_gradients(model, x)
    report = lk.torch.report(lk.torch.convert(model))
    assert len(report.converted) == 22 and not report.kept
    with torch.profiler.profile() as profile:
        ours = logits_and_gradients(model, x)
    assert not any("conv" in event.name and "aten" in event.name for event in profile.events())
    assert_near(ours[:1], theirs[:1], tolerance / 100)
    assert_near(ours, theirs, tolerance)


@pytest.mark.parametrize("memory_format", FORMATS)
def test_compile(memory_format):
    torch.compiler.reset()
    model = small_network().to(memory_format=memory_format)
    x = torch.randn(2, 3, 11, 12).contiguous(memory_format=memory_format)
    theirs = logits_and_gradients(model, x)
    compiled = torch.compile(lk.torch.convert(model), fullgraph=True)
    assert_near(logits_and_gradients(compiled, x), theirs, 1e-4)


def test_one_graph_of_our_ops_serves_every_size():
    torch.compiler.reset()
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    model = small_network()[:-2].append(nn.Flatten())
    compiled = torch.compile(
        lk.torch.convert(copy.deepcopy(model)), backend=backend, fullgraph=True, dynamic=True
    )
    for shape in [(5, 3, 19, 22), (2, 3, 16, 17), (4, 3, 30, 13)]:
        x = torch.randn(shape)
        assert_near(logits_and_gradients(compiled, x), logits_and_gradients(model, x), 1e-4)
    assert len(graphs) == 1 and "libkernels.conv2d_transpose" in graphs[0].code


@pytest.mark.parametrize("compiled", [False, True])
def test_autocast(compiled):
    torch.compiler.reset()
    model, x = small_network(), torch.randn(4, 3, 12, 12)
    converted = lk.torch.convert(copy.deepcopy(model))
    converted = torch.compile(converted, backend="aot_eager", fullgraph=True) if compiled else converted
    with torch.autocast("cpu", torch.bfloat16):
        ours, theirs = logits_and_gradients(converted, x), logits_and_gradients(model, x)
    assert ours[0].dtype == torch.bfloat16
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
    model = nn.parallel.DistributedDataParallel(lk.torch.convert(small_network()))
    parameters = train(model, slice(2 * rank, 2 * rank + 2))
    assert lk.cache_info().plans > 0
    torch.save(parameters, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_distributed_data_parallel(tmp_path, monkeypatch):
    """Two converted ranks with half the batch each end where PyTorch alone does with all of it."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_one_rank, (tmp_path,), nprocs=2)
    expected = train(small_network(), slice(None))
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)
