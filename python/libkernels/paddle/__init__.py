"""Runs unchanged Paddle programs on our kernels: eager mode, `to_static` and `paddle.inference`."""

# Importing Paddle under `python -m libkernels` imports the adapter, which must not be half imported then.
import paddle as _paddle  # noqa: F401

from ._adapter import disable as disable
from ._adapter import enable as enable
from ._adapter import stats as stats
