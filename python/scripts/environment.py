"""Install groups of requirements/ into the venv that build trees share, and print its Python."""

import fcntl
import hashlib
import subprocess
import sys
import venv
from pathlib import Path

PYTHON_FOLDER = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(PYTHON_FOLDER.parent / "cmake"))
import cache  # noqa: E402

# The oldest supported releases cannot share a venv with the newest.
suffix = "-oldest" if any(group.endswith("-oldest") for group in sys.argv[1:]) else ""
folder = cache.root() / f"venv-{sys.implementation.cache_tag}{suffix}"
python = folder / "bin" / "python"
folder.mkdir(parents=True, exist_ok=True)
with folder.with_suffix(".lock").open("w") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    if not (python.exists() and (folder / "bin" / "pip").exists()):
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
    for group in sys.argv[1:]:
        pins = PYTHON_FOLDER / "requirements" / f"{group}.txt"
        installed = folder / f".{group}"
        digest = hashlib.sha256(pins.read_bytes()).hexdigest()
        if not installed.exists() or installed.read_text() != digest:
            print(f"-- Installing {', '.join(pins.read_text().split())}", file=sys.stderr)
            options = ["--quiet", "--disable-pip-version-check", "--no-compile", "--only-binary=:all:"]
            options += ["--no-deps"] * group.endswith("-alone")  # OpenVINO would bring its telemetry
            subprocess.run(
                [python, "-m", "pip", "install", *options, "-r", pins], check=True, stdout=sys.stderr
            )
            installed.write_text(digest)
print(python)
