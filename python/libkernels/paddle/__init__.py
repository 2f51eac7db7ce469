"""Runs unchanged Paddle programs on our kernels: eager mode, `to_static` and `paddle.inference`."""

from ._adapter import disable as disable
from ._adapter import enable as enable
from ._adapter import stats as stats
