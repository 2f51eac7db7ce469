"""The ONNX models of the benchmark and the tests, each with a stream of inputs."""

import importlib.util
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

Shape = tuple[int, ...]
Feeds = dict[str, Any]
PRETRAINED = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k"}
PHOTOGRAPH = Path(__file__).parent.parent / "examples/denoise/chelsea.png"
RAPIDOCR = {"rapidocr_detector": "det", "rapidocr_recogniser": "rec", "rapidocr_classifier": "cls"}


def path_of(name: str, shape: Shape, folder: Path) -> Path:
    """A published model, or one that is exported into the folder, once."""
    if name == "piper":
        from examples.speak import speak

        return speak.download_voice()
    if name in RAPIDOCR:
        package: Any = importlib.util.find_spec("rapidocr")
        return next(Path(package.origin).parent.glob(f"models/*_{RAPIDOCR[name]}_*.onnx"))
    path = folder / f"{name}-{'x'.join(map(str, shape))}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_export(name, shape))
    return path


def inputs(name: str, shape: Shape) -> Iterator[Feeds]:
    """Where the model has dynamic axes, no size comes twice in hundreds of calls."""
    random = np.random.default_rng(0)
    if name == "piper":
        from examples.speak import speak

        config, text = speak.read_config(speak.download_voice()), " ".join(speak.SENTENCES)
        for symbols in itertools.cycle(random.permutation(np.arange(20, 120))):
            yield speak.inputs_for(text[random.integers(80) :].strip()[: symbols - 1] + ".", config)
    if name in PRETRAINED:
        yield from ({"x": crop} for crop in _crops(shape))
    sizes = [shape]
    if name == "rapidocr_detector":
        sizes = [(1, 3, 32 * height, 32 * width) for height in range(10, 24) for width in range(10, 24)]
    elif name == "rapidocr_recogniser":
        sizes = [(1, 3, 48, width) for width in range(100, 800)]
    for size in itertools.cycle(random.permutation(sizes)):
        yield {"x": random.standard_normal(size, np.float32)}


def _crops(shape: Shape) -> Iterator[Any]:
    """Random parts of a photograph, as an ImageNet classifier takes them. Speed depends on the data."""
    from PIL import Image

    random, photograph = np.random.default_rng(0), Image.open(PHOTOGRAPH).convert("RGB")
    while True:
        side = random.integers(min(photograph.size) // 2, min(photograph.size))
        left, top = (random.integers(extent - side) for extent in photograph.size)
        pixels = np.asarray(photograph.resize((shape[3], shape[2]), box=(left, top, left + side, top + side)))
        normalised = (pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        yield np.ascontiguousarray(normalised.transpose(2, 0, 1)[None], np.float32)


def _export(name: str, shape: Shape) -> bytes:
    import timm
    import torch
    import torchvision

    from . import unet, vae, yolo

    torch.manual_seed(0)
    x = torch.randn(shape)
    own = {
        "unet3d": lambda: unet.UNet(3, (32, 64, 128, 256), "InstanceNorm"),
        "yolo": yolo.Yolo,
        "vae_decoder": vae.decoder,
        "lraspp": lambda: torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None),
    }
    if name in PRETRAINED:
        model = timm.create_model(PRETRAINED[name], pretrained=True)
    else:
        model = own[name]() if name in own else torchvision.models.get_model(name)
        # With random weights and no statistics, values would shrink until they were subnormal.
        torch.optim.swa_utils.update_bn([torch.cat([x, torch.randn_like(x)])], model)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program: Any = torch.onnx.export(model.eval(), (x,), input_names=["x"], verbose=False)
    return bytes(program.model_proto.SerializeToString())
