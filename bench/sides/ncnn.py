"""ncnn, an inference engine that is known for its Winograd kernels. It transforms a filter once, untimed."""

import tempfile
from pathlib import Path
from typing import Any

import ncnn
import numpy as np

from ..cases import Case
from . import Call, Side, Unsupported


def _describe(case: Case) -> str:
    """A network of one layer, as a .param file. The numbers are ncnn's names for the layer's attributes."""
    weights = case.layer["filter"]
    fields = {0: weights[0], 6: np.prod(weights)}
    per_axis = (weights[2:], *(case.attrs.get(name, [1, 1]) for name in ("dilations", "strides")))
    for field, (height, width) in enumerate((*per_axis, case.attrs.get("paddings", [0, 0])), 1):
        fields |= {field: width, field + 10: height}
    attributes = " ".join(f"{field}={value}" for field, value in fields.items())
    return f"7767517\n2 2\nInput x 0 1 x\nConvolution conv 1 1 x out {attributes}\n"


class Contestant(Side):
    def __init__(self, device: str, threads: int) -> None:
        self.threads = threads
        self.version = f"ncnn {ncnn.__version__}"

    def bind(self, case: Case) -> Call:
        if (case.op, case.column, case.direction) != ("conv2d", "f32-nchw", "forward"):
            raise Unsupported("only conv2d's forward pass in float32 NCHW is timed")
        if case.attrs.get("groups", 1) > 1:
            raise Unsupported("Winograd takes no groups")
        x, weights = case.inputs()
        net = ncnn.Net()
        net.opt.num_threads = self.threads
        net.opt.use_fp16_storage = net.opt.use_bf16_storage = False
        with tempfile.TemporaryDirectory() as folder:
            description, model = Path(folder, "conv.param"), Path(folder, "conv.bin")
            description.write_text(_describe(case))
            model.write_bytes(bytes(4) + weights.tobytes())  # a tag of zeros means float32
            net.load_param(str(description))
            net.load_model(str(model))
        images = [ncnn.Mat(image).clone() for image in x]

        def convolve(image: Any) -> Any:
            with net.create_extractor() as extractor:
                extractor.input("x", image)
                return extractor.extract("out")[1]

        return lambda: ([convolve(image) for image in images],)

    def to_numpy(self, tensor: Any, case: Case) -> Any:
        return np.stack([image.numpy() for image in tensor])
