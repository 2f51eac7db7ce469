"""How the backend is found and set, and what it leaves to Inductor."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import libkernels as lk
import pytest
import torch
from against_eager import Pair, assert_near, compiled, counting, left_to_pytorch
from opencl import assert_one_copy_in_and_one_out, run_on_opencl
from random_modules import Apply
from torch import nn

PROGRAM = """
import torch
from torch import nn

layer = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
model = nn.Sequential(layer, nn.Dropout(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3))
x = torch.randn(2, 3, 200, 200)
"""


class Between(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.function, self.last = nn.Conv2d(3, 8, 3), function, nn.Conv2d(8, 4, 3)
        self.double()

    def forward(self, x):
        return self.last(self.function(self.first(x)))


def images(side=10):
    return torch.randn(2, 3, side, side, dtype=torch.float64)


def test_it_needs_neither_an_import_nor_a_compiler():
    script = f"""{PROGRAM}
torch.compile(model, backend="libkernels")(x).sum().backward()
import libkernels
assert libkernels.torch.stats().ran["convolution_backward"] == 2"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"CXX": "/bin/false"}, check=True)


@pytest.mark.skipif(not hasattr(torch.compiler, "set_default_backend"), reason="needs PyTorch 2.16")
def test_the_launcher_makes_it_the_default(tmp_path):
    (tmp_path / "app.py").write_text(f"{PROGRAM}torch.compile(model)(x)")
    result = subprocess.run(
        [sys.executable, "-m", "libkernels", tmp_path / "app.py"], capture_output=True, text=True
    )
    assert result.returncode == 0 and "libkernels on cpu" in result.stderr, result.stderr


def test_a_network_runs_on_opencl(tmp_path):
    script = f"""{PROGRAM}
model = nn.Sequential(model, nn.SiLU(), nn.Conv2d(8, 4, 1), nn.AdaptiveAvgPool2d(1)).eval()
with torch.no_grad():
    got = torch.compile(model, backend="libkernels")(x)
    __import__("libkernels").torch.disable()
    torch.testing.assert_close(got, model(x))"""
    (tmp_path / "app.py").write_text(script)
    assert_one_copy_in_and_one_out(run_on_opencl(tmp_path / "app.py"))


def test_other_options_are_never_served_from_a_cache(monkeypatch, capsys):
    monkeypatch.setenv("KERNELS_PROFILE", "1")
    module, x = nn.Conv2d(64, 64, 3, padding=1), torch.randn(2, 64, 28, 28)
    for options, kernel in (
        ({"allow_winograd": True}, "cpu.winograd"),
        ({}, "cpu."),
        ({"backends": ["reference"]}, "reference"),
    ):
        with torch.no_grad():
            assert_near(compiled(module, **options)(x), module(x), 1e-5)
        (row,) = (
            line for line in capsys.readouterr().err.splitlines() if line[:1].isdigit() and "conv2d" in line
        )
        assert kernel in row and ("winograd" in row) == ("allow_winograd" in options)
    assert lk.torch.stats().backends["convolution", "reference"] >= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"allow_winograd": "no"}, "allow_winograd must be True or False"),
        ({"backends": ["acme"]}, "unknown backend 'acme'"),
        ({"winograd": True}, "unknown option 'winograd'"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(RuntimeError, match=message):
        compiled(Between(torch.relu), **options)(images())


@pytest.mark.parametrize(
    "x",
    [
        torch.ones(2, 4, 9, 9).double(),
        torch.ones(2, 3, 4, 4).double(),
        torch.ones(2, 3, 9, 9),
        torch.ones(9).double(),
    ],
)
def test_a_bad_input_raises_what_it_does_under_inductor(x):
    pair, errors = Pair(Between(torch.relu), dynamic=True), []
    pair.check(images())
    for function in (pair.compiled, torch.compile(pair.eager, dynamic=True)):
        with pytest.raises(RuntimeError) as raised:
            function(x)
        errors.append(type(raised.value))
    assert errors[0] is errors[1]
    pair.check(images())


def test_inductor_gets_the_nodes_between_two_regions():
    pair = Pair(Between(lambda x: torch.where(x > 0, x.atan(), x.cumsum(2))))
    compilations = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    with counting() as stats:
        pair.check(images(60))
    assert stats.ran["convolution"] == stats.ran["convolution_backward"] == 2
    assert ("cumsum", "we lack the op") in stats.declined
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == compilations + 3


def written_in_place(x):
    y = x.clone()
    y[:, :2] *= 2
    return y


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        written_in_place,
        lambda x: x[:, torch.arange(7, -1, -1)].roll(1, 2),
        lambda x: x.unfold(2, 3, 1).sum(-1),
        lambda x: x + torch.tensor([0.5]) + torch.rand_like(x),
        lambda x: nn.functional.max_unpool2d(*nn.functional.max_pool2d(x, 2, return_indices=True), 2),
        lambda x: nn.functional.interpolate(x, scale_factor=1.5, mode="bicubic"),
        lambda x: torch.fft.fft(x).real,
        lambda x: x * x[x > 0].mean() + x.sum().item(),
        lambda x: x * torch.cond(x.sum() > 0, torch.sin, torch.cos, (x.mean(),)),
        lambda x: lk.torch.softmax(x, axis=1),
    ],
)
def test_whatever_lies_between_two_layers_gives_eager_modes_answer(function, dynamic):
    pair = Pair(Between(function), dynamic)
    with counting() as stats:
        for side in (10, 10 + 2 * dynamic):
            pair.check(images(side))
    assert stats.ran["convolution"] == 4


def test_an_empty_batch_and_an_image_without_one():
    for x in (images()[:0], images()[0], images()[:1, :, ::2], images()[:1].expand(2, -1, -1, -1)):
        Pair(Between(torch.relu)).check(x)


def test_outputs_that_are_views_and_inputs_that_are_written():
    layer = nn.Conv2d(3, 4, 1).double()

    def function(x):
        y = layer(x.mul_(2))
        return y, y[:, 1], y.transpose(1, 2), x[0]

    x = images()
    with torch.no_grad():
        ours, theirs = compiled(function)(mine := x.clone()), function(x)
    torch.testing.assert_close((mine, ours), (x, theirs), check_stride=True)
    assert ours[1].data_ptr() == ours[0][0, 1].data_ptr() and ours[3].data_ptr() == mine.data_ptr()


def test_a_transformer_goes_to_inductor_whole(monkeypatch):
    monkeypatch.setattr("libkernels.torch._compile.compile_fx", lambda module, *_, **__: module)
    encoder = nn.TransformerEncoderLayer(8, 2, 512, 0, batch_first=True)
    with counting() as stats:
        Pair(nn.Sequential(nn.Conv1d(3, 5, 2, 2), encoder).double()).check(
            torch.randn(2, 3, 16, dtype=torch.float64)
        )
        Pair(nn.Linear(10, 2).double()).check(images())
    assert not stats.ran and {reason for _, reason in left_to_pytorch(stats)} == {
        "it is a transformer",
        "it has no convolution",
    }


def test_several_threads_call_one_model():
    module, inputs = Between(torch.relu).requires_grad_(False), [images(side) for side in range(8, 24)]
    function = compiled(module, dynamic=True)
    function(images())
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(function, inputs)), list(map(module, inputs)))


def test_a_signal_is_broadcast_along_its_own_axes():
    def function(x, layer):
        y = layer(x)
        gate = y.mean(2, keepdim=True).expand_as(y) + 1
        return (
            y * y.unsqueeze(1),
            y.tanh().expand(3, 3, 3, 3) + 1,
            (gate * y[:, :1]).expand(3, 3, 3, 3).sum(1),
        )

    with counting() as stats:
        Pair(Apply(function, nn.Conv1d(3, 3, 1)).double()).check(torch.randn(3, 3, 3, dtype=torch.float64))
    assert not left_to_pytorch(stats)


def test_the_manuals_example(capsys):
    page = (Path(__file__).parents[3] / "docs/use/pytorch.md").read_text()
    exec(page.split("## torch.compile")[1].split("```python\n")[1].split("```")[0], {})
    assert "convolution_backward" in capsys.readouterr().out
