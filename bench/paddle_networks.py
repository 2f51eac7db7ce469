"""Paddle's contests: training steps and inference in eager mode, and predictors against those on oneDNN."""

import copy
import functools
import sys
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

import libkernels as lk
import numpy as np
import paddle
from paddle import inference

from .networks import Calls, Contest
from .text_detector import TextDetector

SWITCHES = {"kernels": lk.paddle.enable, "paddle": lk.paddle.disable}


def bind(contest: Contest, device: str, threads: int) -> Calls:
    warnings.filterwarnings("ignore", "When training, we now always track")
    paddle.seed(0)
    paddle.base.core.set_num_threads(threads)  # a predictor's run resets it
    is_detector = contest.name == "text_detector"
    model = TextDetector() if is_detector else getattr(paddle.vision.models, contest.name)()
    if contest.layer_set == "paddle-training":
        return _training_steps(model, paddle.randn(contest.shape))
    # A detector gets pages of changing sizes; a call is one of each.
    batch, channels, side, _ = contest.shape
    sizes = [(side, side), (2 * side, side + 160), (side + 96, 2 * side)] if is_detector else [(side, side)]
    images = [paddle.randn([batch, channels, *size]) for size in sizes]
    model.eval()
    if contest.layer_set == "paddle-predictor":
        return _predictors(model, [image.numpy() for image in images], threads)

    def infer(switch: Callable[[], Any]) -> Any:
        with switch(), paddle.no_grad():
            return [model(image) for image in images][-1]

    return {side: functools.partial(infer, switch) for side, switch in SWITCHES.items()}


def first_result(call: Callable[[], Any]) -> Any:
    paddle.seed(1)  # the same dropout on both sides
    return np.array(call())


def synchronizer(device: str) -> Callable[[], None]:
    return lambda: None


def _training_steps(model: Any, x: Any) -> Calls:
    def step(switch: Callable[[], Any], network: Any, optimizer: Any) -> Any:
        with switch():
            optimizer.clear_grad()
            out = network(x)
            labels = paddle.zeros([len(x)], "int64")
            (paddle.nn.functional.cross_entropy(out, labels) if out.ndim == 2 else out.mean()).backward()
            optimizer.step()
        return out.detach()

    calls: Calls = {}
    for side, switch in SWITCHES.items():
        network = copy.deepcopy(model)
        optimizer = paddle.optimizer.Momentum(1e-4, parameters=network.parameters())
        calls[side] = functools.partial(step, switch, network, optimizer)
    return calls


def _predictors(model: Any, images: list[Any], threads: int) -> Calls:
    """Paddle's side has its default, oneDNN, and is left out where that fails."""

    def predict(switch: Callable[[], Any], predictor: Any) -> Any:
        with switch():
            for image in images:
                predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(image)
                predictor.run()
            return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()

    calls: Calls = {}
    shape = images[0].shape if len(images) == 1 else [*images[0].shape[:2], None, None]
    with tempfile.TemporaryDirectory() as folder:
        paddle.jit.save(model, f"{folder}/model", [paddle.static.InputSpec(shape, "float32")])
        for side, switch in SWITCHES.items():
            try:
                with switch():
                    config = inference.Config(f"{folder}/model.json", f"{folder}/model.pdiparams")
                    config.set_cpu_math_library_num_threads(threads)
                    config.disable_glog_info()
                    call = functools.partial(predict, switch, inference.create_predictor(config))
                call()
                calls[side] = call
            except NotImplementedError as error:
                if side == "kernels":
                    raise
                print(f"Paddle's predictor fails on oneDNN: {str(error).strip()[:200]}", file=sys.stderr)
    return calls
