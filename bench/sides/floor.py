"""The larger of two times: a case's FLOPs at the measured peak, and a parallel copy of its bytes."""

import ctypes
import math
import os
from pathlib import Path

import libkernels
import numpy as np

from ..cases import Case
from ..worker import time_calls
from . import Call, Side

ELEMENT_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}


def work(case: Case) -> tuple[int, int]:
    """Return the FLOPs, and the bytes that no kernel can avoid reading or writing."""
    if case.layer_set == "ops":
        return _work_by_schema(case)
    x, out = math.prod(case.layer["x"]), math.prod(case.output_shape())
    gradient = case.direction == "gradient"
    flops, elements, index_bytes = 0, x + out, 0
    if "filter" in case.layer:
        taps = math.prod(case.layer["filter"][1:])
        flops = 2 * taps * (x if "transpose" in case.op else out) * (1 + gradient)
        elements = out + (x + math.prod(case.layer["filter"])) * (1 + gradient)
    elif case.is_norm:
        elements += x * gradient
    elif case.op.startswith("unpool"):
        elements, index_bytes = (2 * x if gradient else x + out), 4 * x
    elif "max_pool" in case.op:
        index_bytes = 4 * out
    elif case.family == "slice" and not gradient:
        elements = 2 * out
    elif "pool" in case.op and gradient and case.attrs.get("pooling_type") != "avg":
        elements += x
    return flops, elements * ELEMENT_BYTES[case.dtype] + index_bytes


def _work_by_schema(case: Case) -> tuple[int, int]:
    schema = libkernels.schema(case.op)
    shapes = [case.layer["x"], *case.layer.get("others", [])]
    sizes = {spec.name: math.prod(shape) for spec, shape in zip(schema.inputs, shapes, strict=False)}
    out, element = math.prod(case.output_shape()), ELEMENT_BYTES[case.dtype]
    moved = sum(sizes.values()) * element + out * ELEMENT_BYTES[case.attrs.get("out_dtype", case.dtype)]
    flops = 2 * out * case.layer["x"][-1] if case.op == "matmul" else 0
    if case.direction == "forward":
        return flops, moved
    read = [spec.name for spec in libkernels.schema(str(schema.gradient)).inputs if not spec.shape_only]
    return 2 * flops, moved + sum((sizes | {"out": out}).get(name, 0) for name in read) * element


class Contestant(Side):
    def __init__(self, device: str, threads: int) -> None:
        self.machine = _Gpu() if device == "gpu" else _Cpu(threads)
        self.version = f"float32 peak {self.machine.peak('float32') / 1e9:.0f} GFLOP/s"

    def bind(self, case: Case) -> Call:
        flops, moved = work(case)
        self.arithmetic_seconds = flops / self.machine.peak(case.dtype)
        return self.machine.copier(moved // 2)

    def synchronize(self) -> None:
        self.machine.synchronize()

    def remark(self) -> str:
        return repr(self.arithmetic_seconds)


class _Cpu:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.library = ctypes.CDLL(str(Path(libkernels.__path__[0]).parent / "bench_floor.so"))
        self.library.fma_peak.restype = ctypes.c_double
        avx512 = os.environ.get("KERNELS_MAX_CPU_ISA", "").upper() != "AVX2"
        self.float32_peak = max(self.library.fma_peak(threads, avx512) for _ in range(10))

    def peak(self, dtype: str) -> float:
        return self.float32_peak * {"bfloat16": 2, "float64": 0.5}.get(dtype, 1)

    def copier(self, size: int) -> Call:
        source, target = np.ones(size, np.uint8), np.ones(size, np.uint8)
        pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in (target, source)]

        def copy() -> tuple[()]:
            self.library.parallel_copy(*pointers, ctypes.c_size_t(size), self.threads)
            return ()

        return copy

    def synchronize(self) -> None:
        pass


class _Gpu:
    """The peak is that of a large matrix product in the dtype, without TF32."""

    def __init__(self) -> None:
        import torch

        self.torch = torch
        self.peaks: dict[str, float] = {}

    def peak(self, dtype: str) -> float:
        if dtype not in self.peaks:
            side = 8192
            matrix = self.torch.randn(side, side, device="cuda").to(getattr(self.torch, dtype))
            seconds = min(time_calls(lambda: matrix @ matrix, self.synchronize) for _ in range(4))
            self.peaks[dtype] = 2 * side**3 / seconds
        return self.peaks[dtype]

    def copier(self, size: int) -> Call:
        source, target = (self.torch.ones(size, dtype=self.torch.uint8, device="cuda") for _ in range(2))

        def copy() -> tuple[()]:
            target.copy_(source)
            return ()

        return copy

    def synchronize(self) -> None:
        self.torch.cuda.synchronize()
