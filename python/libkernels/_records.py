"""The values that the package takes and returns."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

_STATUSES = "ok declined invalid_argument not_found unavailable out_of_memory bad_plugin failed"
NOT_FOUND = _STATUSES.split().index("not_found")
UNAVAILABLE = _STATUSES.split().index("unavailable")
_ATTRIBUTE_KINDS = ("", "int", "ints", "float", "bool", "str", "floats")
_RULE_KINDS = ("", "dtypes", "may_alias", "added", "run_time", "random")
_ROLES = (
    "other data result filter bias scale residual mask indices "
    "mean variance running_mean running_variance sum"
)
_ACCURACIES = ("unstated", "exact", "sums", "normalized", "function")
_OUTCOMES = ("lowered", "chosen", "declined", "not tried", "packed")


class Error(RuntimeError):
    """Every refusal. `status` is the C API's, as a word: "invalid_argument", "not_found", "declined"..."""

    __module__ = "libkernels"

    def __init__(self, message: str, status: int = 2) -> None:
        super().__init__(message)
        self.status = dict(enumerate(_STATUSES.split())).get(status, "failed")


class OutOfMemoryError(Error, MemoryError):
    """The refusal whose status is "out_of_memory"."""

    def __init__(self, message: str, status: int = 5) -> None:
        super().__init__(message, status)


class Spec(NamedTuple):
    """A tensor without data, for `prepare`, `infer`, `explain` and inputs of which only the shape is read."""

    shape: Sequence[int]
    dtype: str
    strides: Sequence[int] | None = None  # in elements; None is row-major
    device: tuple[int, int] = (1, 0)  # DLPack's type and index; see `device`


class TensorSpec(NamedTuple):
    name: str
    doc: str
    optional: bool  # an input that may be None; an output computed only on request
    shape_only: bool
    is_index: bool
    role: str = "other"  # such as "data", "filter" or "mask"; a gradient has the role of its tensor
    is_gradient: bool = False
    primal: str = (
        ""  # in a gradient op, the tensor of the differentiated op that this is, or is the gradient of
    )
    updates: str | None = None  # the input whose new value an output is


class AttrSpec(NamedTuple):
    name: str
    doc: str
    kind: str  # "int", "ints", "float", "floats", "bool" or "str"
    required: bool
    default: Any  # None where it is required, or worked out from the tensors
    choices: tuple[str, ...]


class Rule(NamedTuple):
    kind: str  # "dtypes", "may_alias", "added", "run_time" or "random"
    name: str  # of a tensor or an attribute
    since_revision: int
    dtypes: tuple[str, ...]  # "any" stands for the call's
    other: str | None  # the input whose memory the output may be


class Schema(NamedTuple):
    name: str
    doc: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    attrs: tuple[AttrSpec, ...]
    gradient: str | None
    rules: tuple[Rule, ...] = ()
    is_pass: bool = False
    sees_empty: bool = False  # its kernels also get calls with empty inputs
    is_linear: bool = False  # it is a linear map of its one input
    family: str | None = None  # of a built-in op, such as "convolution"
    gradient_of: str | None = None
    spatial_rank: int = 0  # of its images, or 0 if that is not fixed
    accuracy: str = "unstated"  # or "exact", "sums", "normalized" or "function"


class AxisRule(NamedTuple):
    """How an axis of an output follows from the inputs. The manual describes it as `KernelsAxisRule`."""

    input: int
    axis: int
    scale: int
    offset: int
    divisor: int
    held_inputs: int  # these four are sets of bits
    held_axes: int
    aligned_inputs: int
    windowed_inputs: int
    step: int
    first: int
    span: int
    period: int


class Plugin(NamedTuple):
    path: str
    name: str
    version: str
    refusal: str | None  # None if it is loaded


class Kernel(NamedTuple):
    name: str
    op: str
    backend: str
    plugin: str
    layout: str
    dtypes: list[str]
    priority: int


class CacheInfo(NamedTuple):
    limit_bytes: int
    bytes: int
    plans: int
    hits: int
    misses: int


class Step(NamedTuple):
    depth: int
    outcome: str  # "lowered", "chosen", "declined", "not tried" or "packed"
    op: str
    kernel: str
    detail: str
    layout: str
    priority: int
    workspace_bytes: int


class Explanation(NamedTuple):
    """How a call is planned. Printing it gives one line per step."""

    steps: list[Step]
    refusal: str | None  # set if every candidate declined

    def __str__(self) -> str:
        lines = [
            "  " * step.depth
            + " ".join(filter(None, (f"{step.op}:", step.kernel, step.outcome)))
            + (f" ({step.detail})" if step.detail else "")
            for step in self.steps
        ]
        return "\n".join(filter(None, [*lines, self.refusal]))


def read_explanation(steps: list[Any], refusal: str | None) -> Explanation:
    return Explanation([Step(depth, _OUTCOMES[outcome], *rest) for depth, outcome, *rest in steps], refusal)


def read_schema(
    name: str,
    doc: str | None,
    inputs: Any,
    outputs: Any,
    attrs: Any,
    gradient: Any,
    rules: Any,
    accuracy: int,
    *facts: Any,
) -> Schema:
    tensors = [tuple(_read_tensor(*spec) for spec in specs) for specs in (inputs, outputs)]
    attributes = tuple(_read_attribute(*spec) for spec in attrs)
    records = tuple(_read_rule(*rule) for rule in rules)
    schema = Schema(name, doc or "", tensors[0], tensors[1], attributes, gradient or None, records, *facts)
    return schema._replace(accuracy=_ACCURACIES[accuracy])


def _read_tensor(
    name: str, doc: str | None, optional: bool, shape_only: bool, is_index: bool, role: int, *meaning: Any
) -> TensorSpec:
    return TensorSpec(name, doc or "", optional, shape_only, is_index, _ROLES.split()[role], *meaning)


def _read_rule(kind: int, name: str, since_revision: int, dtypes: list[str], other: str | None) -> Rule:
    return Rule(_RULE_KINDS[kind], name, since_revision, tuple(dtypes), other or None)


def _read_attribute(name: str, doc: str | None, kind: int, text: str | None, choices: str | None) -> AttrSpec:
    word = _ATTRIBUTE_KINDS[kind]
    default: Any = text
    if text is not None and word == "float":
        default = float(text)
    elif text is not None and (word == "floats" or (word == "ints" and not text.lstrip("-").isdigit())):
        number = float if word == "floats" else int
        default = [number(entry) for entry in text.strip("[] ").replace(",", " ").split()]
    elif text is not None and word != "str":
        default = None if text == "auto" else json.loads(text) if word == "bool" else int(text)
    return AttrSpec(
        name, doc or "", word, text is None, default, tuple(choices.split("|") if choices else ())
    )
