"""Runs steps against one clock, and keeps the three files of the report up to date."""

import contextlib
import os
import platform
import shutil
import signal
import subprocess
import tarfile
import threading
import time
from collections.abc import Container, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

PASSED, FAILED, UNFINISHED, SKIPPED = "passed", "FAILED", "unfinished: out of time", "skipped"
LONGEST_LOG = 1_000_000  # bytes; a longer one keeps its two ends


@dataclass
class Step:
    name: str
    outcome: str
    seconds: float = 0
    output: str = ""
    is_finding: bool = False  # its whole output belongs in the report
    is_test: bool = True  # a run that does not finish it has not passed


def _shorten(log: Path) -> str:
    with log.open("rb") as file:
        kept = file.read(LONGEST_LOG // 2)
        if log.stat().st_size > LONGEST_LOG:
            file.seek(-LONGEST_LOG // 2, os.SEEK_END)
            kept += b"\n[...]\n"
        kept += file.read()
    log.write_bytes(kept)
    return kept.decode(errors="replace")


class Runner:
    def __init__(self, out: Path, scratch: Path, seconds: float) -> None:
        self.out = out
        self.logs = scratch / "logs"
        self.logs.mkdir()
        self.results = scratch / "bench.json"
        self.start = time.monotonic()
        self.seconds = seconds
        self.steps: list[Step] = []
        self.lock = threading.Lock()

    def share_the_rest(self) -> None:
        """From now on, shares are of the time that is left."""
        now = time.monotonic()
        self.seconds -= now - self.start
        self.start = now

    def run(
        self, name: str, command: Sequence[str], until: float, is_finding: bool = False, is_test: bool = True
    ) -> Step:
        """Run a command, and stop it once the share `until` of the time has passed."""
        began = time.monotonic()
        log = self.logs / f"{name.replace(' ', '-').replace('*', '')}.log"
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
        return self.record(Step(name, outcome, time.monotonic() - began, _shorten(log), is_finding, is_test))

    def run_together(
        self, commands: Mapping[str, Sequence[str]], until: float, findings: Container[str] = ()
    ) -> None:
        with ThreadPoolExecutor(len(commands)) as pool:
            list(pool.map(lambda name: self.run(name, commands[name], until, name in findings), commands))
        self.write()

    def record(self, step: Step) -> Step:
        with self.lock:
            self.steps.append(step)
            print(f"{step.name}: {step.outcome}", flush=True)
        return step

    def failures(self) -> list[Step]:
        return [step for step in self.steps if step.outcome == FAILED]

    def unfinished_tests(self) -> list[Step]:
        return [step for step in self.steps if step.outcome == UNFINISHED and step.is_test]

    def write(self) -> None:
        """Called after each stage, so that a run which is killed still leaves what it had found."""
        lines = [
            "# libkernels on a GPU",
            "",
            f"{platform.platform()}, Python {platform.python_version()}",
            "",
        ]
        lines += ["| Step | Outcome | Seconds |", "|---|---|---|"]
        lines += [f"| `{step.name}` | {step.outcome} | {step.seconds:.0f} |" for step in self.steps]
        for step in self.steps:
            if step.output and (step.is_finding or step.outcome != PASSED):
                shown = step.output if step.is_finding else step.output[-4000:]
                lines += ["", f"## {step.name}", "", *(f"    {line}" for line in shown.splitlines())]
        (self.out / "report.md").write_text("\n".join(lines) + "\n")
        if self.results.exists():
            shutil.copyfile(self.results, self.out / "bench.json")
        else:
            (self.out / "bench.json").write_text("{}\n")
        with tarfile.open(self.out / "logs.tar.gz", "w:gz") as archive:
            archive.add(self.logs, "logs")
