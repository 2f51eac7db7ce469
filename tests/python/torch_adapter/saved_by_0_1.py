"""Run on commit 31449a7, with PyTorch 2.16, this wrote saved_by_0_1.pt. Later commits cannot."""

from pathlib import Path

import libkernels as lk
import torch
from torch import nn

FILE = Path(__file__).with_suffix(".pt")
OPTIONS = {"Conv": (2, 4, 3), "ConvTranspose": (2, 2, 2, 2), "LPPool": (2, 2), "MaxUnpool": (2,)}
OPTIONS |= dict.fromkeys(["MaxPool", "AvgPool", "AdaptiveMaxPool", "AdaptiveAvgPool"], (2,))


def every_class():
    torch.manual_seed(0)
    modules = {f"{kind}{rank}d": options for kind, options in OPTIONS.items() for rank in (1, 2, 3)}
    modules |= {"Unfold": (2,), "Fold": (4, 2)}
    return nn.ModuleDict({name: getattr(nn, name)(*options) for name, options in modules.items()})


if __name__ == "__main__":
    network = nn.Sequential(
        nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.ConvTranspose2d(4, 2, 2)
    )
    x = torch.randn(1, 2, 8, 8)
    y = lk.torch.convert(network.eval())(x).detach()
    torch.save({"classes": lk.torch.convert(every_class()), "network": network, "x": x, "y": y}, FILE)
