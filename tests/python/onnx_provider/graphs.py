"""Builds small ONNX models, and runs them with and without the provider."""

import libkernels as lk
import numpy as np
import onnxruntime as ort
from onnx import helper, numpy_helper

# Earlier releases raise other errors. They also get ConvTranspose wrong where output_shape extends the
# result, and AveragePool where it has both ceil_mode and count_include_pad.
IS_RECENT = tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 32)


class Graph:
    def __init__(self, seed=0, dtype=np.float32, opset=21):
        self.random = np.random.default_rng(seed)
        self.dtype, self.opset = np.dtype(dtype), opset
        self.nodes, self.inputs, self.constants, self.feeds = [], [], [], {}

    def values(self, shape):
        return self.random.standard_normal(shape).astype(self.dtype)

    def info(self, name, shape=None):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self.dtype), shape)

    def input(self, shape, declared="static"):
        """`declared` is the shape that the model states, in which None is unknown."""
        name = f"x{len(self.inputs)}"
        self.inputs.append(self.info(name, shape if declared == "static" else declared))
        self.feeds[name] = self.values(shape)
        return name

    def constant(self, values):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, self.dtype), name))
        return name

    def weights(self, *shape):
        return self.constant(self.values(shape) / np.sqrt(np.prod(shape[1:])))

    def node(self, op, *inputs, **attrs):
        self.nodes.append(helper.make_node(op, inputs, [f"v{len(self.nodes)}"], **attrs))
        return self.nodes[-1].output[0]

    def model(self, *outputs):
        infos = [helper.make_empty_tensor_value_info(name) for name in outputs or self.nodes[-1].output]
        graph = helper.make_graph(self.nodes, "test", self.inputs, infos, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def options(threads=2, take_all=True):
    made = ort.SessionOptions()
    made.add_session_config_entry("ep.libkernelsexecutionprovider.take_all", str(int(take_all)))
    made.intra_op_num_threads, made.log_severity_level = threads, 4
    made.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return made


def ours(model, threads=2, take_all=True, **settings):
    session = lk.onnxruntime.session(model, options(threads, take_all), **settings)
    assert session.get_providers()[0] == lk.onnxruntime.PROVIDER  # and not the fallback after an error
    return session


def theirs(model):
    return ort.InferenceSession(model, options(), providers=["CPUExecutionProvider"])


def assert_close(results, expected, tolerance=1e-4):
    for got, wanted in zip(results, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max(initial=0.1))


def compare(graph, *outputs, tolerance=1e-4):
    model = graph.model(*outputs)
    assert_close(ours(model).run(None, graph.feeds), theirs(model).run(None, graph.feeds), tolerance)
