"""Runs unchanged ONNX models on our kernels, through an execution provider for ONNX Runtime."""

import ctypes
import functools
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import _core
from ._hosts import Stats, check_flags, read_stats
from ._records import Error

PROVIDER = "LibkernelsExecutionProvider"
_CPU = "CPUExecutionProvider"
_Visit = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_uint64)
_registering = threading.Lock()


def library_path() -> str:
    """The provider's shared library, for ONNX Runtime's `register_execution_provider_library`."""
    path = Path(__file__).parent / "lib" / "libkernels_onnxruntime.so"
    if not path.exists():
        raise Error("this build has no ONNX Runtime provider, because it did not find ONNX Runtime's headers")
    return str(path)


def session(
    path_or_bytes: str | bytes | os.PathLike[str],
    sess_options: Any = None,
    providers: Sequence[str | tuple[str, dict[str, Any]]] | None = None,
    provider_options: Sequence[dict[str, Any]] | None = None,
    *,
    allow_winograd: bool = False,
    **keywords: Any,
) -> Any:
    """An `onnxruntime.InferenceSession`, with its arguments, in which we take the CPU nodes that we can."""
    import onnxruntime

    check_flags(allow_winograd=allow_winograd)
    with _registering:
        _register(onnxruntime)
    settings = sess_options or onnxruntime.SessionOptions()
    # ONNX Runtime cannot save our nodes, and options that hold providers of their own allow no list.
    if not (settings.optimized_model_filepath or settings.has_providers()):
        ours = {
            "threads": str(max(settings.intra_op_num_threads, 0)),
            "allow_winograd": str(int(allow_winograd)),
        }
        names = [entry[0] if isinstance(entry, tuple) else entry for entry in providers or []]
        place = names.index(_CPU) if _CPU in names else len(names)
        providers = list(providers or [])
        providers.insert(place, PROVIDER if provider_options else (PROVIDER, ours))
        if provider_options:
            provider_options = [*provider_options[:place], ours, *provider_options[place:]]
    return onnxruntime.InferenceSession(
        path_or_bytes, sess_options, providers, provider_options or None, **keywords
    )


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
