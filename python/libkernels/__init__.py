"""The operators of convolutional networks, from convolution to softmax, for any DLPack array.

Every op is a function of this package: `conv2d(x, w, strides=2)` is `call("conv2d", x, w, strides=2)`.
The modules `torch`, `paddle` and `onnxruntime` put the kernels beneath those hosts, and load at first use.
"""

import importlib
from typing import Any

from . import _core, _functions, _plugins
from ._api import cache_info as cache_info
from ._api import describe as describe
from ._api import explain as explain
from ._api import get_cmake_dir as get_cmake_dir
from ._api import get_include as get_include
from ._api import infer as infer
from ._api import infer_axes as infer_axes
from ._api import kernels as kernels
from ._api import load_plugin as load_plugin
from ._api import ops as ops
from ._api import passes as passes
from ._api import plugins as plugins
from ._api import prepare as prepare
from ._api import schema as schema
from ._api import seed as seed
from ._core import Array as Array
from ._core import Plan as Plan
from ._core import backends as backends
from ._core import call as call
from ._core import copy as copy
from ._core import device as device
from ._core import dtypes as dtypes
from ._core import empty as empty
from ._core import probe as probe
from ._core import set_cache_limit as set_cache_limit
from ._core import set_threads as set_threads
from ._graph import Graph as Graph
from ._graph import Model as Model
from ._graph import Report as Report
from ._graph import Value as Value
from ._hosts import Stats as Stats
from ._records import Error as Error
from ._records import Explanation as Explanation
from ._records import Schema as Schema
from ._records import Spec as Spec

__version__: str = _core.version


def __getattr__(name: str) -> Any:
    if name in ("torch", "paddle", "onnxruntime"):
        return importlib.import_module(f".{name}", __name__)
    if name.startswith("_") or name not in ops():
        raise AttributeError(f"libkernels has no op or function {name!r}; libkernels.ops() lists the ops")
    return globals().setdefault(name, _core.function_of(name, _functions.builtin_docstring(schema(name))))


def __dir__() -> list[str]:
    return sorted({*globals(), *ops()})


_plugins.load_installed()
