"""The wheels of `make wheels`, each in a clean environment in which no compiler can be found."""

import gzip
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
sys.path.insert(0, str(ROOT / "python/scripts"))
import wheels  # noqa: E402

# The newest PyTorch and ONNX Runtime no longer run on Python 3.10. Python 3.13 gets the wheel of 3.12.
ENVIRONMENTS = {
    "3.10": ("==" + wheels.PYTHONS["3.10"], ["torch", "paddlepaddle==3.2.2"]),
    "3.11": ("==" + wheels.PYTHONS["3.11"], ["torch", "paddlepaddle==3.3.1", "onnxruntime", "onnx"]),
    "3.13": ("3.13.* *_cp313", ["torch", "paddlepaddle==3.3.1", "onnxruntime", "onnx"]),
}
USES = {
    "libkernels": """
import numpy as np
x, w = np.ones((1, 16, 40, 40), "float32"), np.ones((16, 16, 3, 3), "float32")
assert libkernels.prepare("conv2d", x, w)(x, w).max() == 144
assert libkernels.conv2d(x, w, kernel="cpu.onednn").max() == 144
assert all(plugin.refusal is None for plugin in libkernels.plugins()), libkernels.plugins()
try:
    libkernels.conv2d(x, w[:, :3])
except libkernels.Error as error:
    assert "channels" in str(error)
else:
    raise AssertionError("not refused")
""",
    "torch": """
libkernels.torch.enable()
layer, image = torch.nn.Conv2d(16, 16, 3, bias=False), torch.ones(2, 16, 40, 40)
torch.nn.init.ones_(layer.weight)
layer(image).sum().backward()
assert layer.weight.grad.max() == 2 * 38 * 38 and libkernels.torch.stats().ran["convolution_backward"] == 1
try:
    layer(image[:, :3])
except RuntimeError as error:
    assert "channels" in str(error)
assert torch.compile(layer, backend="libkernels")(image).max() == 144
""",
    "paddle": """
libkernels.paddle.enable()
assert paddle.nn.functional.conv2d(paddle.ones([1, 16, 9, 9]), paddle.ones([16, 16, 3, 3])).max() == 144
assert libkernels.paddle.stats().ran["conv2d"] == 1
""",
    "onnxruntime": """
import numpy as np, onnx
model = onnx.parser.parse_model('''<ir_version: 9, opset_import: ["" : 18]>
    g (float[1, 16, 40, 40] x, float[16, 16, 3, 3] w) => (float[1, 16, 38, 38] y) { y = Conv(x, w) }''')
feeds = {"x": np.ones((1, 16, 40, 40), "float32"), "w": np.ones((16, 16, 3, 3), "float32")}
libkernels.onnxruntime.enable()
assert onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0].max() == 144
assert libkernels.onnxruntime.stats().ran
""",
}


@pytest.fixture(scope="module", params=ENVIRONMENTS)
def environment(request, tmp_path_factory):
    """The folder of its programs, and the modules to import."""
    pin, packages = ENVIRONMENTS[request.param]
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([wheels.fetch(f"python {pin}", "pip") / "bin/python", "-m", "venv", folder], check=True)
    install = [
        folder / "bin/python",
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-compile",
        "--only-binary=:all:",
    ]
    subprocess.run([*install, "--no-index", "--find-links", ROOT / "dist", "libkernels"], check=True)
    subprocess.run([*install, *packages], check=True)
    yield folder / "bin", [name for name in USES if name != "onnxruntime" or name in packages]
    subprocess.run(["rm", "-rf", folder], check=True)  # PyTorch takes gigabytes


def run(programs, *command):
    variables = {"PATH": str(programs), "HOME": str(programs.parent), "ORT_DISABLE_TELEMETRY": "1"}
    result = subprocess.run(command, env=variables, cwd=programs.parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("order", [list, reversed], ids=["we come first", "we come last"])
def test_every_host_runs_on_it(environment, order):
    programs, modules = environment
    imports = "".join(f"import {name}\n{USES[name] * (name == 'libkernels')}" for name in order(modules))
    pools = "print(len({line.split()[-1] for line in open('/proc/self/maps') if '/libgomp.so' in line}))"
    assert run(programs, "python", "-c", imports + "".join(map(USES.get, modules)) + pools).stdout == "1\n"


def test_the_commands_work(environment):
    programs, _ = environment
    assert "float64" in run(programs, "kernelctl", "dtypes", "conv2d", "--backend", "cpu").stdout
    code = "import torch; torch.nn.Conv2d(8, 8, 3)(torch.ones(1, 8, 32, 32))"
    assert "our kernels ran" in run(programs, "python", "-m", "libkernels", "-c", code).stderr


def test_the_example_plugin_builds_against_it(environment):
    programs, _ = environment
    pip = [programs / "python", "-m", "pip"]
    subprocess.run([*pip, "install", "--find-links", ROOT / "dist", ROOT / "examples/plugin_c"], check=True)
    assert "global_average" in run(programs, "kernelctl", "plugins").stdout


def test_no_library_names_this_machine_or_a_newer_system(tmp_path):
    """auditwheel does not look into Paddle's glue, nor at run paths."""
    built = sorted((ROOT / "dist").glob(f"*{wheels.PLATFORM}.whl"))
    assert {path.name.split("-")[2] for path in built} == {"cp310", "cp311", "cp312"}
    with zipfile.ZipFile(built[-1]) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist()}
    glue = {name: gzip.decompress(content) for name, content in files.items() if name.endswith(".so.gz")}
    assert len(glue) == 2
    for name, content in (files | glue).items():
        if not content.startswith(b"\x7fELF"):
            continue
        (tmp_path / "library").write_bytes(content)
        text = subprocess.check_output(["readelf", "-dVW", tmp_path / "library"], text=True)
        for path in re.findall(r"R(?:UN)?PATH.*\[(.*)\]", text):
            assert all(folder.startswith("$ORIGIN") for folder in path.split(os.pathsep)), (name, path)
        assert not re.search(r"NEEDED.*/", text), name
        for family, newest in {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 25)}.items() if name in glue else ():
            versions = [tuple(map(int, it.split("."))) for it in re.findall(rf"{family}_([\d.]+)", text)]
            assert max(versions) <= newest, (name, family)
