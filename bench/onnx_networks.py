"""ONNX Runtime's contests: inference with and without the provider, and in OpenVINO."""

import functools
from collections.abc import Callable
from typing import Any

import libkernels as lk
import onnxruntime
import openvino

from . import onnx_models
from .networks import Calls, Contest


def runners(model: bytes, threads: int) -> dict[str, Callable[[dict[str, Any]], Any]]:
    """Each side's function from the model's inputs to its outputs."""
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
    return {side: functools.partial(session.run, None) for side, session in sessions.items()} | {
        "openvino": compiled
    }


def bind(contest: Contest, device: str, threads: int) -> Calls:
    model, inputs = onnx_models.load(contest.name, contest.shape)
    return {side: functools.partial(run, inputs) for side, run in runners(model, threads).items()}


def first_result(call: Callable[[], Any]) -> Any:
    return call()[0]


def synchronizer(device: str) -> Callable[[], None]:
    return lambda: None
