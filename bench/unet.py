"""A U-Net with padded convolutions and normalisation, for two classes, in two or three dimensions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn


def _layer(name: str, rank: int) -> Any:
    return getattr(nn, f"{name}{rank}d")


def _block(rank: int, inputs: int, width: int, norm: str) -> nn.Module:
    layers = []
    for channels in (inputs, width):
        convolution = _layer("Conv", rank)(channels, width, 3, padding=1, bias=False)
        layers += [convolution, _layer(norm, rank)(width, affine=True), nn.ReLU(True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, rank: int, widths: Sequence[int], norm: str = "BatchNorm") -> None:
        super().__init__()
        rising = widths[-2::-1]
        self.encoders = nn.ModuleList(
            _block(rank, *pair, norm) for pair in zip((3, *widths), widths, strict=False)
        )
        self.pool = _layer("MaxPool", rank)(2)
        up = _layer("ConvTranspose", rank)
        self.ups = nn.ModuleList(up(2 * width, width, 2, stride=2) for width in rising)
        self.decoders = nn.ModuleList(_block(rank, 2 * width, width, norm) for width in rising)
        self.head = _layer("Conv", rank)(widths[0], 2, 1)

    def forward(self, x: Any) -> Any:
        skips: list[Any] = []
        for encoder in self.encoders:
            skips.append(encoder(self.pool(skips[-1]) if skips else x))
        x = skips.pop()
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(torch.cat([skips.pop(), up(x)], dim=1))
        return self.head(x)
