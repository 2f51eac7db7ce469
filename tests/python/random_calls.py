"""Seeded random calls of the forward ops, and our results for them."""

from dataclasses import dataclass

import libkernels as lk
import numpy as np


def forward_ops(*families):
    schemas = map(lk.schema, lk.ops())
    return [
        each.name for each in schemas if each.family in families and each.gradient and not each.gradient_of
    ]


# The norms and the elementwise ops have tests of their own.
FORWARD_OPS = forward_ops("convolution", "pooling", "patches", "slice")


@dataclass
class Call:
    """Arrays are channels first. Lists have an entry per axis, and paddings one or two."""

    op: str
    inputs: list
    attrs: dict

    def __repr__(self):
        return f"{self.op}({', '.join(f'{a.dtype}{list(a.shape)}' for a in self.inputs)}, {self.attrs})"


def random_call(op, seed, dtype="float64", ties=False):
    """A valid call. With `ties`, values are small integers, so that windows hold several maxima."""
    rng = np.random.default_rng([seed, *op.encode()])
    make = next(make for word, make in _MAKERS.items() if word in op)
    while True:
        shapes, attrs = make(op, rng, 3 if "3d" in op else 2)
        inputs = [rng.integers(-2, 3, shape) if ties else rng.standard_normal(shape) for shape in shapes]
        inputs = [array.astype(dtype) for array in inputs]
        if op == "lp_pool2d" and attrs["norm_type"] not in (1, 2, 4):
            inputs[0] = np.abs(inputs[0]) + 0.5
        if op.startswith("unpool"):
            plane = np.arange(np.prod(attrs["output_size"]), dtype=np.int32)
            planes = rng.permuted(np.tile(plane, (*shapes[0][:2], 1)), axis=2)
            inputs.append(planes[..., : np.prod(shapes[0][2:])].reshape(shapes[0]).copy())
        try:
            lk.infer(op, *inputs, **attrs)
        except lk.Error:
            continue
        return Call(op, inputs, attrs)


def forward(call, **options):
    return _as_list(lk.call(call.op, *call.inputs, **call.attrs, **options))


def gradient_inputs(call, outputs, out_grad):
    """The gradient op and its inputs."""
    schema = lk.schema(call.op)
    known = dict(zip([spec.name for spec in schema.inputs], call.inputs, strict=False))
    known |= dict(zip([spec.name for spec in schema.outputs], outputs, strict=True), out_grad=out_grad)
    return schema.gradient, [known.get(spec.name) for spec in lk.schema(schema.gradient).inputs]


def gradients(call, outputs, out_grad, **options):
    """One for each floating-point input."""
    op, inputs = gradient_inputs(call, outputs, out_grad)
    count = 1 if call.op.startswith("unpool") else len(call.inputs)
    wanted = [spec.name for spec in lk.schema(op).outputs[:count]]
    return _as_list(lk.call(op, *inputs, outputs=wanted, **call.attrs, **options))


def second_order(call, out_grad, cotangents, **options):
    """The results of the op's `_double_grad`."""
    op = f"{call.op}_double_grad"
    inputs = [*call.inputs[:2], out_grad, *cotangents] if "conv" in op else [call.inputs[0], *cotangents]
    return _as_list(lk.call(op, *inputs, **call.attrs, **options))


def like(array, seed):
    return np.random.default_rng(seed).standard_normal(array.shape).astype(array.dtype)


def assert_close(ours, theirs, context, tolerance=None):
    assert len(ours) == len(theirs), context
    for mine, other in zip(ours, theirs, strict=True):
        assert mine.shape == other.shape, context
        limit = tolerance or (2e-4 if mine.dtype == np.float32 else 1e-10)
        np.testing.assert_allclose(mine, other, rtol=limit, atol=limit, err_msg=str(context))


def _as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def _ints(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def _window(rng, rank):
    return {
        "strides": _ints(rng, 1, 3, rank),
        "paddings": _ints(rng, 0, rng.choice([0, 1, 1, 2]), rank * rng.choice([1, 1, 1, 2])),
        "dilations": _ints(rng, 1, rng.choice([1, 1, 2]), rank),
    }


def _image(rng, rank, channels=None):
    return [
        *_ints(rng, 1, 2, 1),
        channels or int(rng.choice([1, 2, 3, 9])),
        *_ints(rng, 1, 21 - 5 * rank, rank),
    ]


def _convolution(op, rng, rank):
    groups, per_group, outputs = _ints(rng, 1, 3, 3)
    if "depthwise" in op:
        groups, per_group = 3 * groups - 1, 1
    attrs = _window(rng, rank) | {"groups": groups}
    if rng.random() < 0.2:
        attrs["padding_algorithm"] = str(rng.choice(["SAME", "VALID"]))
    weight = [groups * outputs, per_group]
    if "transpose" in op:
        weight = [groups * per_group, outputs]
        attrs["output_padding"] = _ints(rng, 0, rng.choice([0, 2]), rank)
    shapes = [_image(rng, rank, groups * per_group), weight + _ints(rng, 1, 4, rank)]
    return shapes + [[groups * outputs]] * (op.endswith("_bias") or bool(rng.integers(2))), attrs


def _pooling(op, rng, rank):
    attrs = {"kernel_size": _ints(rng, 1, 4, rank)}
    mode = rng.random()
    if mode < 0.1:
        attrs["global_pooling"] = True
    elif mode < 0.3:
        attrs["adaptive"] = True
    else:
        attrs |= _window(rng, rank) | {"ceil_mode": bool(rng.integers(2))}
        if mode > 0.9:
            attrs["padding_algorithm"] = str(rng.choice(["SAME", "VALID"]))
    if op.startswith("pool"):
        attrs |= {"pooling_type": str(rng.choice(["max", "avg"])), "exclusive": bool(rng.integers(2))}
    if op.startswith("lp"):
        attrs["norm_type"] = float(rng.choice([1, 1.5, 2, 2, 3, 4]))
    return [_image(rng, rank)], attrs


def _fractional(op, rng, rank):
    attrs = {"output_size": _ints(rng, 1, 10 - 2 * rank, rank), "random_u": int(rng.integers(1, 1024)) / 1024}
    return [_image(rng, rank)], attrs | ({"kernel_size": _ints(rng, 1, 3, rank)} if rng.integers(2) else {})


def _unpool(op, rng, rank):
    shape = _image(rng, rank)
    return [shape], {"output_size": [int(rng.integers(size, 2 * size + 1)) for size in shape[2:]]}


def _patches(op, rng, rank):
    image, attrs = _image(rng, 2), _window(rng, 2) | {"kernel_sizes": _ints(rng, 1, 3, 2)}
    attrs["paddings"] = (attrs["paddings"] * 2)[:4]
    if op == "unfold":
        return [image], attrs
    try:
        columns = lk.infer("unfold", lk.Spec(image, "float32"), **attrs)["out"].shape
    except lk.Error:
        return _patches(op, rng, rank)
    return [columns], attrs | {"output_sizes": image[2:]}


def _slice(op, rng, rank):
    shape = _ints(rng, 1, 7, rng.integers(1, 6))
    axes = rng.permutation(len(shape))[: rng.integers(1, 3)].tolist()
    strides = rng.choice([-3, -2, -1, 1, 1, 2, 3], len(axes)).tolist()
    starts, ends = _ints(rng, -8, 8, len(axes)), _ints(rng, -8, 8, len(axes))
    if rng.random() < 0.7:  # few unordered bounds select anything
        starts = [int(rng.integers(shape[axis])) for axis in axes]
        ends = [
            int(rng.integers(start + 1, 9) if step > 0 else rng.choice([-9, start - 1]))
            for start, step in zip(starts, strides, strict=True)
        ]
    return [shape], {"axes": axes, "starts": starts, "ends": ends, "strides": strides}


_MAKERS = {
    "conv": _convolution,
    "fractional": _fractional,
    "unpool": _unpool,
    "pool": _pooling,
    "fold": _patches,
    "slice": _slice,
}
