"""Build an archive that tests and times the GPU plugin on a machine with no network.

The bundle's Python extension is built for the Python that runs this script.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "cmake"))
import cache  # noqa: E402

NAME = "libkernels-gpu-bundle"
BUILD = ROOT / "build/gpu-bundle"
LARGEST_ARCHIVE = 50_000_000
# The bundle mirrors the build tree, so that their relative run paths hold.
TARGETS = {
    "kernelctl": "bin/kernelctl",
    "gpu_device_test": "tests/bin/gpu_device_test",
    "operators_test": "tests/bin/operators_test",
    "kernels": "lib/libkernels.so",
    "kernels_gpu": "lib/kernels/plugins/libkernels_gpu.so",
    "kernels_reference": "lib/kernels/plugins/libkernels_reference.so",
    "_core": f"python/libkernels/_core.{sys.implementation.cache_tag}*.so",
    "_pytorch": f"python/libkernels/_pytorch.{sys.implementation.cache_tag}*.so",
}


def packages(*names: str) -> Path:
    """Return a folder that holds these packages, in the versions that the project pins."""
    groups = (ROOT / f"python/requirements/{group}.txt" for group in ("base", "torch"))
    pins = [pin for group in groups for pin in group.read_text().split()]
    return cache.python_packages([pin for pin in pins if pin.partition("==")[0] in names])


def build(jobs: int) -> None:
    options = ["GPU=ON", "PYTHON=ON", "CPU=OFF", "EXAMPLES=OFF"]
    configure = ["cmake", "--preset", "release", "-B", str(BUILD), f"-DPython_EXECUTABLE={sys.executable}"]
    environment = os.environ | {"PYTHONPATH": str(packages("nanobind"))}
    for command in (
        [*configure, *(f"-DKERNELS_{option}" for option in options)],
        ["cmake", "--build", str(BUILD), "--parallel", str(jobs), "--target", *TARGETS],
    ):
        if subprocess.run(command, cwd=ROOT, env=environment).returncode:
            sys.exit("The bundle could not be built. It needs the CUDA toolkit and cuDNN 9's headers.")


def assemble(folder: Path) -> None:
    unwanted = shutil.ignore_patterns("__pycache__", "tests", "CMakeLists.txt", "*.cpp", ".complete")
    shutil.copytree(packages("numpy", "ml_dtypes"), folder / "python", ignore=unwanted)
    # PyTorch's own samples import expecttest.
    tools = packages("pytest", "expecttest")
    shutil.copytree(
        tools,
        folder / "python",
        ignore=shutil.ignore_patterns("__pycache__", ".complete"),
        dirs_exist_ok=True,
    )
    shutil.rmtree(folder / "python/bin", ignore_errors=True)
    shutil.copytree(ROOT / "python/libkernels", folder / "python/libkernels", ignore=unwanted)
    shutil.copytree(ROOT / "bench", folder / "python/bench", ignore=unwanted)
    for name in ("run.py", "runner.py", "nan_spread.py"):
        shutil.copy(Path(__file__).with_name(name), folder)
    for pattern in ("*.py", "torch_adapter/*.py", "torch_bridge/*.py"):
        for source in (ROOT / "tests/python").glob(pattern):
            (folder / source.parent.relative_to(ROOT)).mkdir(parents=True, exist_ok=True)
            shutil.copy(source, folder / source.relative_to(ROOT))
    shutil.copy(ROOT / "pyproject.toml", folder)  # for pytest's settings
    (folder / "python-version").write_text("{}.{}".format(*sys.version_info))
    for pattern in TARGETS.values():
        (built,) = BUILD.glob(pattern)
        copy = folder / built.relative_to(BUILD)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(built, copy)
        subprocess.run(["strip", str(copy)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    build(parser.parse_args().jobs)
    archive = ROOT / "dist" / f"{NAME}.tar.gz"
    archive.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(archive, "w:gz", compresslevel=6) as tar:
        assemble(Path(scratch, NAME))
        tar.add(Path(scratch, NAME), NAME)
    size = archive.stat().st_size
    if size > LARGEST_ARCHIVE:
        sys.exit(f"{archive} has {size} bytes, which is over the limit of {LARGEST_ARCHIVE}.")
    print(f"Wrote dist/{archive.name} ({size / 1e6:.0f} MB). Unpack it, and run: python3 {NAME}/run.py")


if __name__ == "__main__":
    main()
