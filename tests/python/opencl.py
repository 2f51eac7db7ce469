"""Runs an unchanged program under the launcher, with its networks on the OpenCL plugin."""

import os
import subprocess
import sys
from pathlib import Path

import libkernels as lk
import pytest

BUILD = Path(lk.__path__[0]).parents[1]
PLUGIN = BUILD / "tests/plugins/opencl/libkernels_opencl.so"


def run_on_opencl(script):
    """Returns the op and the backend of each step that the program's networks have."""
    environment = os.environ | {
        "KERNELS_PLUGIN_PATH": str(PLUGIN),
        "POCL_CACHE_DIR": str(BUILD / "tests/plugins/pocl"),
    }
    environment |= {"KERNELS_BACKENDS": "opencl", "KERNELS_PROFILE": "1"}
    result = subprocess.run(
        [sys.executable, "-m", "libkernels", script], env=environment, capture_output=True, text=True
    )
    if not PLUGIN.exists() or "no OpenCL device" in result.stderr:
        (pytest.fail if os.environ.get("KERNELS_REQUIRE_OPENCL") else pytest.skip)("OpenCL is not installed")
    assert result.returncode == 0, result.stderr
    assert "libkernels on opencl" in result.stderr and "on cpu" not in result.stderr, result.stderr
    lines = result.stderr.splitlines()
    (header,) = (line for line in lines if line.startswith("step  nodes"))
    rows = lines[lines.index(header) + 1 : lines.index("", lines.index(header))]
    op, backend, end = (header.index(f" {column} ") for column in ("op", "backend", "kernels"))
    return [(row[op:backend].strip(), row[backend:end].strip()) for row in rows]


def assert_one_copy_in_and_one_out(steps):
    assert [steps[0][0], steps[-1][0]] == ["copy to device", "copy to host"], steps
    assert len(steps) > 5 and all(
        backend == "opencl" and not op.startswith("copy to") for op, backend in steps[1:-1]
    ), steps
