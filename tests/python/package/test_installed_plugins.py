"""Plugins that other packages offer through the entry point group `libkernels.plugins`."""

import os
import subprocess
import sys
from pathlib import Path

import libkernels as lk
import pytest

EXAMPLE = Path(__file__).resolve().parents[3] / "examples/plugin_c"
PROGRAM = """
import libkernels as lk, numpy as np
x = np.arange(8, dtype="float32").reshape(1, 2, 2, 2)
options = dict(kernel_size=2, pooling_type="avg")
assert lk.pool2d(x, **options).ravel().tolist() == [1.5, 5.5]
print(lk.prepare("pool2d", x, **options).summary)
print(*(plugin.name for plugin in lk.plugins() if plugin.refusal))
"""


def run(*folders):
    path = os.pathsep.join([*map(str, folders), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-W", "error", "-c", PROGRAM]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site packages")
    options = ["--no-build-isolation", "--no-deps", "--no-index", "--target", folder]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, EXAMPLE], check=True)
    return folder


def test_an_unchanged_program_uses_the_installed_example(installed):
    assert "example.global_average" not in run().stdout
    result = run(installed)
    assert "example.global_average" in result.stdout and result.stderr == ""


BROKEN = {
    "import no_such_module": "no_such_module",
    "def (": "SyntaxError",
    "raise SystemExit(3)": "SystemExit",
    "": "no attribute 'library'",
    "library = lambda: None": "TypeError",
    "library = lambda: 'a\\0b'": "is not a path",
    "library = lambda: '/no/such/file.so'": "/no/such/file.so",
    "library = lambda: __file__": "broken.py",
}


@pytest.mark.parametrize(("source", "cause"), BROKEN.items())
def test_a_broken_one_is_reported_and_harms_nothing(source, cause, installed, tmp_path):
    (tmp_path / "broken.py").write_text(source)
    (record := tmp_path / "broken-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[libkernels.plugins]\nbroken = broken:library\n")
    result = run(tmp_path, installed)
    assert "example.global_average" in result.stdout
    assert "'broken'" in result.stderr and cause in result.stderr and "Traceback" not in result.stderr


def test_the_headers_are_enough_to_compile_a_plugin(tmp_path):
    library = tmp_path / "plugin.so"
    command = ["cc", "-shared", "-fPIC", f"-I{lk.get_include()}", EXAMPLE / "global_average.c", "-o", library]
    subprocess.run(command, check=True)
    assert Path(lk.get_cmake_dir(), "kernelsConfig.cmake").exists()
