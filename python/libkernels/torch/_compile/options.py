"""The `mode` and `options` of `torch.compile`."""

from dataclasses import dataclass
from typing import Any

import torch
from torch._inductor import config, list_mode_options, list_options

from ..._hosts import backend_names, check_flags
from ..._records import Error
from .. import _adapter


@dataclass(frozen=True)
class Options:
    backends: tuple[str, ...]
    allow_winograd: bool
    freezing: bool
    threads: int
    inductor: dict[str, Any]  # for whatever is left to it

    @staticmethod
    def read(mode: str | None, given: dict[str, Any]) -> "Options":
        rest = {name.replace("-", "_"): value for name, value in given.items()}
        backends = backend_names(rest.pop("backends", None)).lower().split(",")
        allow_winograd = rest.pop("allow_winograd", _adapter.allows_winograd())
        freezing = rest.get("freezing", config.freezing)
        check_flags(allow_winograd=allow_winograd, freezing=freezing)
        if unknown := rest.keys() - set(list_options()):
            raise Error(
                f"unknown option {min(unknown)!r}; ours are allow_winograd and backends, beside Inductor's"
            )
        return Options(
            tuple(dict.fromkeys([*filter(None, backends), "cpu"])),
            bool(allow_winograd),
            bool(freezing),
            # Dynamo compiles again when this number changes.
            torch.get_num_threads(),
            {"fallback_random": True} | list_mode_options(mode or "default") | rest,
        )
