"""Time whole networks under torch.compile, with our backend, against eager mode and Inductor."""

import argparse
import copy
import ctypes
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .report import cpu_name
from .worker import in_new_process, time_calls

# Each network's input in training. Inference takes one sample of it.
LIGHT: dict[str, tuple[int, ...]] = dict.fromkeys(
    ["mobilenet_v2", "mobilenet_v3_large", "efficientnet_b0", "regnet_y_800mf"], (8, 3, 224, 224)
)
HEAVY = {
    "resnet50": (8, 3, 224, 224),
    "densenet121": (8, 3, 224, 224),
    "yolo": (8, 3, 320, 320),
    "unet3d": (1, 3, 48, 48, 48),
}
FORMATS = ("nchw", "nhwc")
# The arguments of torch.compile. In inference the peer has freezing on, and we are timed with it and without.
SIDES: dict[str, dict[str, Any] | None] = {
    "eager": None,
    "inductor": {},
    "ours": {"backend": "libkernels"},
    "frozen": {"backend": "libkernels", "options": {"freezing": True}},
    "winograd": {"backend": "libkernels", "options": {"freezing": True, "allow_winograd": True}},
}
Call = Callable[[], Any]


def network(name: str, is_training: bool) -> tuple[Any, Any]:
    import torch
    import torchvision

    from . import unet, yolo

    torch.manual_seed(0)
    own: dict[str, Call] = {"yolo": yolo.Yolo, "unet3d": lambda: unet.UNet(3, (32, 64, 128, 256))}
    model = own[name]() if name in own else torchvision.models.get_model(name)
    x = torch.randn((LIGHT | HEAVY)[name])
    if not is_training:
        # An untrained network's results vanish unless its norms have statistics of the data.
        torch.optim.swa_utils.update_bn([x], model)
    return model.train(is_training), x if is_training else x[:1]


def step_of(model: Any, x: Any, side: str, memory_format: str) -> Call:
    import torch

    last = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
    order = last if memory_format == "nhwc" else torch.contiguous_format
    model, x = copy.deepcopy(model).to(memory_format=order), x.contiguous(memory_format=order)
    settings = SIDES[side]
    function = model if settings is None else torch.compile(model, dynamic=False, **settings)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6, momentum=0.9)

    def step() -> Any:
        if not model.training:
            with torch.no_grad():
                return function(x)
        result = function(x)
        result.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        return result.detach()

    return step


def time_sides(
    name: str, is_training: bool, sides: list[str], seconds: float
) -> dict[str, tuple[float, float]]:
    """In a new process: each side's seconds in its faster memory format, and those of its first call."""
    import torch
    from libkernels._hosts import keep_freed_memory

    keep_freed_memory()
    torch._dynamo.config.recompile_limit = 2 * len(SIDES)
    model, x = network(name, is_training)
    steps, first, results = {}, {}, {}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        for key in ((side, memory_format) for side in sides for memory_format in FORMATS):
            with torch._inductor.config.patch(freezing=key[0] == "inductor" and not is_training):
                steps[key], start = step_of(model, x, *key), time.perf_counter()
                torch.manual_seed(1)
                results[key] = steps[key]()
                first[key] = time.perf_counter() - start
            # Inductor draws other random numbers.
            expected = results[sides[0], key[1]]
            if key[0] != "inductor" and (results[key] - expected).abs().max() > 2e-3 * expected.abs().max():
                raise SystemExit(f"{name}: the result of {key[0]} differs from that of {sides[0]}")
        rounds: list[dict[tuple[str, str], float]] = []
        end = time.perf_counter() + seconds
        while len(rounds) < 4 or time.perf_counter() < end:
            rounds.append({})
            for key, step in steps.items():
                # The other sides have taken this one's weights out of the caches.
                calls = 1 if is_training else max(1, min(10, int(0.06 / time_calls(step, lambda: None, 2))))
                rounds[-1][key] = time_calls(step, lambda: None, calls)
    medians = {key: statistics.median(it[key] for it in rounds[1:]) for key in steps}
    return {side: (min(medians[side, it] for it in FORMATS), first[side, FORMATS[0]]) for side in sides}


def time_plain(name: str, is_training: bool) -> float:
    """In a new process: the seconds of eager mode, with the default allocator and memory format."""
    step = step_of(*network(name, is_training), "eager", FORMATS[0])
    return statistics.median([time_calls(step, lambda: None) for _ in range(5 if is_training else 20)][2:])


def peak_bytes(name: str, side: str) -> float:
    """In a new process: the most that a training step adds to the resident memory, with our arena."""
    from libkernels.torch._compile import region

    mmap_threshold = -3  # the parameter's number in <malloc.h>
    ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 16)
    step = step_of(*network(name, True), side, FORMATS[1])
    step()

    def status(field: str) -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    step()
    arena = max(
        (model.memory().arena_bytes for models in region.MODELS.values() for model in models), default=0
    )
    return status("VmHWM") - before + arena


def report(is_training: bool, names: list[str], arguments: argparse.Namespace) -> None:
    sides = [side for side in arguments.sides if side != "frozen" or not is_training]
    peers = [side for side in sides if side in ("eager", "inductor")]
    ours = [side for side in sides if side not in peers]
    header = ["Training step" if is_training else "Inference", *(f"{side}, ms" for side in sides)]
    header += [*(f"{side} over the best peer" for side in ours), "Over plain eager", "First calls, s"]
    header += ["Peak memory"] * is_training
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    speeds: dict[str, list[float]] = {}
    for name in names:
        times = in_new_process(time_sides, name, is_training, sides, arguments.seconds)
        speeds[name] = [min(times[peer][0] for peer in peers) / times[side][0] for side in ours]
        row = [
            name,
            *(f"{1e3 * times[side][0]:.3g}" for side in sides),
            *(f"{it:.2f}x" for it in speeds[name]),
        ]
        row.append(f"{in_new_process(time_plain, name, is_training) / times[ours[0]][0]:.2f}x")
        row.append(
            ", ".join(f"{side} {times[side][1]:.0f}" for side in sides if side in ("inductor", "ours"))
        )
        if is_training:
            row.append(
                f"{in_new_process(peak_bytes, name, 'ours') / in_new_process(peak_bytes, name, 'eager'):.2f}"
            )
        print("|", " | ".join(row), "|", flush=True)
    for kind, group in (("light", LIGHT), ("other", HEAVY)):
        columns = zip(*(speeds[name] for name in names if name in group), strict=True)
        if means := [
            f"{side} {statistics.geometric_mean(it):.2f}x" for side, it in zip(ours, columns, strict=False)
        ]:
            print(f"\nThe {kind} networks, on the mean: {', '.join(means)}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.compiled", description=__doc__)
    parser.add_argument("--model", default="", help="those whose name holds one of these words")
    parser.add_argument(
        "--task", nargs="+", choices=("training", "inference"), default=("training", "inference")
    )
    parser.add_argument("--skip", nargs="+", choices=("inductor", "frozen", "winograd"), default=())
    parser.add_argument("--seconds", type=float, default=8, help="for each network")
    arguments = parser.parse_args()
    arguments.sides = [side for side in SIDES if side not in arguments.skip]
    print(f"{cpu_name()}, {len(os.sched_getaffinity(0))} threads.")
    names = [name for name in LIGHT | HEAVY if any(word in name for word in arguments.model.split(","))]
    for task in arguments.task:
        report(task == "training", names, arguments)


if __name__ == "__main__":
    main()
