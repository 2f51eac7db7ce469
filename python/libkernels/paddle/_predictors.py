"""Keeps the predictors of `paddle.inference` on our kernels, and warns of those that miss them.

A predictor with oneDNN on, which is the default, has other kernels and layouts. The classes are patched, and not
`create_predictor`, since programs import that by name.
"""

import functools
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from paddle.inference import Config, Predictor

from .._hosts import Stats


def watch(is_enabled: Callable[[], bool], stats: Callable[[], Stats]) -> None:
    def keep_onednn_off(method: Callable[..., Any], config: Any, *arguments: Any, **keywords: Any) -> None:
        method(config, *arguments, **keywords)
        if is_enabled():
            config.disable_onednn()

    checked: weakref.WeakSet[Any] = weakref.WeakSet()

    def check_first_run(method: Callable[..., Any], predictor: Any, *arguments: Any, **keywords: Any) -> Any:
        if not is_enabled() or predictor in checked:
            return method(predictor, *arguments, **keywords)
        before = stats()
        results = method(predictor, *arguments, **keywords)
        checked.add(predictor)
        if advice := _advice(before, stats()):
            warnings.warn(f"libkernels: {advice}", stacklevel=3)
        return results

    for name in ("__init__", "enable_onednn", "enable_mkldnn"):
        _wrap(Config, name, keep_onednn_off)
    _wrap(Predictor, "run", check_first_run)


def _wrap(kind: type, name: str, wrapper: Callable[..., Any]) -> None:
    method = getattr(kind, name)

    @functools.wraps(method)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(method, *arguments, **keywords)

    setattr(kind, name, wrapped)


def _advice(before: Stats, after: Stats) -> str | None:
    if any("oneDNN" in key[1] and calls != before.declined.get(key) for key, calls in after.declined.items()):
        return "this predictor's convolutions run on oneDNN. Call config.disable_onednn() before creating it."
    if before == after:
        return "no layer of this predictor came to us. Call lk.paddle.enable() before creating its Config."
    return None
