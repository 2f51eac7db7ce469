"""How each kind of PyTorch module maps onto our ops. `modules` pairs these with PyTorch's classes."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

from .. import _core
from .._records import Error
from ._dispatch import PLAIN_TYPES, apply, autocast

# For each PyTorch device type that this build has kernels for, their backend.
BACKENDS = {
    device: backend
    for device, backend in (("cpu", "cpu"), ("cuda", "gpu"))
    if backend in _core.backends() and (device == "cpu" or torch.version.cuda)
}
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _is_channels_last(tensor: Any) -> bool:
    """As PyTorch reads strides, for which a permuted image with a batch axis added is not channels last."""
    if tensor.is_contiguous():
        return False
    strides = [tensor.stride(axis) for axis in (1, *range(tensor.ndim - 1, 1, -1), 0)]
    return strides[0] > 0 and all(strides[i] <= strides[i + 1] for i in range(tensor.ndim - 1))


class Converted:
    """Runs on our kernels wherever they match PyTorch's, and otherwise as the module that it was."""

    rank: ClassVar[int]
    dtypes: ClassVar[Sequence[Any]] = FLOATS
    # Autocast computes some of these in float32, by a list that differs from device to device.
    autocast_may_widen: ClassVar[bool] = False

    def obstacle(self: Any) -> str | None:
        """Why this module's options keep it with PyTorch."""
        return None

    def compute(self: Any, input: Any, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError

    def forward(self: Any, input: Any, *arguments: Any, **keywords: Any) -> Any:
        if self._takes(input):
            try:
                return self.compute(input, *arguments, **keywords)
            except Error as refusal:
                # PyTorch either has a meaning for a call that we refuse, or the error that its users know.
                if refusal.status in ("failed", "out_of_memory"):
                    raise
        return super().forward(input, *arguments, **keywords)  # type: ignore[misc]

    def _takes(self: Any, x: Any) -> bool:
        return (
            type(x) in PLAIN_TYPES
            and x.dtype in self.dtypes
            and x.device.type in BACKENDS
            and x.layout == torch.strided
            and not x.is_nested
            and x.numel() > 0
            and self._takes_rank(x.ndim)
            and self.obstacle() is None
            and not (self.autocast_may_widen and x.itemsize == 2 and torch.is_autocast_enabled(x.device.type))
            # Custom ops have no forward-mode or torch.func rules, and TorchScript runs without Python.
            and forward_ad._current_level < 0
            and not torch._C._are_functorch_transforms_active()
            and not torch.jit.is_tracing()
        )

    def _takes_rank(self, rank: int) -> bool:
        return rank in (self.rank + 1, self.rank + 2)

    def __prepare_scriptable__(self: Any) -> Any:
        """TorchScript compiles PyTorch's own class, over the same state."""
        original: Any = object.__new__(type(self).__bases__[-1])
        original.__dict__ = self.__dict__
        return original

    def _name(self, pattern: str) -> str:
        return pattern.format(max(self.rank, 2))

    def _axes(self, value: Any, neutral: int) -> list[int]:
        """An option as one entry per axis. One axis becomes an image of height 1."""
        if type(value) is tuple and len(value) > 1:
            return list(value)
        values = list(value) if isinstance(value, tuple | list) else [value]
        return [neutral] * (self.rank == 1) + values * (self.rank if len(values) == 1 else 1)

    def _keeps_channels_last(self, image: Any) -> bool:
        """Whether PyTorch's module would. Where its result is row-major, the model may go on to view() it."""
        return self.rank == 2

    def _to_image(self, x: Any, channels_last: bool = False) -> Any:
        """A batch of images, in the memory order that PyTorch's result would have."""
        x = x.unsqueeze(0) if x.ndim == self.rank + 1 else x
        if self.rank == 1:
            return x.contiguous().unsqueeze(2)
        if (channels_last or _is_channels_last(x)) and self._keeps_channels_last(x):
            return x.contiguous(memory_format=torch.channels_last if x.ndim == 4 else torch.channels_last_3d)
        return x.contiguous()

    def _from_image(self, image: Any, input: Any) -> Any:
        image = image.squeeze(2) if self.rank == 1 else image
        return image.squeeze(0) if input.ndim == self.rank + 1 else image


class Convolution(Converted):
    def obstacle(self: Any) -> str | None:
        if self.padding_mode != "zeros":
            return f"padding_mode={self.padding_mode!r}"
        if type(self.weight) not in PLAIN_TYPES or type(self.bias) not in (type(None), *PLAIN_TYPES):
            return "its parameters are tensor subclasses"
        return None

    def compute(self: Any, input: Any) -> Any:
        return self._convolve("conv{}d", input, {})

    def _keeps_channels_last(self, image: Any) -> bool:
        if image.is_cuda:
            return image.dtype != torch.float64
        # In 3-D only oneDNN does, and PyTorch keeps other dtypes and small single images from it.
        return self.rank == 2 or (
            image.dtype == torch.float32 and (image.shape[0] > 1 or image.numel() > 20480)
        )

    def _convolve(self: Any, op: str, input: Any, attrs: dict[str, Any]) -> Any:
        attrs["strides"], attrs["dilations"] = self._axes(self.stride, 1), self._axes(self.dilation, 1)
        attrs["groups"] = self.groups
        if isinstance(self.padding, str):
            attrs["padding_algorithm"] = self.padding
        else:
            attrs["paddings"] = self._axes(self.padding, 0)
        weight = self.weight.unsqueeze(2) if self.rank == 1 else self.weight
        x, weight, bias = autocast([input, weight, self.bias])
        tensors = [self._to_image(x, _is_channels_last(weight)), weight, bias]
        return self._from_image(apply(self._name(op), tensors, attrs, ("out",))[0], input)


class TransposedConvolution(Convolution):
    def compute(self: Any, input: Any, output_size: Any = None) -> Any:
        geometry = (self.stride, self.padding, self.kernel_size, self.rank, self.dilation)
        extra = self._output_padding(input, output_size, *geometry)
        return self._convolve("conv{}d_transpose", input, {"output_padding": self._axes(extra, 0)})


class Pooling(Converted):
    def _sliding(self: Any) -> dict[str, Any]:
        return {
            "kernel_size": self._axes(self.kernel_size, 1),
            "strides": self._axes(self.stride or self.kernel_size, 1),
            "paddings": self._axes(getattr(self, "padding", 0), 0),
            "ceil_mode": bool(self.ceil_mode),
        }

    def _adaptive(self: Any, image: Any) -> dict[str, Any]:
        sizes = self._axes(self.output_size, 1)
        sizes = [image.shape[i - len(sizes)] if size is None else size for i, size in enumerate(sizes)]
        return {"kernel_size": sizes, "adaptive": True}

    def _reduce(self, reducer: str, image: Any, attrs: dict[str, Any]) -> Any:
        return apply(self._name("pool{}d"), [image], {**attrs, "pooling_type": reducer}, ("out",))[0]

    def _maximum(self: Any, input: Any, image: Any, attrs: dict[str, Any]) -> Any:
        if not self.return_indices and not (torch.is_grad_enabled() and image.requires_grad):
            return self._from_image(self._reduce("max", image, attrs), input)
        if self.return_indices:
            attrs = {**attrs, "mask_dtype": "int64"}
        out, mask = apply(self._name("max_pool{}d_with_index"), [image], attrs, ("out", "mask"))
        out = self._from_image(out, input)
        return (out, self._from_image(mask, input)) if self.return_indices else out


class MaxPooling(Pooling):
    def _keeps_channels_last(self, image: Any) -> bool:
        return True

    def compute(self: Any, input: Any) -> Any:
        attrs = {**self._sliding(), "dilations": self._axes(self.dilation, 1)}
        return self._maximum(input, self._to_image(input), attrs)


class AdaptiveMaxPooling(Pooling):
    def compute(self: Any, input: Any) -> Any:
        image = self._to_image(input)
        return self._maximum(input, image, self._adaptive(image))


class AveragePooling(Pooling):
    def obstacle(self: Any) -> str | None:
        divisor = getattr(self, "divisor_override", None)
        return None if divisor is None else f"divisor_override={divisor}"

    def compute(self: Any, input: Any) -> Any:
        attrs = {**self._sliding(), "exclusive": not self.count_include_pad}
        return self._from_image(self._reduce("avg", self._to_image(input), attrs), input)


class AdaptiveAveragePooling(Pooling):
    def compute(self: Any, input: Any) -> Any:
        image = self._to_image(input)
        return self._from_image(self._reduce("avg", image, self._adaptive(image)), input)


class LpPooling(Pooling):
    autocast_may_widen = True

    def obstacle(self: Any) -> str | None:
        if self.ceil_mode:
            return "with ceil_mode, PyTorch scales up the windows that overhang"
        if not 1 < self.norm_type < float("inf"):
            return f"at norm_type={self.norm_type}, PyTorch treats a window that sums to 0 differently"
        return None

    def compute(self: Any, input: Any) -> Any:
        attrs = {**self._sliding(), "norm_type": float(self.norm_type)}
        out = self._from_image(apply("lp_pool2d", [self._to_image(input)], attrs, ("out",))[0], input)
        return out.clone() if out.requires_grad else out  # the gradient reads it; the model may overwrite it


class Unpooling(Converted):
    autocast_may_widen = True

    def compute(self: Any, input: Any, indices: Any, output_size: Any = None) -> Any:
        geometry = [
            self._axes(value, 1)[-self.rank :] for value in (self.kernel_size, self.stride, self.padding)
        ]
        attrs = {"output_size": self._axes(F._unpool_output_size(input, *geometry, output_size), 1)}
        op = "unpool3d" if self.rank == 3 else "unpool"
        out = apply(op, [self._to_image(input), self._to_image(indices)], attrs, ("out",))[0]
        return self._from_image(out, input)


class Patches(Converted):
    rank = 2
    dtypes = (*FLOATS, torch.complex64, torch.complex128)
    op: ClassVar[str]
    batched_rank: ClassVar[int]

    def _takes_rank(self, rank: int) -> bool:
        return rank in (self.batched_rank - 1, self.batched_rank)

    def compute(self: Any, input: Any) -> Any:
        attrs = {
            "kernel_sizes": self._axes(self.kernel_size, 1),
            "strides": self._axes(self.stride, 1),
            "paddings": self._axes(self.padding, 0),
            "dilations": self._axes(self.dilation, 1),
        }
        if self.op == "fold":
            attrs["output_sizes"] = self._axes(self.output_size, 1)
        batched = input.ndim == self.batched_rank
        out = apply(self.op, [input if batched else input.unsqueeze(0)], attrs, ("out",))[0].contiguous()
        return out if batched else out.squeeze(0)
