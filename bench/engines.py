"""Time whole ONNX models in ONNX Runtime, with and without our provider, and in OpenVINO."""

import argparse
import functools
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from . import onnx_models
from .onnx_models import Feeds, Shape
from .report import cpu_name
from .worker import in_new_process, wait_for_idle_threads

IMAGE = (1, 3, 224, 224)
# A model without a shape gets a new size in each call.
LIGHT: dict[str, Shape] = dict.fromkeys(
    ["mobilenet_v2", "mobilenet_v3_large", "efficientnet_b0", "convnext_tiny"], IMAGE
)
LIGHT |= {
    "yolo": (1, 3, 640, 640),
    "lraspp": (1, 3, 520, 520),
    "rapidocr_detector": (),
    "rapidocr_recogniser": (),
}
MODELS = LIGHT | {"piper": (), "vae_decoder": (1, 4, 16, 16), "unet3d": (1, 3, 48, 64, 64)}
MODELS |= dict.fromkeys(["resnet18", "resnet50", "densenet121"], IMAGE)
MODELS |= {"rapidocr_classifier": (6, 3, 48, 192)}
PEERS, OURS = ("onnxruntime", "openvino"), ("ours", "winograd")
Seconds = dict[str, float]


def create(side: str, model: Path, threads: int) -> Callable[[Feeds], Any]:
    if side == "openvino":
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
        request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
        return functools.partial(request.infer, share_inputs=True)
    import libkernels as lk
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    with (
        lk.onnxruntime.enable(allow_winograd=side == "winograd") if side in OURS else lk.onnxruntime.disable()
    ):
        return functools.partial(onnxruntime.InferenceSession(model, options).run, None)


def start_up(side: str, name: str, model: Path, threads: int) -> tuple[float, float]:
    """In a new process: the seconds of creating a session, and the peak memory of some runs, in MB."""
    import libkernels as lk
    import onnxruntime  # noqa: F401

    if side in OURS:
        lk.onnxruntime.enable()
    start = time.perf_counter()
    run = create(side, model, threads)
    seconds = time.perf_counter() - start
    for _, feeds in zip(range(8), onnx_models.inputs(name, MODELS[name]), strict=False):
        run(feeds)
    return seconds, int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e3


def time_rounds(name: str, model: Path, arguments: argparse.Namespace) -> dict[str, list[Seconds]]:
    """The sides take turns on the same inputs. A round counts as near or far if the cores stayed so."""
    runs = {side: create(side, model, arguments.threads) for side in arguments.sides}
    stream = onnx_models.inputs(name, MODELS[name])
    usual = next(stream)
    expected, *others = (run(usual)[0] for run in runs.values())
    for side, result in zip(arguments.sides[1:], others, strict=True):
        if not np.allclose(result, expected, atol=2e-3 * np.abs(expected).max()):
            raise SystemExit(f"{name}: the result of {side} differs from that of {arguments.sides[0]}")

    def cores() -> str:
        wait_for_idle_threads()
        return subprocess.check_output([arguments.build / "bin/bench_graph", "cores"], text=True).strip()

    rounds: dict[str, list[Seconds]] = {"near": [], "far": []}
    end, before, calls = time.perf_counter() + arguments.seconds, cores(), 1
    while time.perf_counter() < end or not any(rounds.values()):
        feeds, seconds = [next(stream) for _ in range(calls)], {}
        for side, run in runs.items():
            wait_for_idle_threads()
            run(usual)
            start = time.perf_counter()
            for each in feeds:
                run(each)
            seconds[side] = (time.perf_counter() - start) / calls
        after, calls = cores(), int(np.clip(0.04 / min(seconds.values()), 1, 10))
        if after == before:
            rounds[after].append(seconds)
        before = after
    return rounds


def speed(rounds: list[Seconds], side: str) -> float:
    """Over the faster peer."""
    return min(statistics.median(it[peer] / it[side] for it in rounds) for peer in PEERS if peer in rounds[0])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.engines", description=__doc__)
    parser.add_argument("--model", default="", help="those whose name holds one of these words")
    parser.add_argument("--sides", nargs="+", choices=PEERS + OURS, default=PEERS + OURS)
    parser.add_argument("--seconds", type=float, default=15, help="for each model")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--no-start-up", action="store_true", help="leave out the time of creation and the peak of memory"
    )
    parser.add_argument("--build", type=Path, default=Path(__file__).parent.parent / "build/release")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"

    ours = [side for side in OURS if side in arguments.sides]
    header = [
        "Model",
        "Cores",
        "Rounds",
        *(f"{side}, ms" for side in arguments.sides),
        *(f"{side} over the faster peer" for side in ours),
        "Creation",
        "Peak memory",
    ]
    print(f"{cpu_name()}, {arguments.threads} threads. The last two columns are ours over ONNX Runtime's.\n")
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    light: dict[str, list[float]] = {"near": [], "far": []}
    for name, shape in MODELS.items():
        if not any(word in name for word in arguments.model.split(",")):
            continue
        model = in_new_process(onnx_models.path_of, name, shape, arguments.build / "models")
        costs = ["", ""]
        if not arguments.no_start_up:
            own, theirs = (
                np.min([in_new_process(start_up, side, name, model, arguments.threads) for _ in range(3)], 0)
                for side in (OURS[0], PEERS[0])
            )
            costs = [f"{mine / other:.2f}" for mine, other in zip(own, theirs, strict=True)]
        for cores, rounds in in_new_process(time_rounds, name, model, arguments).items():
            if not rounds:
                continue
            times = [f"{1e3 * statistics.median(it[side] for it in rounds):.2f}" for side in arguments.sides]
            speeds = [speed(rounds, side) for side in ours]
            print(
                "|",
                " | ".join([name, cores, str(len(rounds)), *times, *(f"{it:.2f}x" for it in speeds), *costs]),
                "|",
                flush=True,
            )
            light[cores] += speeds[:1] * (name in LIGHT)
    for cores, speeds in light.items():
        if speeds:
            mean = statistics.geometric_mean(speeds)
            print(f"\n{len(speeds)} light models, {cores}, on the mean: {mean:.2f}x")


if __name__ == "__main__":
    main()
