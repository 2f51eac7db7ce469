"""Seeded random normalisations, and our results for them."""

from dataclasses import dataclass

import libkernels as lk
import numpy as np

NORMS = ["batch_norm", "group_norm", "instance_norm"]


@dataclass
class Norm:
    """Arrays are channels first."""

    op: str
    inputs: dict
    attrs: dict
    out_grad: np.ndarray

    def __repr__(self):
        return f"{self.op}({self.inputs['x'].dtype}{list(self.inputs['x'].shape)}, {self.attrs})"


def random_norm(op, seed, dtype="float64"):
    """Every set has two elements or more, as PyTorch demands."""
    rng = np.random.default_rng([seed, *op.encode()])
    groups, width = rng.integers(1, 6, 2).tolist()
    extents = rng.integers(2, 7, rng.integers(op == "instance_norm", 4)).tolist()
    channels = groups * (width + 1)
    shape = [int(rng.integers(2, 5)), channels, *extents]
    inputs = {"x": rng.normal(rng.uniform(-3, 3), rng.uniform(0.5, 2), shape)}
    inputs |= {name: rng.standard_normal(channels) for name in ("scale", "bias")}
    attrs = {"epsilon": float(rng.choice([1e-5, 1e-3]))}
    if op == "group_norm":
        attrs["groups"] = groups
    if op == "batch_norm":
        inputs |= {"mean": rng.standard_normal(channels), "variance": rng.uniform(0.5, 2, channels)}
        attrs |= {"momentum": float(rng.choice([0.5, 0.75])), "is_test": bool(rng.random() < 0.3)}
    inputs = {name: array.astype(dtype) for name, array in inputs.items()}
    return Norm(op, inputs, attrs, rng.standard_normal(shape).astype(dtype))


def results(norm, channels_last=False, **more):
    """The outputs and the gradients by name, with the first output as "out"."""
    attrs = norm.attrs | more | ({"data_format": "NHWC"} if channels_last else {})
    axis = -1 if channels_last else 1
    inputs = norm.inputs | {"x": np.moveaxis(norm.inputs["x"], 1, axis).copy()}
    names = [spec.name for spec in lk.schema(norm.op).outputs]
    known = dict(zip(names, lk.call(norm.op, **inputs, **attrs), strict=True))
    given = inputs | known | {f"{names[0]}_grad": np.moveaxis(norm.out_grad, 1, axis).copy()}
    gradient = lk.schema(f"{norm.op}_grad")
    found = lk.call(f"{norm.op}_grad", *(given.get(spec.name) for spec in gradient.inputs), **attrs)
    known |= zip((spec.name for spec in gradient.outputs), found, strict=True)
    return known | {
        "out": np.moveaxis(known[names[0]], axis, 1),
        "x_grad": np.moveaxis(known["x_grad"], axis, 1),
    }
