"""How glue.cpp is compiled for the installed Paddle. As a script, it builds the copy that a wheel holds."""

import argparse
import gzip
import hashlib
import os
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

import paddle


def digest(sources: Path, *further: object) -> str:
    """It changes with the build of Paddle and with the glue's sources."""
    version = paddle.version
    identity = [version.commit, version.cuda(), version.mkl(), paddle.base.core.is_compiled_with_onednn()]
    hashed = hashlib.sha256(repr([*identity, os.uname().machine, *further]).encode())
    for name in ("glue*pp", "boundary.hpp", "dnnl.hpp", "program.hpp"):
        for source in sorted(sources.glob(name)):
            hashed.update(source.read_bytes())
    return hashed.hexdigest()[:12]


def prebuilt_name(sources: Path) -> str:
    """It is compressed, since it is data until Paddle's libraries, which it needs, have been loaded."""
    return f"paddle-{paddle.__version__}-{digest(sources)}.so.gz"


def command(sources: Path, compiler: Sequence[str], output: Path) -> list[str]:
    headers = Path(paddle.sysconfig.get_include())
    words = [*compiler, "-std=c++17", "-O1", "-w", "-shared", "-fPIC", "-fvisibility=hidden"]
    words += [str(sources / "glue.cpp")]
    words += [f"-I{folder}" for folder in (headers, headers / "third_party", sysconfig.get_path("include"))]
    words += [f"-L{paddle.sysconfig.get_lib()}", "-lphi_core", "-lcommon", paddle.base.libpaddle.__file__]
    if paddle.base.core.is_compiled_with_onednn():
        words += ["-DPADDLE_WITH_DNNL", f"-I{sources}"]
    return [*words, "-o", str(output)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("sources", "compiler", "folder"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # conda-forge's own specs file would add a run path into the toolchain.
        specs, output = Path(scratch, "specs"), Path(scratch, "glue.so")
        specs.write_bytes(subprocess.check_output([given.compiler, "-dumpspecs"]))
        subprocess.check_call(command(given.sources, [given.compiler, f"-specs={specs}", "-s"], output))
        given.folder.mkdir(parents=True, exist_ok=True)
        (given.folder / prebuilt_name(given.sources)).write_bytes(gzip.compress(output.read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
