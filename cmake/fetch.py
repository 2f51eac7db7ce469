"""Print the cached folder that holds the pinned conda-forge packages, downloading them on first use.

What they depend on is left out unless it is pinned too: the C and C++ runtimes come from the system.
"""

import argparse
import asyncio
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import cache

SOLVER = "py-rattler==0.30.0"


async def install(pins: Sequence[str], prefix: Path, with_dependencies: bool) -> None:
    sys.path.insert(0, str(cache.python_packages([SOLVER])))
    import rattler

    downloads = cache.root() / "downloads"
    solution = await rattler.solve(
        [os.environ.get("KERNELS_CONDA_CHANNEL", "conda-forge")],
        pins,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    names = {pin.split()[0] for pin in pins}
    records = [record for record in solution if with_dependencies or record.name.normalized in names]
    await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)

    # An installer leaves most licence texts behind, and our package must carry them.
    for record in records:
        texts = downloads / f"{record.name.normalized}-{record.version}-{record.build}" / "info" / "licenses"
        if texts.is_dir():
            shutil.copytree(texts, prefix / "share" / "licenses" / record.name.normalized, dirs_exist_ok=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--with-dependencies", action="store_true", help="for a compiler or an interpreter")
    parser.add_argument("pins", nargs="+")
    pins, is_whole = (arguments := parser.parse_args()).pins, arguments.with_dependencies
    try:
        identity = pins + ["with dependencies"] * is_whole
        print(cache.entry(identity, lambda prefix: asyncio.run(install(pins, prefix, is_whole))), flush=True)
    except Exception as error:  # The solver's errors share no narrower base class.
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    # The solver's threads outlive its calls, and can crash an interpreter that shuts down under them.
    os._exit(main())
