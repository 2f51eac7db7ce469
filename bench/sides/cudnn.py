from ..cases import Case
from . import Call, Unsupported, kernels


class Contestant(kernels.Contestant):
    """Depthwise layers on cuDNN, through our plugin, where it would choose its own kernels."""

    options = {"kernel": "gpu.cudnn"}

    def __init__(self, device: str, threads: int) -> None:
        super().__init__(device, threads)
        self.version = ""

    def bind(self, case: Case) -> Call:
        if case.family != "depthwise" or case.is_fused:
            raise Unsupported("only plain depthwise layers are timed on cuDNN")
        return super().bind(case)
