"""The predictors of paddle.inference, whose partitions run as our graphs."""

import gc
import warnings

import libkernels as lk
import numpy as np
import paddle
import pytest
from host_stats import counting
from libkernels import _paddle
from opencl import assert_one_copy_in_and_one_out, run_on_opencl
from paddle import inference, nn
from paddle.nn import functional

from bench.text_detector import TextDetector

pytestmark = [
    pytest.mark.filterwarnings("ignore:When training", "ignore::DeprecationWarning"),
    pytest.mark.usefixtures("small_calls"),
]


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
    assert sum(calls for (op, _), calls in stats.backends.items() if "conv" in op) == 3 * layers
    assert not stats.declined
    with lk.paddle.enable():
        clone = predictor.clone()
    del predictor
    gc.collect()
    np.testing.assert_allclose(clone.run(images[:1])[0].numpy(), expected[0], atol=1e-5)
    with pytest.raises(ValueError, match="must be float32"):
        clone.run([paddle.randn([1, 4, 64, 64])])
    np.testing.assert_allclose(clone.run(images[1:2])[0].numpy(), expected[1], atol=1e-5)


class Block(nn.Layer):
    """Each kind of convolution, with a norm, a residual and a pooling."""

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
    assert not stats.declined and sum(calls for op, calls in stats.ran.items() if "conv" in op) == 10


def test_a_default_predictor_in_3d(tmp_path):
    model = nn.Sequential(nn.Conv3D(2, 8, 3), nn.ReLU(), nn.Conv3D(8, 4, 1, bias_attr=False))
    stats = predict_on_and_off(model, paddle.randn([1, 2, 5, 6, 7]), tmp_path / "m")
    assert sum(calls for op, calls in stats.ran.items() if "conv3d" in op) == 4


def test_a_channels_last_predictor(tmp_path):
    model = nn.Sequential(
        nn.Conv2D(3, 8, 3, data_format="NHWC", bias_attr=False),
        nn.ReLU(),
        nn.MaxPool2D(2, data_format="NHWC"),
    )
    assert not predict_on_and_off(model, paddle.randn([1, 8, 9, 3]), tmp_path / "m").declined


def test_predictors_that_follow_one_another_keep_their_own_weights(tmp_path):
    for index in range(6):
        model = nn.Sequential(nn.Conv2D(16, 16, 3), nn.ReLU())
        assert predict_on_and_off(model, paddle.randn([1, 16, 8, 8]), tmp_path / str(index)).ran["conv2d"]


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
    assert stats.ran["conv2d"] == 3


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


def extents(x):
    return paddle.shape(x).astype("int64")


# What lies between two convolutions. Those from "tan" on have ops that we lack, so the program is cut there.
BETWEEN = {
    "activations": lambda x: (
        functional.leaky_relu(functional.mish(x), 0.3) + functional.elu(x, 2) * functional.softplus(x, 2)
    ),
    "arithmetic": lambda x: paddle.maximum((x * 2 - 1) / (x.abs() + 1).sqrt(), x.clip(-0.5, 1) ** 2),
    "attention": lambda x: paddle.matmul(functional.softmax(paddle.matmul(x, x, transpose_y=True)), x),
    "dropout": lambda x: functional.dropout(x, 0.25, training=False, mode="downscale_in_infer"),
    "gate": lambda x: (
        x * functional.hardsigmoid(functional.adaptive_avg_pool2d(x, 1))
        + x.mean([2, 3], keepdim=True)
        - x.max(1, keepdim=True)
    ),
    "norms": lambda x: functional.instance_norm(functional.group_norm(x, 2)),
    "layer_norm": lambda x: functional.layer_norm(x.transpose([0, 2, 3, 1]), [8]).transpose([0, 3, 1, 2]),
    "max pooling": lambda x: functional.max_pool2d(functional.max_pool2d(x, 3, 2, ceil_mode=True), 3, 3),
    "average pooling": lambda x: functional.adaptive_avg_pool2d(
        functional.avg_pool2d(x, 3, 2, 1, exclusive=False), 3
    ),
    "padding": lambda x: functional.pad(
        functional.pad(x, [1, 2, 0, 1], mode="reflect"), [0, 0, 0, 0, 1, 0, 0, 2], value=3.0
    ),
    "nearest": lambda x: functional.interpolate(
        functional.interpolate(x, scale_factor=2), scale_factor=[0.7, 1.5]
    ),
    "bilinear": lambda x: functional.interpolate(x, scale_factor=1.6, mode="bilinear"),
    "corners": lambda x: functional.interpolate(x, size=[5, 1], mode="bilinear", align_corners=True),
    "sizes": lambda x: functional.interpolate(
        x, size=[extents(x)[2] // 3, extents(x)[3] * 2 + 1], mode="bilinear"
    ),
    "shuffle": lambda x: x.reshape([0, 2, 4, extents(x)[2], -1]).transpose([0, 2, 1, 3, 4]).flatten(1, 2),
    "pixel_shuffle": lambda x: functional.pixel_shuffle(paddle.concat([x] * 4, 1), 2),
    "parts": lambda x: paddle.concat(
        [x.split(2, 1)[1].exp(), x.split([3, -1], 1)[0], x[:, -1].unsqueeze(1)], 1
    )[:, :, 1:, ::2],
    "tan": lambda x: x + x.tanh().tan(),
    "tan of a part": lambda x: paddle.concat([x.split(2, 1)[0].tanh().tan(), x.split(2, 1)[1]], 1),
    "a shape across a cut": lambda x: x.flatten(2).cumsum(2).reshape(paddle.shape(x)),
    "an op of oneDNN's": lambda x: functional.log_softmax(x, 1),
    "in place": lambda x: (x * 2).tanh_() + x,
    "a branch": lambda x: paddle.static.nn.cond(x.sum() > 0, lambda: x + 1, lambda: x * 3),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_an_op_between_two_convolutions(name, tmp_path):
    between = BETWEEN[name]

    class Model(nn.Layer):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Conv2D(3, 8, 3, padding=1), nn.Conv2D(8, 4, 1)

        def forward(self, x):
            return self.last(between(self.first(x)))

    model = Model()
    model.eval()
    paddle.jit.save(model, str(tmp_path / "m"), [paddle.static.InputSpec([None, 3, None, None], "float32")])
    images = [paddle.randn(shape) for shape in ([1, 3, 9, 12], [2, 3, 5, 7], [3, 3, 16, 4])]
    expected = [model(x).numpy() for x in images]
    with lk.paddle.enable(), counting(lk.paddle) as stats:
        predictor = inference.create_predictor(config_of(tmp_path / "m"))
        for x, answer in zip(images, expected, strict=True):
            np.testing.assert_allclose(predictor.run([x])[0].numpy(), answer, rtol=1e-4, atol=1e-4)
    assert stats.backends["conv2d", "cpu"] == 6
    assert not stats.declined or list(BETWEEN).index(name) >= list(BETWEEN).index("tan")


def test_a_result_in_a_layout_of_onednns_is_read_rightly(tmp_path):
    class Model(nn.Layer):
        def __init__(self):
            super().__init__()
            self.small, self.large = nn.Conv2D(3, 32, 1), nn.Conv2D(32, 64, 3)

        def forward(self, x):
            return self.large(nn.functional.max_pool2d(self.small(x), 1, 2, ceil_mode=True))

    _paddle.take_small_calls(False)
    stats = predict_on_and_off(Model(), paddle.randn([1, 3, 41, 41]), tmp_path / "m")
    assert stats.backends["conv2d", "cpu"] == 2 and ("conv2d", "too small to gain") in stats.declined


def test_an_unchanged_program_runs_on_opencl(detector, tmp_path):
    model, prefix = detector
    x = paddle.randn([1, 3, 32, 64])
    np.savez(tmp_path / "data", x=x.numpy(), y=model(x).numpy())
    (tmp_path / "program.py").write_text(f"""
import numpy, paddle
data = numpy.load({str(tmp_path / "data.npz")!r})
predictor = paddle.inference.create_predictor(paddle.inference.Config("{prefix}.json", "{prefix}.pdiparams"))
(y,) = predictor.run([paddle.to_tensor(data["x"])])
numpy.testing.assert_allclose(y.numpy(), data["y"], atol=1e-5)""")
    assert_one_copy_in_and_one_out(run_on_opencl(tmp_path / "program.py"))


def test_a_transformer_stays_with_paddle(tmp_path):
    _paddle.take_small_calls(False)
    stats = predict_on_and_off(
        nn.TransformerEncoderLayer(32, 2, 64), paddle.randn([1, 6, 32]), tmp_path / "m"
    )
    assert not stats.backends and ("matmul", "a transformer, which would not gain") in stats.declined


def test_the_users_own_passes_and_a_saved_program_are_respected(detector, tmp_path):
    x = paddle.randn([1, 3, 64, 64])
    expected = detector[0](x).numpy()
    with lk.paddle.enable():
        for saves in (False, True):
            config = config_of(detector[1])
            config.enable_custom_passes(["identity_op_clean_pass"])
            config.set_optim_cache_dir(str(tmp_path))
            config.enable_save_optim_model(saves)
            with counting(lk.paddle) as stats:
                np.testing.assert_allclose(
                    inference.create_predictor(config).run([x])[0].numpy(), expected, atol=1e-5
                )
            assert bool(stats.backends) != saves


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
