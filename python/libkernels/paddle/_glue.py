"""Compiles glue.cpp against the installed Paddle, once for each version of it and of us."""

import fcntl
import hashlib
import os
import shlex
import stat
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import BinaryIO

import paddle

from .. import _core
from .._records import UNAVAILABLE, Error

SUPPORTED = "libkernels supports Paddle 3.2 and 3.3: install one of those, or upgrade libkernels"
_SOURCE = Path(__file__).with_name("glue.cpp")
_DIGEST_BYTES = hashlib.sha256().digest_size


def library() -> BinaryIO:
    """Open the compiled glue. Of processes that start at once, one builds it and the others wait."""
    version = paddle.version
    identity = [version.commit, version.cuda(), version.mkl(), paddle.base.core.is_compiled_with_onednn()]
    identity += [paddle.sysconfig.get_include(), os.uname().machine, _compiler()]
    digest = hashlib.sha256(repr(identity).encode())
    for source in sorted(_SOURCE.parent.glob("*.[ch]pp")):
        digest.update(source.read_bytes())
    path = _cache() / f"paddle-{paddle.__version__}-libkernels-{_core.version}-{digest.hexdigest()[:12]}.so"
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
    headers, compiler = Path(paddle.sysconfig.get_include()), _compiler()
    command = [*compiler, "-std=c++17", "-O1", "-w", "-shared", "-fPIC", "-fvisibility=hidden", str(_SOURCE)]
    command += [f"-I{folder}" for folder in (headers, headers / "third_party", sysconfig.get_path("include"))]
    command += [f"-L{paddle.sysconfig.get_lib()}", "-lphi_core", "-lcommon", paddle.base.libpaddle.__file__]
    if paddle.base.core.is_compiled_with_onednn():
        command += ["-DPADDLE_WITH_DNNL", f"-I{_SOURCE.parent}"]
    command += ["-o", str(partial)]
    print(
        f"libkernels: compiling the adapter for Paddle {paddle.__version__}, once, into {path}",
        file=sys.stderr,
    )
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise Error(
            f"the Paddle adapter needs a C++17 compiler at first use, and {compiler[0]!r} cannot be run "
            f"({error.strerror}). Install g++, or set CXX",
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
