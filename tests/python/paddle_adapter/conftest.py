import libkernels as lk
import paddle
import pytest
from libkernels import _paddle


@pytest.fixture(autouse=True)
def start_disabled():
    paddle.seed(0)
    paddle.base.core.set_num_threads(2)
    with lk.paddle.disable():
        yield


@pytest.fixture
def small_calls():
    """We take even the calls that are too small to gain."""
    _paddle.take_small_calls(True)
    yield
    _paddle.take_small_calls(False)
