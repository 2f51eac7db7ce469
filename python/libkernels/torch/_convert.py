"""Moves a model's modules onto our kernels and back, by changing only their class."""

from typing import Any, NamedTuple, TypeVar

from torch import nn

from .. import _core
from .._records import Error
from . import _forward, modules

Model = TypeVar("Model", bound=nn.Module)

_REPLACEMENTS: dict[type, Any] = {
    ours.__bases__[-1]: ours for ours in vars(modules).values() if isinstance(ours, type)
}
_ORIGINALS = {ours: theirs for theirs, ours in _REPLACEMENTS.items()}
_UNMATCHED = {
    nn.FractionalMaxPool2d: "PyTorch samples windows for each plane, and we sample once",
    nn.FractionalMaxPool3d: "PyTorch samples windows for each plane, and we sample once",
    nn.LPPool3d: "there is no 3-D Lp pooling op",
}


class Report(NamedTuple):
    """A model's convolution, pooling and patch modules, by their names in `named_modules`."""

    converted: list[str]
    kept: dict[str, str]  # those that stay with PyTorch, and why

    def __str__(self) -> str:
        summary = f"{len(self.converted)} modules run on libkernels, and {len(self.kept)} on PyTorch"
        return "\n".join([summary, *(f"  {name or '(the model)'}: {why}" for name, why in self.kept.items())])


def convert(model: Model) -> Model:
    """Move the model's convolution, pooling, unpool, fold and unfold modules onto our kernels, in place.

    Parameters, hooks and `state_dict` stay as they are. So do modules that we cannot match; see `report`.
    """
    for _, module in _candidates(model):
        if type(module) in _REPLACEMENTS and _obstacle(module) is None:
            module.__class__ = _REPLACEMENTS[type(module)]
    return model


def restore(model: Model) -> Model:
    """Undo `convert`, in place."""
    for _, module in _candidates(model):
        module.__class__ = _ORIGINALS.get(type(module), type(module))
    return model


def report(model: nn.Module) -> Report:
    """Say which modules run on our kernels, on the model's present device, and why the others do not."""
    found = Report([], {})
    candidates = _candidates(model)
    model_tensor = next(model.parameters(), None)
    for name, module in candidates:
        reason = _obstacle(module) or _device_obstacle(next(module.parameters(), model_tensor))
        if reason is None and isinstance(module, _forward.Converted):
            found.converted.append(name)
        else:
            found.kept[name] = reason or "convert has not been called on it"
    return found


def _candidates(model: nn.Module) -> list[tuple[str, Any]]:
    if not isinstance(model, nn.Module):
        raise Error(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    kinds = (*_REPLACEMENTS, *_UNMATCHED)
    return [(name, module) for name, module in model.named_modules() if isinstance(module, kinds)]


def _obstacle(module: Any) -> str | None:
    kind = _ORIGINALS.get(type(module), type(module))
    if kind in _UNMATCHED:
        return _UNMATCHED[kind]
    if kind not in _REPLACEMENTS:
        return f"{kind.__name__} is a subclass, which may compute something else"
    if "forward" in vars(module) or "_conv_forward" in vars(module):
        return "its forward has been replaced"
    weight = getattr(module, "weight", None)
    if weight is not None and weight.dtype not in _forward.FLOATS:
        return f"there is no {weight.dtype} convolution"
    return _REPLACEMENTS[kind].obstacle(module)


def _device_obstacle(tensor: Any) -> str | None:
    device = "cpu" if tensor is None else tensor.device.type
    if device not in _forward.BACKENDS:
        return f"there is no backend for the device {device}"
    try:
        _core.probe(_forward.BACKENDS[device])
    except Error as refusal:
        return str(refusal)
    return None
