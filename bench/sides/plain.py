import dataclasses

from ..cases import Case
from . import Call, Unsupported, kernels


class Contestant(kernels.Contestant):
    """A fused layer's plain convolution, with the same bias and no activation."""

    def __init__(self, device: str, threads: int) -> None:
        super().__init__(device, threads)
        self.version = ""

    def bind(self, case: Case) -> Call:
        if not case.is_fused:
            raise Unsupported("nothing is fused")
        layer = case.layer | {"attrs": case.attrs | {"activation": "identity"}}
        return super().bind(dataclasses.replace(case, layer=layer))
