"""timm's models against eager mode, in float64."""

import os

import pytest
import timm
import torch
from against_eager import Pair, counting, left_to_pytorch

# All their nodes are ours. Those after the first three take minutes together.
WHOLLY_OURS = [
    "mobilenetv3_small_050",
    "resnet10t",
    "convnext_atto",
    "efficientnet_b0",
    "mobilenetv2_050",
    "regnety_002",
    "ghostnet_050",
    "densenet121",
    "tf_efficientnet_lite0",
    "resnest14d",
    "repvgg_a0",
    "lcnet_035",
    "mnasnet_small",
    "dla34",
    "rexnet_100",
    "tinynet_e",
]
MIXED = ["mobilevit_xxs", "nf_regnet_b0", "eca_resnet33ts", "poolformer_s12"]
in_release_check = pytest.mark.skipif(
    "KERNELS_ALL_MODELS" not in os.environ, reason="slow; `make release-check` runs it"
)


@pytest.mark.parametrize(
    "name",
    [*WHOLLY_OURS[:3], *(pytest.param(name, marks=in_release_check) for name in WHOLLY_OURS[3:] + MIXED)],
)
def test_a_model_trains_and_infers_as_in_eager_mode(name):
    model = timm.create_model(name, num_classes=10, drop_rate=0.1).double()
    for parameter in model.parameters():
        # Many blocks start with a scale of zero, which would hide them.
        parameter.data += 0.1 * torch.randn_like(parameter) * (parameter.ndim == 1)
    memory_format = (torch.contiguous_format, torch.channels_last)[len(name) % 2]
    pair = Pair(model.to(memory_format=memory_format))
    x = torch.randn(3, 3, 96, 64, dtype=torch.float64).contiguous(memory_format=memory_format)
    with counting() as stats:
        pair.check(x, tolerance=1e-7)
        pair.module.eval(), pair.eager.eval()
        pair.check(x, is_training=False, tolerance=1e-7)
    assert stats.ran["convolution_backward"] >= 10
    assert name in MIXED or not left_to_pytorch(stats)
