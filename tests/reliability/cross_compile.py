"""Compiles the runtime, the host plugins and the tools for aarch64, with a build tree's flags."""

import argparse
import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = ("core", "ops", "backends/reference", "backends/cpu", "plugins/reference", "plugins/cpu", "tools")
COMPILER = "aarch64-linux-gnu-g++"  # Debian's g++-aarch64-linux-gnu


def compiles(entry):
    flags = [
        word for word in shlex.split(entry["command"])[1:] if not word.startswith("-DHWY_BASELINE_TARGETS")
    ]
    flags[flags.index("-o") + 1] = "/dev/null"
    return subprocess.run([COMPILER, *flags, "-O0"], cwd=entry["directory"], check=False).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    entries = [
        entry
        for entry in json.loads((arguments.build / "compile_commands.json").read_text())
        if any(Path(entry["file"]).resolve().is_relative_to(ROOT / folder) for folder in FOLDERS)
    ]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(compiles, entries))
    print(f"{sum(results)} of {len(results)} sources compile for aarch64")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
