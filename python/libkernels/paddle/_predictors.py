"""Looks after the predictors of `paddle.inference`.

Their classes are patched, and not `create_predictor`, since programs import that by name.
"""

import functools
import re
import warnings
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from paddle.inference import Config, Predictor

from .. import _paddle
from .._hosts import Stats

PASS = "libkernels_pass"
# After these Paddle writes the program to a file, where our partitions would mean nothing,
# or computes in fewer bits.
_WITHOUT_US = (
    "enable_save_optim_model",
    "enable_mkldnn_bfloat16",
    "enable_onednn_bfloat16",
    "enable_mkldnn_int8",
    "enable_onednn_int8",
)


def watch(is_enabled: Callable[[], bool], stats: Callable[[], Stats]) -> None:
    set_passes = Config.enable_custom_passes
    own_passes: weakref.WeakKeyDictionary[Any, tuple[list[str], bool]] = weakref.WeakKeyDictionary()
    left_alone: weakref.WeakSet[Any] = weakref.WeakSet()

    def add_our_pass(config: Any) -> None:
        """The pass does nothing for a predictor that is created while we are disabled."""
        passes, alone = own_passes.get(config, ([], False))
        set_passes(config, [*passes, *([] if config in left_alone else [PASS])], alone)

    def create(method: Callable[..., Any], config: Any, *arguments: Any, **keywords: Any) -> None:
        set_file(method, config, *arguments, **keywords)
        if not arguments or not isinstance(arguments[0], Config):
            add_our_pass(config)

    def keep_passes(
        _: object, config: Any, passes: Sequence[str] = (), custom_pass_only: bool = False
    ) -> None:
        own_passes[config] = list(passes), custom_pass_only
        add_our_pass(config)

    def withdraw(method: Callable[..., Any], config: Any, *arguments: Any, **keywords: Any) -> None:
        method(config, *arguments, **keywords)
        if [*arguments, *keywords.values()] != [False]:
            left_alone.add(config)
            add_our_pass(config)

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

    watched: weakref.WeakSet[Any] = weakref.WeakSet()

    def run(method: Callable[..., Any], predictor: Any, *arguments: Any, **keywords: Any) -> Any:
        if not is_enabled() or predictor in watched:
            return method(predictor, *arguments, **keywords)
        watched.add(predictor)
        before = stats().ran
        results = method(predictor, *arguments, **keywords)
        if stats().ran == before and not _paddle.has_seen_a_program():
            warnings.warn(
                "libkernels computed no layer of this predictor. "
                "Call lk.paddle.enable() before its Config is made.",
                stacklevel=3,
            )
        return results

    _wrap(Config, "__init__", create)
    for name in ("set_model", "set_prog_file"):
        _wrap(Config, name, set_file)
    _wrap(Config, "enable_custom_passes", keep_passes)
    for name in _WITHOUT_US:
        if hasattr(Config, name):
            _wrap(Config, name, withdraw)
    _wrap(Config, "set_model_buffer", set_buffer)
    for name in ("run", "zero_copy_run"):
        if hasattr(Predictor, name):
            _wrap(Predictor, name, run)


def _wrap(kind: type, name: str, wrapper: Callable[..., Any]) -> None:
    method = getattr(kind, name)

    @functools.wraps(method)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(method, *arguments, **keywords)

    setattr(kind, name, wrapped)
