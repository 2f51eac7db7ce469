"""The models that version 0.1 saved."""

import zipfile

import saved_by_0_1
import torch
from torch import nn


def test_a_model_that_version_0_1_saved_opens_as_pytorchs_own_classes():
    assert b"libkernels.torch.modules" in zipfile.ZipFile(saved_by_0_1.FILE).read("saved_by_0_1/data.pkl")
    saved, fresh = torch.load(saved_by_0_1.FILE, weights_only=False), saved_by_0_1.every_class()
    assert [type(module) for module in saved["classes"].values()] == [type(m) for m in fresh.values()]
    assert repr(saved["classes"]) == repr(fresh)
    torch.testing.assert_close(saved["classes"].state_dict(), fresh.state_dict())
    assert type(saved["network"][0]) is nn.Conv2d
    torch.testing.assert_close(saved["network"](saved["x"]), saved["y"])
