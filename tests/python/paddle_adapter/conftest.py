import libkernels as lk
import paddle
import pytest


@pytest.fixture(autouse=True)
def start_disabled():
    paddle.seed(0)
    paddle.base.core.set_num_threads(2)
    with lk.paddle.disable():
        yield
