"""Enables our kernels in each framework as a program imports it."""

import importlib.abc
import importlib.util
import multiprocessing
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from ._records import Error

HOSTS = {"torch": "PyTorch", "paddle": "Paddle", "onnxruntime": "ONNX Runtime"}
# PyTorch imports this module only for a program that compiles, since that takes seconds.
_COMPILERS = "torch._dynamo.backends.registry"


def _is_framework(spec: ModuleSpec | None) -> bool:
    """A program may have a module of its own under a framework's name."""
    folders = (spec and spec.origin and spec.submodule_search_locations) or []
    return any(Path(folder, part).is_dir() for folder in folders for part in ("autograd", "capi"))


class Enabler(importlib.abc.MetaPathFinder):
    def __init__(self, allow_winograd: bool, cuda: bool, keep_memory: bool) -> None:
        self.allow_winograd, self.cuda, self.keep_memory = allow_winograd, cuda, keep_memory
        self.enabled: dict[str, Any] = {}  # the adapter of each host
        self._searching: set[str] = set()

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        # Every process that multiprocessing starts gets a copy of this; one that it spawns unpickles it.
        multiprocessing.current_process()._config["libkernels"] = self  # type: ignore[attr-defined]
        for host in HOSTS.keys() & sys.modules.keys():
            if _is_framework(sys.modules[host].__spec__):
                self._enable(host)

    def __reduce__(self) -> tuple[Any, ...]:
        return installed, (self.allow_winograd, self.cuda, self.keep_memory)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in (*HOSTS, _COMPILERS) or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec is not None and (name == _COMPILERS or _is_framework(spec)):
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_enable(module: ModuleType) -> None:
                del loader.exec_module
                execute(module)
                if name != _COMPILERS:
                    self._enable(name)
                elif hasattr(module, "set_default_backend"):  # since PyTorch 2.16
                    module.set_default_backend("libkernels")

            loader.exec_module = execute_and_enable
        return spec

    def _enable(self, host: str) -> None:
        is_onnx = host == "onnxruntime"
        adapter = importlib.import_module(f"{__package__}.{host}{'' if is_onnx else '._adapter'}")
        own = {"cuda": self.cuda} if host == "torch" else {}
        try:
            adapter.enable(allow_winograd=self.allow_winograd, keep_memory=self.keep_memory, **own)
        except Error as error:
            # Many packages import ONNX Runtime in passing, and its age should not stop their programs.
            if not is_onnx or error.status != "unavailable":
                raise
            print(f"libkernels leaves ONNX Runtime alone: {error}", file=sys.stderr)
        else:
            self.enabled[host] = adapter


def installed(allow_winograd: bool, cuda: bool, keep_memory: bool) -> Enabler:
    enabler = Enabler(allow_winograd, cuda, keep_memory)
    enabler.install()
    return enabler
