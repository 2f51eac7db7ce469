"""libkernels from the build tree that --earlier names."""

import os
import sys

sys.path.insert(0, os.environ["KERNELS_BENCH_EARLIER"])

from . import kernels  # noqa: E402


class Contestant(kernels.Contestant):
    def __init__(self, device: str, threads: int) -> None:
        super().__init__(device, threads)
        self.version = "an earlier build"
