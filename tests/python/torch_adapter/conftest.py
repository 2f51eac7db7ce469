import libkernels as lk
import pytest
import torch


@pytest.fixture(autouse=True)
def start_disabled():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    with lk.torch.disable():
        yield
    torch.set_num_threads(threads)
