"""Finds the glue for the installed Paddle: a wheel's own copy, or else one that is compiled once."""

import ctypes
import fcntl
import gzip
import hashlib
import os
import shlex
import stat
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import BinaryIO

import paddle

from .. import _core
from .._records import UNAVAILABLE, Error
from . import _glue_build

SUPPORTED = "libkernels supports Paddle 3.2 and 3.3: install one of those, or upgrade libkernels"
_SOURCES = Path(__file__).parent
_DIGEST_BYTES = hashlib.sha256().digest_size


def library() -> BinaryIO:
    """Open the compiled glue. Of processes that start at once, one builds it and the others wait."""
    if (prebuilt := _SOURCES / "prebuilt" / _glue_build.prebuilt_name(_SOURCES)).exists():
        # conda's Pythons lack os.memfd_create.
        close_on_exec = 1  # in <sys/mman.h>
        unpacked = open(ctypes.CDLL(None).memfd_create(b"glue", close_on_exec), "w+b")  # noqa: SIM115
        unpacked.write(gzip.decompress(prebuilt.read_bytes()))
        unpacked.flush()
        return unpacked
    digest = _glue_build.digest(_SOURCES, paddle.sysconfig.get_include(), _compiler())
    path = _cache() / f"paddle-{paddle.__version__}-libkernels-{_core.version}-{digest}.so"
    if file := _open_if_sound(path):
        return file
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (file := _open_if_sound(path)):
                _compile(path)
        if file := file or _open_if_sound(path):
            return file
        raise OSError(f"{path} can be changed by other users")
    except OSError as error:
        raise Error(f"{error}. Set KERNELS_CACHE_DIR to a folder of your own", UNAVAILABLE) from None


def _open_if_sound(path: Path) -> BinaryIO | None:
    """The library, if only this user or root can have written it, and it ends in the digest of the rest."""
    try:
        file = path.open("rb")
    except OSError:
        return None
    status, content = os.fstat(file.fileno()), file.read()
    is_own = status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if is_own and content[-_DIGEST_BYTES:] == hashlib.sha256(content[:-_DIGEST_BYTES]).digest():
        return file
    file.close()
    return None


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++")


def _cache() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("KERNELS_CACHE_DIR") or home / "libkernels").expanduser().absolute()


def _compile(path: Path) -> None:
    # Nobody else can enter this folder, whatever the cache's permissions are.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder, path.name)
        _run_compiler(partial, path)
        with partial.open("r+b") as file:
            file.write(hashlib.sha256(file.read()).digest())
        partial.chmod(0o755)
        partial.replace(path)


def _run_compiler(partial: Path, path: Path) -> None:
    command = _glue_build.command(_SOURCES, _compiler(), partial)
    print(
        f"libkernels: compiling the adapter for Paddle {paddle.__version__}, once, into {path}",
        file=sys.stderr,
    )
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise Error(
            f"the adapter for Paddle {paddle.__version__} needs a C++17 compiler at first use, and "
            f"{command[0]!r} cannot be run ({error.strerror}). Install g++, or set CXX",
            UNAVAILABLE,
        ) from None
    if result.returncode:
        log = path.with_suffix(".log")
        log.write_text(f"{shlex.join(command)}\n{result.stderr}")
        first = next((line for line in result.stderr.splitlines() if "error" in line), "the compiler failed")
        advice = "Install Python's headers (python3-dev)" if "Python.h" in first else SUPPORTED
        raise Error(
            f"the adapter does not compile for Paddle {paddle.__version__}: {first[:300]}\n"
            f"{advice}. See {log}",
            UNAVAILABLE,
        )
