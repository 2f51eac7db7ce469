"""Valid models and settings on which the provider could break, or differ from ONNX Runtime."""

import itertools
import os
import signal
import threading

import libkernels as lk
import numpy as np
import onnxruntime as ort
import pytest
from graphs import Graph, assert_close, compare, options, ours, theirs
from host_stats import counting, exceptions_thrown
from onnx import helper


def convolve(graph, x):
    return graph.node("Conv", x, graph.weights(4, 4, 1, 1))


def integers(graph, *values):
    return graph.node("Constant", value_ints=values)


BETWEEN = {
    "cubic": lambda g, x: g.node("Resize", x, "", g.constant([1, 1, 0.5, 0.5]), mode="cubic"),
    "two axes": lambda g, x: g.node("Resize", x, "", g.constant([2, 3]), axes=[2, 3]),
    "four axes": lambda g, x: g.node("Resize", x, "", g.constant([1, 1, 2, 3]), axes=[0, 1, 3, 2]),
    "linear": lambda g, x: g.node("Resize", x, "", g.constant([1, 1, 2, 3]), mode="linear"),
    "pad with axes": lambda g, x: g.node("Pad", x, integers(g, 1, 2, 0, 1), "", integers(g, 2, 3)),
    "pad with four axes": lambda g, x: g.node(
        "Pad", x, integers(g, 0, 0, 1, 2, 0, 0, 0, 1), "", integers(g, 0, 1, 3, 2)
    ),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_a_node_between_two_convolutions(name):
    graph = Graph()
    convolve(graph, BETWEEN[name](graph, convolve(graph, graph.input((1, 4, 4, 4)))))
    with counting(lk.onnxruntime) as stats:
        compare(graph)
    assert stats.ran["Conv"] == 2


def test_float16_that_overflows_between_two_nodes():
    graph = Graph(dtype=np.float16)
    x = graph.node("Conv", graph.input((1, 4, 8, 8)), graph.constant(np.full((4, 4, 3, 3), 100)))
    graph.node("InstanceNormalization", x, graph.weights(4), graph.weights(4))
    graph.feeds["x0"] = graph.random.integers(128, 256, (1, 4, 8, 8)).astype(np.float16)
    compare(graph)


@pytest.mark.parametrize("declared", ["static", [1, 2, None, None]], ids=str)
@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("op", ["AveragePool", "MaxPool", "LpPool"])
def test_windows_that_are_larger_than_the_padded_image(op, opset, declared):
    for seed in range(40):
        graph = Graph(seed, opset=opset)
        extents = graph.random.integers(2, 7, 2)
        kernel = extents + graph.random.integers(0, 4, 2)
        attrs = {
            "kernel_shape": kernel.tolist(),
            "strides": (kernel + 1 if seed % 3 else np.array([2, 3])).tolist(),
        }
        attrs["pads"] = graph.random.integers(0, 2, 4).tolist()
        if op == "AveragePool":
            attrs["count_include_pad"] = seed % 2
        graph.node(op, graph.input((1, 2, *extents.tolist()), declared), **attrs)
        compare(graph)


def test_a_dilated_window_that_is_wider_than_the_image():
    graph = Graph()
    window = {"kernel_shape": [2, 2], "strides": [3, 4], "dilations": [1, 3], "pads": [1, 1, 0, 0]}
    graph.node("MaxPool", graph.input((1, 1, 5, 2)), **window)
    compare(graph)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", ["MaxPool", "GlobalMaxPool"])
def test_the_maximum_of_minus_infinity_is_finite(op, dtype):
    graph = Graph(dtype=dtype)
    window = {"kernel_shape": [2], "strides": [2]} if op == "MaxPool" else {}
    graph.node("Mul", graph.node(op, graph.input((2, 1, 2)), **window), graph.constant([[[1]], [[0]]]))
    graph.feeds["x0"] = np.array([[[1, 2]], [[-np.inf, -np.inf]]], dtype)
    assert ours(graph.model()).run(None, graph.feeds)[0].ravel().tolist() == [2, 0]


def test_a_maximum_passes_over_nan():
    graph = Graph()
    graph.node("MaxPool", graph.input((1, 1, 6)), kernel_shape=[3], strides=[3])
    graph.feeds["x0"] = np.array([[[np.nan, 2, 1, 3, np.nan, 4]]], np.float32)
    compare(graph)


def test_an_unnamed_second_output():
    graph = Graph()
    graph.nodes.append(
        helper.make_node("MaxPool", [graph.input((1, 2, 4, 4))], ["y", ""], kernel_shape=[2, 2])
    )
    compare(graph, "y")


def test_a_convolution_of_padding_alone():
    graph = Graph()
    x = graph.input((1, 2, 0), (1, 2, None))
    graph.node("Conv", x, graph.weights(3, 2, 3), graph.weights(3), pads=[2, 2])
    compare(graph)


def test_a_long_window_on_an_unknown_length_is_taken():
    graph = Graph()
    graph.node("Conv", graph.input((1, 1, 500), (1, 1, None)), graph.weights(2, 1, 400))
    with counting(lk.onnxruntime) as stats:
        compare(graph)
    assert stats.ran == {"Conv": 1}


@pytest.fixture
def small():
    graph = Graph()
    convolve(graph, graph.input((1, 4, 4, 4), (1, 4, None, None)))
    return graph


@pytest.mark.parametrize("saved", ["optimised", "context"])
def test_sessions_that_save_a_model(saved, small, tmp_path):
    settings, path = options(), str(tmp_path / "saved.onnx")
    if saved == "optimised":
        settings.optimized_model_filepath = path
    else:
        settings.add_session_config_entry("ep.context_enable", "1")
        settings.add_session_config_entry("ep.context_file_path", path)
    expected = theirs(small.model()).run(None, small.feeds)
    assert_close(lk.onnxruntime.session(small.model(), settings).run(None, small.feeds), expected)
    if saved == "optimised":
        assert_close(theirs(path).run(None, small.feeds), expected)


@pytest.mark.parametrize(
    "arguments",
    [
        {"providers": ["CPUExecutionProvider"]},
        {"providers": [("CPUExecutionProvider", {})]},
        {"providers": ("CPUExecutionProvider",), "provider_options": [{}]},
        {"disabled_optimizers": ["ConstantFolding"]},
    ],
    ids=str,
)
def test_session_takes_what_an_inference_session_takes(arguments, small):
    expected = ort.InferenceSession(path_or_bytes=small.model(), **arguments).run(None, small.feeds)
    with counting(lk.onnxruntime) as stats:
        session = lk.onnxruntime.session(path_or_bytes=small.model(), sess_options=options(), **arguments)
        assert_close(session.run(None, small.feeds), expected)
    assert stats.ran == {"Conv": 1}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_runs_a_session_that_another_thread_was_planning(small):
    settings = options(threads=1)
    settings.enable_cpu_mem_arena = settings.enable_mem_pattern = False  # a fork can leave their locks held
    session, done = lk.onnxruntime.session(small.model(), settings), threading.Event()

    def run(side):
        return session.run(None, {"x0": np.ones((1, 4, side, 3), np.float32)})

    def change_sizes():
        for side in itertools.cycle(range(61, 3000)):
            if done.is_set():
                return
            run(side)

    thread = threading.Thread(target=change_sizes)
    thread.start()
    try:
        for _ in range(60):
            if (child := os.fork()) == 0:
                signal.alarm(5)
                os._exit(run(60)[0].shape != (1, 4, 60, 3))
            assert os.waitpid(child, 0)[1] == 0
    finally:
        done.set()
        thread.join()


def test_a_new_size_throws_nothing(tmp_path):
    graph = Graph()
    x = graph.node("Relu", convolve(graph, graph.input((1, 4, 8, 8), (1, 4, None, None))))
    graph.node("LpPool", x, kernel_shape=[2, 2], p=3)
    (tmp_path / "model.onnx").write_bytes(graph.model())
    setup = f"""
import numpy as np, onnxruntime
settings = onnxruntime.SessionOptions()
settings.add_session_config_entry("ep.libkernelsexecutionprovider.take_all", "1")
session = lk.onnxruntime.session({str(tmp_path / "model.onnx")!r}, settings)"""
    code = """
for size in range(5, 9):
    session.run(None, {"x0": np.ones((1, 4, size, size), "float32")})
stats = lk.onnxruntime.stats()
assert stats.ran["Conv"] == 4 and stats.declined"""
    assert exceptions_thrown(setup, code) == 0
