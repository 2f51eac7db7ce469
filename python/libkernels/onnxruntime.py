"""Runs unchanged ONNX models on our kernels, through an execution provider for ONNX Runtime."""

import ctypes
import functools
import inspect
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import _core
from ._hosts import Row, Stats, Switch, Timeline, backend_names, check_flags, keep_freed_memory, read_stats
from ._records import UNAVAILABLE, Error

PROVIDER = "LibkernelsExecutionProvider"
_CPU = "CPUExecutionProvider"
# Azure's provider is in every build, and takes no node of an ordinary model.
_ON_THE_CPU = {_CPU, "AzureExecutionProvider"}
_Visit = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_uint64, ctypes.c_char_p, ctypes.c_double
)
_Providers = Sequence[str | tuple[str, dict[str, Any]]] | None
_switching = threading.RLock()
_enabled: dict[str, str] | None = None  # the provider's options, while new sessions get it


def library_path() -> str:
    """The provider's shared library, for ONNX Runtime's `register_execution_provider_library`."""
    path = Path(__file__).parent / "lib" / "libkernels_onnxruntime.so"
    if not path.exists():
        raise Error(
            "this build has no ONNX Runtime provider, because it did not find ONNX Runtime's headers",
            UNAVAILABLE,
        )
    return str(path)


def enable(
    *, backends: str | Sequence[str] | None = None, allow_winograd: bool = False, keep_memory: bool = False
) -> Switch:
    """Give our provider to each `InferenceSession` that is created from now on, and would run on the CPU.

    backends: their names, the most wanted first. By default those in KERNELS_BACKENDS, or else the CPU.
    allow_winograd: trades accuracy for speed.
    keep_memory: makes the process keep the memory that it frees, from then on.
    """
    check_flags(keep_memory=keep_memory)
    options = _options(backends, allow_winograd)
    with _switching:
        _wrap_sessions()
    if keep_memory:
        keep_freed_memory()
    return _switch(options)


def disable() -> Switch:
    """Leave new sessions alone again. Those that have our provider keep it."""
    return _switch(None)


def session(
    path_or_bytes: str | bytes | os.PathLike[str],
    sess_options: Any = None,
    providers: _Providers = None,
    provider_options: Sequence[dict[str, Any]] | None = None,
    *,
    backends: str | Sequence[str] | None = None,
    allow_winograd: bool = False,
    **keywords: Any,
) -> Any:
    """An `onnxruntime.InferenceSession`, with its arguments, in which we take the CPU nodes that we can."""
    import onnxruntime

    lists = _with_ours(_options(backends, allow_winograd), sess_options, providers, provider_options)
    return onnxruntime.InferenceSession(path_or_bytes, sess_options, *lists, **keywords)


def stats() -> Stats:
    """The runs of nodes that we computed, and the nodes that we left alone, since the process began."""
    return read_stats(_rows())


def _rows() -> list[Row]:
    rows = []

    def visit(
        _: object, op: bytes, reason: bytes | None, count: int, backend: bytes | None, seconds: float
    ) -> None:
        why, where = (text.decode(errors="replace") if text else None for text in (reason, backend))
        rows.append(Row(op.decode(errors="replace"), why, count, where, seconds))

    _library().kernels_onnxruntime_stats(_Visit(visit), None)
    return rows


def _timelines() -> list[Timeline]:
    numbers = (ctypes.c_double * 3)()
    _library().kernels_onnxruntime_timeline(numbers)
    return [(numbers[0], numbers[1], numbers[2])]


def _switch(options: dict[str, str] | None) -> Switch:
    global _enabled
    with _switching:
        before, _enabled = _enabled, options
    return Switch(lambda: _switch(before))


def _options(backends: str | Sequence[str] | None, allow_winograd: bool) -> dict[str, str]:
    """Check the provider's options, and register it."""
    import onnxruntime

    check_flags(allow_winograd=allow_winograd)
    options = {"allow_winograd": str(int(allow_winograd))}
    if names := backend_names(backends):
        options["backends"] = names
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 25):
        raise Error(
            f"libkernels needs ONNX Runtime 1.25 or later, and this is {onnxruntime.__version__}", UNAVAILABLE
        )
    with _switching:
        _library()
        if all(device.ep_name != PROVIDER for device in onnxruntime.get_ep_devices()):
            onnxruntime.register_execution_provider_library(PROVIDER, library_path())
    return options


def _names(providers: _Providers) -> list[str]:
    return [entry[0] if isinstance(entry, tuple) else entry for entry in providers or []]


def _with_ours(
    options: dict[str, str], settings: Any, providers: _Providers, provider_options: Any
) -> tuple[_Providers, Any]:
    """A session's lists of providers and of their options, with ours before the CPU's."""
    names = _names(providers)
    # ONNX Runtime cannot save our nodes, and options that hold providers of their own allow no list.
    if PROVIDER in names or (settings and (settings.optimized_model_filepath or settings.has_providers())):
        return providers, provider_options
    options = options | {"threads": str(max(settings.intra_op_num_threads, 0) if settings else 0)}
    # Unless the CPU's provider is named, ONNX Runtime warns of each model in which it keeps a node.
    place, count = (names.index(_CPU), 1) if _CPU in names else (len(names), 2)
    given = list(providers or [])
    given[place:place] = [PROVIDER if provider_options else (PROVIDER, options), _CPU][:count]
    if not provider_options:
        return given, None
    return given, [*provider_options[:place], *[options, {}][:count], *provider_options[place:]]


def _runs_on_the_cpu(providers: Any) -> bool:
    """ONNX Runtime passes over a provider that it lacks, and itself reports a list that is malformed."""
    import onnxruntime

    if not isinstance(providers or [], list | tuple):
        return False
    others = {
        *onnxruntime.get_available_providers(),
        *(it.ep_name for it in onnxruntime.get_ep_devices()),
    } - _ON_THE_CPU
    return all(isinstance(name, str) and name not in others for name in _names(providers))


@functools.cache
def _wrap_sessions() -> None:
    """The class is changed in place, since programs import it by name and derive from it."""
    from onnxruntime import InferenceSession

    create = InferenceSession.__init__
    signature = inspect.signature(create)

    @functools.wraps(create)
    def create_with_ours(*arguments: Any, **keywords: Any) -> None:
        call, options = signature.bind(*arguments, **keywords), _enabled
        given = call.arguments
        if options is not None and _runs_on_the_cpu(given.get("providers")):
            lists = (given.get(name) for name in ("sess_options", "providers", "provider_options"))
            given["providers"], given["provider_options"] = _with_ours(options, *lists)
        create(*call.args, **call.kwargs)

    InferenceSession.__init__ = create_with_ours


@functools.cache
def _library() -> ctypes.CDLL:
    """The provider, set to use this package's runtime and plugins."""
    library = ctypes.CDLL(library_path())
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    runtime = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(_core.runtime(), None)
    library.kernels_onnxruntime_use_runtime(ctypes.c_void_p(runtime))
    return library
