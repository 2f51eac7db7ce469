"""Contests within PyTorch's own process: training steps with our kernels on and off, and tiny calls."""

import copy
import functools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .layers import WRONG
from .worker import time_calls

# Each network's batch size and image side.
NETWORKS = {"resnet18": (8, 224), "mobilenet_v2": (8, 224), "convnext_tiny": (4, 224), "unet": (2, 128)}
Calls = dict[str, Callable[[], Any]]


@dataclass(frozen=True)
class Contest:
    layer_set: str
    name: str
    column: str
    shape: tuple[int, ...]

    @property
    def problem(self) -> str:
        return f"{self.name} batch {self.shape[0]}"


def contests(batch_multiplier: int) -> list[Contest]:
    # The tiny calls go first: once our kernels are registered, PyTorch's own are slower to reach.
    return [
        Contest("overhead", f"tiny.{reducer}pool", "f32-nchw", (1, 1, 4, 4)) for reducer in ("max", "avg")
    ] + [
        Contest("networks", name, column, (batch * batch_multiplier, 3, side, side))
        for name, (batch, side) in NETWORKS.items()
        for column in ("f32-nchw", "f32-nhwc")
    ]


def measure(contest: Contest, device: str) -> dict[str, Any]:
    import torch

    torch.manual_seed(0)
    x = torch.randn(contest.shape, device="cuda" if device == "gpu" else "cpu")
    synchronize = torch.cuda.synchronize if device == "gpu" else lambda: None
    if contest.layer_set == "networks":
        calls, rounds, count = _training_steps(contest, x), 5, 1
    else:
        calls, rounds, count = _tiny_calls(contest, x), 50, 500

    first = {}
    for side, call in calls.items():
        torch.manual_seed(1)  # the same dropout on both sides
        first[side] = call()
    notes = {"kernels": ""}
    if not torch.allclose(first["kernels"], first["torch"], atol=1e-3 * first["torch"].abs().max().item()):
        notes["kernels"] = WRONG
        del calls["kernels"]
    samples = [{side: time_calls(calls[side], synchronize, count) for side in calls} for _ in range(rounds)]
    return {
        "set": contest.layer_set,
        "name": contest.name,
        "column": contest.column,
        "shape": contest.shape,
        "seconds": {side: statistics.median(sample[side] for sample in samples) for side in calls},
        "notes": notes,
    }


def _tiny_calls(contest: Contest, x: Any) -> Calls:
    import libkernels as lk
    import torch.nn.functional as F

    reducer = "max" if "max" in contest.name else "avg"
    theirs = getattr(F, f"{reducer}_pool2d")
    return {
        "kernels": lambda: lk.pool2d(x, kernel_size=2, strides=2, pooling_type=reducer),
        "torch": lambda: theirs(x, kernel_size=2, stride=2),
    }


def _training_steps(contest: Contest, x: Any) -> Calls:
    import libkernels as lk
    import torch

    if contest.name == "unet":
        from .unet import UNet

        model = UNet()
    else:
        import torchvision

        model = torchvision.models.get_model(contest.name)
    memory_format = torch.channels_last if contest.column.endswith("nhwc") else torch.contiguous_format
    model = model.to(x.device, memory_format=memory_format)
    x = x.contiguous(memory_format=memory_format)
    labels = torch.randint(2, (len(x), *x.shape[2:]) if contest.name == "unet" else (len(x),)).to(x.device)

    def step(switch: Callable[[], Any], network: Any, optimizer: Any) -> Any:
        with switch():
            optimizer.zero_grad()
            logits = network(x)
            torch.nn.functional.cross_entropy(logits, labels).backward()
            optimizer.step()
        return logits.detach()

    sides = {"kernels": (lk.torch.enable, copy.deepcopy(model)), "torch": (lk.torch.disable, model)}
    return {
        side: functools.partial(step, switch, net, torch.optim.SGD(net.parameters(), lr=1e-3, momentum=0.9))
        for side, (switch, net) in sides.items()
    }
