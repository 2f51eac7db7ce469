"""What is measured: the layers, their columns and their data."""

import functools
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

SETS = {
    "layers": "workloads.json",
    "extra": "workloads_extra.json",
    "norms": "workloads_norm.json",
    "fused": "workloads_fused.json",
    "ops": "workloads_ops.json",
}
FAMILIES = {
    "dense": "dense convolution",
    "depthwise": "depthwise",
    "pooling": "pooling",
    "no_mask": "max gradient without a mask",
    "unfold": "unfold",
    "slice": "strided_slice",
    "batch_norm": "batch norm",
    "group_norm": "group norm",
    "instance_norm": "instance norm",
    "layer_norm": "layer norm",
    "elementwise": "elementwise",
    "cast": "cast",
    "reduction": "reductions",
    "softmax": "softmax",
    "matmul": "matmul",
    "resampling": "resampling",
    "padding": "padding",
    "rearranging": "concat, transpose and shuffle",
}
# Each fused layer runs with these. relu6 and leaky_relu cost what relu does, and sigmoid what swish does.
ACTIVATIONS = ("relu", "hardswish", "swish", "tanh", "gelu")
DIRECTIONS = ("forward", "gradient")
COLUMNS = {
    "f32-nchw": ("float32", "NCHW"),
    "f32-nhwc": ("float32", "NHWC"),
    "bf16-nhwc": ("bfloat16", "NHWC"),
    "f64-nchw": ("float64", "NCHW"),
    "f16-nhwc": ("float16", "NHWC"),
}
DIGEST_SIZE = 67
# Data repeats after this prime number of elements, since drawing more would take longer than a GPU's timings.
PERIOD = 1_000_003


@dataclass(frozen=True)
class Case:
    layer_set: str
    layer: dict[str, Any]
    column: str
    direction: str

    @property
    def op(self) -> str:
        return self.layer["op"]

    @property
    def attrs(self) -> dict[str, Any]:
        return self.layer["attrs"]

    @property
    def is_norm(self) -> bool:
        return self.op.endswith("_norm")

    @property
    def is_fused(self) -> bool:
        return self.op.startswith("fused")

    @property
    def family(self) -> str:
        if "family" in self.layer:
            return str(self.layer["family"])
        if self.is_norm:
            return self.op
        if self.is_fused and self.layer["filter"][1] == 1:
            return "depthwise"
        if self.attrs.get("pooling_type") == "max":
            return "no_mask"
        words = {"depthwise": "depthwise", "conv": "dense", "pool": "pooling", "fold": "unfold"}
        return next((family for word, family in words.items() if word in self.op), "slice")

    @property
    def has_layout(self) -> bool:
        is_image = len(self.layer["x"]) > 3 and self.layer.get("image", True)
        return bool(is_image) and self.family not in ("unfold", "slice")

    @property
    def dtype(self) -> str:
        return COLUMNS[self.column][0]

    @property
    def channels_last(self) -> bool:
        return self.has_layout and COLUMNS[self.column][1] == "NHWC"

    @property
    def problem(self) -> str:
        """Names the arithmetic, which all columns share."""
        return f"{self.layer['name']} batch {self.layer['x'][0]} {self.direction}"

    def inputs(self) -> list[Any]:
        """The forward op's inputs, in N, C, spatial order. A norm has x, scale and bias."""
        arrays = [values(self.layer["x"], seed=1)]
        if "filter" in self.layer:
            arrays.append(values(self.layer["filter"], seed=2))
        if self.op.endswith("_bias") or self.is_fused:
            arrays.append(values([self.layer["filter"]["transpose" in self.op]], seed=3))
        arrays += [values(shape, seed) for seed, shape in enumerate(self.layer.get("others", []), 5)]
        if self.is_norm and "others" not in self.layer:
            arrays += [values(self.layer["x"][1:2], seed) for seed in (2, 3)]
        if self.op.startswith("unpool"):
            arrays.append(_unpool_indices(self.layer["x"], self.attrs["output_size"]))
        return arrays

    def out_grad(self, shape: Any) -> Any:
        return values(tuple(shape), seed=4)

    def output_shape(self) -> list[int]:
        import libkernels as lk

        specs = [lk.Spec(self.layer[key], "float32") for key in ("x", "filter") if key in self.layer]
        specs += [lk.Spec(shape, "float32") for shape in self.layer.get("others", [])]
        if self.op.startswith("unpool"):
            specs.append(lk.Spec(self.layer["x"], "int32"))
        out, *_ = lk.infer(self.op, *specs, **self.attrs).values()
        return list(out.shape)


def load(layer_set: str, batch_multiplier: int) -> list[Case]:
    cases = []
    for layer in json.loads(Path(__file__).with_name(SETS[layer_set]).read_text()):
        for shape in [*_batched_others(layer), layer["x"]]:
            shape[0] *= batch_multiplier
        variants = [(layer, direction) for direction in DIRECTIONS[: 1 + layer.get("gradient", True)]]
        if layer_set == "fused":
            variants = [(_with_activation(layer, activation), "forward") for activation in ACTIVATIONS]
        elif layer["attrs"].get("pooling_type") == "max":
            variants = [(_with_mask(layer), direction) for direction in DIRECTIONS]
            variants.append((layer | {"name": f"{layer['name']}+no_mask"}, "gradient"))
        cases += [
            Case(layer_set, variant, column, direction)
            for column in COLUMNS
            for variant, direction in variants
        ]
    # Without a layout, the two float32 columns would be one measurement.
    return [case for case in cases if case.has_layout or case.column != "f32-nhwc"]


def _batched_others(layer: dict[str, Any]) -> list[list[int]]:
    """The further inputs that have the samples of x."""
    x = layer["x"]
    return [shape for shape in layer.get("others", []) if len(shape) == len(x) > 2 and shape[0] == x[0]]


def _with_mask(layer: dict[str, Any]) -> dict[str, Any]:
    """Max pooling as training uses it."""
    attrs = {name: value for name, value in layer["attrs"].items() if name != "pooling_type"}
    return layer | {"op": f"max_{layer['op']}_with_index", "attrs": attrs}


def _with_activation(layer: dict[str, Any], activation: str) -> dict[str, Any]:
    return layer | {
        "name": f"{layer['name']}+{activation}",
        "attrs": layer["attrs"] | {"activation": activation},
    }


def values(shape: Any, seed: int) -> Any:
    """Random numbers in [-1, 1) that every dtype holds exactly, so that one expected result serves all."""
    return np.resize(_period(seed)[: math.prod(shape)], shape)


@functools.cache
def _period(seed: int) -> Any:
    return np.frombuffer(np.random.default_rng(seed).bytes(PERIOD), np.int8) * np.float32(1 / 128)


def digest(array: Any, place: Callable[[Any], Any] = np.asarray) -> list[float]:
    """A few randomly weighted sums, to which every element contributes.

    The array has float32 elements. `place` turns a NumPy array into one of its kind, on its device.
    """
    flat = array.reshape(-1)
    rows, rest = divmod(len(flat), DIGEST_SIZE)
    weights = place(np.random.default_rng(0).standard_normal(rows, np.float32))
    sums = weights @ flat[: len(flat) - rest].reshape(rows, DIGEST_SIZE)
    sums[:rest] += flat[len(flat) - rest :]
    return sums.tolist()


def agree(digests: list[list[float]], expected: list[list[float]], dtype: str) -> bool:
    tolerance = {"bfloat16": 4e-2, "float16": 1e-2}.get(dtype, 2e-4)
    return len(digests) == len(expected) and all(
        np.abs(np.subtract(got, wanted)).max() <= tolerance * np.sqrt(np.mean(np.square(wanted)))
        for got, wanted in zip(digests, expected, strict=True)
    )


def _unpool_indices(shape: list[int], output_size: list[int]) -> Any:
    """One position from each element's own window, as max pooling would give."""
    generator = np.random.default_rng(5)
    positions = [
        cell * (size // extent) + generator.integers(size // extent, size=shape)
        for cell, extent, size in zip(np.indices(shape[2:]), shape[2:], output_size, strict=True)
    ]
    return np.ravel_multi_index(tuple(positions), output_size).astype(np.int32)
