"""A decoder with the blocks and the widths of Stable Diffusion's autoencoder."""

from torch import Tensor, nn


def _layer(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, inputs, 1e-6), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(_layer(inputs, outputs), _layer(outputs, outputs))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.layers(x)


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.attention = (
            nn.GroupNorm(32, width, 1e-6),
            nn.MultiheadAttention(width, 1, batch_first=True),
        )

    def forward(self, x: Tensor) -> Tensor:
        rows = self.norm(x).flatten(2).transpose(1, 2)
        return x + self.attention(rows, rows, rows, need_weights=False)[0].transpose(1, 2).reshape(x.shape)


def decoder() -> nn.Module:
    layers = [nn.Conv2d(4, 512, 3, padding=1), _Block(512, 512), _Attention(512), _Block(512, 512)]
    for inputs, width in ((512, 512), (512, 512), (512, 256), (256, 128)):
        layers += [_Block(inputs, width), _Block(width, width), _Block(width, width)]
        if width > 128:
            layers += [nn.Upsample(scale_factor=2), nn.Conv2d(width, width, 3, padding=1)]
    return nn.Sequential(*layers, _layer(128, 3))
