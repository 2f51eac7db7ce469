import functools
from typing import Any

import libkernels as lk
import numpy as np

from ..cases import Case
from . import GPU_ARITHMETIC, Call, Side, Unsupported


class Contestant(Side):
    """Calls by name, as a user would: NumPy arrays on the CPU, and PyTorch tensors on the GPU."""

    backend: str | None = None
    options: dict[str, Any] = {}

    def __init__(self, device: str, threads: int) -> None:
        self.on_gpu = device == "gpu" and self.backend is None
        self.version = f"libkernels {lk.__version__}"
        lk.set_threads(threads)

    def bind(self, case: Case) -> Call:
        try:
            return self._bind(case)
        except lk.Error as error:
            raise Unsupported(str(error)) from None

    def _bind(self, case: Case) -> Call:
        op, options = case.op, case.attrs | self.options | {"backend": self.backend}
        if self.on_gpu:
            options |= GPU_ARITHMETIC
        inputs = [self._tensor(array, case) for array in case.inputs()]
        if op == "batch_norm":
            inputs[1:1] = [None, None]  # the running statistics
        self.compared = 1 if case.is_norm and case.direction == "forward" else None
        if case.direction == "gradient":
            schema = lk.schema(op)
            known = dict(zip((spec.name for spec in schema.inputs), inputs, strict=False))
            known |= zip(lk.infer(op, *inputs, **case.attrs), _run(op, inputs, options), strict=True)
            out = schema.outputs[0].name
            known[f"{out}_grad"] = self._tensor(case.out_grad(known[out].shape), case)
            op = str(schema.gradient)
            inputs = [known.get(spec.name) for spec in lk.schema(op).inputs]
        is_constant = case.layer.get("constant", False)
        self.plan = lk.prepare(op, *inputs, **options, constant_filter=is_constant)
        if is_constant:
            return lambda: (self.plan(*inputs),)
        return functools.partial(_run, op, inputs, options)

    def _tensor(self, array: Any, case: Case) -> Any:
        if self.on_gpu:
            from .torch import to_tensor

            return to_tensor(array, case, "cuda")
        if case.dtype == "bfloat16":
            import ml_dtypes  # noqa: F401 (gives NumPy the dtype)
        if array.dtype.kind == "f":
            array = array.astype(case.dtype)
        axis = -1 if case.channels_last and array.ndim > 3 else min(1, array.ndim - 1)
        channels = min(1, array.ndim - 1)
        return np.moveaxis(_aligned(np.moveaxis(array, channels, axis)), axis, channels)

    def to_numpy(self, tensor: Any, case: Case) -> Any:
        return tensor

    def digest(self, tensor: Any, case: Case) -> list[float]:
        if not self.on_gpu:
            return super().digest(tensor, case)
        from .torch import digest_in_place

        return digest_in_place(tensor)

    def synchronize(self) -> None:
        if self.on_gpu:
            import torch

            torch.cuda.synchronize()

    def remark(self) -> str:
        return self.plan.summary


def _run(op: str, inputs: list[Any], options: dict[str, Any]) -> tuple[Any, ...]:
    results = lk.call(op, *inputs, **options)
    return results if isinstance(results, tuple) else (results,)


def _aligned(array: Any) -> Any:
    """A row-major copy on a 64-byte boundary, where the peers' allocators put their tensors."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
