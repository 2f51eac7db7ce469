"""Times an ONNX model, as any program would that knows nothing of libkernels. `model.py` starts it.

Its argument is a request in JSON. It writes its result and some outputs to files that start with the
request's `stem`.
"""

import collections
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

SECONDS, MOST_CALLS, COMPARED_CALLS = 1.0, 2000, 2
MOST_ELEMENTS = 2**31
Feeds = dict[str, Any]
Choices = list[range]  # an axis takes its extent from one of these


class Refusal(Exception):
    pass


def parse_extents(text: str, given: str) -> list[range]:
    """Reads "1,3,48,100-800", "1x3x224x224" or "[320, 640]" as a range for each of the items."""
    items = re.split(r"\s*[,xX*\u00d7]\s*|\s+", text.strip().strip("[]()").strip().rstrip(","))
    matches = [re.fullmatch(r"(\d{1,10})(?:(?:-|\.\.|:)(\d{1,10}))?", item) for item in items]
    ranges = [range(int(it[1]), int(it[2] or it[1]) + 1) for it in matches if it]
    if len(ranges) < len(items) or not all(ranges):
        raise Refusal(f"cannot read --size {given!r}: write width=320,640, width=100-800 or x=1,3,224,224")
    return ranges


def usual_extents(name: str, axis: int, rank: int) -> Choices:
    """A guess for an axis that the user has not named: one sample, of an image, a volume or a sequence."""
    if (axis == 0 and rank > 1) or "batch" in name.lower():
        return [range(1, 2)]
    if rank >= 4 and axis == 1:
        return [range(3, 4)]
    return [range(192, 513, 32) if rank == 4 else range(32, 97, 16) if rank > 4 else range(32, 257)]


class Inputs:
    """The inputs of each call, which are the same in every process."""

    def __init__(self, session: Any, sizes: list[str], file: str | None) -> None:
        self.specs = {it.name: it for it in session.get_inputs()}
        self.given = self.read(file) if file else {}
        self.choices: dict[object, Choices] = {}  # by the name of an axis, or else by its input and position
        self.axes: dict[str, list[object]] = {}
        for name, spec in self.specs.items():
            self.axes[name] = []
            for axis, extent in enumerate(spec.shape):
                key = extent if isinstance(extent, str) and extent not in ("", "?") else (name, axis)
                self.axes[name].append(key)
                if isinstance(extent, int) and extent >= 0:
                    self.choices[key] = [range(extent, extent + 1)]
                self.choices.setdefault(key, usual_extents(str(extent), axis, len(spec.shape)))
        self.is_named: set[object] = set()
        for name, array in self.given.items():
            self.name_shape(name, [range(it, it + 1) for it in array.shape])
        for size in sizes:
            self.name_size(size)

    def read(self, file: str) -> Feeds:
        try:
            arrays = dict(np.load(file).items())
        except Exception as error:  # NumPy has many kinds for a file that is no .npz.
            raise Refusal(f"cannot read {file!r} as arrays that numpy.savez wrote: {error}") from None
        if unknown := arrays.keys() - self.specs.keys():
            raise Refusal(f"{file!r} has {min(unknown)!r}, but the inputs are {', '.join(self.specs)}")
        return arrays

    def name_size(self, size: str) -> None:
        name, _, text = (part.strip() for part in size.rpartition("="))
        extents = parse_extents(text, size)
        if name in self.specs or (not name and len(self.specs) == 1):
            self.name_shape(name or next(iter(self.specs)), extents)
        elif name in self.choices:
            self.choose(name, extents)
        else:
            shapes = "; ".join(f"{name} {spec.shape}" for name, spec in self.specs.items())
            raise Refusal(f"--size {size!r} names no input and no axis. The inputs are: {shapes}")

    def name_shape(self, name: str, extents: list[range]) -> None:
        declared = self.specs[name].shape
        if not declared:  # ONNX Runtime shows an unknown rank as a scalar's
            declared, self.axes[name] = [None] * len(extents), [(name, i) for i in range(len(extents))]
        if len(extents) != len(declared) or any(
            isinstance(fixed, int) and fixed >= 0 and own != range(fixed, fixed + 1)
            for fixed, own in zip(declared, extents, strict=True)
        ):
            raise Refusal(f"the size that is given for {name!r} does not fit its shape, {declared}")
        for key, own in zip(self.axes[name], extents, strict=True):
            self.choose(key, [own])

    def choose(self, key: object, extents: Choices) -> None:
        self.choices[key] = self.choices[key] + extents if key in self.is_named else extents
        self.is_named.add(key)

    def describe(self, name: str) -> str:
        def axis(choices: Choices) -> str:
            return " or ".join(dict.fromkeys(f"{it[0]}-{it[-1]}" if it[1:] else str(it[0]) for it in choices))

        return f"[{', '.join(axis(self.choices[key]) for key in self.axes[name])}]"

    def draw(self, call: int) -> Feeds:
        random = np.random.default_rng(call)
        ranges = {key: own[call % len(own)] for key, own in self.choices.items()}
        extents = {key: own[random.integers(len(own))] for key, own in ranges.items()}
        shapes = {name: [extents[key] for key in keys] for name, keys in self.axes.items()}
        feeds = dict(self.given)
        for name in (it for it in self.specs if it not in feeds):
            if np.prod(shapes[name], dtype=float) > MOST_ELEMENTS:
                raise Refusal(f"the input {name!r} would have more than 2^31 elements")
            dtype = self.dtype(name)
            if dtype.kind == "f":
                feeds[name] = np.asarray(random.random(shapes[name], np.float32), dtype)
            else:
                # 1 is a valid token, index and mask. A length is probably that of the first input.
                first = next(iter(shapes.values()))
                feeds[name] = np.full(
                    shapes[name], first[-1] if "len" in name.lower() and first else 1, dtype
                )
        return feeds

    def dtype(self, name: str) -> Any:
        match = re.fullmatch(
            r"tensor\((float|double|float16|bool|u?int(?:8|16|32|64))\)", self.specs[name].type
        )
        if match is None:
            raise Refusal(f"the input {name!r} is a {self.specs[name].type}; give it with --inputs")
        return np.dtype("float32" if match[1] == "float" else match[1])


def create(model: str, profile: str | None) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, profile
    onnxruntime.set_seed(0)
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        raise Refusal(f"{model!r} is no model that ONNX Runtime can load: {error}") from None


def shares_by_op(profile: str) -> dict[str, float]:
    """Of the time in the nodes that stay with ONNX Runtime."""
    durations: collections.Counter[str] = collections.Counter()
    for event in json.loads(Path(profile).read_text(errors="replace"), strict=False):
        if event["cat"] == "Node" and event["args"].get("provider") == "CPUExecutionProvider":
            durations[event["args"]["op_name"]] += event["dur"]
    return {op: own / durations.total() for op, own in durations.items() if own}


def measure(request: dict[str, Any]) -> dict[str, Any]:
    """The first call is not part of the average. Without `calls`, it runs for a second and profiles."""
    calls, stem = request["calls"], request["stem"]
    session = create(request["model"], None if calls else stem)
    inputs = Inputs(session, request["sizes"], request["inputs"])
    times: list[float] = []
    outputs, shares = {}, {}
    while len(times) < (calls or MOST_CALLS):
        feeds = inputs.draw(len(times))
        start = time.perf_counter()
        try:
            results = session.run(None, feeds)
        except Exception as error:
            shapes = ", ".join(f"{name} {list(it.shape)}" for name, it in feeds.items())
            raise Refusal(
                f"the model fails on {shapes}. Name other sizes with --size, or give real data with "
                f"--inputs. ONNX Runtime said: {error}"
            ) from None
        times.append(time.perf_counter() - start)
        for index, it in enumerate(results if len(times) <= COMPARED_CALLS else []):
            if isinstance(it, np.ndarray) and it.dtype.kind in "fiub":
                outputs[f"{len(times)}-{index}"] = it
        if not calls and len(times) == COMPARED_CALLS:
            shares = shares_by_op(session.end_profiling())
        if not calls and len(times) >= COMPARED_CALLS and sum(times[1:]) > SECONDS:
            break
    np.savez(f"{stem}.npz", **outputs)
    return {
        "calls": len(times),
        "call_seconds": sum(times[1:]) / len(times[1:]),
        "all_seconds": sum(times),
        "shares": shares,
        "inputs": {name: inputs.describe(name) for name in inputs.specs},
    }


def main() -> None:
    request = json.loads(sys.argv[1])
    try:
        result = measure(request)
    except Refusal as refusal:
        result = {"refusal": str(refusal).strip()}
    Path(f"{request['stem']}.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
