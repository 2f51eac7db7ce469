"""Python imports this at start-up in each process under the launcher. It waits for a framework's import.

It must be quick, and may run in any Python 3, so it imports libkernels only when that is needed.
"""

import importlib
import os
import sys

TYPE_CHECKING = False  # mypy reads it as true, and importing `typing` would take longer than all the rest
if TYPE_CHECKING:
    from typing import Any

# PyTorch imports the last only for a program that compiles, since that takes seconds.
WATCHED = ("torch", "paddle", "onnxruntime", "torch._dynamo.backends.registry")


class Watcher:
    """A finder that leaves the search to the others, and acts once the module has been run."""

    def __init__(self) -> None:
        self.searching: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        if name not in WATCHED or name in self.searching:
            return None
        self.searching.add(name)
        try:
            spec = importlib.import_module("importlib.util").find_spec(name)
        finally:
            self.searching.remove(name)
        if spec is not None and ("." in name or is_framework(spec)):
            execute = spec.loader.exec_module

            def execute_and_enable(module: object) -> None:
                del spec.loader.exec_module
                execute(module)
                enable(name)

            spec.loader.exec_module = execute_and_enable
        return spec


def is_framework(spec: "Any") -> bool:
    """A program may have a module of its own under a framework's name."""
    folders = (spec and spec.origin and spec.submodule_search_locations) or []
    return any(os.path.isdir(f"{folder}/{part}") for folder in folders for part in ("autograd", "capi"))


def enable(name: str) -> None:
    try:
        inside = importlib.import_module("libkernels._launcher.inside")
    except ImportError as error:
        if "." not in name:
            print(f"libkernels leaves {name} alone in {sys.executable}: {error}", file=sys.stderr)
    else:
        inside.on_import(name)


def step_aside() -> None:
    """Leave the path, and run the module of this name that the system or the user may have."""
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    own = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


if "KERNELS_LAUNCHER" in os.environ:
    sys.meta_path.insert(0, Watcher())
    for host in WATCHED:
        if host in sys.modules and is_framework(sys.modules[host].__spec__):  # by a .pth file
            enable(host)
step_aside()
