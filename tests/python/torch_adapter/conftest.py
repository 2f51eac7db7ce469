import libkernels as lk
import pytest
import torch
from libkernels import _pytorch


@pytest.fixture(autouse=True)
def start_disabled():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    # With TF32, which CUDA has on by default, no two kernels would agree to float32's rounding.
    with lk.torch.disable(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
    torch.set_num_threads(threads)


@pytest.fixture
def small_calls():
    """We take even the calls that are too small to gain."""
    _pytorch.take_small_calls(True)
    yield
    _pytorch.take_small_calls(False)
