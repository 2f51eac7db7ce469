"""Looks after the predictors of `paddle.inference`.

Their classes are patched, and not `create_predictor`, since programs import that by name.
"""

import functools
import math
import re
import warnings
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from paddle.inference import Config, Predictor

from .. import _paddle
from .._hosts import Stats


def watch(is_enabled: Callable[[], bool], stats: Callable[[], Stats]) -> None:
    def let_it_run(config: Any, program: bytes) -> None:
        """Paddle 3.3 raises if it moves an interpolation to oneDNN. Fused convolutions need no such pass."""
        if re.search(rb'_interp("|_v2)', program):
            config.delete_pass("onednn_placement_pass")

    def set_file(method: Callable[..., Any], config: Any, *arguments: Any, **keywords: Any) -> None:
        method(config, *arguments, **keywords)
        if is_enabled() and not config.model_from_memory() and Path(config.prog_file()).is_file():
            let_it_run(config, Path(config.prog_file()).read_bytes())

    def set_buffer(method: Callable[..., Any], config: Any, program: bytes | str, *arguments: Any) -> None:
        method(config, program, *arguments)
        if is_enabled():
            let_it_run(config, program.encode() if isinstance(program, str) else bytes(program))

    inputs: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()

    def run(method: Callable[..., Any], predictor: Any, *arguments: Any, **keywords: Any) -> Any:
        if not is_enabled():
            return method(predictor, *arguments, **keywords)
        first = None
        if predictor not in inputs:
            inputs[predictor] = predictor.get_input_names()
            weakref.finalize(predictor, _paddle.free_unused_filters).atexit = False
            first = stats(), _has_run(predictor)
        _paddle.set_predictor_inputs(inputs[predictor])
        try:
            results = method(predictor, *arguments, **keywords)
        finally:
            _paddle.set_predictor_inputs(None)
        if first:
            _warn_if_it_missed_us(*first, stats())
        return results

    for name in ("__init__", "set_model", "set_prog_file"):
        _wrap(Config, name, set_file)
    _wrap(Config, "set_model_buffer", set_buffer)
    for name in ("run", "zero_copy_run"):
        if hasattr(Predictor, name):
            _wrap(Predictor, name, run)


def _has_run(predictor: Any) -> bool:
    """Before the first run, an output has no variable, or one without elements."""
    try:
        return any(
            math.prod(predictor.get_output_handle(name).shape()) > 0 for name in predictor.get_output_names()
        )
    except (RuntimeError, ValueError):
        return False


def _warn_if_it_missed_us(before: Stats, had_run: bool, after: Stats) -> None:
    def declined_layers(stats: Stats) -> int:
        return sum(calls for (_, reason), calls in stats.declined.items() if reason != "too small to gain")

    if after.ran == before.ran and (had_run or declined_layers(after) > declined_layers(before)):
        warnings.warn(
            "libkernels computed no layer of this predictor. Call lk.paddle.enable() before its first run. "
            "lk.paddle.stats() shows what was handed back.",
            stacklevel=4,
        )


def _wrap(kind: type, name: str, wrapper: Callable[..., Any]) -> None:
    method = getattr(kind, name)

    @functools.wraps(method)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(method, *arguments, **keywords)

    setattr(kind, name, wrapped)
