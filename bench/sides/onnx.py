import importlib.metadata

from ..cases import Case
from . import Call, Side, Unsupported


class Contestant(Side):
    """The process in which ONNX Runtime and OpenVINO run whole models."""

    def __init__(self, device: str, threads: int) -> None:
        version = importlib.metadata.version
        self.version = f"ONNX Runtime {version('onnxruntime')}; OpenVINO {version('openvino')}"

    def bind(self, case: Case) -> Call:
        raise Unsupported("only whole models are timed")
