import libkernels as lk
import pytest
import torch


@pytest.fixture(autouse=True)
def start_afresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    with lk.torch.disable():
        yield
