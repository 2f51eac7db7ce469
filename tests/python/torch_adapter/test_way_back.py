"""Calls that go back to PyTorch's kernels, and kernels that a program has registered itself."""

import contextlib
import os
import sys
import threading
import time
import warnings

import libkernels as lk
import pytest
import torch
import torch.nn.functional as F
from host_stats import exceptions_thrown
from on_and_off import compare, counting
from test_switching import python


def ends_without_the_gil(function):
    """Whether PyTorch finishes the call in another thread while this one never lets go of the GIL."""
    interval, thread = sys.getswitchinterval(), threading.Thread(target=function)
    before = time.perf_counter()
    function()
    alone = time.perf_counter() - before
    sys.setswitchinterval(100)
    try:
        thread.start()  # returns once the thread has given up the GIL, inside PyTorch
        clock = time.pthread_getcpuclockid(thread.ident)
        deadline = time.monotonic() + 1 + 10 * alone
        while (worked := time.clock_gettime(clock)) < alone / 4 and time.monotonic() < deadline:
            pass
    finally:
        sys.setswitchinterval(interval)
    thread.join()
    return worked >= alone / 4


def test_calls_after_disable_and_handed_back_calls_take_no_gil():
    torch.set_num_threads(1)
    x, w = torch.randn(16, 64, 96, 96), torch.randn(64, 64, 3, 3)
    with lk.torch.enable():
        assert ends_without_the_gil(lambda: F.avg_pool2d(x, 3, 1, divisor_override=2))
    assert ends_without_the_gil(lambda: F.conv2d(x, w))


def test_a_handed_back_call_runs_no_python():
    x, frames = torch.full((1, 2, 4, 4), torch.nan), []
    with lk.torch.enable(), counting() as stats:
        sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
        torch.max_pool2d(x, 2)
        sys.setprofile(None)
    assert stats.declined and not frames


def test_neither_a_new_size_nor_a_hand_back_throws():
    code = """
for size in range(5, 9):
    x = torch.randn(2, 16, size, size, requires_grad=True)
    for groups in (1, 4, 16):
        y = F.conv2d(x, torch.ones(16, 16 // groups, 3, 3, requires_grad=True), padding=1, groups=groups)
        F.max_pool2d(F.group_norm(y, 4), 2).sum().backward()
    F.avg_pool2d(x, 2, divisor_override=1), F.max_pool2d(x.long(), 2), F.max_pool2d(x * torch.nan, 2)
    F.conv2d(x[:0], x), F.max_pool2d(x.int(), 2)
assert len(lk.torch.stats().declined) == 5"""
    assert exceptions_thrown("import torch, torch.nn.functional as F; lk.torch.enable()", code) == 0


def test_dynamo_traces_nothing_of_ours_in_a_frame_that_it_runs_eagerly():
    @torch.compiler.disable(recursive=False)
    def eager(x):
        return F.avg_pool2d(x, 2, divisor_override=1)

    with lk.torch.enable(), warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert torch.compile(lambda x: eager(x + 1), backend="eager")(torch.ones(1, 2, 2)).item() == 8


def test_threads_share_a_packaged_model_after_disable(tmp_path):
    code = f"""
import libkernels as lk, threading, torch, warnings
warnings.simplefilter("ignore")
x = torch.randn(1, 3, 16, 16)
model = torch.nn.Conv2d(3, 4, 3).eval()
path = torch._inductor.aoti_compile_and_package(
    torch.export.export(model, (x,)), package_path={str(tmp_path / "model.pt2")!r})
packaged = torch._inductor.aoti_load_package(path)
with lk.torch.enable():
    pass
threads = [threading.Thread(target=lambda: [packaged(x) for _ in range(300)]) for _ in range(3)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(torch.allclose(packaged(x), model(x), atol=1e-5))"""
    assert python(code).stdout == "True\n"


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
def test_ctrl_c_inside_torchscript_is_a_keyboard_interrupt(tmp_path):
    (tmp_path / "script.py").write_text("""
import libkernels as lk, os, signal, threading, torch, warnings
warnings.simplefilter("ignore")
@torch.jit.script
def pool(x):
    for _ in range(20000):
        x = torch.nn.functional.avg_pool2d(x, 1, divisor_override=1)
    return x
lk.torch.enable()
threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    while True:
        pool(torch.ones(1, 2, 2))
except KeyboardInterrupt:
    print("interrupted")""")
    assert (
        python(f"import runpy; runpy.run_path({os.fspath(tmp_path / 'script.py')!r})").stdout
        == "interrupted\n"
    )


@pytest.mark.parametrize("theirs_first", [True, False])
@pytest.mark.parametrize(
    ("op", "call"), [("avg_pool2d", "F.avg_pool2d(x, 1)"), ("_convolution", "F.conv2d(x, x)")]
)
def test_a_programs_own_kernel_wins_while_it_lives(theirs_first, op, call):
    code = f"""
import libkernels as lk, torch, torch.nn.functional as F, warnings
warnings.simplefilter("ignore")
x = torch.ones(1, 1, 1, 1)
{"" if theirs_first else "lk.torch.enable()"}
library = torch.library.Library("aten", "IMPL")
library.impl({op!r}, lambda *_: x * 7, "CPU")
lk.torch.enable()
print({call}.item(), end=" ")
library._destroy()
print({call}.item(), end=" ")
lk.torch.enable()
before = sum(lk.torch.stats().ran.values())
print({call}.item(), sum(lk.torch.stats().ran.values()) - before)"""
    assert python(code).stdout == "7.0 1.0 1.0 1\n"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, contextlib.nullcontext])
def test_16_bit_running_statistics_keep_their_version(dtype, mode):
    def step(layer, x):
        y = layer(x.requires_grad_())
        with mode():
            layer(x.detach())
        y.sum().backward()
        return layer.running_mean, layer.running_mean._version, layer.running_var._version

    assert not compare(step, torch.nn.BatchNorm2d(3).to(dtype), torch.randn(4, 3, 5, 5).to(dtype)).declined


@pytest.mark.parametrize("name", ["running_mean", "running_var"])
def test_one_running_statistic_alone_raises_as_in_pytorch(name):
    layer = torch.nn.BatchNorm2d(3)
    setattr(layer, name, None)
    compare(lambda layer, x: layer(x), layer, torch.randn(4, 3, 5, 5), may_raise=True)
    with lk.torch.enable(), pytest.raises((RuntimeError, ValueError), match="running_mean and running_var"):
        layer(torch.randn(4, 3, 5, 5))


def test_a_mask_of_the_wrong_length_raises_as_in_pytorch():
    x = torch.ones(1, 1, 1, 1)
    with lk.torch.enable(), pytest.raises(RuntimeError, match="fixed-size array of size 3"):
        torch.ops.aten.convolution_backward(x, x, x, None, [1], [0], [1], False, [0], 1, [True, True])
