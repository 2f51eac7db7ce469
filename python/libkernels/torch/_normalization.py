"""The derivative of a normalisation's gradient op, which PyTorch works out from the formula."""

from __future__ import annotations

from typing import Any

import torch

from . import _dispatch


def second_order(
    op: _dispatch.Op,
    saved: dict[str, Any],
    grads: dict[str, Any],
    keywords: dict[str, Any],
    channel_axis: int,
) -> dict[str, Any]:
    """Saved statistics count as functions of x, and running ones as constants."""
    x, out_grad = saved["x"], op.input("result", is_gradient=True)
    running = op.input("running_mean"), op.input("running_variance")
    channels, wide = x.shape[channel_axis], torch.promote_types(x.dtype, torch.float32)
    groups = keywords.get("groups", channels)
    is_test = keywords.get("is_test") and not keywords.get("trainable_statistics")
    constant = is_test or keywords.get("use_global_stats")
    set_axes = (0, 2, 3) if all(running) else (2, 3)

    def in_groups(image: Any) -> Any:
        first = image.movedim(channel_axis, 1).to(wide)
        return first.reshape(len(image), groups, channels // max(groups, 1), first.shape[2:].numel())

    def gradients(image: Any, scale: Any, image_grad: Any) -> tuple[Any, Any, Any]:
        values, dy = in_groups(image), in_groups(image_grad)
        if constant:
            mean, variance = (saved[name].view(groups, 1, 1) for name in running)
        else:
            variance, mean = torch.var_mean(values, set_axes, correction=0, keepdim=True)
        inverse = torch.rsqrt(variance + keywords.get("epsilon", 1e-5))
        normalized, flow = (values - mean) * inverse, dy * scale.reshape(*values.shape[1:3], 1)
        if not constant:
            by_variance = (flow * normalized).mean(set_axes, keepdim=True)
            flow = flow - flow.mean(set_axes, keepdim=True) - normalized * by_variance
        x_grad = (flow * inverse).reshape(image.movedim(channel_axis, 1).shape).movedim(1, channel_axis)
        return x_grad, (dy * normalized).sum((0, 3)).flatten(), dy.sum((0, 3)).flatten()

    scale = saved["scale"] if "scale" in saved else x.new_ones(channels)
    results, pull_back, *_ = torch.func.vjp(gradients, x, scale, saved[out_grad])
    given = tuple(
        grads[name].to(wide) if name in grads else torch.zeros_like(result)
        for name, result in zip(("x_grad", "scale_grad", "bias_grad"), results, strict=True)
    )
    return dict(zip(("x", "scale", out_grad), pull_back(given), strict=True))
