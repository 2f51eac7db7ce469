"""The folder of downloaded dependencies and tools, which all of a user's build trees share."""

import fcntl
import hashlib
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path


def root() -> Path:
    if chosen := os.environ.get("KERNELS_CACHE_DIR"):
        return Path(chosen).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "libkernels"


def entry(pins: Sequence[str], fill: Callable[[Path], None]) -> Path:
    """Return the folder for these pins. One process fills it; an interrupted attempt starts afresh."""
    identity = hashlib.sha256(repr([platform.machine(), *pins]).encode()).hexdigest()[:10]
    name = re.split("[ =]", pins[0])[0]
    folder = root() / f"{name}-{identity}"
    complete = folder / ".complete"
    if not complete.exists():
        root().mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                print(f"-- Fetching {', '.join(pins)}", file=sys.stderr)
                shutil.rmtree(folder, ignore_errors=True)
                fill(folder)
                complete.touch()
    return folder


def python_packages(requirements: Sequence[str]) -> Path:
    """Return a folder for sys.path that holds these packages from PyPI."""

    def install(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            options = [
                "--quiet",
                "--disable-pip-version-check",
                "--only-binary=:all:",
                "--target",
                str(folder),
            ]
            environment = os.environ | {
                "PIP_ROOT_USER_ACTION": "ignore",
                "PIP_USER": "0",
                "PIP_REQUIRE_VIRTUALENV": "0",
            }
            command = [*_pip(Path(scratch)), "install", *options, *requirements]
            subprocess.run(command, check=True, stdout=sys.stderr, env=environment)

    return entry([*requirements, f"for {sys.implementation.cache_tag}"], install)


def _pip(scratch: Path) -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if not importlib.util.find_spec("ensurepip"):
        sys.exit(f"{sys.executable} has neither pip nor venv. On Debian and Ubuntu, install python3-venv.")
    subprocess.run([sys.executable, "-m", "venv", str(scratch)], check=True, stdout=sys.stderr)
    return [str(scratch / "bin" / "python"), "-m", "pip"]
