from collections.abc import Callable
from typing import Any

def load(
    library: bytes,
    runtime: object,
    onednn_dtypes: list[str],
    tensor_from_handle: Callable[[Any], Any],
    tensor_to_handle: Callable[[Any], Any],
    /,
) -> list[tuple[str, str, list[str]]]: ...
def register_kernels(cuda: bool, originals: list[Any], /) -> None: ...
def set_switches(cpu: bool, cuda: bool, allow_winograd: bool, /) -> None: ...
def counts() -> list[tuple[str, str | None, int]]: ...
