"""Test and time libkernels on this machine's GPU, and write report.md and its logs.

It needs an NVIDIA driver and PyTorch's CUDA wheels, and no network.
Exit status: 0 if nothing failed, 1 if something did, 2 if there is no usable GPU.
"""

import argparse
import contextlib
import importlib.util
import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
KERNELCTL = str(HERE / "bin/kernelctl")
DEVICE_TEST = str(HERE / "tests/bin/gpu_device_test")
OPERATORS_TEST = str(HERE / "tests/bin/operators_test")
BENCH = [sys.executable, "-m", "bench", "--build", str(HERE)]
# Between them, these match every op once.
OP_PATTERNS = ("conv2d*", "conv3d*", "depthwise*", "*pool*", "*fold*", "strided*")
COLUMNS = ("f32-nchw", "bf16-nhwc", "f32-nhwc", "f64-nchw")
PROBE = """
import sys, libkernels
try:
    print(libkernels.probe("gpu"))
except libkernels.Error as error:
    sys.exit(str(error))
"""
PASSED, FAILED, UNFINISHED, SKIPPED = "passed", "FAILED", "unfinished: out of time", "skipped"


@dataclass
class Step:
    name: str
    outcome: str
    seconds: float = 0
    output: str = ""


class Runner:
    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder = folder
        self.start = time.monotonic()
        self.seconds = seconds
        self.steps: list[Step] = []

    def run(self, name: str, command: Sequence[str], until: float) -> Step:
        """Run a command, and stop it once the share `until` of the whole time has passed."""
        began = time.monotonic()
        log = self.folder / f"{name.replace(' ', '-').replace('*', '')}.log"
        with log.open("w") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
            try:
                status = process.wait(max(self.start + until * self.seconds - began, 0))
                outcome = FAILED if status else PASSED
            except subprocess.TimeoutExpired:
                outcome = UNFINISHED
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        return self.record(Step(name, outcome, time.monotonic() - began, log.read_text(errors="replace")))

    def record(self, step: Step) -> Step:
        self.steps.append(step)
        print(f"{step.name}: {step.outcome}", flush=True)
        return step

    def write_report(self) -> None:
        lines = [
            "# libkernels on a GPU",
            "",
            f"{platform.platform()}, Python {platform.python_version()}",
            "",
        ]
        lines += ["| Step | Outcome | Seconds |", "|---|---|---|"]
        lines += [f"| `{step.name}` | {step.outcome} | {step.seconds:.0f} |" for step in self.steps]
        for step in self.steps:
            if step.output and (step.outcome != PASSED or step.name in ("device", "figures")):
                shown = step.output if step.name == "figures" else step.output[-4000:]
                lines += ["", f"## {step.name}", "", *(f"    {line}" for line in shown.splitlines())]
        (self.folder / "report.md").write_text("\n".join(lines) + "\n")
        print(f"Wrote {self.folder / 'report.md'}")


def set_environment() -> None:
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE / "python"), os.getenv("PYTHONPATH")]))
    os.environ.pop("KERNELS_PLUGIN_PATH", None)
    # The programs that are not Python would not know of this Python's wheels.
    nvidia = importlib.util.find_spec("nvidia")
    for folder in (nvidia and nvidia.submodule_search_locations) or []:
        if Path(folder, "cudnn/lib").is_dir():
            os.environ.setdefault("KERNELS_CUDNN_PATH", str(Path(folder, "cudnn/lib")))


def test(runner: Runner) -> None:
    check = [KERNELCTL, "check", "--strict", "--backend", "gpu"]
    commands = {
        "streams and graphs": [DEVICE_TEST, "[streams]"],
        "device tests": [DEVICE_TEST, "~[streams]~[brief]"],
    }
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if sanitizer:
        # Statuses that the libraries expect and handle would count as errors.
        options = ["--error-exitcode=1", "--report-api-errors=no"]
        commands["compute-sanitizer"] = [sanitizer, *options, DEVICE_TEST, "[brief]"]
    else:
        runner.record(Step("compute-sanitizer", SKIPPED, output="It is not installed."))
    commands["known cases"] = [OPERATORS_TEST, "*on gpu", "~Every kernel*"]
    commands |= {f"conformance {ops}": [*check, "--op", ops] for ops in OP_PATTERNS}
    with ThreadPoolExecutor(len(commands)) as pool:
        list(pool.map(lambda name: runner.run(name, commands[name], until=0.3), commands))


def benchmark(runner: Runner) -> None:
    """The most used columns go first. Every case is saved, so a stop loses only those after it."""
    results = runner.folder / "bench.json"
    results.unlink(missing_ok=True)
    options = ["--device", "gpu", "--set", "layers", "--batch", "16", "--budget", "0.02"]
    for column in COLUMNS:
        command = [*BENCH, *options, "--column", column, "--json", str(results), "--resume"]
        runner.run(f"benchmark {column}", command, until=0.97)
    if results.exists():
        runner.run("figures", [*BENCH, "--report", str(results), "--explain"], until=1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report"), help="the folder of the report")
    parser.add_argument("--seconds", type=float, default=465, help="what is unfinished by then is stopped")
    arguments = parser.parse_args()
    needed = (HERE / "python-version").read_text()
    if "{}.{}".format(*sys.version_info) != needed:
        parser.error(f"this bundle needs Python {needed}, but this is {platform.python_version()}")

    set_environment()
    arguments.out.mkdir(parents=True, exist_ok=True)
    runner = Runner(arguments.out.resolve(), arguments.seconds)
    try:
        for name, command in {
            "kernelctl starts": [KERNELCTL, "--help"],
            "device tests start": [DEVICE_TEST, "--list-tests"],
            "benchmark starts": [*BENCH, "--help"],
        }.items():
            if runner.run(name, command, until=0.3).outcome != PASSED:
                return 1
        device = runner.run("device", [sys.executable, "-c", PROBE], until=0.3)
        print(device.output.strip())
        if device.outcome != PASSED:
            device.outcome = "no device"
            return 2
        test(runner)
        benchmark(runner)
        return int(any(step.outcome == FAILED for step in runner.steps))
    finally:
        runner.write_report()


if __name__ == "__main__":
    sys.exit(main())
