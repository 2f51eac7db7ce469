import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import libkernels as lk
import ml_dtypes
import numpy as np
import onnxruntime as ort
import pytest
from graphs import IS_RECENT, Graph, assert_close, compare, options, ours, theirs
from host_stats import counting
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

ACTIVATIONS = {
    "Relu": lambda g, x: g.node("Relu", x),
    "Clip": lambda g, x: g.node("Clip", x, g.constant(0), g.constant(6)),
    "LeakyRelu": lambda g, x: g.node("LeakyRelu", x, alpha=0.3),
    "Sigmoid": lambda g, x: g.node("Sigmoid", x),
    "Tanh": lambda g, x: g.node("Tanh", x),
    "Gelu": lambda g, x: g.node("Gelu", x),
    "HardSwish": lambda g, x: g.node("HardSwish", x),
    "Swish": lambda g, x: g.node("Swish", x),
    "Sigmoid Mul": lambda g, x: g.node("Mul", x, g.node("Sigmoid", x)),
    "HardSigmoid Mul": lambda g, x: g.node("Mul", g.node("HardSigmoid", x, alpha=1 / 6), x),
}


def convolve(graph, x, channels=8, axes=2, op="Conv"):
    weights = graph.constant(4 * graph.values((channels, channels, *[3] * axes)) / channels)
    return graph.node(op, x, weights, graph.weights(channels), pads=[1, 1] * axes)


def network(channels=16, layers=3):
    graph = Graph()
    x = graph.input((1, channels, 12, 12), [None, channels, None, None])
    for _ in range(layers):
        x = graph.node("Tanh", graph.node("Add", convolve(graph, x, channels), x))
    return graph


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_layer_with_a_residual_and_an_activation(activation, op, axes):
    graph = Graph(opset=24)
    x = graph.input((2, 8, *[5] * axes), [None, 8, *[None] * axes])
    ACTIVATIONS[activation](graph, graph.node("Add", x, convolve(graph, x, axes=axes, op=op)))
    with counting(lk.onnxruntime) as stats:
        compare(graph)
    assert stats.ran == dict.fromkeys([op, "Add", *activation.split()], 1)


@pytest.mark.parametrize("shapes", [((2, 8, 4, 5), (1, 8, 4, 1)), ((1, 8, 1, 5), (3, 8, 4, 1))])
def test_a_residual_may_turn_out_to_broadcast(shapes):
    graph = Graph()
    x, residual = (graph.input(shape, [None, 8, None, None]) for shape in shapes)
    graph.node("Relu", graph.node("Add", convolve(graph, x), convolve(graph, residual)))
    with counting(lk.onnxruntime) as stats:
        compare(graph)
    assert stats.ran == {"Conv": 2, "Add": 1, "Relu": 1}
    graph.feeds[residual] = graph.values((1, 8, 4, 2))
    for create in (ours, theirs):
        with pytest.raises(Fail if IS_RECENT else Exception, match="broadcast"):
            create(graph.model()).run(None, graph.feeds)


@pytest.mark.parametrize("dtype", [np.float64, ml_dtypes.bfloat16])
def test_other_float_types(dtype):
    def build(dtype):
        graph = Graph(dtype=dtype, opset=22)
        graph.inputs.append(helper.make_tensor_value_info("x", 1, (1, 8, 6, 6)))
        x = graph.node("Cast", "x", to=helper.np_dtype_to_tensor_dtype(graph.dtype))
        pooled = graph.node("MaxPool", graph.node("Relu", convolve(graph, x)), kernel_shape=[2, 2])
        graph.node("Cast", pooled, to=1)
        return graph.model()

    feeds = {"x": Graph().values((1, 8, 6, 6))}
    with counting(lk.onnxruntime) as stats:
        results = ours(build(dtype)).run(None, feeds)
    assert stats.ran == {"Cast": 2, "Conv": 1, "Relu": 1, "MaxPool": 1}
    assert_close(
        results, theirs(build(np.float32)).run(None, feeds), max(1e-5, 3 * ml_dtypes.finfo(dtype).eps)
    )


def test_what_we_cannot_take_is_left_alone_and_counted_once():
    graph = Graph()
    x = graph.node("LpPool", convolve(graph, graph.input((1, 8, 6, 6))), kernel_shape=[2, 2], p=3)
    graph.nodes.append(helper.make_node("MaxPool", [x], ["y", "indices"], kernel_shape=[2, 2]))
    with counting(lk.onnxruntime) as stats:
        compare(graph)
    assert stats.ran == {"Conv": 1}
    assert stats.declined == {
        ("LpPool", "an odd p, for which ONNX takes absolute values"): 1,
        ("MaxPool", "the output Indices"): 1,
    }
    assert "handed back: the output Indices" in str(lk.onnxruntime.stats())


def test_a_quantised_layer_is_left_alone():
    graph = Graph()
    scale = graph.constant(0.05)
    x = graph.node("DequantizeLinear", graph.node("QuantizeLinear", graph.input((1, 8, 6, 6)), scale), scale)
    graph.node("DequantizeLinear", graph.node("QuantizeLinear", convolve(graph, x), scale), scale)
    with counting(lk.onnxruntime) as stats:
        compare(graph, tolerance=0)
    assert not stats.ran and ("Conv", "a quantised layer, which may run in integers") in stats.declined


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("graph_optimization_level", ort.GraphOptimizationLevel.ORT_DISABLE_ALL),
        ("execution_mode", ort.ExecutionMode.ORT_PARALLEL),
        ("intra_op_num_threads", 1),
        ("enable_cpu_mem_arena", False),
    ],
)
def test_session_options(name, value):
    graph, settings = network(), options()
    setattr(settings, name, value)
    with counting(lk.onnxruntime) as stats:
        results = lk.onnxruntime.session(graph.model(), settings).run(None, graph.feeds)
    assert stats.ran == {"Conv": 3, "Add": 3, "Tanh": 3}
    assert_close(results, theirs(graph.model()).run(None, graph.feeds))


def test_a_plugin_that_python_loads_serves_the_provider():
    assert in_new_process("""
lk.load_plugin(os.path.join(lk.__path__[0], "..", "libkernels_python_sevens.so"))
graph = t.Graph()
graph.node("AveragePool", graph.input((1, 2, 5, 5)), kernel_shape=[2, 2])
print(*t.np.unique(t.ours(graph.model()).run(None, graph.feeds)[0]))
""") == ["7.0"]


def test_an_image_of_unknown_rank():
    graph = Graph()
    graph.node("Relu", convolve(graph, graph.input((1, 8, 6, 6), None)))
    with counting(lk.onnxruntime) as stats:
        compare(graph)
    assert stats.ran == {"Conv": 1, "Relu": 1}
    with pytest.raises(InvalidArgument, match=r"float32\[1,8,6\]"):
        ours(graph.model()).run(None, {"x0": graph.values((1, 8, 6))})


def test_nodes_inside_a_branch():
    graph = Graph()
    x = graph.node("Relu", convolve(graph, graph.input((1, 8, 6, 6))))
    outer = len(graph.nodes)
    results = [graph.node("Add", convolve(graph, x), x), graph.node("Neg", x)]
    nodes, graph.nodes = graph.nodes[outer:], graph.nodes[:outer]
    branches = [
        helper.make_graph(part, name, [], [graph.info(name)])
        for part, name in zip((nodes[:2], nodes[2:]), results, strict=True)
    ]
    graph.inputs.append(helper.make_tensor_value_info("flag", helper.TensorProto.BOOL, ()))
    graph.feeds["flag"] = np.array(True)
    graph.nodes.append(
        helper.make_node("If", ["flag"], ["y"], then_branch=branches[0], else_branch=branches[1])
    )
    with counting(lk.onnxruntime) as stats:
        compare(graph)
    assert stats.ran["Conv"] == 2


def test_a_filter_that_a_run_overrides_is_not_kept():
    graph = Graph()
    convolve(graph, graph.input((1, 8, 6, 6)))
    graph.inputs.append(graph.info("c0", (8, 8, 3, 3)))
    session, plain = ours(graph.model()), theirs(graph.model())
    for feeds in (graph.feeds, graph.feeds | {"c0": graph.values((8, 8, 3, 3))}, graph.feeds):
        assert_close(session.run(None, feeds), plain.run(None, feeds))


@pytest.mark.parametrize(("shape", "error"), [((1, 16, 5, 5), Fail), ((1, 8, 2, 5), InvalidArgument)])
def test_a_bad_input_gets_onnx_runtimes_error_and_harms_nothing(shape, error):
    graph = Graph()
    graph.node("Conv", graph.input((1, 8, 5, 5), [None] * 4), graph.weights(4, 8, 3, 3))
    sessions = ours(graph.model()), theirs(graph.model())
    for session in sessions:
        with pytest.raises(error):
            session.run(None, {"x0": graph.values(shape)})
    assert_close(*(session.run(None, graph.feeds) for session in sessions))


@pytest.mark.parametrize("allow_winograd", [False, True])
def test_concurrent_runs_of_many_sizes(allow_winograd):
    graph = network()
    session, plain = ours(graph.model(), 3, allow_winograd=allow_winograd), theirs(graph.model())
    feeds = [{"x0": graph.values((1 + i % 2, 16, 8 + i % 47, 30))} for i in range(120)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed), feeds))
    for feed, result in zip(feeds, results, strict=True):
        assert_close(result, plain.run(None, feed))


def test_winograd_runs_only_when_it_is_allowed():
    graph = Graph()
    identity = np.zeros((32, 32, 3, 3))
    identity[range(32), range(32), 1, 1] = 1
    graph.node("Conv", graph.input((1, 32, 32, 32)), graph.constant(identity), pads=[1] * 4)
    x = graph.feeds["x0"]
    x[:, :, 9, 9] = 1e8
    for allowed in (False, True):
        assert (
            np.array_equal(ours(graph.model(), allow_winograd=allowed).run(None, graph.feeds)[0], x)
            != allowed
        )


def in_new_process(code):
    prelude = "import os, libkernels as lk, test_provider as t\n"
    run = subprocess.run(
        [sys.executable, "-c", prelude + code],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.split()


def test_no_thread_is_started():
    counts = in_new_process("""
graph = t.network(64)
for create in (t.theirs, t.ours):
    session = create(graph.model())
    session.run(None, {"x0": graph.values((1, 64, 60, 60))})
    print(len(os.listdir("/proc/self/task")))
    del session
""")
    assert counts[0] == counts[1]


def test_memory_is_bounded_over_1000_sizes():
    start, half, end = map(
        int,
        in_new_process("""
resident = lambda: print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
graph = t.network(256, 4)
model = graph.model()
t.ours(t.network().model())
resident()
settings = t.options()
settings.enable_mem_pattern = False  # ONNX Runtime keeps one for each size
session = lk.onnxruntime.session(model, settings)
for size in range(1000):
    session.run(None, {"x0": graph.values((1, 256, 1 + size % 8, 1 + size // 8 * 37 % 125))})
    if size in (499, 999):
        resident()
"""),
    )
    weights = 4 * 256 * 256 * 9 * 4
    assert end - start < 2 * weights + 64 * 2**20
    assert end - half < 8 * 2**20


def test_registering_it_by_hand_needs_no_python_of_ours():
    assert in_new_process(f"""
t.ort.register_execution_provider_library("any name", {lk.onnxruntime.library_path()!r})
settings = t.options()
devices = [device for device in t.ort.get_ep_devices() if device.ep_vendor == "libkernels"]
settings.add_provider_for_devices(devices, {{"threads": "2"}})
graph = t.network()
t.assert_close(t.ort.InferenceSession(graph.model(), settings).run(None, graph.feeds),
               t.theirs(graph.model()).run(None, graph.feeds))
t.ours(graph.model()).run(None, graph.feeds)
print(lk.onnxruntime.stats().ran["Conv"])
""") == ["6"]


@pytest.mark.parametrize(
    "option",
    [{"threads": "two"}, {"threads": "-1"}, {"allow_winograd": "yes"}, {"take_all": "2"}, {"x": "1"}],
)
def test_a_wrong_option_is_named(option):
    model = network().model()
    ours(model)
    settings = ort.SessionOptions()
    settings.add_provider_for_devices(
        [d for d in ort.get_ep_devices() if d.ep_vendor == "libkernels"], option
    )
    with pytest.raises(Exception, match="not {}={}".format(*next(iter(option.items())))):
        ort.InferenceSession(model, settings, enable_fallback=False)


def test_session_takes_paths_and_leaves_its_options_reusable(tmp_path):
    graph, settings = network(), options()
    path = tmp_path / "a model é.onnx"
    path.write_bytes(graph.model())
    with counting(lk.onnxruntime) as stats:
        for model in (path, str(path)):
            lk.onnxruntime.session(model, settings).run(None, graph.feeds)
        lk.onnxruntime.session(network(64).model()).run(None, network(64).feeds)
        ort.InferenceSession(path, settings).run(None, graph.feeds)
    assert stats.ran["Conv"] == 9
    with pytest.raises(lk.Error, match="True or False"):
        lk.onnxruntime.session(path, allow_winograd="no")
