"""A U-Net with padded convolutions and batch normalisation, for two classes."""

from typing import Any

import torch
from torch import nn

WIDTHS = (32, 64, 128, 256, 512)


def _block(inputs: int, width: int) -> nn.Module:
    layers = []
    for channels in (inputs, width):
        layers += [nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU(True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        rising = WIDTHS[-2::-1]
        self.encoders = nn.ModuleList(map(_block, (3, *WIDTHS), WIDTHS))
        self.pool = nn.MaxPool2d(2)
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, stride=2) for width in rising)
        self.decoders = nn.ModuleList(_block(2 * width, width) for width in rising)
        self.head = nn.Conv2d(WIDTHS[0], 2, 1)

    def forward(self, x: Any) -> Any:
        skips: list[Any] = []
        for encoder in self.encoders:
            skips.append(encoder(self.pool(skips[-1]) if skips else x))
        x = skips.pop()
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(torch.cat([skips.pop(), up(x)], dim=1))
        return self.head(x)
