"""PyTorch's contests: inference, training steps, and tiny calls."""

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
    return _tiny_calls(contest, x) if contest.layer_set == "overhead" else _steps(contest, x)


def first_result(call: Callable[[], Any]) -> Any:
    torch.manual_seed(1)  # the same dropout on both sides
    return call().float().cpu().numpy()


def synchronizer(device: str) -> Callable[[], None]:
    return torch.cuda.synchronize if device == "gpu" else lambda: None


def _tiny_calls(contest: Contest, x: Any) -> Calls:
    reducer = "max" if "max" in contest.name else "avg"
    theirs = getattr(F, f"{reducer}_pool2d")
    return {
        "kernels": lambda: lk.pool2d(x, kernel_size=2, strides=2, pooling_type=reducer),
        "torch": lambda: theirs(x, kernel_size=2, stride=2),
    }


def _steps(contest: Contest, x: Any) -> Calls:
    if contest.name.startswith("unet"):
        model = UNet(2, (32, 64, 128, 256, 512)) if x.ndim == 4 else UNet(3, (32, 64, 128, 256))
        labels = torch.randint(2, (len(x), *x.shape[2:]), device=x.device)
    else:
        import torchvision

        model = torchvision.models.get_model(contest.name)
        labels = torch.randint(2, (len(x),), device=x.device)
    channels_last = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
    memory_format = channels_last if contest.column.endswith("nhwc") else torch.contiguous_format
    model = model.to(x.device, memory_format=memory_format)
    x = x.contiguous(memory_format=memory_format)

    training = contest.layer_set == "networks"
    if not training:
        # An untrained network's results vanish unless its norms have statistics of the data.
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = None
        with torch.no_grad():
            model(torch.randn(4, *x.shape[1:], device=x.device))
        model.eval()

    def stepper(switch: Callable[[], Any], autocast: bool, tf32: bool = True) -> Callable[[], Any]:
        network = copy.deepcopy(model)
        optimizer = torch.optim.SGD(network.parameters(), lr=1e-3, momentum=0.9)
        precision = functools.partial(torch.autocast, x.device.type, torch.bfloat16, enabled=autocast)

        def step() -> Any:
            torch.backends.cudnn.allow_tf32 = tf32  # which PyTorch allows by default
            with switch():
                if not training:
                    with torch.inference_mode(), precision():
                        return network(x)
                optimizer.zero_grad()
                with precision():
                    logits = network(x)
                    loss = F.cross_entropy(logits, labels)
                loss.backward()
                optimizer.step()
            return logits.detach()

        return step

    enable = functools.partial(lk.torch.enable, cuda=x.is_cuda)
    autocast = contest.column.startswith("bf16")
    calls = {"kernels": stepper(enable, autocast), "torch": stepper(lk.torch.disable, autocast)}
    if autocast or x.is_cuda:
        calls["exact"] = stepper(lk.torch.disable, False, tf32=False)
    if not autocast:
        calls["winograd"] = stepper(functools.partial(enable, allow_winograd=True), False)
    return calls
