"""Contests within a host's own process, with our kernels on and off: whole networks, and tiny calls."""

import importlib
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .layers import WRONG
from .worker import Worker, time_calls

USUAL = ("resnet50", "mobilenet_v2", "efficientnet_b0", "regnet_y_800mf", "unet3d")
# Each network's batch size and image, for training.
TORCH: dict[str, tuple[int, ...]] = dict.fromkeys(USUAL, (8, 224, 224)) | {"unet3d": (1, 48, 48, 48)}
TORCH |= {"resnet18": (8, 224, 224), "convnext_tiny": (4, 224, 224), "unet": (2, 128, 128)}
TORCH_COLUMNS = ("f32-nchw", "f32-nhwc", "bf16-nhwc")
PADDLE = dict.fromkeys(
    ["resnet18", "resnet50", "mobilenet_v2", "mobilenet_v3_large", "squeezenet1_1"], (8, 224)
)
PADDLE["text_detector"] = (2, 320)
PADDLE_SETS = ("paddle-training", "paddle-inference", "paddle-predictor")
TORCH_SETS = ("overhead", "inference", "networks")
SETS = (*TORCH_SETS, *PADDLE_SETS)
Calls = dict[str, Callable[[], Any]]


@dataclass(frozen=True)
class Contest:
    layer_set: str
    name: str
    column: str
    shape: tuple[int, ...]

    @property
    def host(self) -> str:
        return "torch" if self.layer_set in TORCH_SETS else self.layer_set.split("-")[0]

    @property
    def problem(self) -> str:
        return f"{self.layer_set} {self.name} batch {self.shape[0]}"


def contests(batch_multiplier: int) -> list[Contest]:
    # The tiny calls go first, so that PyTorch's side is timed before our kernels are registered.
    found = [
        Contest("overhead", f"tiny.{reducer}pool", "f32-nchw", (1, 1, 4, 4)) for reducer in ("max", "avg")
    ]
    for name in USUAL[:2]:
        for batch in (1, TORCH[name][0] * batch_multiplier):
            found += [Contest("inference", name, column, (batch, 3, 224, 224)) for column in TORCH_COLUMNS]
    for name, (batch, *image) in TORCH.items():
        shape = (batch * batch_multiplier, 3, *image)
        found += [Contest("networks", name, column, shape) for column in TORCH_COLUMNS]
    for layer_set in PADDLE_SETS:
        for name, (batch, side) in PADDLE.items():
            images = batch_multiplier * (batch if layer_set == "paddle-training" else 1)
            found.append(Contest(layer_set, name, "f32-nchw", (images, 3, side, side)))
    return found


def measure(
    contest: Contest,
    workers: dict[str, Worker],
    device: str,
    threads: int,
    sides: list[str],
    variants: list[str],
) -> dict[str, Any]:
    row = _measure(contest, workers, device, threads, sides)
    # Tiny calls free no memory to the system.
    applies = {
        "kept": contest.layer_set != "overhead",
        "mkl": contest.host == "paddle",
    }
    for variant in filter(applies.get, variants):
        others = {side: workers[f"{side} {variant}"] for side in (contest.host, "kernels")}
        again = _measure(contest, others, device, threads, [side for side in sides if side != "winograd"])
        for field in ("seconds", "notes"):
            row[field] |= {f"{side} {variant}": value for side, value in again[field].items()}
    return row


def _measure(
    contest: Contest, workers: dict[str, Worker], device: str, threads: int, sides: list[str]
) -> dict[str, Any]:
    ours = [side for side in ("kernels", "winograd") if side in sides]
    theirs = [contest.host, "exact"]
    # A GPU's step can be bound by the host's calls, and those pass through our adapter once it is registered.
    # So there PyTorch has a process to itself.
    shares = {contest.host: theirs, "kernels": ours} if device == "gpu" else {contest.host: ours + theirs}
    first: dict[str, Any] = {}
    seconds: dict[str, float] = {}
    for worker, share in shares.items():
        results, timings = workers[worker].ask("invoke", _time_sides, contest, device, threads, share)
        first |= results
        seconds |= timings

    # Where the contest has 16 bits or TF32, `exact` is the host in float32, and shows what rounding may cost.
    hosts = first.get(contest.host, first["kernels"])
    expected = first.pop("exact", hosts)
    tolerance = 1e-3 * np.abs(expected).max() + 3 * np.abs(hosts - expected).max()
    right = {
        side: got.shape == expected.shape and np.allclose(got, expected, atol=tolerance)
        for side, got in first.items()
    }
    return {
        "set": contest.layer_set,
        "name": contest.name,
        "column": contest.column,
        "shape": contest.shape,
        "seconds": {side: taken for side, taken in seconds.items() if right[side.split()[0]]},
        "notes": {side: "" if is_right else WRONG for side, is_right in right.items()},
    }


def _time_sides(
    contest: Contest, device: str, threads: int, sides: list[str]
) -> tuple[dict[str, Any], dict[str, float]]:
    """In a worker: return each side's first result, and its median seconds. The sides take turns."""
    host = importlib.import_module(f"bench.{contest.host}_networks")
    calls: Calls = {side: call for side, call in host.bind(contest, device, threads).items() if side in sides}
    plans = {"overhead": (50, 500), "networks": (5, 3 if device == "gpu" else 1), "paddle-training": (3, 1)}
    rounds, count = plans.get(contest.layer_set, (7, 3))
    first = {side: host.first_result(call) for side, call in calls.items()}
    calls.pop("exact", None)
    synchronize = host.synchronizer(device)

    samples = [
        {side: time_calls(call, synchronize, count) for side, call in calls.items()} for _ in range(rounds)
    ]
    return first, {side: statistics.median(sample[side] for sample in samples) for side in calls}
