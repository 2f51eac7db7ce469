"""Seeded random networks of one to three spatial axes, from the layers and idioms of real ones."""

import random

import torch
import torch.nn.functional as F
from torch import nn

ACTIVATIONS = [
    nn.ReLU,
    nn.ReLU6,
    nn.SiLU,
    nn.Hardswish,
    nn.Hardsigmoid,
    nn.LeakyReLU,
    nn.ELU,
    nn.SELU,
    nn.Mish,
]
OTHER_ACTIVATIONS = [
    nn.GELU,
    lambda: nn.GELU("tanh"),
    nn.Tanh,
    nn.Sigmoid,
    nn.Softplus,
    nn.PReLU,
    nn.Hardtanh,
]
FORMULAS = [
    lambda x: x * 0.5 - x.sin(),
    lambda x: 1 - x / 3,
    lambda x: x / (x.pow(2).mean(1, keepdim=True) + 1).sqrt(),
    lambda x: x * x.softmax(1),
    lambda x: x - x.sum(-1, keepdim=True) * 0.1,
    lambda x: x.transpose(1, -1).tanh().transpose(1, -1),
    lambda x: x.flatten(2).mul(2).view_as(x),
    lambda x: F.pad(x, (1, 2), value=0.5)[..., 1:],
    lambda x: F.pad(x, (2, -1)),
    lambda x: torch.cat([x[:, 1:], x[:, 0].unsqueeze(1)], 1),
    lambda x: torch.stack(x.unbind(1)[::-1], 1),
    lambda x: F.layer_norm(x.movedim(1, -1), x.shape[1:2]).movedim(-1, 1),
]


class Apply(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


class Builder:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.axes = self.random.choice([1, 2, 2, 2, 3])
        self.shrinks = 2

    def pick(self, *choices):
        return self.random.choice(choices)

    def layer(self, name, *arguments, **keywords):
        return getattr(nn, f"{name}{self.axes}d")(*arguments, **keywords)

    def activation(self):
        if self.random.random() < 0.6:
            return self.pick(*ACTIVATIONS)(inplace=self.pick(False, True))
        return self.pick(*OTHER_ACTIVATIONS)()

    def norm(self, channels):
        affine = self.random.random() < 0.8
        norm = self.pick(
            lambda: self.layer("BatchNorm", channels, affine=affine, momentum=self.pick(0.1, 0.6)),
            lambda: self.layer("BatchNorm", channels, affine=affine).eval(),
            lambda: self.layer("BatchNorm", channels, track_running_stats=self.pick(False, True)),
            lambda: self.layer("InstanceNorm", channels, affine=affine),
            lambda: nn.GroupNorm(self.pick(1, 2), channels, affine=affine),
            nn.Identity,
        )()
        for tensor in (*norm.parameters(), *norm.buffers()):
            if tensor.is_floating_point():
                tensor.data.uniform_(0.5, 1.5)
        return norm

    def convolution(self, inputs, outputs, stride=1):
        size, dilation = self.pick(1, 1, 3, 5), self.pick(1, 1, 2)
        groups = self.pick(1, 2, inputs) if inputs == outputs else self.pick(1, 2)
        mode = self.pick("zeros", "zeros", "zeros", "replicate")
        padding = dilation * (size // 2)
        layer = self.layer(
            "Conv", inputs, outputs, size, stride, padding, dilation, groups, self.pick(False, True), mode
        )
        layer.weight.requires_grad_(self.random.random() < 0.9)
        return nn.Sequential(layer, self.norm(outputs), self.activation())

    def resizing(self, channels):
        self.shrinks -= 1
        linear = ("linear", "bilinear", "trilinear")[self.axes - 1]
        corners, ceil_mode = self.pick(False, True), self.pick(False, True)
        choices = [
            lambda: nn.Upsample(scale_factor=2),
            lambda: Apply(
                lambda x: F.interpolate(x, [it + 3 for it in x.shape[2:]], mode=linear, align_corners=corners)
            ),
            lambda: self.layer(
                "ConvTranspose", channels, channels, self.pick(2, 3), 2, output_padding=self.pick(0, 1)
            ),
            lambda: self.layer("MaxPool", 3, 2, 1, ceil_mode=ceil_mode),
            lambda: self.layer("AvgPool", 3, 2, 1, ceil_mode, self.pick(False, True)),
            lambda: self.layer(self.pick("AdaptiveAvgPool", "AdaptiveMaxPool"), 5),
            lambda: self.convolution(channels, channels, 2),
        ]
        return self.pick(*choices)() if self.shrinks >= 0 else nn.Identity()

    def block(self, channels):
        """It keeps the number of channels."""
        wide, half = self.pick(4, 6, 18, 32), channels // 2

        def both(x, first, second):
            left, right = x.chunk(2, 1)
            return second(torch.cat([left, right, first(right)], 1))

        return self.pick(
            lambda: self.convolution(channels, channels),
            lambda: Apply(
                lambda x, body, last: last(x + body(x)),
                nn.Sequential(
                    self.convolution(channels, wide),
                    self.convolution(wide, wide),
                    self.convolution(wide, channels)[:2],
                ),
                self.activation(),
            ),
            lambda: Apply(
                lambda x, gate: x * gate(x),
                nn.Sequential(
                    self.layer("AdaptiveAvgPool", 1), self.layer("Conv", channels, channels, 1), nn.Sigmoid()
                ),
            ),
            lambda: Apply(
                both, self.layer("Conv", half, half, 3, padding=1), self.convolution(3 * half, channels)
            ),
            lambda: nn.Sequential(self.norm(channels), nn.ReLU(), self.convolution(channels, channels)[0]),
            lambda: Apply(
                lambda x, linear: linear(x.movedim(1, -1)).movedim(-1, 1), nn.Linear(channels, channels)
            ),
            lambda: self.pick(nn.Dropout(0.3), self.layer("Dropout", 0.3)),
            lambda: Apply(self.pick(*FORMULAS)),
            lambda: self.resizing(channels),
        )()


def network_and_input(seed):
    """Returns a network, and a function that makes an input for it. Its argument adds to each free extent."""
    builder = Builder(seed)
    torch.manual_seed(seed)
    channels = builder.pick(4, 8, 20)
    layers = [
        builder.convolution(2, channels),
        *(builder.block(channels) for _ in range(builder.pick(2, 3, 5))),
    ]
    if builder.pick(False, True):
        head = nn.Sequential(builder.layer("AdaptiveAvgPool", 1), nn.Flatten(), nn.Linear(channels, 3))
        layers.append(Apply(lambda x, head: (head(x), x[:, 1:]), head))
    extents = [builder.pick(2, 3), 2, *(builder.pick(9, 10, 13) for _ in range(builder.axes))]
    is_channels_last = builder.pick(False, True)

    def make_input(more=0):
        x = torch.randn(
            [extent + more * (axis != 1) for axis, extent in enumerate(extents)], dtype=torch.float64
        )
        return x.movedim(1, -1).contiguous().movedim(-1, 1) if is_channels_last else x

    return nn.Sequential(*layers).double(), make_input
