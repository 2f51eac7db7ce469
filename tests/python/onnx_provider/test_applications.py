"""Unchanged programs reach the provider, and keep with ONNX Runtime what would not gain."""

import ctypes
import os
import subprocess
import sys
import time

import libkernels as lk
import numpy as np
import onnxruntime as ort
import pytest
from graphs import Graph, assert_close, options, ours, theirs
from host_stats import counting
from hub import skipping_if_offline
from onnxruntime import InferenceSession
from opencl import assert_one_copy_in_and_one_out, run_on_opencl

from examples.speak import speak

CPU, OURS = "CPUExecutionProvider", lk.onnxruntime.PROVIDER


def network(channels=32, layers=2, side=24, declared="static"):
    graph = Graph()
    x = graph.input((1, channels, side, side), declared)
    for _ in range(layers):
        x = graph.node("Relu", graph.node("Conv", x, graph.weights(channels, channels, 3, 3), pads=[1] * 4))
    return graph


class Derived(InferenceSession):
    def __init__(self, model, **keywords):
        super().__init__(model, **keywords)


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"providers": [CPU]},
        {"providers": [(CPU, {})]},
        {"providers": [CPU], "provider_options": [{}]},
        {"providers": ort.get_available_providers()},
        {"providers": ["CUDAExecutionProvider", CPU]},
        {"providers": [OURS, CPU]},
    ],
    ids=str,
)
def test_enable_reaches_each_session_that_would_run_on_the_cpu(arguments, capfd):
    graph = network()
    graph.node("Atan", graph.nodes[-1].output[0])
    with lk.onnxruntime.enable():
        sessions = [
            kind(graph.model(), **arguments) for kind in (InferenceSession, Derived, lk.onnxruntime.session)
        ]
    assert "VerifyEachNode" not in capfd.readouterr().err
    plain = InferenceSession(graph.model())
    assert OURS not in plain.get_providers()
    with counting(lk.onnxruntime) as stats:
        for session in sessions:
            assert_close(session.run(None, graph.feeds), plain.run(None, graph.feeds))
    assert stats.backends == {("Conv", "cpu"): 6, ("Relu", "cpu"): 6}
    assert lk.onnxruntime.stats().declined["Atan", "we lack this op"] >= 3


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_session_that_asks_for_another_provider_is_left_alone(monkeypatch):
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CUDAExecutionProvider", CPU])
    with lk.onnxruntime.enable():
        assert InferenceSession(
            network().model(), providers=["CUDAExecutionProvider", CPU]
        ).get_providers() == [CPU]
        with lk.onnxruntime.disable():
            assert InferenceSession(network().model()).get_providers() == [CPU]
        assert InferenceSession(network().model()).get_providers() == [OURS, CPU]


def test_backends_are_checked_and_named(monkeypatch):
    graph = network(4, side=5)
    with pytest.raises(lk.Error, match="unknown backend 'acme'"):
        lk.onnxruntime.enable(backends=["acme", "cpu"])
    with counting(lk.onnxruntime) as stats:
        assert_close(
            ours(graph.model(), take_all=False, backends="reference").run(None, graph.feeds),
            theirs(graph.model()).run(None, graph.feeds),
        )
    assert stats.backends["Conv", "reference"] == 2 and "libkernels on reference" in str(
        lk.onnxruntime.stats()
    )
    monkeypatch.setenv("KERNELS_BACKENDS", "acme")
    with pytest.raises(lk.Error, match="unknown backend 'acme'"):
        lk.onnxruntime.session(graph.model())


def test_what_would_not_gain_stays_with_its_reason():
    def reasons(graph):
        with counting(lk.onnxruntime) as stats:
            assert_close(
                ours(graph.model(), take_all=False).run(None, graph.feeds),
                theirs(graph.model()).run(None, graph.feeds),
                0,
            )
        assert not stats.ran
        return {reason for _, reason in stats.declined}

    assert reasons(network(4, 1, 8)) == {"too small to gain"}
    graph = Graph()
    x = graph.input((1, 64, 96))
    query, key, value = (graph.node("MatMul", x, graph.weights(96, 96)) for _ in range(3))
    scores = graph.node("Softmax", graph.node("MatMul", query, graph.node("Transpose", key, perm=[0, 2, 1])))
    graph.node("Add", x, graph.node("MatMul", scores, value))
    assert "a transformer, which would not gain" in reasons(graph)


def test_onnx_runtime_frees_the_weights(tmp_path):
    def resident():
        ctypes.CDLL(None).malloc_trim(0)
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    graph, path = network(512, 8, 4), tmp_path / "model.onnx"
    path.write_bytes(graph.model())
    ours(network().model())
    before = resident()
    session = lk.onnxruntime.session(path, options())
    session.run(None, graph.feeds)
    assert resident() - before < 1.2 * path.stat().st_size


def test_creating_a_session_takes_time_linear_in_its_nodes():
    def seconds(layers):
        model = network(8, layers, 8).model()
        start = time.process_time()
        ours(model)
        return time.process_time() - start

    assert min(seconds(1600) for _ in range(2)) < 20 * min(seconds(200) for _ in range(3))


def test_an_unchanged_program_runs_on_opencl(tmp_path):
    graph = network(8, 2, 12, [None, 8, None, None])
    x = graph.node(
        "MaxPool", graph.node("Add", graph.nodes[-1].output[0], graph.nodes[1].output[0]), kernel_shape=[2, 2]
    )
    x = graph.node(
        "Flatten", graph.node("GlobalAveragePool", graph.node("Concat", x, graph.node("Sigmoid", x), axis=1))
    )
    graph.node("Softmax", graph.node("Gemm", x, graph.weights(5, 16), graph.weights(5), transB=1))
    (tmp_path / "model.onnx").write_bytes(graph.model())
    np.savez(tmp_path / "data", x=graph.feeds["x0"], y=theirs(graph.model()).run(None, graph.feeds)[0])
    (tmp_path / "program.py").write_text(f"""
import numpy, onnxruntime
data = numpy.load({str(tmp_path / "data.npz")!r})
(y,) = onnxruntime.InferenceSession({str(tmp_path / "model.onnx")!r}).run(None, {{"x0": data["x"]}})
numpy.testing.assert_allclose(y, data["y"], atol=1e-5)""")
    assert_one_copy_in_and_one_out(run_on_opencl(tmp_path / "program.py"))


def with_and_without_us(*program, **keywords):
    plain, launched = (
        subprocess.run([sys.executable, *launcher, *program], capture_output=True, check=True, **keywords)
        for launcher in ([], ["-m", "libkernels"])
    )
    assert b"libkernels on cpu" in launched.stderr
    return plain.stdout, launched.stdout


def test_rapidocr_reads_the_same_text(tmp_path):
    pytest.importorskip("rapidocr")
    from PIL import Image, ImageDraw

    page = Image.new("RGB", (640, 200), "white")
    ImageDraw.Draw(page).multiline_text(
        (20, 20), "The quick brown fox\njumps over 42 dogs", fill="black", font_size=44, spacing=30
    )
    page.save(tmp_path / "page.png")
    (tmp_path / "read.py").write_text("import sys, rapidocr\nprint(rapidocr.RapidOCR()(sys.argv[1]).txts)")
    plain, launched = with_and_without_us(tmp_path / "read.py", tmp_path / "page.png")
    assert launched == plain and b"brown fox" in plain


def test_piper_speaks_the_same():
    pytest.importorskip("piper")
    with skipping_if_offline():
        voice = speak.download_voice()
    silent = ["--noise-scale", "0", "--noise-w-scale", "0"]
    outputs = with_and_without_us(
        "-m",
        "piper",
        "-m",
        voice,
        "--output-raw",
        *silent,
        input=b"The dog does not wake up.\nIt dreams of a walk.\n",
    )
    plain, launched = (np.frombuffer(it, np.int16).astype(int) for it in outputs)
    assert (
        len(plain) == len(launched) > 40_000 and np.abs(plain - launched).max() <= 1e-3 * np.abs(plain).max()
    )
