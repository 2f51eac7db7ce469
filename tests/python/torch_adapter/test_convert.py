"""convert, restore and report, and the models that version 0.1 saved."""

import zipfile

import libkernels as lk
import pytest
import saved_by_0_1
import torch
from on_and_off import counting
from torch import nn


class Doubled(nn.Conv2d):
    def forward(self, input):
        return 2 * super().forward(input)


def test_convert_enables_the_process_and_changes_no_class():
    model, other, x = nn.Conv2d(2, 2, 1), nn.Conv2d(2, 2, 1), torch.randn(1, 2, 3, 3)
    assert lk.torch.convert(model) is model and type(model) is nn.Conv2d
    with counting() as stats:
        model(x), other(x)
        assert lk.torch.restore(model) is model
        model(x), other(x)
    assert stats.ran == {"convolution": 2} and not stats.declined


@pytest.mark.parametrize("function", [lk.torch.convert, lk.torch.restore, lk.torch.report])
def test_only_a_module_is_a_model(function):
    with pytest.raises(lk.Error, match=r"torch\.nn\.Module, not dict"):
        function({})
    assert not lk.torch.report(nn.Conv2d(1, 1, 1)).converted


def test_the_report_agrees_with_the_stats():
    modules = {
        "plain": nn.Conv2d(2, 2, 1),
        "subclass": Doubled(2, 2, 1),
        "parametrised": nn.utils.parametrizations.weight_norm(nn.Conv2d(2, 2, 1)),
        "reflect": nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"),
        "lp": nn.LPPool2d(2, 2),
        "adaptive": nn.AdaptiveAvgPool2d((1, 2)),
        "instance": nn.InstanceNorm2d(2),
        "group": nn.GroupNorm(1, 2),
        "unfold": nn.Unfold(2),
        "divisor_override": nn.AvgPool2d(2, divisor_override=1),
        "samples": nn.FractionalMaxPool2d(2, 2),
        "mean": nn.AdaptiveAvgPool2d(1),
    }
    model = nn.ModuleDict(modules | {"meta": nn.Conv2d(2, 2, 1, device="meta"), "other": nn.ReLU()})
    assert "enable" in lk.torch.report(model).kept["plain"]
    report = lk.torch.report(lk.torch.convert(model))
    assert all(name in reason and name in str(report) for name, reason in report.kept.items())
    assert set(report.kept) == {"divisor_override", "samples", "mean", "meta"}
    for name, module in modules.items():
        with counting() as stats:
            module(torch.rand(2, 2, 6, 6))
        assert bool(stats.ran) == (name in report.converted), name


def test_a_model_that_version_0_1_saved_opens_as_pytorchs_own_classes():
    assert b"libkernels.torch.modules" in zipfile.ZipFile(saved_by_0_1.FILE).read("saved_by_0_1/data.pkl")
    saved, fresh = torch.load(saved_by_0_1.FILE, weights_only=False), saved_by_0_1.every_class()
    assert [type(module) for module in saved["classes"].values()] == [type(m) for m in fresh.values()]
    assert repr(saved["classes"]) == repr(fresh)
    torch.testing.assert_close(saved["classes"].state_dict(), fresh.state_dict())
    assert type(saved["network"][0]) is nn.Conv2d
    torch.testing.assert_close(saved["network"](saved["x"]), saved["y"])
