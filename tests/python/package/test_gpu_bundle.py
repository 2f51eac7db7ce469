"""The GPU bundle's driver, with scripts in place of the programs that it runs."""

import json
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[3] / "tools/gpu_bundle"
BENCH = """
import json, sys
if "--json" in sys.argv:
    open(sys.argv[sys.argv.index("--json") + 1], "w").write(json.dumps({"rows": 1}))
if "--means" in sys.argv:
    print("the means")
"""


@pytest.fixture
def run_bundle(tmp_path):
    bundle, out = tmp_path / "my bundle", tmp_path / "my report"

    def write(name, text):
        (bundle / name).parent.mkdir(parents=True, exist_ok=True)
        (bundle / name).write_text(text)
        (bundle / name).chmod(0o755)

    def run(*options, kernelctl="", probe="return 'a card'"):
        shutil.copytree(SOURCE, bundle)
        write("python-version", "{}.{}".format(*sys.version_info))
        write("bin/kernelctl", f"#!/bin/sh\n{kernelctl}")
        for name in ("gpu_device_test", "operators_test"):
            write(f"tests/bin/{name}", "#!/bin/sh")
        write("python/libkernels.py", f"Error = RuntimeError\ndef probe(name):\n    {probe}")
        write("python/bench.py", BENCH)
        for name in ("pytest", "torch", "torchvision"):
            write(f"python/{name}.py", "")
        write("nan_spread.py", "print('no spread')")
        command = [sys.executable, bundle / "run.py", "--out", out, *options]
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert sorted(file.name for file in out.iterdir()) == ["bench.json", "logs.tar.gz", "report.md"]
        return result, out

    return run


def test_failures_and_means_come_last(run_bundle):
    result, out = run_bundle(kernelctl='case "$*" in *conv3*) seq 1000000; echo wrong mask; exit 1;; esac')
    assert result.returncode == 1
    tail = result.stdout[-8000:]
    assert "FAILED: conformance conv3*" in tail and "wrong mask" in tail and tail.endswith("the means\n")
    assert "no spread" in (out / "report.md").read_text()
    assert json.loads((out / "bench.json").read_text()) == {"rows": 1}
    with tarfile.open(out / "logs.tar.gz") as logs:
        assert 0 < logs.getmember("logs/conformance-conv3.log").size < 1_100_000


def test_a_step_that_hangs_is_stopped_in_time_for_the_rest(run_bundle):
    start = time.monotonic()
    result, _ = run_bundle("--seconds", "8", kernelctl='case "$*" in *"op m"*) sleep 100;; esac')
    assert time.monotonic() - start < 30
    assert "conformance m*" in result.stdout.partition("Out of time:")[2]
    assert result.returncode == 3 and result.stdout.endswith("the means\n")


def test_a_slow_start_leaves_every_stage_its_share(run_bundle):
    result, out = run_bundle("--seconds", "12", kernelctl='case "$*" in --help) sleep 6;; esac')
    assert result.returncode == 0 and "Out of time" not in result.stdout
    report = (out / "report.md").read_text()
    order = ["a few cases of every op", "inference,networks", "layers,norms,fused", "conformance"]
    assert sorted(order, key=report.index) == order


def test_stages_can_be_chosen(run_bundle):
    result, _ = run_bundle("--only", "networks")
    assert result.returncode == 0 and "inference,networks" in result.stdout
    assert "conformance" not in result.stdout and "benchmark layers" not in result.stdout


def test_without_a_gpu_it_says_why(run_bundle):
    result, _ = run_bundle(probe="raise Error('no NVIDIA driver')")
    assert result.returncode == 2 and "no NVIDIA driver" in result.stdout
