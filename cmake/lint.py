"""Run the pinned clang-format, clang-tidy, ruff and mypy over the repository, or the paths named."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cache

PINS = {"clang-format": "23.1.8", "clang-tidy": "23.1.7", "ruff": "0.17.8", "mypy": "2.5.0"}
CXX_SUFFIXES = (".c", ".h", ".cpp", ".hpp", ".cu", ".cuh")
PYTHON_SUFFIXES = (".py", ".pyi")


def run(tool: str, options: list[str], files: list[str]) -> bool:
    """Run a tool, show its output if it fails, and return whether it passed."""
    if not files:
        return True
    folder = cache.python_packages([f"{tool}=={PINS[tool]}"])
    result = subprocess.run(
        [str(folder / "bin" / tool), *options, *files],
        env=os.environ | {"PYTHONPATH": str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if result.returncode:
        print(f"{tool}:\n{result.stdout}", flush=True)
    return result.returncode == 0


def tidy(files: list[str], build: Path, jobs: int) -> bool:
    """Check each source that the build compiles, once, and the headers through them."""
    wanted = {Path(file).resolve() for file in files if file.endswith((".c", ".cpp"))}
    entries: dict[str, Any] = {
        entry["file"]: entry
        for entry in json.loads((build / "compile_commands.json").read_text())
        if Path(entry["file"]).resolve() in wanted and "nvcc" not in entry["command"]
    }
    for entry in entries.values():  # Clang does not know the flags that switch off passes of GCC's
        entry["command"] = re.sub(r" -f(no-|stack-reuse)\S*", "", entry["command"])
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(jobs) as pool:
        Path(database, "compile_commands.json").write_text(json.dumps(list(entries.values())))
        # clang-tidy comes without an omp.h, and cannot parse the argument of the malloc attribute in GCC's.
        omp = subprocess.check_output(["cc", "-print-file-name=include/omp.h"], text=True).strip()
        Path(database, "omp.h").write_text(f'#define __malloc__(f)\n#include "{omp}"\n#undef __malloc__\n')
        options = [
            "--quiet",
            f"-p={database}",
            f"--extra-arg=-idirafter{database}",
            "--extra-arg=-DHWY_COMPILE_ONLY_STATIC",
            "--extra-arg=-w",
        ]
        passed = list(pool.map(lambda file: run("clang-tidy", options, [file]), entries))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} sources are clean")
    return all(passed)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--format", action="store_true", help="rewrite the files instead of checking them")
    parser.add_argument("--build", type=Path, default=Path("build/release"), help="a configured build tree")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()

    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *arguments.paths]
    files = [file for file in subprocess.check_output(listing, text=True).split("\0") if Path(file).is_file()]
    if not files:
        parser.error("no file of the repository matches")
    cxx = [file for file in files if file.endswith(CXX_SUFFIXES)]
    python = [file for file in files if file.endswith(PYTHON_SUFFIXES)]
    typed = [file for file in python if "tests" not in Path(file).parts]

    if arguments.format:
        passed = [
            run("clang-format", ["-i"], cxx),
            run("ruff", ["check", "--select=I", "--fix"], python),
            run("ruff", ["format"], python),
        ]
    else:
        passed = [
            run("clang-format", ["--dry-run", "--Werror"], cxx),
            run("ruff", ["format", "--diff"], python),
            run("ruff", ["check"], python),
            run("mypy", [], typed),
            tidy(cxx, arguments.build, arguments.jobs),
        ]
    return all(passed)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
