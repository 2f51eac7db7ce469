"""Looks after the predictors of `paddle.inference`.

Their classes are patched, and not `create_predictor`, since programs import that by name.
"""

import functools
import warnings
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from paddle.inference import Config, Predictor

from .._hosts import Stats


def watch(is_enabled: Callable[[], bool], stats: Callable[[], Stats]) -> None:
    def let_it_run(method: Callable[..., Any], config: Any, *arguments: Any, **keywords: Any) -> None:
        """Paddle 3.3 raises if it moves an interpolation to oneDNN. Fused convolutions need no such pass."""
        method(config, *arguments, **keywords)
        program = Path(config.prog_file())
        if is_enabled() and program.is_file() and b'_interp"' in program.read_bytes():
            config.delete_pass("onednn_placement_pass")

    checked: weakref.WeakSet[Any] = weakref.WeakSet()

    def check_first_run(method: Callable[..., Any], predictor: Any, *arguments: Any, **keywords: Any) -> Any:
        if not is_enabled() or predictor in checked:
            return method(predictor, *arguments, **keywords)
        before = stats().ran
        results = method(predictor, *arguments, **keywords)
        checked.add(predictor)
        if stats().ran == before:
            warnings.warn(
                "libkernels computed no layer of this predictor. Call lk.paddle.enable() before creating it, "
                "and leave oneDNN's int8 and bfloat16 off. lk.paddle.stats() shows what was handed back.",
                stacklevel=3,
            )
        return results

    for name in ("__init__", "set_model", "set_prog_file"):
        _wrap(Config, name, let_it_run)
    _wrap(Predictor, "run", check_first_run)


def _wrap(kind: type, name: str, wrapper: Callable[..., Any]) -> None:
    method = getattr(kind, name)

    @functools.wraps(method)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(method, *arguments, **keywords)

    setattr(kind, name, wrapped)
