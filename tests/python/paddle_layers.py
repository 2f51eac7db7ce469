"""The ops between the convolutions, as Paddle spells them."""

import libkernels as lk
from paddle import _C_ops


def in_schema_order(op, attrs):
    return [attrs.get(spec.name, spec.default) for spec in lk.schema(op).attrs]


def paddles(op, inputs, attrs):
    x, values = inputs[0], in_schema_order(op, attrs)
    if op.endswith("_interp"):
        _, *sizes, scale, corners, mode = values
        sizes = [size or -1 for size in sizes]
        return getattr(_C_ops, op)(
            x, None, None, None, "NCHW", *sizes, scale, op.split("_")[0], corners, mode
        )
    special = {
        "cast": lambda: x.astype(attrs["out_dtype"]),
        "concat": lambda: _C_ops.concat(inputs, *values),
        "layer_norm": lambda: _C_ops.layer_norm(x, *(each.flatten() for each in inputs[1:]), *values),
        "pad3d": lambda: _C_ops.pad3d(x, *values[:3], "NCDHW"),
        "split": lambda: _C_ops.split(x, attrs["sections"], attrs["axis"] % x.ndim),
        "sum": lambda: _C_ops.sum(x, values[0], None, values[1]),
    }
    return special[op]() if op in special else getattr(_C_ops, op)(*inputs, *values)
