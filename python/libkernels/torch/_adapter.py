"""Switches the kernels of adapters/pytorch/, which sit beneath PyTorch's dispatcher, on and off."""

import functools
import os
import re
import threading
import warnings
from typing import NamedTuple

import torch

from .. import _core, _pytorch
from .._hosts import Row, Stats, Switch, Timeline, check_flags, keep_freed_memory, read_stats
from .._records import UNAVAILABLE, Error
from . import _tally

# The letters of adapters/pytorch/arguments.hpp, for the types of a schema.
_KINDS = {
    "Tensor": "T",
    "List[int]": "L",
    "List[bool]": "M",
    "int": "I",
    "bool": "B",
    "float": "F",
    "str": "S",
}
_KINDS |= {f"Optional[{name}]": letter.lower() for name, letter in _KINDS.items()}


class Switches(NamedTuple):
    cpu: bool = False
    cuda: bool = False
    allow_winograd: bool = False


_switches = Switches()
_replaced: set[tuple[str, str]] = set()
_switching = threading.RLock()


def enable(*, allow_winograd: bool = False, cuda: bool = False, keep_memory: bool = False) -> Switch:
    """Run this process's layers on our kernels, in all threads.

    A call for which we would not give PyTorch's answer goes to PyTorch's kernel; see `stats`.
    `allow_winograd` trades accuracy for speed, and `cuda` sends CUDA tensors to us too.
    `keep_memory` makes the process keep the memory that it frees, from then on.
    """
    check_flags(allow_winograd=allow_winograd, cuda=cuda, keep_memory=keep_memory)
    if cuda and (reason := _cuda_obstacle()):
        raise Error(f"enable(cuda=True): {reason}", UNAVAILABLE)
    switch = _switch(Switches(True, bool(cuda), bool(allow_winograd)))
    if keep_memory:
        keep_freed_memory()
    return switch


def disable() -> Switch:
    """Give every call to PyTorch's kernels again."""
    return _switch(Switches())


def stats() -> Stats:
    """Count the calls that we computed and those that we handed back, since the process began."""
    return read_stats(_rows())


def _rows() -> list[Row]:
    return [*map(Row._make, _pytorch.counts()), *_tally.rows()]


def _timelines() -> list[Timeline]:
    return [_pytorch.timeline(), *_tally.timelines()]


def allows_winograd() -> bool:
    return _switches.allow_winograd


def _cuda_obstacle() -> str | None:
    """Why CUDA tensors cannot come to us."""
    if not torch.version.cuda:
        return "this PyTorch was built without CUDA"
    try:
        _core.probe("gpu")
    except Error as refusal:
        return str(refusal)
    return None


def _switch(wanted: Switches) -> Switch:
    global _switches
    with _switching:
        for key, is_wanted in (("CPU", wanted.cpu), ("CUDA", wanted.cuda)):
            if is_wanted:
                _register(key)
        before, _switches = _switches, wanted
        _pytorch.set_switches(*wanted)
    return Switch(lambda: _switch(before))


@functools.cache
def load() -> list[tuple[str, list[str]]]:
    """Return the overloads that we take, with their keys, once each has the arguments that we expect."""
    if torch.torch_version.TorchVersion(torch.__version__) < "2.10.0a0":
        raise Error(f"libkernels needs PyTorch 2.10 or later, and this is {torch.__version__}", UNAVAILABLE)
    onednn_dtypes = []
    if torch.backends.mkldnn.is_available():
        onednn_dtypes = ["float32"]
        onednn_dtypes += ["bfloat16"] * torch.ops.mkldnn._is_mkldnn_bf16_supported()
        onednn_dtypes += ["float16"] * torch.ops.mkldnn._is_mkldnn_fp16_supported()
    ops = _pytorch.load(os.fsencode(torch._C.__file__), _core.runtime(), onednn_dtypes)
    for name, signature, _ in ops:
        op, _, form = name.partition(".")
        schema = getattr(getattr(torch.ops.aten, op), form or "default")._schema
        if "".join(_kind_of(argument) for argument in schema.arguments) != signature:
            raise Error(f"PyTorch {torch.__version__} has changed {schema}; upgrade libkernels", UNAVAILABLE)
    _spend_override_warning()
    return [(name, keys) for name, _, keys in ops]


def _kind_of(argument: torch.Argument) -> str:
    return (
        "W" if argument.alias_info and argument.alias_info.is_write else _KINDS.get(str(argument.type), "?")
    )


def _register(key: str) -> None:
    """Replace PyTorch's own kernels for this key. One that the program has registered stays in effect."""
    for index, (name, keys) in enumerate(load()):
        if key not in keys or (name, key) in _replaced:
            continue
        # PyTorch registers the functions of at::cpu in RegisterCPU.cpp, and so on for its other namespaces.
        table = torch._C._dispatch_dump_table(f"aten::{name}")
        builtin = re.search(
            rf"^{key}: registered at .*/ATen/Register([A-Za-z]+)\w*\.cpp:", table, re.MULTILINE
        )
        if not builtin:
            continue
        _replaced.add((name, key))
        if not _pytorch.register_kernel(index, key == "CUDA", builtin[1].lower()):
            message = (
                f"PyTorch {torch.__version__} exports no kernel for {name}, so libkernels leaves it alone"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=4)


def _spend_override_warning() -> None:
    """PyTorch warns once that a kernel was overridden. From C++ that goes to stderr, past every filter."""
    with (
        warnings.catch_warnings(),
        torch.library._scoped_library("libkernels_scratch", "FRAGMENT") as library,
    ):
        warnings.simplefilter("ignore")
        library.define("twice() -> ()")
        for _ in range(2):
            library.impl("twice", lambda: None, "CPU", allow_override=True)
