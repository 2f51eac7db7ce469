"""Tells libkernels where this package's plugin is."""

from pathlib import Path


def library() -> Path:
    return Path(__file__).with_name("libkernels_global_average.so")
