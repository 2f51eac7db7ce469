"""Build the manylinux wheels into dist/, with the toolchain of cmake/Portable.cmake."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "cmake"))
import cache  # noqa: E402

PLATFORM = "manylinux_2_28_x86_64"
# The last one's wheel uses Python's stable ABI, and so serves every later version too.
PYTHONS = {"3.10": "3.10.22 *_0_cpython", "3.11": "3.11.17 *_0_cpython", "3.12": "3.12.15 *_2_cpython"}
# Paddle's glue shares C++ objects with Paddle, so it needs the system's libstdc++, which may be GCC 8's.
GLUE_COMPILER = ["gxx_impl_linux-64 ==8.5.0 *_19", "sysroot_linux-64 ==2.28 *_9"]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def fetch(*pins: str) -> Path:
    return Path(output_of(sys.executable, "-B", ROOT / "cmake/fetch.py", "--with-dependencies", *pins))


def prebuild_glue(folder: Path) -> None:
    """For the two releases of Paddle that the tests run on."""
    compiler = fetch(*GLUE_COMPILER) / "bin/x86_64-conda-linux-gnu-g++"
    for group in ("paddle", "paddle-oldest"):
        python = output_of(sys.executable, "-B", ROOT / "python/scripts/environment.py", "base", group)
        script = ROOT / "python/libkernels/paddle/_glue_build.py"
        output_of(python, "-B", script, ROOT / "adapters/paddle", compiler, folder)


def build(version: str, glue: Path, options: list[str], folder: Path) -> None:
    """All versions share a build tree, so only the extensions are compiled again."""
    settings = {
        "build-dir": "build/wheels",
        "cmake.toolchain-file": ROOT / "cmake/Portable.cmake",
        "cmake.version": ">=3.26",  # for the stable ABI
        "cmake.define.KERNELS_PADDLE_GLUE": glue,
        "cmake.args": ";".join(options),
        "wheel.py-api": "cp312",
    }
    python = fetch(f"python =={PYTHONS[version]}", "pip") / "bin/python"
    command: list[str | Path] = [python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT]
    command += [f"--config-settings={name}={value}" for name, value in settings.items() if value]
    subprocess.run(command, check=True)


def audit(wheel: Path) -> None:
    """auditwheel checks the wheel against the platform's rules, and writes it again under that name."""
    tools = cache.python_packages(["auditwheel==6.8.2", "patchelf==0.19.3.0"])
    environment = os.environ | {"PYTHONPATH": str(tools), "PATH": f"{tools / 'bin'}:{os.environ['PATH']}"}
    command = [sys.executable, "-m", "auditwheel", "repair", "--only-plat", "--plat", PLATFORM]
    subprocess.run([*command, "--wheel-dir", ROOT / "dist", wheel], check=True, env=environment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as -D, go to CMake.")
    parser.add_argument("--python", action="append", choices=PYTHONS, help="by default, all")
    arguments, options = parser.parse_known_args()
    glue = ROOT / "build/paddle-glue"
    shutil.rmtree(glue, ignore_errors=True)
    prebuild_glue(glue)
    for version in arguments.python or PYTHONS:
        with tempfile.TemporaryDirectory() as folder:
            build(version, glue, options, Path(folder))
            audit(next(Path(folder).glob("*.whl")))


if __name__ == "__main__":
    main()
