"""The bridge to PyTorch: `enable`, which puts our kernels beneath its ops, and every op with autograd.

`conv2d(x, w, strides=2)` is `call("conv2d", x, w, strides=2)`, and to torch.compile it is the custom op
`torch.ops.libkernels.conv2d`.
"""

from collections.abc import Callable
from typing import Any

from .. import _api, _functions
from . import _dispatch
from ._adapter import disable as disable
from ._adapter import enable as enable
from ._adapter import stats as stats
from ._dispatch import call as call


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_") or name not in _api.ops():
        raise AttributeError(f"libkernels.torch has no op or function {name!r}")

    def function(*inputs: Any, **keywords: Any) -> Any:
        return call(name, *inputs, **keywords)

    return globals().setdefault(name, _functions.publish(function, _dispatch.find(name).schema, __name__))


def _redefine(name: str) -> None:
    """A plugin's op has taken the name of a built-in one."""
    del globals()[name]
    _dispatch.forget(name)
    __getattr__(name)


# At once, since torch.compile cannot trace a registration. Ops of later plugins follow at their first use.
for _name in _api.ops():
    __getattr__(_name)
