"""Seeded random calls of the ops between the convolutions."""

import libkernels as lk
import numpy as np
from random_calls import Call

FAMILIES = ("elementwise", "cast", "reduction", "softmax", "matmul", "resampling", "rearranging")
OPS = ["layer_norm"] + [
    schema.name for schema in map(lk.schema, lk.ops()) if schema.family in FAMILIES and not schema.gradient_of
]
POSITIVE = ("log", "sqrt", "rsqrt", "pow")


def random_layer(op, seed, dtype="float64"):
    rng = np.random.default_rng([seed, *op.encode()])
    schema = lk.schema(op)
    make = _BY_NAME.get(op) or _BY_FAMILY[schema.family]
    shapes, attrs = make(rng, schema)
    inputs = [np.asarray(3 * rng.standard_normal(shape), dtype) for shape in shapes]
    if op in POSITIVE:
        inputs[0] = np.asarray(np.abs(inputs[0]) + 0.25, dtype)
    if inputs[0].ndim > 3 and seed % 2:
        inputs[0] = np.moveaxis(np.moveaxis(inputs[0], 1, -1).copy(), -1, 1)
    return Call(op, inputs, attrs)


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _shape(rng, least=1, most=4):
    return [_pick(rng, 1, 2, 3, 4, 5, 8, 17) for _ in range(rng.integers(least, most + 1))]


def _broadcast(rng, shape):
    return [extent if rng.random() < 0.6 else 1 for extent in shape][rng.integers(len(shape) + 1) :]


def _axis(rng, shape):
    return int(rng.integers(-len(shape), len(shape)))


def _elementwise(rng, schema):
    shape = _shape(rng, 0)
    if len(schema.inputs) == 2:
        return _pick(
            rng, [shape, shape], [shape, _broadcast(rng, shape)], [_broadcast(rng, shape), shape]
        ), {}
    values = {"min": (-2.0, -0.5), "threshold": (20.0,), "factor": (-1.0, 0.5, 1.0, 2.0, 2.5, 3.0)}
    attrs = {
        spec.name: _pick(rng, *((False, True) if spec.kind == "bool" else values.get(spec.name, (0.25, 1.5))))
        for spec in schema.attrs
    }
    return [shape], attrs


def _prelu(rng, schema):
    shape, mode = _shape(rng, 2), _pick(rng, "all", "channel")
    return [shape, [1 if mode == "all" else shape[1]]], {"mode": mode}


def _reduction(rng, schema):
    shape = _shape(rng)
    return [shape], {
        "dims": [a for a in range(len(shape)) if rng.random() < 0.5],
        "keep_dim": _pick(rng, False, True),
    }


def _softmax(rng, schema):
    shape = _shape(rng)
    return [shape], {"axis": _axis(rng, shape)}


def _layer_norm(rng, schema):
    shape = [*_shape(rng, 1, 3), _pick(rng, 5, 16, 33)]
    axis = int(rng.integers(1, len(shape)))
    return [shape, shape[axis:], shape[axis:]], {
        "begin_norm_axis": axis,
        "epsilon": _pick(rng, 2**-16, 2**-10),
    }


def _matmul(rng, schema):
    batch, (m, n, k) = _shape(rng, 0, 2), _shape(rng, 3, 3)
    shapes, attrs = [], {}
    for name, matrix in (("transpose_x", [m, k]), ("transpose_y", [k, n])):
        is_vector = rng.random() < 0.15
        attrs[name] = bool(rng.random() < 0.4) and not is_vector
        shapes.append([k] if is_vector else _broadcast(rng, batch) + matrix[:: -1 if attrs[name] else 1])
    return shapes, attrs


def _resampling(rng, schema):
    rank = schema.spatial_rank or int(rng.integers(1, 4))
    extents = [int(rng.integers(2, 40 if rank < 3 else 8)) for _ in range(rank)]
    attrs = {"align_corners": bool(rng.random() < 0.3), "align_mode": _pick(rng, 0, 0, 1)}
    if rng.random() < 0.4:
        attrs["scale"] = [_pick(rng, 0.5, 0.7, 1.3, 1.5, 2.0, 3.0) for _ in extents]
    else:
        names = ("out_d", "out_h", "out_w")[-rank:]
        attrs |= {name: int(rng.integers(1, 3 * extent)) for name, extent in zip(names, extents, strict=True)}
    return [[2, _pick(rng, 1, 3, 8), *extents]], attrs


def _concat(rng, schema):
    shape = _shape(rng)
    axis = _axis(rng, shape)
    shapes = [list(shape) for _ in range(rng.integers(1, 5))]
    for part in shapes:
        part[axis] = int(rng.integers(1, 6))
    return shapes, {"axis": axis}


def _split(rng, schema):
    shapes, attrs = _concat(rng, schema)
    sections = [shape[attrs["axis"]] for shape in shapes]
    shapes[0][attrs["axis"]] = sum(sections)
    return shapes[:1], attrs | {"sections": sections}


def _transpose(rng, schema):
    shape = _shape(rng, 1, 5)
    return [shape], {"axis": rng.permutation(len(shape)).tolist()}


def _reshape(rng, schema):
    shape = _shape(rng, 2)
    return [shape], {"shape": [-1, *rng.permutation(shape[1:]).tolist()[1:]]}


def _pixel_shuffle(rng, schema):
    factor, (n, c, h, w) = _pick(rng, 1, 2, 3), _shape(rng, 4, 4)
    return [[n, c * factor**2, h, w]], {"upscale_factor": factor}


def _pad(rng, schema):
    shape = _shape(rng)
    return [shape], {
        "paddings": rng.integers(0, 3, 2 * len(shape)).tolist(),
        "pad_value": _pick(rng, 0.0, 1.5),
    }


def _pad3d(rng, schema):
    shape = _shape(rng, 3, 5)
    attrs = {"paddings": [int(rng.integers(extent)) for extent in shape[:1:-1] for _ in range(2)]}
    mode = _pick(rng, "constant", "reflect", "replicate", "circular")
    return [shape], attrs | {"mode": mode} | ({"pad_value": -2.0} if mode == "constant" else {})


_BY_FAMILY = {
    "elementwise": _elementwise,
    "cast": lambda rng, schema: ([_shape(rng, 0)], {"out_dtype": _pick(rng, "float32", "float64")}),
    "reduction": _reduction,
    "softmax": _softmax,
    "matmul": _matmul,
    "resampling": _resampling,
}
_BY_NAME = {
    make.__name__[1:]: make
    for make in (_prelu, _layer_norm, _concat, _split, _transpose, _reshape, _pixel_shuffle, _pad, _pad3d)
}
