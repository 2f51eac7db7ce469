"""The three ways to install, each into a clean venv of the system's Python and used away from the checkout.

Each compiles the whole project, so these belong to `make release-check`.
"""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
SYSTEM_PYTHON = "/usr/bin/python3"
SCRIPT = """
import pathlib, sys
import libkernels as lk, numpy as np

package = pathlib.Path(lk.__file__).parent
assert package.is_relative_to(sys.prefix)
assert (package / "__init__.pyi").exists() and (package / "py.typed").exists()
assert (package / "paddle/glue.cpp").exists() and (package / "paddle/dnnl.hpp").exists()
from libkernels import _paddle, _pytorch  # they need neither host
assert lk.onnxruntime.stats() == ({}, {})
notices = package / "share/licenses/libkernels"
assert all((notices / name / "LICENSE").exists() for name in ("nanobind", "robin_map"))
assert all(plugin.path.startswith(str(package)) for plugin in lk.plugins()) and "cpu" in lk.backends()
assert "onednn" in {plugin.name for plugin in lk.plugins() if plugin.refusal is None}
x, w = np.ones((1, 16, 5, 5), "float32"), np.ones((16, 16, 3, 3), "float32")
assert lk.conv2d(x, w, dilations=2).max() == 144
mapped = [line.split()[-1] for line in open("/proc/self/maps") if "dnnl" in line or "libkernels" in line]
assert all(path.startswith(sys.prefix) for path in mapped), mapped
"""


def run(*command, cwd, **variables):
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "KERNELS_PLUGIN_PATH")
    }
    environment = {"CC": "cc", "CXX": "c++"} | environment  # CMake's own choice, so that ccache knows them
    return subprocess.run(
        command, cwd=cwd, env=environment | variables, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


@pytest.mark.parametrize("source", ["folder", "git", "wheel"])
def test_pip_install(source, tmp_path):
    run(SYSTEM_PYTHON, "-m", "venv", "venv", cwd=tmp_path)
    programs = tmp_path / "venv/bin"
    # With the build tree at one place below the sources, ccache serves all three builds, and `make`'s too.
    options = ["--config-settings=build-dir=build/wheel"]
    if source == "folder":
        run(programs / "pip", "install", *options, ".", cwd=ROOT, CCACHE_BASEDIR=str(ROOT))
    elif source == "git":
        scratch = {"TMPDIR": str(tmp_path), "CCACHE_BASEDIR": str(tmp_path)}
        run(programs / "pip", "install", *options, f"git+file://{ROOT}", cwd=tmp_path, **scratch)
    else:
        run(
            programs / "pip",
            "wheel",
            *options,
            "--wheel-dir",
            tmp_path,
            ".",
            cwd=ROOT,
            CCACHE_BASEDIR=str(ROOT),
        )
        run(programs / "pip", "install", "--no-index", *tmp_path.glob("libkernels-*.whl"), cwd=tmp_path)
    run(programs / "pip", "install", "--no-compile", "numpy", cwd=tmp_path)
    run(programs / "python", "-c", SCRIPT, cwd=tmp_path)
    assert "float64" in run(programs / "kernelctl", "dtypes", "conv2d", "--backend", "cpu", cwd=tmp_path)
