"""ONNX's own cases for each kind of node, between two of our nodes, with and without the provider."""

import warnings

import numpy as np
import onnx
import pytest
from graphs import ours, theirs
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

RANDOM_OPS = {"Bernoulli", "Dropout", "RandomUniformLike", "RandomNormalLike"}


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


def wrapped(case):
    """The case with a convolution at its first input and its first output. Other inputs are constants."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, (inputs, outputs) = model.graph, case.data_sets[0]
    for info, value in list(zip(graph.input, inputs, strict=True))[1:]:
        tensor = graph.initializer.add()
        tensor.CopyFrom(
            value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(np.asarray(value))
        )
        tensor.name = info.name
    del graph.input[1:]
    graph.node.insert(0, add_identity_convolution(graph, "first", graph.input[0].name, inputs[0]))
    graph.input[0].name = "first"
    if is_image(outputs[0]):
        graph.node.append(add_identity_convolution(graph, graph.output[0].name, "last", outputs[0]))
        graph.output[0].name = "last"
    model.ir_version = 10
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
        and is_image(case.data_sets[0][0][0])
        and all(
            isinstance(value, np.ndarray | np.generic | onnx.TensorProto) for value in case.data_sets[0][0]
        )
        and not RANDOM_OPS & {node.op_type for node in case.model.graph.node}
    ]


def test_every_case_that_onnx_runtime_runs_has_its_answer(cases):
    compared, failures = 0, []
    for case in cases:
        model, feeds = wrapped(case)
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
            failures.append(f"{case.name}: {' '.join(str(error).split())[:200]}")
    assert not failures, "\n".join(failures)
    assert compared > 400
