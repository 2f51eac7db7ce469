"""Whole Paddle programs: training, to_static and predictors."""

import copy
import warnings

import libkernels as lk
import numpy as np
import paddle
import pytest
from host_stats import counting
from paddle import inference, nn

from bench.text_detector import TextDetector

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


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    model, prefix = TextDetector(), tmp_path_factory.mktemp("saved") / "model"
    model(paddle.randn([2, 3, 64, 64]))  # moves the running statistics
    model.eval()
    paddle.jit.save(model, str(prefix), [paddle.static.InputSpec([None, 3, None, None], "float32")])
    return model, prefix


def config_of(prefix):
    config = inference.Config(f"{prefix}.json", f"{prefix}.pdiparams")
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(2)
    return config


def test_a_saved_model_runs_on_us_at_changing_sizes(detector):
    model, prefix = detector
    images = [paddle.randn(shape) for shape in ([1, 3, 64, 96], [2, 3, 128, 32], [1, 3, 64, 96])]
    expected = [model(x).numpy() for x in images]
    with lk.paddle.enable(), counting(lk.paddle) as stats, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        config = config_of(prefix)
        config.enable_mkldnn()  # as PaddleOCR does
        predictor = inference.create_predictor(config)
        for x, theirs in zip(images, expected, strict=True):
            np.testing.assert_allclose(predictor.run([x])[0].numpy(), theirs, atol=1e-5)
    layers = sum(isinstance(layer, nn.Conv2D | nn.Conv2DTranspose) for layer in model.sublayers())
    assert sum(calls for op, calls in stats.ran.items() if "conv" in op) == 3 * layers
    with counting(lk.paddle) as stats:
        np.testing.assert_allclose(predictor.run(images[:1])[0].numpy(), expected[0], atol=1e-5)
    assert not stats.ran


def test_a_predictor_on_onednn_is_counted_and_warned_of(tmp_path):
    model, x = nn.Sequential(nn.Conv2D(3, 8, 3), nn.ReLU()), paddle.randn([1, 3, 8, 8])
    paddle.jit.save(model, str(tmp_path / "model"), [x])
    config = config_of(tmp_path / "model")
    assert config.onednn_enabled()
    with lk.paddle.enable(), counting(lk.paddle) as stats:
        predictor = inference.create_predictor(config)
        with pytest.warns(UserWarning, match=r"config\.disable_onednn\(\)"):
            predictor.run([x])
    assert [reason for _, reason in stats.declined] == ["the graph runs on oneDNN"]
