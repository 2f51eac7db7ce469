"""ONNX Runtime's contests: inference with and without the provider, and in OpenVINO."""

import functools
from collections.abc import Callable
from typing import Any

import libkernels as lk
import onnxruntime
import openvino

from . import onnx_models
from .networks import Calls, Contest


def bind(contest: Contest, device: str, threads: int) -> Calls:
    model, inputs = onnx_models.load(contest.name, contest.shape)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    sessions = {
        "kernels": lk.onnxruntime.session(model, options),
        "winograd": lk.onnxruntime.session(model, options, allow_winograd=True),
        "onnx": onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"]),
    }
    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    compiled = core.compile_model(core.read_model(model), "CPU", settings)
    calls: Calls = {side: functools.partial(session.run, None, inputs) for side, session in sessions.items()}
    return calls | {"openvino": functools.partial(compiled, inputs)}


def first_result(call: Callable[[], Any]) -> Any:
    return call()[0]


def synchronizer(device: str) -> Callable[[], None]:
    return lambda: None
