"""ONNX's own cases for each kind of node, alone and between two convolutions."""

import re
import warnings
from pathlib import Path

import libkernels as lk
import numpy as np
import onnx
import pytest
from graphs import IS_RECENT, ours, theirs
from host_stats import counting
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

NEWEST_OPSET = 28  # that ONNX Runtime loads
RANDOM_OPS = {"Bernoulli", "Dropout", "RandomUniformLike", "RandomNormalLike"}
# ONNX has no case of these that we take. Other tests here run them.
WITHOUT_A_CASE = {"Ceil", "Dropout", "Floor", "GlobalLpPool"}


def is_image(array):
    return (
        isinstance(array, np.ndarray)
        and array.dtype == np.float32
        and 3 <= array.ndim <= 5
        and array.size > 0
    )


def add_identity_convolution(graph, source, target, like):
    channels, axes = like.shape[1], like.ndim - 2
    graph.initializer.append(
        numpy_helper.from_array(np.ones((channels, 1, *[1] * axes), np.float32), f"{target}.w")
    )
    return helper.make_node("Conv", [source, f"{target}.w"], [target], group=channels)


def prepared(case, wraps, any_size):
    """The case's model. Only its first input is fed and, unless it is wrapped, the tensors of floats."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, (inputs, outputs) = model.graph, case.data_sets[0]
    if [node.op_type for node in graph.node] == ["LayerNormalization"]:
        # Each of its cases asks for the statistics, which we leave to ONNX Runtime.
        del graph.node[0].output[1:], graph.output[1:]
    feeds, infos = {}, list(graph.input)
    del graph.input[:]
    for info, value in zip(infos, inputs, strict=True):
        if not feeds or (
            not wraps and isinstance(value, np.ndarray) and value.dtype == np.float32 and value.ndim > 1
        ):
            graph.input.append(info)
            feeds[info.name] = value
        else:
            tensor = graph.initializer.add()
            tensor.CopyFrom(
                value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(np.asarray(value))
            )
            tensor.name = info.name
    for info in (graph.input[0], *graph.output) if any_size else ():
        for extent in info.type.tensor_type.shape.dim:
            extent.Clear()
    model.ir_version = 10
    for opset in model.opset_import:
        opset.version = min(opset.version, NEWEST_OPSET)
    if not wraps:
        return model.SerializeToString(), feeds
    graph.node.insert(0, add_identity_convolution(graph, "first", graph.input[0].name, inputs[0]))
    graph.input[0].name = "first"
    if is_image(outputs[0]):
        graph.node.append(add_identity_convolution(graph, graph.output[0].name, "last", outputs[0]))
        graph.output[0].name = "last"
    return model.SerializeToString(), {"first": inputs[0]}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every_case = collect_testcases(None)
    return [
        case
        for case in every_case
        if case.data_sets[0][0]
        and getattr(case.data_sets[0][0][0], "dtype", None) == np.float32
        and all(
            isinstance(value, np.ndarray | np.generic | onnx.TensorProto) for value in case.data_sets[0][0]
        )
        and all(
            isinstance(value, np.ndarray | np.generic | onnx.TensorProto) for value in case.data_sets[0][1]
        )
        and not RANDOM_OPS & {node.op_type for node in case.model.graph.node}
    ]


@pytest.mark.parametrize("wraps", [False, True])
def test_every_case_that_onnx_runtime_runs_has_its_answer(cases, wraps):
    chosen = [case for case in cases if not wraps or is_image(case.data_sets[0][0][0])]
    with counting(lk.onnxruntime) as stats:
        for any_size in (False, True):
            compare_all(chosen, wraps, any_size)
    if IS_RECENT and not wraps:
        page = (Path(__file__).parents[3] / "docs/use/onnxruntime.md").read_text()
        table = page.split("## What is taken")[1].split("\n## ")[0]
        listed = {
            op
            for row in re.findall(r"^\| [^|\n]*\|([^|\n]*)\|", table, re.MULTILINE)
            for op in re.findall(r"`(\w+)`", row)
        }
        assert listed - set(stats.ran) <= WITHOUT_A_CASE and set(stats.ran) <= listed


def compare_all(cases, wraps, any_size):
    compared, failures = 0, []
    for case in cases:
        model, feeds = prepared(case, wraps, any_size)
        try:
            expected = theirs(model).run(None, feeds)
        except Exception:
            continue
        compared += 1
        try:
            for got, wanted in zip(ours(model).run(None, feeds), expected, strict=True):
                assert np.shape(got) == np.shape(wanted)
                np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4)
        except Exception as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[-300:]}")
    assert not failures, "\n".join(failures)
    assert compared > 400
