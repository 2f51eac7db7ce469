"""Search seeded random and odd shapes for calls that take over twice PyTorch's time."""

import argparse
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from .cliff_cases import FAMILIES, KNOWN, Case, random_case

# As in the main benchmark: pinned threads, and nobody pays for page faults.
ENVIRONMENT = {"OMP_PROC_BIND": "true", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
LEAST_GAP = 20e-6  # seconds; below it, the ratio is that of two calls' overheads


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
    parser = argparse.ArgumentParser(prog="python -m bench.cliffs", description=__doc__)
    parser.add_argument("--cases", type=int, default=1000, help="how many are drawn, after the known ones")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first of them")
    parser.add_argument("--seed", type=int, nargs="*", help="draw only these")
    parser.add_argument("--family", choices=sorted(set(FAMILIES)), help="draw only of this one")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--limit", type=float, default=2, help="report ratios above this")
    arguments = parser.parse_args()
    if not os.environ.items() >= ENVIRONMENT.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | ENVIRONMENT)

    import libkernels as lk
    import torch

    torch.set_num_threads(arguments.threads)
    families = [arguments.family] if arguments.family else FAMILIES
    cases = [("known", case) for case in KNOWN if not arguments.seed]
    seeds = arguments.seed or range(arguments.first, arguments.first + arguments.cases)
    cases += [(f"seed {seed}", random_case(seed, families)) for seed in seeds]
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
