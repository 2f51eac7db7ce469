"""Like PaddleOCR's text detector: a depthwise backbone, an upsampling neck and a transposed head."""

from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import nn

# For each stage: its blocks' kernel size, channels and count. The first block has a stride of 2.
STAGES = [(3, 48, 2), (3, 96, 2), (5, 192, 3), (5, 384, 3)]
NECK = 96


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Any:
    layer = nn.Conv2D(inputs, outputs, size, stride, size // 2, groups=groups, bias_attr=False)
    return nn.Sequential(layer, nn.BatchNorm2D(outputs), nn.Hardswish())


class TextDetector(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.stages, before = convolution(3, 16, 3, 2), nn.LayerList(), 16
        for size, channels, count in STAGES:
            blocks = []
            for stride in [2] + [1] * (count - 1):
                blocks += [
                    convolution(before, before, size, stride, before),
                    convolution(before, channels, 1),
                ]
                before = channels
            self.stages.append(nn.Sequential(*blocks))
        self.lateral = nn.LayerList(nn.Conv2D(channels, NECK, 1) for _, channels, _ in STAGES)
        self.smooth = nn.LayerList(nn.Conv2D(NECK, NECK // 4, 3, padding=1) for _ in STAGES)
        self.head = nn.Sequential(
            convolution(NECK, NECK // 4, 3),
            nn.Conv2DTranspose(NECK // 4, NECK // 4, 2, 2),
            nn.BatchNorm2D(NECK // 4),
            nn.ReLU(),
            nn.Conv2DTranspose(NECK // 4, 1, 2, 2),
            nn.Sigmoid(),
        )

    def forward(self, x: Any) -> Any:
        x, levels = self.stem(x), []
        for i, stage in enumerate(self.stages):
            x = stage(x)
            levels.append(self.lateral[i](x))
        for i in (2, 1, 0):
            levels[i] = levels[i] + F.interpolate(levels[i + 1], scale_factor=2)
        fused = [self.smooth[0](levels[0])]
        for i in (1, 2, 3):
            fused.append(F.interpolate(self.smooth[i](levels[i]), scale_factor=2**i))
        return self.head(paddle.concat(fused, axis=1))
