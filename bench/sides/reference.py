from . import kernels


class Contestant(kernels.Contestant):
    """Never timed: gives the expected results that PyTorch cannot."""

    backend = "reference"
