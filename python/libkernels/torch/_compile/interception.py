"""Keeps the ops that we have kernels for whole, where AOTAutograd would write them out in parts."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch._decomp import get_decompositions
from torch._prims_common import suggest_memory_format

aten = torch.ops.aten
_LINEAR_MODES = {3: "linear", 4: "bilinear", 5: "trilinear"}


def _aten_call(op: str, *arguments: Any, mode: str, align_corners: bool, scales: list[float]) -> Tensor:
    rank = arguments[0].ndim
    flags = [] if mode == "nearest" else [align_corners]
    result: Tensor = getattr(aten, op.format(mode, rank - 2)).default(*arguments, *flags, *scales)
    return result


# These two stand for aten's ops of the same arguments, and call them where we leave the node alone.
@torch.library.custom_op("libkernels_compile::upsample", mutates_args=())
def upsample(x: Tensor, size: list[int], mode: str, align_corners: bool, scales: list[float]) -> Tensor:
    result = _aten_call("upsample_{}{}d", x, size, mode=mode, align_corners=align_corners, scales=scales)
    return result.contiguous(memory_format=suggest_memory_format(x))


@torch.library.custom_op("libkernels_compile::upsample_backward", mutates_args=())
def upsample_backward(
    grad: Tensor, size: list[int], mode: str, align_corners: bool, scales: list[float]
) -> Tensor:
    sizes = grad.shape[2:], [*grad.shape[:2], *size]
    result = _aten_call(
        "upsample_{}{}d_backward", grad, *sizes, mode=mode, align_corners=align_corners, scales=scales
    )
    return result.contiguous(memory_format=suggest_memory_format(grad))


def _resized(x: Tensor, size: list[int], *_: Any) -> Tensor:
    shape = [*x.shape[:2], *size]
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=suggest_memory_format(x))


def _keep_arguments(ctx: Any, inputs: Any, output: Tensor) -> None:
    ctx.arguments = inputs[0].shape[2:], *inputs[2:]


upsample.register_fake(_resized)
upsample_backward.register_fake(_resized)
upsample.register_autograd(
    lambda ctx, grad: (upsample_backward(grad, *ctx.arguments), *[None] * 4), setup_context=_keep_arguments
)


def _bound(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    bound = inspect.signature(function).bind(*arguments, **keywords)
    bound.apply_defaults()
    return bound.arguments


def _interpolate(*arguments: Any, **keywords: Any) -> Tensor:
    """`F.interpolate`, for arguments that Dynamo has checked."""
    given = _bound(F.interpolate, *arguments, **keywords)
    x, size, factor = given["input"], given["size"], given["scale_factor"]
    axes = x.ndim - 2
    entries = factor if size is None else size
    entries = list(entries) if isinstance(entries, list | tuple) else [entries] * axes
    is_ours = given["mode"] in ("nearest", _LINEAR_MODES.get(x.ndim)) and not given["antialias"]
    if not (is_ours and x.is_floating_point() and x.is_cpu and not any(map(torch.is_tensor, entries))):
        return F.interpolate(*arguments, **keywords)
    scales = []
    if size is None:
        scales = [float(entry) for entry in entries]
        entries = [
            extent * int(scale) if scale.is_integer() else torch.sym_int(extent * scale)
            for extent, scale in zip(x.shape[2:], scales, strict=True)
        ]
    scales *= not given["recompute_scale_factor"]
    result: Tensor = upsample(x, entries, given["mode"], bool(given["align_corners"]), scales)
    return result


def _instance_norm(*arguments: Any, **keywords: Any) -> Tensor:
    """`F.instance_norm`, which would join the batch to the channels, and so rule out channels last."""
    given = _bound(F.instance_norm, *arguments, **keywords)
    x = given["input"]
    if given["running_mean"] is not None or not given["use_input_stats"] or not isinstance(x.shape[1], int):
        return F.instance_norm(*arguments, **keywords)
    return torch.group_norm(x.contiguous(), x.shape[1], given["weight"], given["bias"], given["eps"])


def _pad(*arguments: Any, **keywords: Any) -> Tensor:
    """`F.pad`, with the strides of eager mode. PyTorch 2.10 traces others where it repeats the edges."""
    given, y = _bound(F.pad, *arguments, **keywords), F.pad(*arguments, **keywords)
    x = given["input"]
    keeps_order = (
        x.is_cpu and given["mode"] in ("reflect", "replicate") and len(given["pad"]) == 2 * x.ndim - 4
    )
    return y.contiguous(memory_format=suggest_memory_format(x)) if keeps_order else y


_SUBSTITUTES = [(F.interpolate, _interpolate), (F.instance_norm, _instance_norm), (torch._C._nn.pad, _pad)]


def graphs_in(module: fx.GraphModule) -> list[fx.Graph]:
    """Its own, and those of checkpointed blocks and the like."""
    return [each.graph for each in module.modules() if isinstance(each, fx.GraphModule)]


def keep_ops_whole(module: fx.GraphModule) -> None:
    for graph in graphs_in(module):
        for node in graph.nodes:
            node.target = next((ours for theirs, ours in _SUBSTITUTES if node.target is theirs), node.target)
        assert graph.owning_module is not None
        graph.owning_module.recompile()


@torch.library.custom_op(
    "libkernels_compile::dropout_mask",
    mutates_args=(),
    tags=[torch.Tag.nondeterministic_seeded, torch.Tag.flexible_layout],
)
def _dropout_mask(like: Tensor, size: list[int], strides: list[int], p: float) -> Tensor:
    """Eager mode's draw, which depends on the strides. Each has its own `like`, so no two are merged."""
    return like.new_empty_strided(size, strides).bernoulli_(1 - p)


_dropout_mask.register_fake(lambda like, size, strides, p: like.new_empty_strided(size, strides))


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    """The mask is a node of its own, which need not wait for x."""
    if train is False or not x.is_cpu or not isinstance(p, float) or not 0 < p < 1:
        return NotImplemented
    mask = _dropout_mask(
        torch.empty(0, dtype=torch.bool, device=x.device), x.shape, torch.empty_like(x).stride(), p
    )
    return x * mask * (1 / (1 - p)), mask


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """With these, a node that needs only another's shape does not cut a region."""
    return get_decompositions([aten.empty_like, aten.new_empty]) | {aten.native_dropout.default: _dropout}
