"""Test and time libkernels on this machine's GPU, and write report.md, bench.json and logs.tar.gz.

It needs an NVIDIA driver and PyTorch's CUDA wheels, and no network.
Exit status: 0 if every test passed, 1 if something failed, 2 if there is no usable GPU, and 3 if a test did
not finish.
"""

import argparse
import importlib.util
import math
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

sys.dont_write_bytecode = True
from runner import PASSED, SKIPPED, UNFINISHED, Runner, Step  # noqa: E402

HERE = Path(__file__).resolve().parent
KERNELCTL = str(HERE / "bin/kernelctl")
DEVICE_TEST = str(HERE / "tests/bin/gpu_device_test")
OPERATORS_TEST = str(HERE / "tests/bin/operators_test")
BENCH = [sys.executable, "-m", "bench", "--build", str(HERE)]
PYTEST = [
    sys.executable,
    "-m",
    "pytest",
    "-p",
    "no:cacheprovider",
    "--maxfail=20",
    "--tb=short",
    "-k",
    "cuda",
]
# Between them, these match every op once.
OP_PATTERNS = (
    "conv2*",
    "conv3*",
    "co[!n]*",
    "conc*",
    "c[!o]*",
    "[abd]*",
    "[e-f]*",
    "[g-l]*",
    "m*",
    "[n-q]*",
    "[r-z]*",
)
TORCH_TESTS = (
    "torch_adapter/test_random_calls.py",
    "torch_adapter/test_opinfo.py",
    "torch_bridge/test_tensors.py",
    "torch_bridge/test_layers.py",
)
SPREAD = "spread of a NaN"
ALL_COLUMNS = "f32-nchw,f32-nhwc,bf16-nhwc"
NETWORKS = "resnet50,mobilenet_v2"
# What is printed last must fit the end of a terminal's or a job's output.
FAILURE_CHARACTERS = 6000
PROBE = """
import sys, libkernels
try:
    print(libkernels.probe("gpu"))
except libkernels.Error as error:
    sys.exit(str(error))
"""


def set_environment() -> None:
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE / "python"), os.getenv("PYTHONPATH")]))
    os.environ |= {"PYTHONUNBUFFERED": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    os.environ.pop("KERNELS_PLUGIN_PATH", None)
    # The programs that are not Python would not know of this Python's wheels.
    nvidia = importlib.util.find_spec("nvidia")
    for folder in (nvidia and nvidia.submodule_search_locations) or []:
        if Path(folder, "cudnn/lib").is_dir():
            os.environ.setdefault("KERNELS_CUDNN_PATH", str(Path(folder, "cudnn/lib")))


def torch_test(file: str) -> list[str]:
    return [*PYTEST, str(HERE / "tests/python" / file)]


def first_tests(runner: Runner, until: float) -> None:
    """Every op, stream and host once."""
    commands = {
        "a few cases of every op": [DEVICE_TEST, "[brief]"],
        "streams and graphs": [DEVICE_TEST, "[streams]"],
        "tiles": [DEVICE_TEST, "[tiles]"],
        "PyTorch test_blocks": torch_test("torch_adapter/test_blocks.py"),
    }
    runner.run_together(commands, until)


def other_tests(runner: Runner, until: float) -> None:
    commands = {
        "device tests": [DEVICE_TEST, "~[streams]~[brief]~[tiles]"],
        "known cases": [OPERATORS_TEST, "*on gpu", "~Every kernel*"],
        "norms and activations": [OPERATORS_TEST, "[normalization],[fused]"],
    }
    check = [KERNELCTL, "check", "--strict", "--backend", "gpu"]
    commands |= {f"conformance {ops}": [*check, "--op", ops] for ops in OP_PATTERNS}
    commands |= {f"PyTorch {Path(file).stem}": torch_test(file) for file in TORCH_TESTS}
    commands[SPREAD] = [sys.executable, str(HERE / "nan_spread.py")]
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if sanitizer:
        # Statuses that the libraries expect and handle would count as errors.
        memcheck = [sanitizer, "--error-exitcode=1", "--report-api-errors=no"]
        commands["compute-sanitizer"] = [*memcheck, DEVICE_TEST, "[brief],[tiles]"]
        commands["racecheck"] = [
            sanitizer,
            "--error-exitcode=1",
            "--tool=racecheck",
            DEVICE_TEST,
            "[shared memory]",
        ]
    else:
        runner.record(Step("compute-sanitizer", SKIPPED, output="It is not installed."))
    runner.run_together(commands, until, findings={SPREAD})


def benchmark(runner: Runner, until: float, sets: str, columns: str, *filters: str) -> None:
    """Nothing else runs meanwhile. Every case is saved, so a stop loses only those after it."""
    sides = "kernels,torch" if "networks" in sets else "kernels,torch,cudnn,plain,floor"
    options = ["--device", "gpu", "--side", sides, "--batch", "16", "--budget", "0.02", *filters]
    chosen = ["--set", sets, "--column", columns, "--json", str(runner.results), "--resume"]
    runner.run(f"benchmark {sets} {columns}", [*BENCH, *options, *chosen], until, is_test=False)
    runner.write()


# The most telling work comes first. Each stage must end by this share of the time that the start has left,
# and may use what those before it did not.
STAGES: list[tuple[str, float, Callable[[Runner, float], None]]] = [
    ("tests", 0.15, first_tests),
    ("networks", 0.3, lambda *at: benchmark(*at, "inference,networks", ALL_COLUMNS, "--layer", NETWORKS)),
    ("layers", 0.5, lambda *at: benchmark(*at, "layers,norms,fused", "f32-nchw,bf16-nhwc")),
    ("ops", 0.75, lambda *at: benchmark(*at, "ops", "f32-nchw,bf16-nhwc")),
    ("tests", 0.97, other_tests),
    ("layers", 0.97, lambda *at: benchmark(*at, "layers,norms", "f32-nhwc")),
    ("layers", 0.97, lambda *at: benchmark(*at, "layers", "f64-nchw")),
]


def start(runner: Runner) -> int:
    """On a cold disk, loading CUDA's libraries can take minutes, so these may use all of the time."""
    commands = {
        "kernelctl starts": [KERNELCTL, "--help"],
        "device tests start": [DEVICE_TEST, "--list-tests"],
        "benchmark starts": [*BENCH, "--help"],
        "PyTorch starts": [sys.executable, "-c", "import torch, torchvision"],
        "device": [sys.executable, "-c", PROBE],
    }
    runner.run_together(commands, until=1, findings={"device"})
    if failed := {step.name for step in runner.failures()}:
        return 2 if failed == {"device"} else 1
    runner.share_the_rest()
    return 3 if runner.unfinished_tests() else 0


def run_stages(runner: Runner, chosen: list[str]) -> int:
    if status := start(runner):
        return status
    stages = [stage for stage in STAGES if stage[0] in chosen]
    for _, until, stage in stages:
        stage(runner, until * STAGES[-1][1] / stages[-1][1])
    if runner.results.exists():
        for name, option in (("every case", "--explain"), ("means", "--means")):
            command = [*BENCH, "--report", str(runner.results), option]
            runner.run(name, command, until=1, is_finding=True, is_test=False)
    return 1 if runner.failures() else 3 if runner.unfinished_tests() else 0


def print_summary(runner: Runner) -> None:
    failures = runner.failures()
    for step in failures:
        print(f"\nFAILED: {step.name}\n{step.output[-FAILURE_CHARACTERS // len(failures) :].rstrip()}")
    if unfinished := [step.name for step in runner.steps if step.outcome == UNFINISHED]:
        print(f"\nOut of time: {', '.join(unfinished)}")
    print(f"\n{len(failures)} of {len(runner.steps)} steps failed. The report is in {runner.out}")
    for step in runner.steps:
        if step.name in ("device", "means") and step.outcome == PASSED:
            print(f"\n{step.output.rstrip()}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report"), help="the folder for the three files")
    parser.add_argument("--seconds", type=float, default=570, help="what is unfinished by then is stopped")
    names = list(dict.fromkeys(name for name, *_ in STAGES))
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="run only these stages")
    arguments = parser.parse_args()
    if not 0 < arguments.seconds < math.inf:
        parser.error("--seconds must be a positive number")
    needed = (HERE / "python-version").read_text()
    if "{}.{}".format(*sys.version_info) != needed:
        parser.error(f"this bundle needs Python {needed}, but this is {platform.python_version()}")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out: {error}")

    set_environment()
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(arguments.out.resolve(), Path(scratch), arguments.seconds)
        try:
            return run_stages(runner, arguments.only)
        finally:
            runner.write()
            print_summary(runner)


if __name__ == "__main__":
    sys.exit(main())
