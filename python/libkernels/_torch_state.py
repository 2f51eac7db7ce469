"""What calls need to know about the memory of PyTorch's tensors. Imported only after PyTorch is."""

from typing import Any

import torch
from torch._subclasses import FakeTensor

from ._records import OutOfMemoryError

_C = torch._C


class DeviceOutOfMemoryError(OutOfMemoryError, torch.OutOfMemoryError):
    """Also PyTorch's error, which programs catch to retry with a smaller batch."""


def has_memory(tensor: Any) -> bool:
    """False for meta, fake, functional, sparse and wrapper tensors, and for those whose storage was freed."""
    if not _C._has_storage(tensor) or tensor.is_meta or isinstance(tensor, FakeTensor):
        return False
    # A view adds its offset to the storage's address even when that is null.
    return tensor.data_ptr() != tensor.storage_offset() * tensor.itemsize or 0 in tensor.shape


def is_traced() -> bool:
    """Whether a tracer or a dispatch mode is recording this thread's ops, and would miss a direct call."""
    if _C._len_torch_dispatch_stack():
        return not _C._dispatch_tls_is_dispatch_key_excluded(_C.DispatchKey.Python)
    # Tracing before dispatch always comes with a function mode, which is quicker to ask about.
    return _C._is_tracing() or (
        _C._is_torch_function_mode_enabled()
        and _C._dispatch_tls_is_dispatch_key_included(_C.DispatchKey.PreDispatch)
    )
