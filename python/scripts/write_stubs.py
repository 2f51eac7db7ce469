"""Write a package's __init__.pyi: its own source, which re-exports its functions, and a stub for each op."""

from pathlib import Path

import libkernels
from libkernels import _functions

package = Path(libkernels.__path__[0])
hosts = "".join(f"from . import {host} as {host}\n" for host in ("onnxruntime", "paddle", "torch"))
for folder, imports in ((package, hosts), (package / "torch", "")):
    source = (folder / "__init__.py").read_text()
    exports = "".join(
        line for line in source.splitlines(True) if line.startswith("from .") and " as " in line
    )
    header = f"from collections.abc import Sequence\nfrom typing import Any\n\n{imports}{exports}"
    footer = "__version__: str\n" * bool(imports) + "def __getattr__(name: str) -> Any: ...\n"
    stubs = [_functions.stub(libkernels.schema(op)) for op in libkernels.ops()]
    (folder / "__init__.pyi").write_text("\n".join([header, *stubs, footer]))
