"""A stream of inputs whose sizes a session has never seen, as speech and text recognition bring them."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import onnx_models, onnx_networks
from .worker import wait_for_idle_threads

ROUNDS, SIZES_IN_A_ROUND = 8, 4


def stream(name: str) -> Iterator[dict[str, Any]]:
    """Inputs of distinct sizes, in a seeded order."""
    random = np.random.default_rng(0)
    if name == "piper":
        from examples.speak import speak

        config, text = speak.read_config(speak.download_voice()), " ".join(speak.SENTENCES)
        for symbols in random.permutation(np.arange(10, 51)):
            yield speak.inputs_for(text[symbols:].strip()[: symbols - 1] + ".", config)
    elif name == "resnet50":
        for height, width in zip(*(random.permutation(np.arange(160, 321)) for _ in range(2)), strict=True):
            yield {"x": random.standard_normal((1, 3, height, width), np.float32)}
    else:  # lines of text
        for width in random.permutation(np.arange(100, 801)):
            yield {"x": random.standard_normal((1, 3, 48, width), np.float32)}


def time_sides(
    name: str, shape: tuple[int, ...], threads: int, sides: list[str]
) -> tuple[dict[str, Any], dict[str, float]]:
    """Return each side's first result, and its mean seconds on a new size and ("SIDE again") on a repeat."""
    model, _ = onnx_models.load(name, shape, any_size=True)
    runs = {side: run for side, run in onnx_networks.runners(model, threads).items() if side in sides}
    inputs = stream(name)
    usual = next(inputs)
    first = {side: run(usual)[0] for side, run in runs.items()}
    seconds = {key: 0.0 for side in runs for key in (side, f"{side} again")}
    for _ in range(ROUNDS):
        feeds = [next(inputs) for _ in range(SIZES_IN_A_ROUND)]
        for side, run in runs.items():
            wait_for_idle_threads()
            run(usual)
            for feed in feeds:
                for key in (side, f"{side} again"):
                    start = time.perf_counter()
                    run(feed)
                    seconds[key] += (time.perf_counter() - start) / (ROUNDS * SIZES_IN_A_ROUND)
    return first, seconds
