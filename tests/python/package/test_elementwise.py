"""Elementwise programs as users write them."""

import re

import libkernels as lk
import numpy as np
import pytest

X = np.random.default_rng(0).standard_normal((2, 3, 4, 5))
BIAS = np.array([1.0, -2.0, 0.5])


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("x0 - 1 - 2", X - 3),
        ("x0 / 2 / 4 + x0 * -x0", X / 8 - X * X),
        ("-(x0 + 1e-1) * .5", -(X + 0.1) / 2),
        ("t = x0 + channel(x1);\n\tout = relu(t) * t;", np.maximum(X + BIAS[:, None, None], 0) ** 2),
        ("select(x0, maximum(x0, 1), -inf)", np.where(X > 0, np.maximum(X, 1), -np.inf)),
        ("x0", X),
        ("7", np.full_like(X, 7)),
    ],
)
def test_known_programs(program, expected, backend):
    inputs = [X, BIAS][: 1 + ("x1" in program)]
    np.testing.assert_allclose(lk.call("elementwise", *inputs, program=program, backend=backend), expected)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_sums_by_channel(backend):
    sums = lk.call("elementwise", X, program="sum0 = x0; sum1 = x0 * x0", backend=backend)
    np.testing.assert_allclose(sums, [X.sum((0, 2, 3)), (X * X).sum((0, 2, 3))])


def test_operands_are_broadcast_together():
    column, row = X[0, 0, :, :1], X[1, 1, 0, ::-1]
    np.testing.assert_allclose(lk.call("elementwise", column, row, program="x0 * x1"), column * row)


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("", "neither out nor a sum"),
        ("t = x0", "neither out nor a sum"),
        ("x0 +", "expected a name or a number at its end"),
        ("(x0", "expected )"),
        ("x0 x0", "expected an operator or ;"),
        ("x0 ** 2", "expected a name or a number"),
        ("x0\N{MULTIPLICATION SIGN}2", "expected an operator or ;"),
        ("rleu(x0)", "relu"),
        ("relu(x0, 1)", "relu takes 1 argument, not 2"),
        ("y", "unknown name"),
        ("value", "unknown name"),
        ("x1", "x1, which is missing"),
        ("x0; out = x0", "out is assigned twice"),
        ("channel(x0)", "channel"),
        ("x0 + 1e999", "range of float64"),
        ("(" * 1000 + "x0" + ")" * 1000, "nested"),
        ("x0" + " + x0" * 100, "64"),
        ("x0" + " " * 9000, "8192 bytes"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_program_is_refused_with_its_cause(program, cause):
    with pytest.raises(lk.Error, match=re.escape(cause)):
        lk.call("elementwise", X, program=program)


def test_shapes_that_do_not_broadcast_are_refused():
    with pytest.raises(lk.Error, match="cannot be broadcast"):
        lk.call("elementwise", X, BIAS, program="x0 + x1")
