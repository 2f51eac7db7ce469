"""The `kernelctl` command of an installed wheel. It sees the plugins that other packages offer."""

import os
import sys
from pathlib import Path

from . import _plugins


def main() -> None:
    places = [*_plugins.paths, os.environ.get("KERNELS_PLUGIN_PATH")]
    os.environ["KERNELS_PLUGIN_PATH"] = os.pathsep.join(filter(None, places))
    program = Path(__file__).parent / "bin" / "kernelctl"
    os.execv(program, [str(program), *sys.argv[1:]])
