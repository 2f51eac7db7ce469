"""enable, disable and stats, with threads, errors and exits."""

import subprocess
import sys
import threading
import time
from pathlib import Path

import libkernels as lk
import pytest
import torch
import torch.nn.functional as F
from on_and_off import compare, counting


def is_enabled():
    with counting() as stats:
        F.avg_pool2d(torch.ones(1, 2, 2), 2)
    return bool(stats.ran)


def python(code):
    return subprocess.run(
        [sys.executable, "-W", "error", "-c", code], capture_output=True, text=True, timeout=120
    )


def test_with_restores_what_was_in_effect():
    with lk.torch.enable():
        with lk.torch.disable():
            assert not is_enabled()
        with pytest.raises(ZeroDivisionError), lk.torch.enable():
            _ = 1 / 0
        assert is_enabled()
    assert not is_enabled()
    lk.torch.enable(), lk.torch.enable()
    assert is_enabled()
    lk.torch.disable()
    assert not is_enabled()


def test_winograd_is_used_only_when_allowed():
    x, identity = torch.ones(4, 64, 28, 28), torch.zeros(64, 64, 3, 3)
    x[:, :, ::4, ::4], identity[:, :, 1, 1] = 1e9, torch.eye(64)
    with lk.torch.enable():
        assert torch.equal(F.conv2d(x, identity, padding=1), x)
    with lk.torch.enable(allow_winograd=True):
        fast = F.conv2d(x, identity, padding=1)
    threads = torch.get_num_threads()
    assert torch.equal(fast, lk.conv2d(x, identity, paddings=1, allow_winograd=True, threads=threads))
    assert not torch.equal(fast, x)


def test_bad_options_change_nothing():
    with pytest.raises(lk.Error, match="cuda must be True or False, not 'no'"):
        lk.torch.enable(cuda="no")
    with pytest.raises(TypeError):
        lk.torch.enable(torch.nn.ReLU())
    if not torch.cuda.is_available():
        with pytest.raises(lk.Error, match=r"enable\(cuda=True\): "):
            lk.torch.enable(cuda=True)
    assert not is_enabled()


def test_stats_give_the_reason_and_print_as_a_table():
    with lk.torch.enable(), counting() as stats:
        F.avg_pool2d(torch.ones(1, 2, 2), 2, divisor_override=3)
        F.max_pool2d(torch.arange(4).view(1, 2, 2), 2)
        F.conv2d(torch.ones(0, 2, 5, 5), torch.ones(2, 2, 1, 1))
        F.conv1d(torch.ones(1, 2, 5), torch.ones(2, 2, 1))
    assert stats.ran == {"convolution": 1}
    reasons = dict(stats.declined.keys())
    assert reasons["avg_pool2d"] == "divisor_override" and reasons["convolution"] == "an empty tensor"
    assert "int64" in reasons["max_pool2d_with_indices"]
    assert ["avg_pool2d", "1", "handed", "back:", "divisor_override"] in map(
        str.split, str(stats).splitlines()
    )


def test_reasons_are_bounded():
    code = """
import contextlib, libkernels as lk, torch
lk.torch.enable()
for size in range(2, 300):
    with contextlib.suppress(RuntimeError):
        torch.conv1d(torch.ones(1, size, 1), torch.ones(1, 1, 1))
declined = lk.torch.stats().declined
print(len(declined) < 110, sum(declined.values()))"""
    assert python(code).stdout == "True 298\n"


@pytest.mark.parametrize(
    "function",
    [
        lambda: F.conv2d(torch.ones(1, 3, 5, 5), torch.ones(2, 2, 3, 3)),
        lambda: F.avg_pool3d(torch.ones(1, 2, 2, 2, dtype=torch.bfloat16), 2),
        lambda: torch.ops.aten.im2col(torch.ones(()), [1, 1], [1, 1], [0, 0], [1, 1]),
        lambda: torch.native_batch_norm(torch.ones(3), None, None, None, None, True, 0.1, 1e-5),
    ],
)
def test_errors_have_pytorchs_type_and_text(function):
    compare(function, may_raise=True)
    with lk.torch.enable(), pytest.raises((RuntimeError, IndexError)):
        function()


def test_an_error_in_the_backward_pass_keeps_its_type():
    class Fails(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: F.avg_pool3d(grad.bfloat16(), 2))

    with lk.torch.enable(), pytest.raises(NotImplementedError, match="BFloat16"):
        Fails.apply(torch.ones(1, 2, 2, 2, requires_grad=True)).sum().backward()


def test_enabling_is_silent_and_calls_work_until_the_process_ends():
    code = """
import atexit, torch
atexit.register(lambda: print(torch.max_pool2d(torch.arange(4).view(1, 2, 2), 2).item()))
import libkernels as lk
lk.torch.enable()"""
    result = python(code)
    assert (result.returncode, result.stdout, result.stderr) == (0, "3\n", "")


def test_an_older_pytorch_is_refused():
    result = python(
        "import torch; torch.__version__ = '2.9.1+cpu'; import libkernels as lk; lk.torch.enable()"
    )
    assert "needs PyTorch 2.10 or later, and this is 2.9.1+cpu" in result.stderr


def test_switching_while_other_threads_compute():
    x, w = torch.randn(2, 8, 12, 12), torch.randn(8, 8, 3, 3)
    expected, stop, agreed = F.conv2d(x, w), threading.Event(), []

    def work():
        while not stop.is_set():
            agreed.append(torch.allclose(F.conv2d(x, w), expected, atol=1e-4))

    threads = [threading.Thread(target=work) for _ in range(3)]
    with counting() as stats:
        for thread in threads:
            thread.start()
        while len(agreed) < 2000 and all(thread.is_alive() for thread in threads):
            with lk.torch.enable():
                time.sleep(0.001)
            time.sleep(0.001)
        stop.set()
        for thread in threads:
            thread.join()
    assert all(agreed) and 0 < stats.ran["convolution"] < len(agreed)


def test_a_call_that_we_compute_takes_no_gil():
    """The call ends while this thread never lets go of the GIL."""
    x, w = torch.randn(8, 64, 56, 56), torch.randn(64, 64, 3, 3)
    interval = sys.getswitchinterval()
    with lk.torch.enable():
        before, thread = (
            lk.torch.stats().ran.get("convolution", 0),
            threading.Thread(target=F.conv2d, args=(x, w)),
        )
        sys.setswitchinterval(100)
        try:
            thread.start()  # returns once the thread has given up the GIL, inside PyTorch
            deadline = time.monotonic() + 20
            while lk.torch.stats().ran.get("convolution", 0) == before and time.monotonic() < deadline:
                pass
            ended = lk.torch.stats().ran.get("convolution", 0) > before
        finally:
            sys.setswitchinterval(interval)
        thread.join()
    assert ended


def test_pytorchs_thread_count_is_followed():
    code = """
import libkernels as lk, os, torch
torch.set_num_threads(1)
x, w = torch.randn(8, 64, 28, 28), torch.randn(64, 64, 3, 3)
lk.torch.enable()
threads = lambda: len(os.listdir("/proc/self/task"))
before = threads()
torch.conv2d(x, w)
print(threads() - before, end=" ")
torch.set_num_threads(5)
before = threads()
torch.conv2d(x, w)
print(threads() - before)"""
    assert python(code).stdout == "0 4\n"


def test_a_plugins_kernel_serves_pytorch(plugin_path):
    code = f"""
import libkernels as lk, torch
lk.torch.enable()
lk.load_plugin({str(plugin_path.with_name("libkernels_python_sevens.so"))!r})
print(torch.nn.functional.avg_pool2d(torch.zeros(1, 1, 2, 2), 2).item())"""
    assert python(code).stdout == "7.0\n"


def test_nothing_leaks():
    x, w = torch.randn(1, 2, 4, 4), torch.randn(2, 2, 1, 1)

    def resident_after(calls):
        for _ in range(calls):
            F.conv2d(x, w, w[:, 0, 0, 0])
            F.avg_pool2d(x, 2, divisor_override=1)
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    with lk.torch.enable():
        warm = resident_after(2000)
        assert resident_after(40000) - warm < 500_000
    assert x._use_count() == w._use_count() == 1


def test_the_manuals_example_runs(capsys):
    page = (Path(__file__).parents[3] / "docs/use/pytorch.md").read_text().split("## torch.compile")[0]
    exec("".join(block.split("```")[0] for block in page.split("```python")[1:]), {})
    assert "convolution_backward" in capsys.readouterr().out
