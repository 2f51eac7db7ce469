"""The package's functions, other than those of single ops."""

import operator
import os
import sys
from pathlib import Path
from typing import Any

from . import _core, _functions, _plugins, _records
from ._records import AxisRule, CacheInfo, Error, Explanation, Kernel, Plugin, Schema, Spec


def prepare(op: str, /, *inputs: Any, **keywords: Any) -> _core.Plan:
    """Plan a call for arrays or `Spec`s like these. Takes what `call` does, and `constant_filter`."""
    return _core.prepare(op, *inputs, **keywords)


def infer(op: str, /, *inputs: Any, **keywords: Any) -> dict[str, Spec]:
    """Check a call and describe its outputs, by name. Needs neither data nor a backend."""
    return {name: Spec(*fields) for name, fields in _core.infer(op, *inputs, **keywords).items()}


def infer_axes(op: str, /, *inputs: Any, **keywords: Any) -> dict[str, list[AxisRule]]:
    """Check a call as `infer` does, and say how each axis of each output follows from the inputs."""
    rules: dict[str, list[AxisRule]] = {name: [] for name in infer(op, *inputs, **keywords)}
    for name, *fields in _core.infer_axes(op, *inputs, **keywords):
        rules[name].append(AxisRule(*fields))
    return rules


def explain(op: str, /, *inputs: Any, **keywords: Any) -> Explanation:
    """Show which kernels a call would run, and why the others would not."""
    return _records.read_explanation(*_core.explain(op, *inputs, **keywords))


def ops() -> list[str]:
    """Return the names of the public ops, those of plugins included."""
    return [name for name, is_pass in _core.ops() if not is_pass]


def passes() -> list[str]:
    """Return the names of the passes that ops are lowered to. They can be called like any op."""
    return [name for name, is_pass in _core.ops() if is_pass]


def schema(op: str) -> Schema:
    """Return an op's inputs, outputs and attributes."""
    return _records.read_schema(*_core.schema(op))


def describe(op: str) -> str:
    """Return an op's schema as text."""
    return f"{op}: {_functions.docstring(schema(op))}"


def kernels(op: str | None = None) -> list[Kernel]:
    """Return the registrations that can serve an op, or all of them."""
    return [Kernel(*fields) for fields in _core.kernels(op)]


def plugins() -> list[Plugin]:
    """Return every plugin found; a refused one has its reason."""
    return [Plugin(*fields) for fields in _core.plugins()] + _plugins.broken


def get_include() -> str:
    """Return the folder of the headers that a plugin is compiled with."""
    return str(Path(__file__).with_name("include"))


def get_cmake_dir() -> str:
    """Return the folder that CMake needs as `kernels_DIR`, for `find_package(kernels)`."""
    return str(Path(__file__).with_name("lib") / "cmake" / "kernels")


def load_plugin(path: str | bytes | os.PathLike[Any]) -> None:
    """Load a plugin, all of it or none. Its ops become functions of this package."""
    if not isinstance(path, str | bytes | os.PathLike) or b"\0" in os.fsencode(path):
        raise Error(f"load_plugin: {path!r} is not a path")
    built_in = [name for name in ops() if schema(name).family]
    _core.load_plugin(os.fsencode(path))
    # The plugin may have taken the name of a built-in op, whose function is then out of date.
    for name in built_in:
        if not schema(name).family:
            vars(sys.modules["libkernels"]).pop(name, None)
            if bridge := sys.modules.get("libkernels.torch"):
                bridge._redefine(name)


def seed(value: int) -> None:
    """Seed the generator that fractional pooling draws from when `random_u` is 0."""
    if not hasattr(value, "__index__"):
        raise Error(f"the seed must be an integer, not {value!r}")
    _core.seed(operator.index(value) % 2**64)


def cache_info() -> CacheInfo:
    """Describe the cache of plans that calls by name go through."""
    return CacheInfo(*_core.cache_info())
