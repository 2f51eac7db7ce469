"""Inference packs weights once, and is right after any change to them."""

import copy

import libkernels as lk
import pytest
import torch
from against_eager import assert_near, compiled
from torch import nn


@pytest.fixture
def builds(monkeypatch):
    """The bytes of the constants of each model that is compiled."""
    sizes, original = [], lk.Graph.compile

    def compile_and_note(*arguments, **keywords):
        model = original(*arguments, **keywords)
        sizes.append(model.memory().constant_bytes)
        return model

    monkeypatch.setattr(lk.Graph, "compile", compile_and_note)
    return sizes


def network():
    layers = (
        nn.Conv2d(3, 100, 3),
        nn.BatchNorm2d(100),
        nn.ReLU(),
        nn.Conv2d(100, 90, 3),
        nn.Flatten(),
        nn.Linear(360, 2),
    )
    return nn.Sequential(*layers).eval()


def check(function, module, calls=1):
    x = torch.randn(2, 3, 6, 6)
    with torch.no_grad():
        for _ in range(calls):
            assert_near(function(x), module(x), 1e-5)


def take_a_step(module):
    module(torch.randn(2, 3, 6, 6)).sum().backward()
    torch.optim.SGD(module.parameters(), 0.01).step()


SEEN = {
    "load_state_dict": lambda module: module.load_state_dict(network().state_dict()),
    "an optimiser's step": take_a_step,
    "running statistics": lambda module: module[1].running_var.mul_(3),
    "a new parameter": lambda module: setattr(module[0], "weight", nn.Parameter(module[0].weight * 2)),
    "new memory": lambda module: setattr(module[3].weight, "data", module[3].weight.data * 2),
}
UNSEEN = {
    "the last element through data": lambda module: module[3].weight.data[-1, -1, -1, -1:].add_(100),
    "a swap through NumPy": lambda module: (array := module[3].weight.detach().numpy()).__setitem__(
        [0, 1], array[[1, 0]]
    ),
}


@pytest.mark.parametrize(
    ("freezing", "change"), [(False, it) for it in SEEN | UNSEEN] + [(True, it) for it in SEEN]
)
def test_weights_are_packed_once_for_each_change(builds, freezing, change):
    module = network()
    function = compiled(module, freezing=freezing)
    check(function, module, 3)
    (SEEN | UNSEEN)[change](module)
    check(function, module, 3)
    assert len(builds) == 2 and min(builds) >= module[3].weight.nbytes


def test_inductors_switch_for_freezing_is_ours_too(builds, monkeypatch):
    module = network()
    monkeypatch.delattr(lk._pytorch, "fingerprint")
    with torch._inductor.config.patch(freezing=True):
        function = compiled(module)
        check(function, module)
        SEEN["load_state_dict"](module)
        check(function, module)
    assert len(builds) == 2 and min(builds) > 0


def test_weights_that_keep_changing_are_no_longer_packed(builds):
    module = network()
    function = compiled(module)
    for _ in range(10):
        check(function, module)
        UNSEEN["the last element through data"](module)
    assert [size > 0 for size in builds] == [True, True, False]


def test_two_modules_that_share_their_compiled_code():
    modules = [network(), network()]
    functions = [compiled(module) for module in modules]
    for _ in range(3):
        for function, module in zip(functions, modules, strict=True):
            check(function, module)


@pytest.mark.parametrize("freezing", [False, True])
def test_a_module_that_was_made_in_inference_mode(freezing):
    with torch.inference_mode():
        module = network()
        function = compiled(module, freezing=freezing)
        check(function, module)
        module.load_state_dict(network().state_dict())
        check(function, module)


def test_statistics_are_gathered_without_gradients():
    module = network().train()
    eager = copy.deepcopy(module)
    check(compiled(module), eager, 3)
    torch.testing.assert_close(module.state_dict(), eager.state_dict())
