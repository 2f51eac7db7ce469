"""Queries, documentation, plugins and the process."""

import ast
import inspect
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import libkernels as lk
import numpy as np
import pytest

BUILT_IN_OPS = lk.ops()


def test_queries():
    assert "conv2d" in BUILT_IN_OPS and "conv_forward" in lk.passes()
    assert {"cpu", "reference"} <= set(lk.backends())
    assert lk.dtypes("pool2d_grad", "Reference") == ["float16", "bfloat16", "float32", "float64"]
    assert {kernel.backend for kernel in lk.kernels("unfold")} >= {"cpu", "reference"}
    assert {plugin.name for plugin in lk.plugins() if plugin.refusal is None} >= {
        "cpu",
        "onednn",
        "reference",
    }
    with pytest.raises(lk.Error, match="nowhere"):
        lk.probe("nowhere")


def test_a_schema_has_its_rules_and_flags():
    pooling, add = lk.schema("fractional_max_pool2d"), lk.schema("bias_add")
    assert ("dtypes", "mask", 1, ("int64",), None) in pooling.rules
    assert ("run_time", "random_u", 0, (), None) in pooling.rules
    assert [(rule.name, rule.other) for rule in add.rules if rule.kind == "may_alias"] == [("out", "x")]
    assert add.is_pass and not pooling.is_pass and not pooling.sees_empty


def test_a_schema_has_python_values():
    schema = lk.schema("depthwise_conv2d")
    defaults = {attr.name: attr.default for attr in schema.attrs}
    assert (defaults["strides"], defaults["groups"], defaults["data_format"]) == (1, None, "NCHW")
    assert [spec.optional for spec in schema.inputs] == [False, False, True]
    assert schema.gradient == "depthwise_conv2d_grad"


def test_every_op_has_a_signature_a_docstring_and_a_stub():
    stubs = ast.parse((Path(lk.__path__[0]) / "__init__.pyi").read_text())
    stubbed = {node.name for node in stubs.body if isinstance(node, ast.FunctionDef)}
    for op in BUILT_IN_OPS:
        function, schema = getattr(lk, op), lk.schema(op)
        names = [spec.name for spec in (*schema.inputs, *schema.attrs)]
        assert list(inspect.signature(function).parameters) == [*names, "options"]
        assert all(name in function.__doc__ for name in names) and function.__doc__ in lk.describe(op)
        assert pickle.loads(pickle.dumps(function)) is function
        assert op in stubbed and op in dir(lk)
    assert not hasattr(lk, "conv4d")


def test_the_cache_is_bounded():
    limit = lk.cache_info().limit_bytes
    lk.unfold(np.ones((1, 1, 3, 3)), kernel_sizes=2)
    assert lk.cache_info().plans > 0
    lk.set_cache_limit(0)
    assert lk.cache_info().plans == 0
    lk.set_cache_limit(limit)


def test_the_ops_of_a_plugin_become_functions(plugin_path):
    """A built-in op has the same name, and gives it up."""
    assert callable(lk.scale)
    lk.load_plugin(plugin_path)
    assert lk.scale(np.arange(3.0), factor=1.5, backend="reference").tolist() == [0, 1.5, 3]
    assert "The multiplier." in lk.scale.__doc__


def test_a_bad_plugin_is_refused(tmp_path):
    (tmp_path / "text.so").write_text("no library")
    for path in (tmp_path / "text.so", tmp_path / "missing.so", "a\0b", None):
        with pytest.raises(lk.Error):
            lk.load_plugin(path)


def test_kernels_run_without_the_gil(plugin_path):
    lk.load_plugin(plugin_path)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: lk.meet(np.zeros(1), backend="reference")[0], range(2))) == [1, 1]


def test_importing_imports_no_array_library_and_exits_quietly():
    script = """if True:
        import sys, libkernels as lk
        kept = lk.empty(lk.Spec([1, 1, 2, 2], "float32"))
        plan = lk.prepare("unfold", kept, kernel_sizes=1)
        print(sorted({"torch", "numpy", "paddle"} & set(sys.modules)))
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("[]\n", "")


DAEMON = """
import sys, threading, time
import libkernels as lk, numpy as np

class Slow:
    "Gives up the GIL in Python code that the extension calls."
    def __dlpack__(self, **keywords):
        time.sleep(0.005)
        return x.__dlpack__(**keywords)
    def __index__(self):
        time.sleep(0.005)
        return 1

class SlowShutdown:
    "Keeps the interpreter in its shutdown until the thread has asked for the GIL."
    def __del__(self, sleep=time.sleep):
        sleep(0.2)

x, w = np.ones((4, 32, 32, 32), "float32"), np.ones((32, 32, 3, 3), "float32")
plan, array, started = lk.prepare("conv2d", x, w), lk.empty(x), threading.Event()

def work():
    while True:
        {call}
        started.set()

threading.Thread(target=work, daemon=True).start()
assert started.wait(60)
sys.slow_shutdown = SlowShutdown()
"""


@pytest.mark.parametrize(
    "call",
    [
        "lk.conv2d(x, w)",
        "plan(x, w)",
        "lk.prepare('conv2d', x, w, constant_filter=True)",
        "lk.copy(x, array)",
        "np.from_dlpack(array, copy=True)",
        "lk.infer('conv2d', Slow(), w)",
        "lk.infer('conv2d', x, w, groups=Slow())",
    ],
)
def test_python_ends_quietly_while_a_daemon_thread_is_in_a_call(call):
    command = [sys.executable, "-c", DAEMON.format(call=call)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_extension_leaves_the_interpreters_run_path_in_force():
    """With DT_RUNPATH, a conda environment would get the system's libstdc++, which its PyTorch cannot use."""
    tags = subprocess.run(["readelf", "-d", lk._core.__file__], capture_output=True, text=True, check=True)
    assert "(RPATH)" in tags.stdout and "(RUNPATH)" not in tags.stdout


@pytest.mark.parametrize(("name", "author"), [("nanobind", "Jakob"), ("robin_map", "Goetghebuer")])
def test_the_notices_for_the_wheel_are_whole(name, author):
    text = (Path(lk.__path__[0]).parent / "licenses" / name / "LICENSE").read_text()
    assert author in text and "AS IS" in text and "#include" not in text


def test_the_manuals_first_example_runs():
    page = (Path(__file__).parents[3] / "docs/use/python.md").read_text()
    names = {}
    exec(page.split("```python")[1].split("```")[0], names)
    assert names["y"].max() == 27 and names["db"].shape == (16,)
