"""Search seeded random and odd shapes for calls that take over twice PyTorch's time."""

import argparse
import math
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

# As in the main benchmark: pinned threads, and nobody pays for page faults.
ENVIRONMENT = {"OMP_PROC_BIND": "true", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
MOST_ELEMENTS = 3e6
MOST_MULTIPLICATIONS = 4e8
LEAST_GAP = 20e-6  # seconds; below it, the ratio is that of two calls' overheads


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
        try:
            tensors = [torch.empty(shape, device="meta") for shape in case.shapes]
            size = getattr(torch.nn.functional, case.function)(*tensors, **case.options).numel()
        except (RuntimeError, ValueError):
            continue
        if 0 < size <= MOST_ELEMENTS and max(size, *map(math.prod, case.shapes)) > 2000:
            return case


def passes(case: Case) -> Iterator[tuple[str, Callable[[], Any]]]:
    import torch

    tensors = [torch.randn(shape, dtype=getattr(torch, case.dtype)) for shape in case.shapes]
    if case.channels_last:
        tensors = [tensor.movedim(1, -1).contiguous().movedim(-1, 1) for tensor in tensors]
    function = getattr(torch.nn.functional, case.function)

    def forward() -> Any:
        return function(*[tensor.requires_grad_() for tensor in tensors], **case.options)

    yield "forward", forward
    out = forward()
    out_grad = torch.randn_like(out)
    if case.has_nan:
        out_grad.view(-1)[out.numel() // 2] = math.nan
    for name, tensor in zip(("input gradient", "filter gradient"), tensors, strict=False):
        yield name, lambda tensor=tensor: torch.autograd.grad(out, tensor, out_grad, retain_graph=True)  # type: ignore[misc]


def shortest(call: Callable[[], Any], budget: float) -> float:
    """The first call makes plans, and counts only if it uses up ten times the budget."""
    times: list[float] = []
    while len(times) < 12 and sum(times) < budget * (10 if len(times) < 3 else 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> int:
    kinds = ["convolution", "pooling", "norm", "unfold"]
    parser = argparse.ArgumentParser(prog="python -m bench.cliffs", description=__doc__)
    parser.add_argument("--cases", type=int, default=1000, help="how many are drawn, after the known ones")
    parser.add_argument("--seed", type=int, nargs="*", help="draw only these")
    parser.add_argument("--family", choices=kinds, help="draw only of this one")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--limit", type=float, default=2, help="report ratios above this")
    arguments = parser.parse_args()
    if not os.environ.items() >= ENVIRONMENT.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | ENVIRONMENT)

    import libkernels as lk
    import torch

    torch.set_num_threads(arguments.threads)
    families = [arguments.family] if arguments.family else ["convolution"] * 3 + ["pooling", *kinds]
    cases = [("known", case) for case in KNOWN if not arguments.seed]
    cases += [
        (f"seed {seed}", random_case(seed, families)) for seed in arguments.seed or range(arguments.cases)
    ]
    ratios, cliffs = [], 0
    for origin, case in cases:
        lk.torch.enable()
        for name, call in passes(case):
            for budget in (0.002, 0.02):  # a suspect is timed again, for longer
                with lk.torch.disable():
                    theirs = shortest(call, budget)
                ours = shortest(call, budget)
                if not (is_cliff := ours > max(arguments.limit * theirs, theirs + LEAST_GAP)):
                    break
            ratios.append(ours / theirs)
            cliffs += is_cliff
            if is_cliff:
                print(f"{ours / theirs:6.1f}x {ours * 1e3:8.2f} ms  {origin}: {name} of {case}", flush=True)
    mean = math.exp(sum(map(math.log, ratios)) / len(ratios))
    print(f"{cliffs} of {len(ratios)} passes take over {arguments.limit:g} times PyTorch's time.")
    print(f"The geometric mean is {mean:.2f} times, and the worst {max(ratios):.1f}.")
    return 1 if cliffs else 0


if __name__ == "__main__":
    sys.exit(main())
