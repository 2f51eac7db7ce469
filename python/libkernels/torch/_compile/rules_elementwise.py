"""Translates elementwise ops. Most are a row of a table."""

import math
from typing import Any

import torch

from .symbols import shape_of
from .translation import POINTWISE, Held, Translation, dtype_of, require, rule

aten = torch.ops.aten

# Ops that we have under the same name.
_UNARY = "abs cos erf exp hardswish log mish relu rsqrt sigmoid silu sin sqrt tanh"
# A program and the names of its operands. Where a gradient is 0 it is so even for an infinite `grad_output`.
_PROGRAMS = {
    aten.neg.default: ("-{0}", "self"),
    aten.reciprocal.default: ("1 / {0}", "self"),
    aten.expm1.default: ("expm1({0})", "self"),
    aten.mul.Tensor: ("{0} * {1}", "self other"),
    aten.mul.Scalar: ("{0} * {1}", "self other"),
    aten.div.Tensor: ("{0} / {1}", "self other"),
    aten.div.Scalar: ("{0} / {1}", "self other"),
    aten.true_divide.Tensor: ("{0} / {1}", "self other"),
    aten.maximum.default: ("maximum({0}, {1})", "self other"),
    aten.minimum.default: ("minimum({0}, {1})", "self other"),
    aten.addcmul.default: ("{0} + {3} * {1} * {2}", "self tensor1 tensor2 value"),
    aten.clamp_min.default: ("maximum({0}, {1})", "self min"),
    aten.clamp_max.default: ("minimum({0}, {1})", "self max"),
    aten.hardsigmoid.default: ("relu6({0} + 3) / 6", "self"),
    aten.leaky_relu.default: ("leaky_relu({0}, {1})", "self negative_slope"),
    aten._prelu_kernel.default: ("leaky_relu({0}, {1})", "self weight"),
    aten.elu.default: ("select({0}, {0}, expm1({0} * {3}) * {1}) * {2}", "self alpha scale input_scale"),
    aten.softplus.default: ("select({0} * {1} - {2}, {0}, softplus({0} * {1}) / {1})", "self beta threshold"),
    aten.native_dropout_backward.default: ("{0} * {1} * {2}", "grad_output mask scale"),
    # PyTorch's sixth has the digits of float32 in every dtype.
    aten.hardsigmoid_backward.default: (
        "select(3 - abs({1}), {0} * 0.1666666716337204, 0)",
        "grad_output self",
    ),
    aten.hardswish_backward.default: ("hardswish_derivative({1}) * {0}", "grad_output self"),
    aten.silu_backward.default: ("swish_derivative({1}) * {0}", "grad_output self"),
    aten.leaky_relu_backward.default: ("select({1}, {0}, {0} * {2})", "grad_output self negative_slope"),
    aten.sigmoid_backward.default: ("{0} * {1} * (1 - {1})", "grad_output output"),
    aten.tanh_backward.default: ("{0} * (1 - {1} * {1})", "grad_output output"),
    aten.softplus_backward.default: (
        "select({1} * {2} - {3}, 1, sigmoid({1} * {2})) * {0}",
        "grad_output self beta threshold",
    ),
}


def _add_rows() -> None:
    for name in _UNARY.split():
        rule(getattr(aten, name).default, kind=POINTWISE)(lambda t, a, op=name: t.pointwise(op, a.self))  # type: ignore[misc]
    for op, row in _PROGRAMS.items():
        rule(op, kind=POINTWISE)(
            lambda t, a, row=row: t.program(row[0], *(getattr(a, name) for name in row[1].split()))  # type: ignore[misc]
        )


_add_rows()


@rule(aten.add.Tensor, aten.add.Scalar, aten.sub.Tensor, aten.sub.Scalar, kind=POINTWISE)
def _sum(t: Translation, a: Any) -> Held:
    sign = "+" if a.node.target.overloadpacket is aten.add else "-"
    return t.program(f"{{0}} {sign} {{1}}" + " * {2}" * (a.alpha != 1), a.self, a.other, a.alpha)


@rule(aten.rsub.Tensor, aten.rsub.Scalar, kind=POINTWISE)
def _reversed_difference(t: Translation, a: Any) -> Held:
    return t.program("{1} - {0}" + " * {2}" * (a.alpha != 1), a.self, a.other, a.alpha)


@rule(aten.hardtanh.default, aten.clamp.default, kind=POINTWISE)
def _clamp(t: Translation, a: Any) -> Held:
    least, most = (a.min_val, a.max_val) if hasattr(a, "min_val") else (a.min, a.max)
    bounds = -math.inf if least is None else least, math.inf if most is None else most
    return (
        t.pointwise("relu6", a.self)
        if bounds == (0, 6)
        else t.program("minimum(maximum({0}, {1}), {2})", a.self, *bounds)
    )


@rule(aten.hardtanh_backward.default, kind=POINTWISE)
def _clamp_backward(t: Translation, a: Any) -> Held:
    above_least = "{1}" if a.min_val == 0 else "{1} - {2}"
    return t.program(
        f"select(minimum({above_least}, {{3}} - {{1}}), {{0}}, 0)",
        a.grad_output,
        a.self,
        a.min_val,
        a.max_val,
    )


@rule(aten.pow.Tensor_Scalar, kind=POINTWISE)
def _power(t: Translation, a: Any) -> Held:
    return t.pointwise("pow", a.self, factor=a.exponent)


@rule(aten.gelu.default, kind=POINTWISE)
def _gelu(t: Translation, a: Any) -> Held:
    return t.pointwise("gelu", a.self, approximate=a.approximate == "tanh")


@rule(aten.gelu_backward.default, kind=POINTWISE)
def _gelu_backward(t: Translation, a: Any) -> Any:
    if a.approximate == "tanh":
        return t.call("gelu_grad", a.self, a.grad_output, approximate=True)
    return t.program("gelu_derivative({1}) * {0}", a.grad_output, a.self)


@rule(aten.mish_backward.default, kind=POINTWISE)
def _mish_backward(t: Translation, a: Any) -> Any:
    return t.call("mish_grad", a.self, a.grad_output)


@rule(aten.threshold_backward.default, kind=POINTWISE)
def _threshold_backward(t: Translation, a: Any) -> Held:
    # A NaN must let its gradient pass, so this asks whether x lies below the least normal number.
    require(a.threshold == 0, "a threshold that is not 0")
    least = torch.finfo(torch.promote_types(dtype_of(a.self), torch.float32)).tiny
    return t.program("select({2} - {1}, 0, {0})", a.grad_output, a.self, least)


@rule(aten.elu_backward.default, kind=POINTWISE)
def _elu_backward(t: Translation, a: Any) -> Held:
    below = "({1} + {2} * {3}) * {4}" if a.is_result else "exp({1} * {4}) * {2} * {3} * {4}"
    operands = a.grad_output, a.self_or_result, a.alpha, a.scale, a.input_scale
    return t.program(f"select({{1}}, {{3}}, {below}) * {{0}}", *operands)


@rule(aten._prelu_kernel_backward.default)
def _prelu_backward(t: Translation, a: Any) -> list[Held]:
    return [
        t.program("select({1}, {0}, {0} * {2})", a.grad_output, a.self, a.weight),
        t.program("select({1}, 0, {0} * {1})", a.grad_output, a.self),
    ]


# A translation converts each result to its node's dtype, and a model chooses the strides.
@rule(aten.clone.default, aten._to_copy.default, kind=POINTWISE)
def _same_elements(t: Translation, a: Any) -> Held:
    return t.held(a.self)


@rule(aten.copy.default)
def _copy(t: Translation, a: Any) -> Held:
    shape = shape_of(a.src)
    return t.held(a.src) if shape == shape_of(a.node) else Held(t.tensor(a.src), shape, is_broadcast=True)
