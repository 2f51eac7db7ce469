"""The ONNX models of the benchmark and the tests, each with its inputs."""

from typing import Any

import numpy as np


def load(name: str, shape: tuple[int, ...], any_size: bool = False) -> tuple[bytes, dict[str, Any]]:
    if name != "piper":
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        return _export(name, x, any_size), {"x": x}
    from examples.speak import speak

    voice = speak.download_voice()
    return voice.read_bytes(), speak.inputs_for(speak.SENTENCES[0], speak.read_config(voice))


def _export(name: str, image: Any, any_size: bool) -> bytes:
    import torch
    import torchvision

    from .unet import UNet

    torch.manual_seed(0)
    model = (
        UNet(3, (32, 64, 128, 256), "InstanceNorm")
        if name == "unet3d"
        else torchvision.models.get_model(name)
    )
    # With random weights and no statistics, values would shrink with each layer until they were subnormal.
    x = torch.from_numpy(image)
    torch.optim.swa_utils.update_bn([torch.cat([x, torch.randn_like(x)])], model)
    sizes = [dict.fromkeys(range(2, x.ndim), torch.export.Dim.DYNAMIC)] if any_size else None
    program = torch.onnx.export(model.eval(), (x,), input_names=["x"], dynamic_shapes=sizes, verbose=False)
    return program.model_proto.SerializeToString()
