"""`enable` and `disable` for those who think in models, and a forecast for each of a model's modules."""

import itertools
from typing import Any, NamedTuple, TypeVar

from torch import nn
from torch.nn.modules import batchnorm, conv, pooling

from .._records import Error
from . import _adapter

Model = TypeVar("Model", bound=nn.Module)

_NORMS = (batchnorm._NormBase, nn.GroupNorm)
_MAXIMA = (pooling._MaxPoolNd, pooling._AdaptiveMaxPoolNd)
_FRACTIONAL = (nn.FractionalMaxPool2d, nn.FractionalMaxPool3d)
_OTHERS = (conv._ConvNd, pooling._AvgPoolNd, pooling._LPPoolNd, pooling._MaxUnpoolNd, nn.Unfold, nn.Fold)
_KINDS = (*_NORMS, *_MAXIMA, *_FRACTIONAL, *_OTHERS, pooling._AdaptiveAvgPoolNd)


class Report(NamedTuple):
    """A model's convolution, pooling, patch and norm modules, by their names in `named_modules`."""

    converted: list[str]
    kept: dict[str, str]  # those that stay with PyTorch, and why

    def __str__(self) -> str:
        summary = f"{len(self.converted)} modules run on libkernels, and {len(self.kept)} on PyTorch"
        return "\n".join([summary, *(f"  {name or '(the model)'}: {why}" for name, why in self.kept.items())])


def convert(model: Model) -> Model:
    """Enable our kernels for the whole process, on CUDA too if the model is there. Returns it unchanged."""
    _check(model)
    now = _adapter.switches()
    on_cuda = any(tensor.is_cuda for tensor in _tensors(model)) and _adapter.cuda_obstacle() is None
    _adapter.enable(allow_winograd=now.allow_winograd, cuda=now.cuda or on_cuda)
    return model


def restore(model: Model) -> Model:
    """Disable our kernels for the whole process. Returns the model unchanged."""
    _check(model)
    _adapter.disable()
    return model


def report(model: nn.Module) -> Report:
    """Say which modules' calls come to our kernels now, and why the others' do not.

    This goes by the modules' options and devices. `stats` counts what really ran.
    """
    _check(model)
    found = Report([], {})
    for name, module in model.named_modules():
        if isinstance(module, _KINDS):
            tensor = next(itertools.chain(_tensors(module), _tensors(model)), None)
            if reason := _obstacle(module) or _device_obstacle(module, tensor):
                found.kept[name] = reason
            else:
                found.converted.append(name)
    return found


def _check(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise Error(f"the model must be a torch.nn.Module, not {type(model).__name__}")


def _tensors(module: nn.Module) -> Any:
    return itertools.chain(module.parameters(), module.buffers())


def _obstacle(module: Any) -> str | None:
    if isinstance(module, _FRACTIONAL):
        return "PyTorch samples windows for each plane, and we sample once"
    if getattr(module, "divisor_override", None) is not None:
        return f"divisor_override={module.divisor_override}"
    if isinstance(module, pooling._AdaptiveAvgPoolNd):
        sizes: Any = module.output_size
        if all(size == 1 for size in (sizes if isinstance(sizes, tuple | list) else [sizes])):
            return "PyTorch computes a single output as a mean"
    if isinstance(module, nn.MaxPool1d) and not module.return_indices:
        return "PyTorch has a loop of its own for inputs that need no gradient"
    return None


def _device_obstacle(module: Any, tensor: Any) -> str | None:
    device, now = "cpu" if tensor is None else tensor.device.type, _adapter.switches()
    if device not in ("cpu", "cuda"):
        return f"there is no backend for the device {device}"
    if not now.cpu:
        return "neither convert nor enable is in effect"
    if device == "cuda" and not now.cuda:
        return _adapter.cuda_obstacle() or "CUDA tensors need enable(cuda=True)"
    if device == "cuda" and isinstance(module, _MAXIMA):
        return "max pooling stays with PyTorch on CUDA"
    return None
