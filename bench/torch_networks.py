"""PyTorch's contests: training steps, and tiny calls."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import libkernels as lk
import torch
import torch.nn.functional as F

from .networks import Calls, Contest
from .unet import UNet


def bind(contest: Contest, device: str, threads: int) -> Calls:
    torch.manual_seed(0)
    x = torch.randn(contest.shape, device="cuda" if device == "gpu" else "cpu")
    return _training_steps(contest, x) if contest.layer_set == "networks" else _tiny_calls(contest, x)


def first_result(call: Callable[[], Any]) -> Any:
    torch.manual_seed(1)  # the same dropout on both sides
    return call().cpu().numpy()


def synchronizer(device: str) -> Callable[[], None]:
    return torch.cuda.synchronize if device == "gpu" else lambda: None


def _tiny_calls(contest: Contest, x: Any) -> Calls:
    reducer = "max" if "max" in contest.name else "avg"
    theirs = getattr(F, f"{reducer}_pool2d")
    return {
        "kernels": lambda: lk.pool2d(x, kernel_size=2, strides=2, pooling_type=reducer),
        "torch": lambda: theirs(x, kernel_size=2, stride=2),
    }


def _training_steps(contest: Contest, x: Any) -> Calls:
    if contest.name == "unet":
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
            F.cross_entropy(logits, labels).backward()
            optimizer.step()
        return logits.detach()

    sides = {
        "kernels": (functools.partial(lk.torch.enable, cuda=x.is_cuda), copy.deepcopy(model)),
        "torch": (lk.torch.disable, model),
    }
    return {
        side: functools.partial(step, switch, net, torch.optim.SGD(net.parameters(), lr=1e-3, momentum=0.9))
        for side, (switch, net) in sides.items()
    }
