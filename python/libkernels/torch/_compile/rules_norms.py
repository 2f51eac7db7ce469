"""Translates batch, group and layer norm."""

import math
from typing import Any

import torch
from torch import fx

from ..._graph import Value
from .symbols import Size, is_dynamic, shape_of
from .training import normalize
from .translation import POINTWISE, Held, Translation, dtype_of, require, rule, with_height

aten = torch.ops.aten


def _wide(t: Translation, x: fx.Node, *nodes: fx.Node | None) -> list[Any]:
    """Statistics and parameters in the dtype that a norm of x computes in."""
    return [t.tensor(node, torch.promote_types(dtype_of(x), torch.float32)) for node in nodes]


def _image_result(results: dict[int, Value], x: fx.Node) -> dict[int, Any]:
    return {
        index: Held(value, with_height(shape_of(x))) if index == 0 else value
        for index, value in results.items()
    }


def _checked(eps: Size) -> float:
    """With an `eps` of 0, PyTorch has its own answer to 0 / 0."""
    require(not is_dynamic(eps) and eps > 0, "an eps that is not a positive constant")
    return float(eps)


def _inverse_deviation(t: Translation, variance: Value, eps: Size) -> Value:
    result: Value = t.call("elementwise", variance, program=f"1 / sqrt(x0 + {_checked(eps)!r})")
    return result


def _scale(t: Translation, invstd: Value, weight: Value | None) -> Value:
    return invstd if weight is None else t.call("multiply", invstd, weight)


def _normalize(t: Translation, x: fx.Node, mean: Value, scale: Value, bias: Value | None) -> Held:
    """The mean is subtracted first, since it may be far larger than the deviation."""
    channels = shape_of(x)[1:2]
    shape = channels + (1,) * (len(shape_of(x)) - 2)
    by_channel = [
        Held(t.reshape(Held(it, channels), shape), shape) for it in (mean, scale, bias) if it is not None
    ]
    return t.program("({0} - {1}) * {2}" + " + {3}" * (bias is not None), x, *by_channel)


@rule(normalize, kind=POINTWISE)
def _normalize_by_batch(t: Translation, a: Any) -> Held:
    weight, bias, mean, invstd = _wide(t, a.x, a.weight, a.bias, a.mean, a.invstd)
    return _normalize(t, a.x, mean, _scale(t, invstd, weight), bias)


@rule(aten._native_batch_norm_legit_no_training.default, kind=POINTWISE)
def _batch_norm_in_inference(t: Translation, a: Any) -> list[Held]:
    require(a.wanted == [0], "statistics in inference")
    weight, bias, mean, variance = _wide(t, a.input, a.weight, a.bias, a.running_mean, a.running_var)
    return [_normalize(t, a.input, mean, _scale(t, _inverse_deviation(t, variance, a.eps), weight), bias)]


@rule(aten._native_batch_norm_legit_functional.default, aten._native_batch_norm_legit.no_stats)
def _batch_norm(t: Translation, a: Any) -> dict[int, Any]:
    require(a.training, "a training op in inference")
    require(math.prod(shape_of(a.input)) != shape_of(a.input)[1], "one value in a channel")
    running = getattr(a, "running_mean", None), getattr(a, "running_var", None)
    inputs = _wide(t, a.input, *running, *(a.weight, a.bias) * (0 in a.wanted))
    ours = {index: (0, 3, 4, 1, 2)[index] for index in a.wanted}
    attributes = {"epsilon": _checked(a.eps), "momentum": 1 - a.momentum, "unbiased_variance": True}
    results = t.call("batch_norm", t.image(a.input), *inputs, wanted=[*ours.values()], **attributes)
    return _image_result({index: results[own] for index, own in ours.items()}, a.input)


@rule(aten.native_batch_norm_backward.default)
def _batch_norm_backward(t: Translation, a: Any) -> dict[int, Any]:
    """Two sums and a map, as programs, so that they can join the layers on either side."""
    x, grad = t.image(a.input), t.image(a.grad_out)
    statistics = (a.save_mean, a.save_invstd) if a.train else (a.running_mean, a.running_var)
    weight, mean, invstd = _wide(t, a.input, a.weight, *statistics)
    if not a.train:
        invstd = _inverse_deviation(t, invstd, a.eps)
    scale = _scale(t, invstd, weight)
    shape = with_height(shape_of(a.input))

    def by_channel(*values: Value) -> list[Value]:
        return [t.reshape(Held(value, shape[1:2]), shape[1:2] + (1,) * (len(shape) - 2)) for value in values]

    sums = t.call(
        "elementwise", grad, x, *by_channel(mean), wanted=[1, 2], program="sum0 = x0; sum1 = x0 * (x1 - x2)"
    )
    results = {1: t.call("multiply", sums[2], invstd), 2: sums[1]}
    if not a.train:
        return results | {0: Held(t.call("elementwise", grad, *by_channel(scale), program="x0 * x1"), shape)}
    count = t.stand_in(
        (), torch.promote_types(dtype_of(a.input), torch.float32), shape[0] * math.prod(shape[2:])
    )
    slope = t.call("elementwise", results[1], invstd, scale, count, program="-x0 * x1 * x2 / x3")
    shift = t.call("elementwise", results[2], scale, count, program="-x0 * x1 / x2")
    factors = by_channel(scale, mean, slope, shift)
    return results | {
        0: Held(t.call("elementwise", grad, x, *factors, program="x0 * x2 + ((x1 - x3) * x4 + x5)"), shape)
    }


@rule(aten.native_group_norm.default)
def _group_norm(t: Translation, a: Any) -> dict[int, Any]:
    inputs = t.image(a.input), *_wide(t, a.input, a.weight, a.bias)
    results = t.call(
        "normalize", *inputs, wanted=a.wanted, groups=a.group, epsilon=_checked(a.eps), inverse_deviation=True
    )
    return _image_result(results, a.input)


@rule(aten.native_group_norm_backward.default)
def _group_norm_backward(t: Translation, a: Any) -> dict[int, Any]:
    inputs = t.image(a.input), *_wide(t, a.input, a.weight, None, a.mean, a.rstd), t.image(a.grad_out)
    return _image_result(
        t.call("normalize_grad", *inputs, wanted=a.wanted, groups=a.group, inverse_deviation=True), a.input
    )


@rule(aten.native_layer_norm.default)
def _layer_norm(t: Translation, a: Any) -> dict[int, Any]:
    rows = shape_of(a.input)[: -len(a.normalized_shape)]
    parameters = _wide(t, a.input, a.weight, a.bias)
    results = dict(
        t.call(
            "layer_norm",
            a.input,
            *parameters,
            wanted=a.wanted,
            epsilon=_checked(a.eps),
            begin_norm_axis=len(rows),
        )
    )
    if 2 in results:
        results[2] = _inverse_deviation(t, results[2], a.eps)
    return {index: Held(value, rows) if index else value for index, value in results.items()}


@rule(aten.native_layer_norm_backward.default)
def _layer_norm_backward(t: Translation, a: Any) -> Any:
    rows = shape_of(a.input)[: -len(a.normalized_shape)]
    wide = torch.promote_types(dtype_of(a.input), torch.float32)
    mean, rstd = (t.tensor(it, wide, rows) for it in (a.mean, a.rstd))
    variance = t.call("elementwise", rstd, program="1 / x0 / x0")
    inputs = a.input, *_wide(t, a.input, a.weight, a.bias), mean, variance, a.grad_out
    return t.call("layer_norm_grad", *inputs, wanted=a.wanted, epsilon=0.0, begin_norm_axis=len(rows))
