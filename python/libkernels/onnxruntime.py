"""Runs unchanged ONNX models on our kernels, through an execution provider for ONNX Runtime."""

import ctypes
import functools
import os
import threading
from pathlib import Path
from typing import Any

from . import _core
from ._hosts import Stats, check_flags, read_stats
from ._records import Error

PROVIDER = "LibkernelsExecutionProvider"
_Visit = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_uint64)
_registering = threading.Lock()


def library_path() -> str:
    """The provider's shared library, for ONNX Runtime's `register_execution_provider_library`."""
    path = Path(__file__).parent / "lib" / "libkernels_onnxruntime.so"
    if not path.exists():
        raise Error("this build has no ONNX Runtime provider, because it did not find ONNX Runtime's headers")
    return str(path)


def session(
    model: str | bytes | os.PathLike[str], sess_options: Any = None, allow_winograd: bool = False
) -> Any:
    """An `onnxruntime.InferenceSession` in which we take the nodes that we can, and it the rest."""
    import onnxruntime

    check_flags(allow_winograd=allow_winograd)
    with _registering:
        _register(onnxruntime)
    threads = 0 if sess_options is None else sess_options.intra_op_num_threads
    options = {"threads": str(max(threads, 0)), "allow_winograd": str(int(allow_winograd))}
    providers = [(PROVIDER, options), "CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model, sess_options, providers=providers)


def stats() -> Stats:
    """The runs of nodes that we computed, and the nodes that we left alone, since the process began."""
    rows: list[tuple[str, str | None, int]] = []

    def visit(_: object, op: bytes, reason: bytes | None, count: int) -> None:
        rows.append((op.decode(), None if reason is None else reason.decode(errors="replace"), count))

    _library().kernels_onnxruntime_stats(_Visit(visit), None)
    return read_stats(rows)


@functools.cache
def _library() -> ctypes.CDLL:
    """The provider, set to use this package's runtime and plugins."""
    library = ctypes.CDLL(library_path())
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    runtime = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(_core.runtime(), None)
    library.kernels_onnxruntime_use_runtime(ctypes.c_void_p(runtime))
    return library


def _register(onnxruntime: Any) -> None:
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 25):
        raise Error(f"session needs ONNX Runtime 1.25 or later, and this is {onnxruntime.__version__}")
    _library()
    if all(device.ep_name != PROVIDER for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(PROVIDER, library_path())
