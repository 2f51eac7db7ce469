"""What a schema says about its op: the meanings of its tensors, and the rules of its outputs' axes."""

import libkernels as lk
import numpy as np
import pytest
import random_calls

BUILT_IN = [schema for schema in map(lk.schema, lk.ops() + lk.passes()) if schema.family]


@pytest.mark.parametrize("schema", [each for each in BUILT_IN if each.gradient], ids=lambda each: each.name)
def test_each_tensor_of_a_gradient_op_names_its_primal_and_has_its_role(schema):
    gradient = lk.schema(schema.gradient)
    assert (gradient.gradient_of, gradient.family) == (schema.name, schema.family)
    roles = {spec.name: spec.role for spec in schema.inputs + schema.outputs}
    for spec in gradient.inputs + gradient.outputs:
        assert spec.name == "reserve_space" or spec.role == roles[spec.primal], spec  # it is never read
    assert all(spec.is_gradient for spec in gradient.outputs)


def test_every_public_op_states_its_accuracy():
    assert [schema.name for schema in BUILT_IN if schema.accuracy == "unstated" and not schema.is_pass] == []


def test_known_meanings():
    assert [spec.role for spec in lk.schema("conv2d").inputs] == ["data", "filter", "bias"]
    assert {spec.name: spec.updates for spec in lk.schema("batch_norm").outputs if spec.updates} == {
        "mean_out": "mean",
        "variance_out": "variance",
    }
    assert (lk.schema("conv3d").spatial_rank, lk.schema("batch_norm").spatial_rank) == (3, 0)
    assert lk.schema("unfold").is_linear and not lk.schema("pool2d").is_linear


def extent(rule, inputs):
    return (
        (inputs[rule.input].shape[rule.axis] * rule.scale + rule.offset) // rule.divisor
        if rule.scale
        else rule.offset
    )


@pytest.mark.parametrize("op", random_calls.FORWARD_OPS)
def test_axis_rules_give_the_extents_at_other_sizes(op):
    grown = 0
    for seed in range(40):
        call = random_calls.random_call(op, seed)
        rules = lk.infer_axes(op, *call.inputs, **call.attrs)
        x, *others = call.inputs
        for axis, growth in [(0, 0), *((axis, more) for axis in range(x.ndim) for more in (1, 2, 5))]:
            inputs = [np.empty([size + growth * (i == axis) for i, size in enumerate(x.shape)]), *others]
            if op.startswith("unpool"):
                inputs[1] = inputs[0].astype("int32")
            try:
                specs = lk.infer(op, *inputs, **call.attrs)
            except lk.Error:
                continue
            grown += growth > 0
            for name, spec in specs.items():
                for rule, size in zip(rules[name], spec.shape, strict=True):
                    is_held = growth and rule.held_inputs & 1 and rule.held_axes >> axis & 1
                    assert is_held or extent(rule, inputs) == size, (call, axis, growth, rule)
    assert grown > 40


def positions_read(rule, position, size):
    """Those of the first input, on the matching axis."""
    if rule.aligned_inputs & 1:
        return [position]
    start = position * rule.step + rule.first
    return [
        q for q in range(size) if not rule.windowed_inputs & 1 or start <= q * rule.period < start + rule.span
    ]


@pytest.mark.parametrize(
    "op", [op for op in random_calls.FORWARD_OPS if "fold" not in op and "slice" not in op]
)
def test_an_output_position_reads_only_what_its_rule_names(op):
    narrowed = 0
    for seed in range(20):
        call = random_calls.random_call(op, seed)
        if "fractional" in op:
            call.attrs["random_u"] = 0.3
        out = random_calls.forward(call)[0]
        x = call.inputs[0]
        for axis, rule in enumerate(next(iter(lk.infer_axes(op, *call.inputs, **call.attrs).values()))):
            position = seed % out.shape[axis]
            unread = np.setdiff1d(range(x.shape[axis]), positions_read(rule, position, x.shape[axis]))
            changed = x.copy()
            changed[(slice(None),) * axis + (unread,)] = 100
            again = random_calls.forward(random_calls.Call(op, [changed, *call.inputs[1:]], call.attrs))[0]
            np.testing.assert_allclose(
                again.take(position, axis), out.take(position, axis), err_msg=f"{call} {rule}"
            )
            narrowed += unread.size > 0
    assert narrowed > 5
