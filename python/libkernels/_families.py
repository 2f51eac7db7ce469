"""What each array library needs beyond DLPack. The extension asks once per type; no library is imported."""

import ctypes
import functools
import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._records import OutOfMemoryError, Spec

DESCRIBE, READ, WRITE, KEEP = range(4)
Extents = tuple[int, ...]
# NumPy and PyTorch report some failed allocations as a plain ValueError or RuntimeError.
_TOO_LARGE = re.compile("can't allocate memory|too big|Maximum allowed dimension|overflow")


def _allocation_error(cause: BaseException, op: str, tensor: str) -> BaseException:
    if isinstance(cause, MemoryError) or _TOO_LARGE.search(str(cause)):
        return OutOfMemoryError(f"{op}: cannot allocate {tensor}: {cause}")
    return cause


@dataclass(frozen=True)
class Family:
    is_spec: bool = False
    host_only: bool = False
    # (array, use): the array to export, or None if `track` must make the call. It raises to refuse.
    admit: Callable[[Any, int], Any] | None = None
    # (array): if DLPack lacks its dtype, its bits as another array and the dtype's name; otherwise None.
    reinterpret: Callable[[Any], tuple[Any, str] | None] | None = None
    # (like, shape, strides, dtype): a new array. None stands for row-major, and for the dtype of `like`.
    empty: Callable[[Any, Extents, Extents | None, str | None], Any] | None = None
    # (shape, strides, dtype): a quicker `empty` for host memory. `dtype_of` gives its dtype from our name.
    host_empty: Callable[[Extents, Extents, Any], Any] | None = None
    dtype_of: Callable[[str], Any] | None = None
    # Without `empty`: turns an Array into one of this family.
    wrap: Callable[[Any], Any] | None = None
    # (array), after a call has written to it.
    written: Callable[[Any], None] | None = None
    # (op): a function that makes the call where the library records it, for a gradient or a trace.
    track: Callable[[str], Callable[..., Any]] | None = None
    # (cause, op, tensor's name): what to raise when `empty` or `host_empty` has raised `cause`.
    allocation_error: Callable[[BaseException, str, str], BaseException] = _allocation_error


def family_of(kind: type) -> Family:
    if issubclass(kind, Spec):
        return Family(is_spec=True)
    if issubclass(kind, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise TypeError("its mask would be ignored; pass what its filled() gives")
    for library, base, make in (
        ("numpy", "ndarray", _numpy),
        ("torch", "Tensor", _torch),
        ("paddle", "Tensor", _paddle),
    ):
        module = sys.modules.get(library)
        if module and issubclass(kind, getattr(module, base, ())):
            return make(module)
    if not hasattr(kind, "__dlpack__"):
        raise TypeError("it has no __dlpack__; pass an array, such as numpy.asarray gives")
    return _other(kind)


def _numpy(numpy: Any) -> Family:
    def reinterpret(array: Any) -> tuple[Any, str] | None:
        if array.dtype.type.__name__ == "bfloat16" and array.dtype.isnative:
            return array.view(numpy.uint16), "bfloat16"
        return None

    def empty(like: Any, shape: Extents, strides: Extents | None, dtype: Any) -> Any:
        size = math.prod(shape)
        if size < 4096 and strides is None:
            return numpy.empty(shape, dtype or like.dtype)
        # NumPy aligns to 16 bytes, where every other vector store would straddle two cache lines.
        dtype = numpy.dtype(dtype or like.dtype)
        memory = numpy.empty(size * dtype.itemsize + 64, numpy.uint8)
        byte_strides = [stride * dtype.itemsize for stride in strides] if strides and size else None
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        return numpy.ndarray(shape, dtype, memory, -address % 64, byte_strides)

    return Family(host_only=True, reinterpret=reinterpret, empty=empty)


def _torch(torch: Any) -> Family:
    from ._torch_state import DeviceOutOfMemoryError, has_memory, is_traced

    forward_ad = torch.autograd.forward_ad

    def admit(tensor: Any, use: int) -> Any:
        if use and not has_memory(tensor):
            raise ValueError(
                "it has no dense storage: it is a meta, fake, functional, sparse or wrapper tensor, or its "
                "storage was freed. To trace an op, call the function of libkernels.torch"
            )
        if use == KEEP:
            tensor = tensor.detach()  # holds the storage even if the caller's tensor is given another
        elif use and ((tensor.requires_grad and torch.is_grad_enabled()) or is_traced()):
            if use == READ:
                return None
            if is_traced():
                raise ValueError("a tracer or a dispatch mode is active, and would miss the write")
            raise ValueError("it requires a gradient, so it is written only under torch.no_grad()")
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
            raise ValueError("it has a forward-mode tangent, which the result would lack")
        # These two bits stand for arithmetic that PyTorch has put off, and DLPack cannot carry them.
        if tensor.is_neg() or (tensor.dtype.is_complex and tensor.is_conj()):
            if use in (WRITE, KEEP):
                raise ValueError("it is a lazily conjugated or negated view")
            return tensor.resolve_conj().resolve_neg()
        return tensor

    def empty(like: Any, shape: Extents, strides: Extents | None, dtype: str | None) -> Any:
        options = {"dtype": getattr(torch, dtype)} if dtype else {}
        if strides is None:
            return like.new_empty(shape, **options)
        return like.new_empty_strided(shape, strides, **options)

    def track(op: str) -> Callable[..., Any]:
        from .torch import _dispatch

        return functools.partial(_dispatch.track, op)

    def allocation_error(cause: BaseException, op: str, tensor: str) -> BaseException:
        if isinstance(cause, torch.OutOfMemoryError):
            return DeviceOutOfMemoryError(f"{op}: cannot allocate {tensor}: {cause}")
        return _allocation_error(cause, op, tensor)

    return Family(
        admit=admit,
        empty=empty,
        # What torch.compile's own code allocates with. The public ways cost as much as a tiny pooling call.
        host_empty=getattr(torch._C._dynamo.guards, "_empty_strided_cpu", None),
        dtype_of=functools.partial(getattr, torch),
        written=torch.autograd.graph.increment_version,
        track=track,
        allocation_error=allocation_error,
    )


def _paddle(paddle: Any) -> Family:
    def admit(tensor: Any, use: int) -> Any:
        if use in (READ, WRITE) and not tensor.stop_gradient and paddle.is_grad_enabled():
            raise ValueError(
                "it requires a gradient, which is not recorded; detach it or use paddle.no_grad()"
            )
        return tensor

    return Family(admit=admit, wrap=paddle.from_dlpack, written=lambda tensor: tensor._bump_inplace_version())


def _other(kind: type) -> Family:
    """Results go through the library's `from_dlpack`; without one they stay `Array`s."""
    top = kind.__module__.partition(".")[0]
    namespace = sys.modules.get("jax.numpy" if top in ("jax", "jaxlib") else top)
    return Family(wrap=None if top == "__main__" else getattr(namespace, "from_dlpack", None))
