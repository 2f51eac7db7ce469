"""What happens in a fresh process: building the glue, threads, and what was made before `enable`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import libkernels as lk
import paddle
import pytest
from host_stats import exceptions_thrown

START = """import os, paddle, libkernels as lk
from paddle.nn import functional as F
x = paddle.ones([1, 1, 2, 2])
"""
REFUSED = """
try:
    lk.paddle.enable()
except lk.Error as error:
    print(error.status, error)
F.conv2d(x, x)
print(lk.paddle.stats())"""


def start(code, *options, **environment):
    variables = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    variables |= {name: str(value) for name, value in environment.items()}
    command = [sys.executable, *options] + ["-c", START + code] * bool(code)
    return subprocess.Popen(command, env=variables, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def run(code, *options, **environment):
    process = start(code, *options, **environment)
    out, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    return out, errors


@pytest.fixture
def slow_compiler(tmp_path):
    """Takes a while, and then gives the library that the real compiler has built."""
    script = tmp_path / "compiler"
    with lk.paddle._glue.library() as built:
        script.write_text(f'#!/bin/bash\necho >> "$0.calls"\nsleep 3\ncp "{built.name}" "${{@: -1}}"\n')
    script.chmod(0o755)
    return script


def test_processes_that_start_at_once_build_once(tmp_path, slow_compiler):
    code = "lk.paddle.enable(); F.conv2d(x, x); print(lk.paddle.stats().ran)"
    processes = [start(code, CXX=slow_compiler, KERNELS_CACHE_DIR=tmp_path / "a cache") for _ in range(3)]
    results = [process.communicate(timeout=600) for process in processes]
    assert [out for out, _ in results] == ["{'conv2d': 1}\n"] * 3
    assert sum("compiling the adapter" in errors for _, errors in results) == 1
    assert Path(f"{slow_compiler}.calls").read_text() == "\n"
    (built,) = (tmp_path / "a cache").glob("*.so")
    assert f"paddle-{paddle.__version__}-libkernels-{lk.__version__}" in built.name

    # One that is cut short, or that anyone may have written, is built again.
    for spoil in (lambda: built.write_bytes(built.read_bytes()[:50_000]), lambda: built.chmod(0o777)):
        spoil()
        out, errors = run(code, CXX=slow_compiler, KERNELS_CACHE_DIR=tmp_path / "a cache")
        assert out == "{'conv2d': 1}\n" and "compiling the adapter" in errors


def test_without_a_compiler_nothing_changes(tmp_path):
    out, _ = run(REFUSED, CXX="no-such-compiler", KERNELS_CACHE_DIR=tmp_path)
    assert out.startswith("unavailable") and "Install g++, or set CXX" in out and "No call has reached" in out


def test_headers_that_are_not_the_librarys_change_nothing(tmp_path):
    """A stride of another width has the same signature, but calling that kernel would crash."""
    header = Path("paddle/phi/kernels/unfold_kernel.h")
    (tmp_path / header).parent.mkdir(parents=True)
    text = Path(paddle.sysconfig.get_include(), header).read_text()
    (tmp_path / header).write_text(text.replace("<int>& strides", "<int64_t>& strides"))
    out, _ = run(REFUSED, CXX=f"{shutil.which('c++')} -I{tmp_path}", KERNELS_CACHE_DIR=tmp_path)
    assert "has another kernel unfold" in out and "3.2 and 3.3" in out and "No call has reached" in out


def test_headers_that_do_not_compile_change_nothing(tmp_path):
    header = tmp_path / "paddle/phi/backends/cpu/cpu_context.h"
    header.parent.mkdir(parents=True)
    header.write_text("#include <moved/elsewhere.h>")
    out, _ = run(REFUSED, CXX=f"c++ -I{tmp_path}", KERNELS_CACHE_DIR=tmp_path)
    assert "does not compile" in out and "moved/elsewhere.h" in out and "No call has reached" in out


def test_we_run_on_paddles_threads_and_say_once_how_to_have_more():
    code = """
threads = lambda: len(os.listdir("/proc/self/task"))
big, w = paddle.randn([4, 32, 56, 56]), paddle.randn([32, 32, 3, 3])
lk.paddle.enable(), lk.paddle.disable(), lk.paddle.enable()
before = threads()
F.conv2d(big, w)
print(threads() - before)
paddle.base.core.set_num_threads(3)
F.conv2d(big, w)
print(threads() - before >= 2)
before = threads()
paddle.matmul(paddle.ones([900, 900]), paddle.ones([900, 900]))
print(threads() - before)"""
    out, errors = run(code)
    assert out.split() == ["0", "True", "0"]
    assert errors.count("set_num_threads") == (len(os.sched_getaffinity(0)) > 1)
    assert "set_num_threads" not in run("lk.paddle.enable(); F.conv2d(x, x)", OMP_NUM_THREADS=2)[1]


def test_graphs_that_ran_before_enable_never_miss_us_silently(tmp_path):
    code = f"""
model = paddle.jit.to_static(paddle.nn.Conv2D(1, 1, 1), full_graph=True)
model(x)
paddle.jit.save(model, "{tmp_path}/model", [x])
config = paddle.inference.Config("{tmp_path}/model.json", "{tmp_path}/model.pdiparams")
config.disable_onednn()
predictor = paddle.inference.create_predictor(config)
predictor.run([x])
lk.paddle.enable()
model(x)
print(lk.paddle.stats().ran["conv2d"])
predictor.run([x])"""
    out, errors = run(code)
    assert out.split()[-1] == "1" and "computed no layer of this predictor" in errors


def test_the_launcher_enables_paddle(tmp_path):
    (tmp_path / "train.py").write_text("import paddle\npaddle.nn.Conv2D(1, 1, 1)(paddle.ones([1, 1, 2, 2]))")
    _, errors = run("", "-m", "libkernels", str(tmp_path / "train.py"))
    assert "libkernels in Paddle: our kernels ran" in errors and "\nconv2d " in errors


def test_a_launched_script_may_enable_us_before_it_imports_paddle(tmp_path):
    (tmp_path / "train.py").write_text(
        "import libkernels as lk\nlk.paddle.enable()\n" + START + "F.conv2d(x, x)"
    )
    assert "conv2d" in run("", "-m", "libkernels", str(tmp_path / "train.py"))[1]


def test_a_predictor_with_threads_gets_no_advice_and_frees_its_filters(tmp_path):
    code = f"""
import gc, ctypes
model = paddle.nn.Sequential(paddle.nn.Conv2D(1024, 1024, 3), paddle.nn.ReLU())
x = paddle.ones([1, 1024, 5, 5])
paddle.jit.save(model, "{tmp_path}/model", [x])
lk.paddle.enable()

def resident():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20

config = paddle.inference.Config("{tmp_path}/model.json", "{tmp_path}/model.pdiparams")
config.set_cpu_math_library_num_threads(2)
before = resident()
predictor = paddle.inference.create_predictor(config)
predictor.run([x])
packed = resident()
del predictor
print(packed - before, packed - resident())"""
    out, errors = run(code)
    added, freed = map(float, out.split()[-2:])
    assert added < 65 and freed > 30  # MiB: the filter has 36, and only its packed copy is kept
    assert "one thread" not in errors


def test_data_loader_workers():
    code = """
class Pooled(paddle.io.Dataset):
    __len__ = lambda self: 4
    __getitem__ = lambda self, index: F.avg_pool2d(paddle.full([4, 8, 128, 128], index), 2).mean().numpy()

paddle.base.core.set_num_threads(2)
lk.paddle.enable()
Pooled()[0]
print([x.item() for x in paddle.io.DataLoader(Pooled(), num_workers=2, timeout=60)])"""
    assert run(code)[0].endswith("[0.0, 1.0, 2.0, 3.0]\n")


def test_neither_a_new_size_nor_a_hand_back_throws():
    code = """
for size in range(5, 9):
    x = paddle.randn([2, 16, size, size])
    F.conv2d(x, paddle.ones([16, 16, 3, 3]), paddle.ones([16]), padding=1)
    x + x, F.max_pool2d(x * float("nan"), 2), F.group_norm(x + 1e4, 4), F.fractional_max_pool2d(x, 2)
declined = {op for op, _ in lk.paddle.stats().declined}
assert declined >= {"add", "pool2d", "group_norm", "fractional_max_pool2d"}"""
    assert exceptions_thrown("import paddle, paddle.nn.functional as F; lk.paddle.enable()", code) == 0
