from ..cases import Case
from . import Call, Unsupported, kernels


class Contestant(kernels.Contestant):
    """Our dense convolutions with `allow_winograd`."""

    options = {"allow_winograd": True}

    def __init__(self, device: str, threads: int) -> None:
        super().__init__(device, threads)
        self.version = ""

    def bind(self, case: Case) -> Call:
        if case.family != "dense" or case.is_fused:
            raise Unsupported("only plain dense layers are timed with Winograd")
        return super().bind(case)
