"""Whole Paddle programs: training, to_static and predictors."""

import copy
import warnings
from pathlib import Path

import libkernels as lk
import numpy as np
import paddle
import pytest
from host_stats import counting, refusals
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


@pytest.mark.parametrize("onednn", [True, False])
def test_a_saved_model_runs_on_us_at_changing_sizes(detector, onednn):
    model, prefix = detector
    images = [paddle.randn(shape) for shape in ([1, 3, 64, 96], [2, 3, 128, 32], [1, 3, 64, 96])]
    expected = [model(x).numpy() for x in images]
    with lk.paddle.enable(), counting(lk.paddle) as stats, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        config = config_of(prefix)
        config.enable_mkldnn() if onednn else config.disable_onednn()
        predictor = inference.create_predictor(config)
        for x, theirs in zip(images, expected, strict=True):
            np.testing.assert_allclose(predictor.run([x])[0].numpy(), theirs, atol=1e-5)
    layers = sum(isinstance(layer, nn.Conv2D | nn.Conv2DTranspose) for layer in model.sublayers())
    assert sum(calls for op, calls in stats.ran.items() if "conv" in op) == 3 * layers
    with counting(lk.paddle) as stats:
        np.testing.assert_allclose(predictor.run(images[:1])[0].numpy(), expected[0], atol=1e-5)
    assert not stats.ran


class Block(nn.Layer):
    """Each kind of convolution that Paddle's oneDNN passes leave, with oneDNN's own ops between them."""

    def __init__(self, activation):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2D(3, 16, 3, 2), activation)
        self.branch = nn.Sequential(
            nn.Conv2D(16, 16, 3, padding=1, groups=16, bias_attr=False),
            nn.BatchNorm2D(16),
        )
        self.tail = nn.Sequential(
            nn.MaxPool2D(2),
            nn.Conv2D(16, 16, 1, bias_attr=False),
            nn.Conv2DTranspose(16, 8, 2, 2),
            nn.Conv2DTranspose(8, 4, 3, bias_attr=False),
        )

    def forward(self, x):
        x = self.stem(x)
        return self.tail(nn.functional.relu(self.branch(x) + x))


def predict_on_and_off(model, x, prefix):
    """Returns the stats of a default predictor's two runs."""
    model.eval()
    paddle.jit.save(model, str(prefix), [x])
    theirs = inference.create_predictor(config_of(prefix))
    expected = [theirs.run([image])[0].numpy() for image in (x, -x)]
    with lk.paddle.enable(), counting(lk.paddle) as stats:
        assert config_of(prefix).onednn_enabled()
        ours = inference.create_predictor(config_of(prefix))
        for image, answer in zip((x, -x), expected, strict=True):
            np.testing.assert_allclose(ours.run([image])[0].numpy(), answer, rtol=1e-4, atol=1e-4)
    return stats


@pytest.mark.parametrize(
    "name", ["ReLU", "ReLU6", "LeakyReLU", "Hardswish", "Swish", "GELU", "Sigmoid", "Tanh", "Mish"]
)
def test_a_default_predictor_runs_on_us(name, tmp_path):
    if name == "LeakyReLU" and paddle.__version__.startswith("3.3"):
        pytest.skip("Paddle 3.3's own pass crashes on it")
    stats = predict_on_and_off(Block(getattr(nn, name)()), 5 * paddle.randn([2, 3, 21, 17]), tmp_path / "m")
    assert refusals(stats) == ({("fused_conv2d", "an activation that we lack"): 2} if name == "Mish" else {})
    assert sum(calls for op, calls in stats.ran.items() if "conv" in op) == 10 - refusals(stats).total()


def test_a_default_predictor_in_3d(tmp_path):
    model = nn.Sequential(nn.Conv3D(2, 8, 3), nn.ReLU(), nn.Conv3D(8, 4, 1, bias_attr=False))
    stats = predict_on_and_off(model, paddle.randn([1, 2, 5, 6, 7]), tmp_path / "m")
    assert sum(calls for op, calls in stats.ran.items() if "conv3d" in op) == 4


def test_a_channels_last_predictor_on_onednn_is_counted_and_warned_of(tmp_path):
    model = nn.Sequential(nn.Conv2D(3, 8, 3, data_format="NHWC", bias_attr=False), nn.ReLU())
    with pytest.warns(UserWarning, match="computed no layer"):
        assert predict_on_and_off(model, paddle.randn([1, 8, 9, 3]), tmp_path / "m").declined


def test_predictors_that_follow_one_another_keep_their_own_weights(tmp_path):
    for index in range(6):
        model = nn.Sequential(nn.Conv2D(16, 16, 3), nn.ReLU())
        assert predict_on_and_off(model, paddle.randn([1, 16, 8, 8]), tmp_path / str(index)).ran[
            "fused_conv2d"
        ]


@pytest.mark.parametrize("computed", [False, True])
def test_a_filter_that_depends_on_an_input_is_never_reused(computed, tmp_path):
    class Dynamic(nn.Layer):
        def forward(self, x, w):
            return nn.functional.relu(nn.functional.conv2d(x, w + 1 if computed else w))

    specs = [paddle.static.InputSpec(shape, "float32") for shape in ([1, 8, None, 6], [8, 8, 3, 3])]
    paddle.jit.save(Dynamic(), str(tmp_path / "m"), specs)
    feeds = [(paddle.randn([1, 8, height, 6]), paddle.randn([8, 8, 3, 3])) for height in (5, 7, 7)]
    expected = [Dynamic()(*feed).numpy() for feed in feeds]
    with lk.paddle.enable(), counting(lk.paddle) as stats:
        predictor = inference.create_predictor(config_of(tmp_path / "m"))
        for feed, answer in zip(feeds, expected, strict=True):
            for name, tensor in zip(predictor.get_input_names(), feed, strict=True):
                predictor.get_input_handle(name).copy_from_cpu(tensor.numpy())
            predictor.run()
            result = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
            np.testing.assert_allclose(result, answer, atol=1e-4)
    assert stats.ran["fused_conv2d"] == 3


def test_a_parameter_that_the_graph_assigns_to_is_never_reused(tmp_path):
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
            x = paddle.static.data("x", [1, 8, -1, 6])
            w = paddle.create_parameter(
                [8, 8, 3, 3], "float32", default_initializer=nn.initializer.Constant(0)
            )
            y = nn.functional.relu(nn.functional.conv2d(x, paddle.assign(w + x.mean(), w)))
            executor = paddle.static.Executor()
            executor.run(paddle.static.default_startup_program())
            paddle.static.save_inference_model(str(tmp_path / "m"), [x], [y], executor)
    finally:
        paddle.disable_static()

    def results():
        predictor = inference.create_predictor(config_of(tmp_path / "m"))
        return [predictor.run([paddle.ones([1, 8, height, 6])])[0].max().item() for height in (5, 7, 7)]

    with lk.paddle.disable():
        if results() == [0, 0, 0]:
            pytest.skip("this Paddle drops the assignment from the saved program")
    with lk.paddle.enable():
        assert results() == [72, 144, 216]


FOLLOWERS = {
    "matmul": lambda y: paddle.matmul(y, y[0, 0].T.sin()),
    "matmul with itself": lambda y: paddle.matmul(y, y, transpose_x=True),
    "fused matmul": lambda y: nn.functional.relu(paddle.matmul(y, y, transpose_y=True)),
    "softmax": lambda y: nn.functional.softmax(y, 1),
    "flatten": lambda y: y.flatten(2),
    "transpose": lambda y: y.transpose([0, 3, 1, 2]),
    "concat": lambda y: paddle.concat([y, y * 2], 1),
    "slice": lambda y: y[:, 1:4, 1:],
    "sum": lambda y: y.sum(2),
    "layer_norm": lambda y: nn.functional.layer_norm(y, y.shape[-1:]),
    "pad": lambda y: nn.functional.pad(y, [1, 2, 0, 1]),
}


@pytest.mark.parametrize("follower", FOLLOWERS)
def test_the_next_op_reads_our_channels_last_result_rightly(follower, tmp_path):
    layer, x = nn.Conv2DTranspose(6, 6, 4, 2, 1, groups=2), paddle.randn([2, 6, 3, 5])
    follow = FOLLOWERS[follower]

    class Model(nn.Layer):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            return follow(self.layer(x))

    expected = Model()(x).numpy()
    paddle.jit.save(Model(), str(tmp_path / "m"), [x])
    with lk.paddle.enable(), counting(lk.paddle) as stats:
        (result,) = inference.create_predictor(config_of(tmp_path / "m")).run([x])
    np.testing.assert_allclose(result.numpy(), expected, atol=1e-4)
    assert any("conv2d_transpose" in op for op in stats.ran)


def test_a_predictor_without_a_layer_is_not_warned_of(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        predict_on_and_off(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), paddle.randn([1, 4]), tmp_path / "m")


def test_a_config_with_a_model_buffer_is_copied():
    with lk.paddle.enable():
        config = inference.Config()
        config.set_model_buffer(b"\xff\xfe", 2, b"\xff", 1)
        assert inference.Config(config).model_from_memory()


@pytest.mark.parametrize("program", [b'"1.nearest_interp"', b"\x1a\x12bilinear_interp_v2\x22"])
def test_an_interpolation_is_found_in_either_format(program, tmp_path):
    (tmp_path / "model").write_bytes(program)
    with lk.paddle.enable():
        config = inference.Config(str(tmp_path / "model"), str(tmp_path / "weights"))
    deleted = []
    original = inference.Config.delete_pass
    with lk.paddle.enable(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            inference.Config, "delete_pass", lambda *given: deleted.append(given[1]) or original(*given)
        )
        config.set_prog_file(str(tmp_path / "model"))
    assert deleted == ["onednn_placement_pass"]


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
    page = (Path(__file__).parents[3] / "docs/paddle.md").read_text()
    exec(page.split("```python")[1].split("```")[0], {})
    assert "conv2d_grad" in capsys.readouterr().out
