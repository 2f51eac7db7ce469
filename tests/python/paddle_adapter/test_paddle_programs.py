"""Whole Paddle programs: training and to_static."""

import copy
from pathlib import Path

import libkernels as lk
import numpy as np
import paddle
import pytest
from host_stats import counting
from paddle import nn

pytestmark = pytest.mark.filterwarnings("ignore:When training", "ignore::DeprecationWarning")


def small_network():
    return nn.Sequential(
        nn.Conv2D(3, 8, 3, padding=1),
        nn.BatchNorm2D(8),
        nn.ReLU(),
        nn.MaxPool2D(3, 2, 1),
        nn.Conv2D(8, 8, 3, groups=8, padding="SAME", dilation=2),
        nn.GroupNorm(2, 8),
        nn.Conv2DTranspose(8, 4, 2, stride=2),
        nn.InstanceNorm2D(4),
        nn.AvgPool2D(3),
        nn.AdaptiveAvgPool2D(2),
        nn.Flatten(),
    )


def losses(model, x):
    optimizer, found = paddle.optimizer.Momentum(0.01, parameters=model.parameters()), []
    for _ in range(4):
        optimizer.clear_grad()
        loss = nn.functional.cross_entropy(model(x).flatten(1), paddle.arange(len(x)))
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


@pytest.mark.parametrize("network", [small_network, paddle.vision.models.resnet18])
def test_float64_losses_are_equal_to_ten_digits(network):
    paddle.set_default_dtype("float64")
    try:
        model, x = network(), paddle.randn([4, 3, 48, 48])
    finally:
        paddle.set_default_dtype("float32")
    theirs = losses(copy.deepcopy(model), x)
    with lk.paddle.enable(), counting(lk.paddle) as stats:
        ours = losses(model, x)
    np.testing.assert_allclose(ours, theirs, rtol=1e-10)
    assert stats.ran["conv2d_grad"] > 0 and not any("conv" in op or "norm" in op for op, _ in stats.declined)


@pytest.mark.parametrize("full_graph", [True, False])
def test_to_static(full_graph):
    model, x = small_network(), paddle.randn([4, 3, 24, 24])
    theirs = losses(copy.deepcopy(model), x)
    with lk.paddle.enable(), counting(lk.paddle) as stats:
        ours = losses(paddle.jit.to_static(model, full_graph=full_graph), x)
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    assert stats.ran["conv2d_transpose"] == stats.ran["conv2d_transpose_grad"] == stats.ran["batch_norm"] == 4


@pytest.mark.parametrize(
    "shapes", [([2, 3], [2, 3]), ([2, 1, 4], [3, 1]), ([], [5]), ([4, 1], [1, 4])], ids=str
)
@pytest.mark.parametrize("static", [False, True])
def test_any_sum_works_in_bfloat16(shapes, static):
    def gradients(add, dtype):
        paddle.seed(1)
        a, b = (paddle.randint(-8, 8, shape).astype(dtype) for shape in shapes)
        a.stop_gradient = b.stop_gradient = False
        out = add(a, b)
        out.backward(paddle.randint(-4, 4, out.shape).astype(dtype))
        return [tensor.astype("float32").tolist() for tensor in (out, a.grad, b.grad)]

    def add(a, b):
        return a + b

    expected = gradients(add, "float32")
    with lk.paddle.enable():
        assert (
            gradients(paddle.jit.to_static(add, full_graph=True) if static else add, "bfloat16") == expected
        )
    assert gradients(add, "bfloat16") == expected


def test_the_gradient_of_an_index_is_ours():
    x = paddle.ones([2, 5, 3])
    x.stop_gradient = False
    with lk.paddle.enable(), counting(lk.paddle) as stats:
        x[:, 3].sum().backward()
    assert stats.ran == {"slice_grad": 1} and x.grad.sum(axis=[0, 2]).tolist() == [0, 0, 0, 6, 0]


def test_the_manuals_example_runs(capsys):
    page = (Path(__file__).parents[3] / "docs/use/paddle.md").read_text()
    exec(page.split("```python")[1].split("```")[0], {})
    assert "conv2d_grad" in capsys.readouterr().out
