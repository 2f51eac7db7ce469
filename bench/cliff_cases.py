"""The calls that the search for cliffs times: known ones, and seeded random ones."""

import math
import random
from dataclasses import dataclass, field
from typing import Any

MOST_ELEMENTS = 3e6
MOST_MULTIPLICATIONS = 4e8
MOST_BFLOAT16_TAPS = 128  # PyTorch can take minutes to plan a longer strided window
# The methods of Draw, each as often as it is to be drawn.
FAMILIES = [*["convolution"] * 4, "pooling", "pooling", "norm", "unfold", *["vision", "speech"] * 2]


@dataclass
class Case:
    function: str  # of torch.nn.functional
    shapes: list[list[int]]
    options: dict[str, Any] = field(default_factory=dict)
    dtype: str = "float32"
    channels_last: bool = False
    has_nan: bool = False  # in the output's gradient

    def __str__(self) -> str:
        arguments = [*map(str, self.shapes), *(f"{name}={value}" for name, value in self.options.items())]
        form = self.dtype + " NHWC" * self.channels_last + " with a NaN" * self.has_nan
        return f"{self.function}({', '.join(arguments)}) {form}"


KNOWN = [
    Case("conv2d", [[64, 1, 50, 300], [100, 1, 5, 300]]),
    Case("conv2d", [[16, 64, 7, 7], [256, 64, 7, 7]]),
    Case("conv_transpose2d", [[64, 100, 1, 1], [100, 128, 8, 8]]),
    Case("conv_transpose1d", [[1, 80, 4000], [80, 1, 251]]),
    Case("avg_pool2d", [[1, 1, 512, 512]], {"kernel_size": 51, "stride": 1}),
    Case("conv2d", [[1, 1, 1024, 1024], [1, 1, 3, 3]], {"padding": 1}, has_nan=True),
    Case("conv1d", [[1, 512, 3], [512, 512, 3]]),
    Case("conv2d", [[1, 3024, 1, 1], [756, 3024, 1, 1]]),
    Case("conv2d", [[1, 256, 128, 128], [1, 256, 1, 1]]),
    Case("conv1d", [[1, 512, 3999], [512, 1, 3]], {"padding": 128, "dilation": 128, "groups": 512}),
    Case("group_norm", [[1024, 512]], {"num_groups": 8}),
    Case("group_norm", [[3136, 96]], {"num_groups": 1}),
    Case("avg_pool2d", [[1, 2048, 7, 7]], {"kernel_size": 7}, channels_last=True),
    Case("max_pool2d", [[1, 256, 20, 20]], {"kernel_size": 5, "stride": 1, "padding": 2}),
    Case("conv_transpose2d", [[1, 8, 32, 32], [8, 8, 33, 33]], {"dilation": 9}),
    Case("conv1d", [[1, 80, 16000], [1, 80, 131]]),
]


class Draw(random.Random):
    def size(self, least: int, most: float) -> int:
        return int(math.exp(self.uniform(math.log(least), math.log(most + 1))))

    def image(self, axes: int) -> list[int]:
        side = self.size(1, [30000, 600, 70][axes - 1])
        return [side if self.random() < 0.7 else self.size(1, 2 * side) for _ in range(axes)]

    def window(self, extents: list[int]) -> list[int]:
        usual = self.choice([1, 2, 3, 3, 4, 5, 7, None])
        return [
            min(extent, usual or self.choice([1, extent, self.size(1, min(extent, 400))]))
            for extent in extents
        ]

    def convolution(self, axes: int) -> tuple[Case, float]:
        extents, batch = self.image(axes), self.size(1, 64)
        groups = self.choice([1, 1, 1, self.size(2, 512)])
        inputs, outputs = (
            self.choice([1, self.size(1, 32)] if groups > 1 else [self.size(1, 1024)]) for _ in "io"
        )
        transposed = self.random() < 0.25
        kernel = self.window([self.size(2, 300 if axes == 1 else 16)] * axes if transposed else extents)
        stride = self.choice([[1] * axes, [1] * axes, [2] * axes, kernel, [self.size(1, k) for k in kernel]])
        dilation = self.choice([1, 1, 1, 1, self.size(2, 32)])
        padding = [dilation * (k - 1) // 2 for k in kernel] if self.random() < 0.6 else [0] * axes
        options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        weight = [groups * inputs, outputs] if transposed else [groups * outputs, inputs]
        name = f"conv{'_transpose' * transposed}{axes}d"
        case = Case(name, [[batch, groups * inputs, *extents], weight + kernel], options)
        return case, batch * math.prod(weight + kernel + extents) / (1 if transposed else math.prod(stride))

    def pooling(self, axes: int) -> tuple[Case, float]:
        extents, kind = self.image(axes), self.choice(["max", "avg"])
        shape = [self.size(1, 32), self.size(1, 1024), *extents]
        if self.random() < 0.25:
            size = [self.size(1, 2 * extent) for extent in extents]
            return Case(f"adaptive_{kind}_pool{axes}d", [shape], {"output_size": size}), 0
        kernel = self.window(extents)
        stride = self.choice([[1] * axes, [2] * axes, kernel, kernel])
        padding = [k // 2 for k in kernel] if self.random() < 0.4 else [0] * axes
        case = Case(
            f"{kind}_pool{axes}d", [shape], {"kernel_size": kernel, "stride": stride, "padding": padding}
        )
        return case, 10 * math.prod(shape + kernel) / math.prod(stride)

    def norm(self, axes: int) -> tuple[Case, float]:
        groups = self.size(1, 64)
        shape = [self.size(2, 256), groups * self.size(1, 32), *self.image(axes)[: self.randint(0, 3)]]
        options: dict[str, dict[str, Any]] = {
            "batch_norm": {"running_mean": None, "running_var": None, "training": True}
        }
        options |= {"group_norm": {"num_groups": groups}, "instance_norm": {}}
        name = self.choice(list(options))
        return Case(name, [shape], options[name]), 0

    def unfold(self, axes: int) -> tuple[Case, float]:
        extents = self.image(2)
        kernel = self.window(extents)
        options = {
            "kernel_size": kernel,
            "stride": self.choice([1, 2, kernel]),
            "padding": self.choice([0, 1]),
        }
        return Case("unfold", [[self.size(1, 16), self.size(1, 256), *extents]], options), 0

    def layer(
        self, shape: list[int], outputs: int, kernel: int, transposed: bool = False, **options: int
    ) -> tuple[Case, float]:
        """A convolution with a square window."""
        axes, groups = len(shape) - 2, options.get("groups", 1)
        sides = [shape[1], outputs // groups] if transposed else [outputs, shape[1] // groups]
        weight = sides + [kernel] * axes
        positions = shape[0] * math.prod(shape[2:]) / (1 if transposed else options.get("stride", 1) ** axes)
        case = Case(f"conv{'_transpose' * transposed}{axes}d", [shape, weight], dict(options))
        return case, positions * math.prod(weight)

    def vision(self, axes: int) -> tuple[Case, float]:
        """The kinds of layer that timm's networks have, and the heads that others put on them."""
        side, level = 32 * self.choice([4, 7, 7, 7, 8, 9, 12, 20]), self.randint(1, 5)
        channels = 8 * self.size(2**level // 2 + 1, 12 * 2**level)
        shape, image = [1, channels, side >> level, side >> level], [1, 3, side, side]
        outputs = 8 * self.size(max(1, channels // 48), min(channels * 3 // 4, 400))
        kernel, stride, dilation = self.choice([3, 3, 5, 7]), self.choice([1, 1, 2]), self.choice([2, 4, 12])
        same: dict[str, Any] = {"stride": stride, "padding": kernel // 2}
        patch = self.choice([4, 8, 16, 32])
        width, large = self.choice([2, 4, 8, 16, 24, 56]), self.choice([9, 13, 31])
        groups = max(1, channels // width)
        pooling = self.choice(
            [{"kernel_size": kernel, **same}, {"kernel_size": 2}, {"kernel_size": shape[2]}]
        )
        return self.choice(
            [
                self.layer(image, 8 * self.size(2, 16), kernel, stride=2, padding=kernel // 2),
                self.layer(image, 24 * patch, patch, stride=patch),
                self.layer(shape, outputs, 1, stride=stride),
                self.layer(shape, outputs, 3, stride=stride, padding=1),
                self.layer(shape, outputs, 2, stride=2),
                self.layer(shape, outputs, 3, padding=dilation, dilation=dilation),
                self.layer(shape, channels, kernel, groups=channels, **same),
                self.layer(shape, channels, large, groups=channels, padding=large // 2),
                self.layer([1, groups * width, *shape[2:]], groups * width, kernel, groups=groups, **same),
                self.layer([1, channels, 1, 1], outputs // 2, 1),
                self.layer([1, 1, channels], 1, kernel, padding=kernel // 2),
                self.layer([1, 2, *shape[2:]], 1, 7, padding=3),
                self.layer(shape, self.choice([1, 2, 3, 21]), self.choice([1, 3])),
                self.layer(shape, self.choice([1, outputs]), self.choice([2, 4]), True, stride=2),
                (Case(self.choice(["max_pool2d", "avg_pool2d"]), [shape], pooling), 0),
                (Case("adaptive_avg_pool2d", [shape], {"output_size": self.choice([1, 2, 6, 7])}), 0),
                (Case("group_norm", [shape], {"num_groups": self.choice([1, 8, channels // 8])}), 0),
            ]
        )

    def speech(self, axes: int) -> tuple[Case, float]:
        """The layers of recognisers, vocoders, codecs and separators, on a recording or a streamed step."""
        channels, outputs = (self.choice([32, 64, 80, 128, 192, 256, 384, 512, 768, 1024]) for _ in "io")
        frames = self.choice([self.size(1, 32), self.size(50, 8000)])
        kernel, stride = self.choice([3, 3, 5, 7, 11]), self.choice([2, 4, 5, 8])
        dilation, long = self.choice([1, 3, 5, 2 ** self.randint(1, 9)]), self.choice([9, 15, 31, 87, 128])
        window = self.choice([10, 16, 40, 400, 1024])

        def signal(count: int, span: int = 1, step: int = 1) -> list[int]:
            return [1, count, (frames - 1) * step + span]

        return self.choice(
            [
                self.layer(signal(1, window, window // 2), outputs, window, stride=window // 2),
                self.layer(signal(channels), 1, window, True, stride=window // 2),
                self.layer(signal(channels), outputs, 1),
                self.layer(signal(channels, kernel), outputs, kernel),
                self.layer(signal(channels, kernel), 1, kernel),
                self.layer(
                    signal(channels, (kernel - 1) * dilation + 1), channels, kernel, dilation=dilation
                ),
                self.layer(signal(channels, 2 * stride, stride), outputs, 2 * stride, stride=stride),
                self.layer(signal(channels), outputs, 2 * stride, True, stride=stride, padding=stride // 2),
                self.layer(
                    signal(channels), channels, 3, groups=channels, padding=dilation, dilation=dilation
                ),
                self.layer(signal(channels, long), channels, long, groups=channels),
                self.layer(signal(channels), channels, long, groups=16, padding=long // 2),
                self.layer([1, self.choice([1, channels]), 2 * frames + 1, 80], channels, 3, stride=2),
                (Case("group_norm", [signal(channels, 2)], {"num_groups": self.choice([1, channels])}), 0),
                (Case("avg_pool1d", [signal(channels, stride)], {"kernel_size": stride}), 0),
            ]
        )


def random_case(seed: int, families: list[str]) -> Case:
    import torch

    draw = Draw(seed)
    family = getattr(draw, draw.choice(families))
    while True:
        case, multiplications = family(draw.choice([1, 2, 2, 2, 3]))
        case.dtype = draw.choice(["float32"] * 6 + ["float64", "bfloat16"])
        case.channels_last = len(case.shapes[0]) > 3 and draw.random() < 0.35
        if multiplications > MOST_MULTIPLICATIONS or max(map(math.prod, case.shapes)) > MOST_ELEMENTS:
            continue
        if case.function.startswith("avg_pool") and len(case.shapes[0]) == 5 and case.dtype == "bfloat16":
            continue  # PyTorch lacks it
        if case.dtype == "bfloat16" and "conv" in case.function and case.shapes[1][-1] > MOST_BFLOAT16_TAPS:
            continue
        is_narrow = "conv" in case.function and math.prod(case.shapes[1][1:]) == case.shapes[1][1] < 16
        if is_narrow and case.options.get("stride", 1) not in (1, [1], [1, 1], [1, 1, 1]):
            case.channels_last = False  # the filter gradient of PyTorch 2.16 would corrupt the heap
        try:
            tensors = [torch.empty(shape, device="meta") for shape in case.shapes]
            size = getattr(torch.nn.functional, case.function)(*tensors, **case.options).numel()
        except (RuntimeError, ValueError):
            continue
        if 0 < size <= MOST_ELEMENTS and max(size, *map(math.prod, case.shapes)) > 2000:
            return case
