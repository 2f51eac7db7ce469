"""lk.Graph. The stages themselves are tested in tests/graph/."""

import gc
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import libkernels as lk
import numpy as np
import pytest


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


W, B = normal(16, 3, 3, 3), normal(16)


def small_model(**options):
    graph = lk.Graph()
    x = graph.input("float32", [None, 3, None, None])
    return graph.compile(graph.relu(graph.conv2d(x, W, bias=B, strides=2) + 1), **options)


def op_by_op(x):
    return np.maximum(lk.conv2d(x, W, B, strides=2) + 1, 0)


@pytest.mark.parametrize("shape", [(1, 3, 9, 9), (4, 3, 64, 37), (0, 3, 5, 5)])
def test_a_model_runs_at_any_size(shape):
    x = normal(*shape)
    np.testing.assert_allclose(small_model()(x), op_by_op(x), atol=1e-4)


def test_values_have_arithmetic_with_values_arrays_and_numbers():
    def formula(x, y):
        return -(2 - x) * y / 3 + (b - x) * np.float32(0.5) - 1 / (x * x + b * b) + (m @ x) @ m

    b, m = normal(4), normal(4, 4, seed=1)
    graph = lk.Graph()
    result = formula(graph.input(np.float32, (4, None)), graph.input(np.dtype("float32"), [None, 4]))
    assert (result.dtype, result.shape[1], repr(result).startswith("<Value float32[")) == ("float32", 4, True)
    x, y = normal(4, 4, seed=2), normal(1, 4, seed=3)
    np.testing.assert_allclose(graph.compile(result)(x, y), formula(x, y), rtol=1e-5, atol=1e-5)


def test_several_outputs_and_out():
    graph = lk.Graph()
    x = graph.input("float32", [None, 3, 4, 4])
    mask, pooled = graph.max_pool2d_with_index(x, kernel_size=2, strides=2, outputs=["mask", "out"])
    model, image = graph.compile([pooled, mask]), normal(2, 3, 4, 4)
    expected = lk.max_pool2d_with_index(image, kernel_size=2, strides=2)
    assert [(it.shape, it.dtype) for it in model.infer(lk.Spec(image.shape, "float32"))] == [
        ((2, 3, 2, 2), it) for it in ("float32", "int32")
    ]
    out = [np.zeros((2, 3, 2, 4), it.dtype)[..., ::2] for it in expected]
    for results in (model(image), model(image, out=out)):
        assert all(np.array_equal(a, b) for a, b in zip(results, expected, strict=True))
    assert results[0] is out[0]
    assert isinstance(graph.compile([pooled])(image), tuple)


def test_a_constant_is_copied_and_the_graph_may_go():
    graph, scale = lk.Graph(), np.ones(3)
    model = graph.compile(graph.input("float64", [3]) * scale)
    scale[:] = 5
    del graph
    gc.collect()
    assert model(np.arange(3.0)).tolist() == [0, 1, 2]


def test_explain_and_profile_print_as_tables():
    model = small_model()
    report = model.explain(lk.Spec((1, 3, 32, 32), "float32"))
    assert [(step.nodes, step.backend, step.memory) for step in report.steps] == [
        ((0, 1, 2), "cpu", "output")
    ]
    assert [node.op for node in report.nodes] == ["conv2d", "elementwise", "relu"]
    assert str(report).split()[:4] == ["step", "nodes", "op", "backend"] and "folded into" in repr(report)
    assert model.profile(normal(1, 3, 32, 32), runs=2).seconds > 0
    assert len(small_model(skip=["simplify", "fuse"]).explain(normal(1, 3, 8, 8)).steps) == 3
    assert model.memory().constant_bytes >= W.nbytes


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda g, x: g.conv2d(x, normal(4, 5, 1, 1), name="stem"), 'node 0 "stem", conv2d.* needs 5 input'),
        (lambda g, x: g.conv2d(x, W, stride=2), 'Did you mean "strides"'),
        (lambda g, x: g.conv2d(x, W, filter=W), "input filter is given twice"),
        (lambda g, x: g.conv2d(x, W, threads=1), "options go to compile"),
        (lambda g, x: g.relu([1.0]), "has no __dlpack__"),
        (lambda g, x: x + "a", "has no __dlpack__"),
        (lambda g, x: x + lk.Graph().input("float32", []), "not a value of this graph"),
        (lambda g, x: g.input("float33", [1]), "unknown dtype"),
        (lambda g, x: g.input("float32", 3), "list of extents"),
        (lambda g, x: g.input("float32", ["n"]), "takes integers"),
        (lambda g, x: g.compile(W), "must be a value"),
        (lambda g, x: g.compile([]), "1 to 100000 outputs"),
        (lambda g, x: g.compile(x, backends="acme, cpu"), 'unknown backend "acme"'),
        (lambda g, x: g.compile(x, threads=-1), "threads must lie"),
        (lambda g, x: g.compile(x, skip="fusion"), "unknown stage 'fusion'"),
        (
            lambda g, x: g.compile(x)(normal(1, 4, 2, 2)),
            r"float32\[1,4,2,2\], but must be float32\[\?,3,\?,\?\]",
        ),
        (lambda g, x: g.compile(x)(), "has 1 input, but got 0"),
        (lambda g, x: g.compile(x)(lk.Spec((1, 3, 2, 2), "float32")), "null data"),
    ],
)
def test_refusals_name_their_cause(act, message):
    graph = lk.Graph()
    with pytest.raises(lk.Error, match=message):
        act(graph, graph.input("float32", [None, 3, None, None]))


def test_an_unknown_op_is_no_method():
    assert "conv2d" in dir(lk.Graph()) and not hasattr(lk.Graph(), "conv9d")


def test_threads_share_a_model():
    model, images = small_model(), [normal(1, 3, 20 + i, 50 - i, seed=i) for i in range(24)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(model, images * 3))
    assert all(np.array_equal(result, model(x)) for result, x in zip(results, images * 3, strict=True))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_model_survives_fork():
    model, old, new = small_model(threads=2), normal(2, 3, 200, 200), normal(2, 3, 190, 210)
    model(old)

    def run_both():
        for x in (old, new):
            np.testing.assert_allclose(model(x), op_by_op(x), atol=1e-4)

    child = multiprocessing.get_context("fork").Process(target=run_both, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    run_both()


def test_the_manuals_example_runs():
    page = (Path(__file__).parents[3] / "docs/use/graph.md").read_text()
    names = {}
    exec(page.split("```python")[1].split("```")[0], names)
    assert np.from_dlpack(names["out"]).tolist() == [[28] * 16]


def test_an_attribute_can_hold_an_extent_that_only_a_run_tells():
    graph = lk.Graph()
    x, like = graph.input("float32", [None, 2, None, None]), graph.input("float32", [None, None, 3])
    resized = graph.nearest_interp(x, out_h=like.extent(0), out_w=like.extent(-1), align_corners=False)
    model = graph.compile(graph.strided_slice(resized, axes=[0, 2], starts=[0, 0], ends=[9, like.extent(1)]))
    del graph, x, like, resized
    gc.collect()
    for height, rows in ((8, 5), (3, 7)):
        image = normal(1, 2, 4, 6)
        expected = lk.nearest_interp(image, out_h=height, out_w=3, align_corners=False)[:, :, :rows]
        assert np.array_equal(model(image, normal(height, rows, 3)), expected)


def test_an_input_takes_an_example_that_fits_it():
    graph = lk.Graph()
    for example, message in (
        ([2, 4], "is no example of it"),
        ([2], "must have its rank"),
        ([-1, 3], "no example"),
    ):
        with pytest.raises(lk.Error, match=message):
            graph.input("float32", [None, 3], example=example)
    x = graph.input("float32", [None, 3], example=[7, 3])
    with pytest.raises(lk.Error, match=r"\[7, ?3\]"):
        graph.reshape(x, shape=[-1, 0, 0])
    with pytest.raises(lk.Error, match="has no axis 2"):
        x.extent(2)


def test_models_that_run_in_turn_share_their_arenas():
    def two_layers(**options):
        graph = lk.Graph()
        x = graph.input("float32", [None, 3, None, None])
        return graph.compile(graph.mean(graph.conv2d(x, W)), skip="schedule", **options)

    first = two_layers()
    second = two_layers(shares_arenas_with=first)
    first(normal(1, 3, 90, 90))
    held = first.memory().arena_bytes
    second(normal(1, 3, 80, 80))
    assert first.memory().arena_bytes == second.memory().arena_bytes == held > 0
    with pytest.raises(lk.Error, match="the same runtime, backends and device"):
        two_layers(shares_arenas_with=first, backends="reference")
