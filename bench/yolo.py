"""A detector with the blocks and the widths of YOLOv8n, whose head decodes boxes as exported ones do."""

import torch
from torch import Tensor, nn

BINS, CLASSES = 16, 80


def _layer(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class _Stage(nn.Module):
    """Half of the channels go through the blocks, and every block's result is kept."""

    def __init__(self, inputs: int, outputs: int, blocks: int = 1, has_shortcuts: bool = False) -> None:
        super().__init__()
        half, self.has_shortcuts = outputs // 2, has_shortcuts
        self.first, self.last = _layer(inputs, outputs), _layer((2 + blocks) * half, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(_layer(half, half, 3), _layer(half, half, 3)) for _ in range(blocks)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]) + parts[-1] if self.has_shortcuts else block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Yolo(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = _layer(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_layer(width // 2, width, 3, 2), _Stage(width, width, blocks, has_shortcuts=True))
            for width, blocks in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.before_pools, self.after_pools = _layer(256, 128), _layer(512, 256)
        self.up = nn.ModuleList([_Stage(384, 128), _Stage(192, 64)])
        self.shrink = nn.ModuleList(_layer(width, width, 3, 2) for width in (64, 128))
        self.down = nn.ModuleList([_Stage(192, 128), _Stage(384, 256)])
        self.boxes, self.classes = (
            nn.ModuleList(
                nn.Sequential(
                    _layer(width, outputs, 3), _layer(outputs, outputs, 3), nn.Conv2d(outputs, outputs, 1)
                )
                for width in (64, 128, 256)
            )
            for outputs in (4 * BINS, CLASSES)
        )
        self.expectation = nn.Conv2d(BINS, 1, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        features = [self.stem(x)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        pools = [self.before_pools(features[-1])]
        for _ in range(3):
            pools.append(nn.functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = [self.after_pools(torch.cat(pools, 1))]
        for stage, skipped in zip(self.up, features[-2::-1], strict=False):
            coarse.append(
                stage(torch.cat([nn.functional.interpolate(coarse[-1], scale_factor=2), skipped], 1))
            )
        levels = [coarse.pop()]
        for shrink, stage in zip(self.shrink, self.down, strict=True):
            levels.append(stage(torch.cat([shrink(levels[-1]), coarse.pop()], 1)))
        heads = zip(levels, self.boxes, self.classes, strict=True)
        cells = torch.cat([torch.cat([box(it), kind(it)], 1).flatten(2) for it, box, kind in heads], 2)
        bins, scores = cells.split([4 * BINS, CLASSES], 1)
        sides = self.expectation(bins.unflatten(1, (4, BINS)).transpose(1, 2).softmax(1))[:, 0]
        before, after = sides.chunk(2, 1)
        return torch.cat([(after - before) / 2, after + before, scores.sigmoid()], 1)
