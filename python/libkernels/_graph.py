"""Graphs: describe a whole network once, compile it, and run it at any size."""

import functools
import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import _api, _core
from ._records import Error, Spec

# In the order of their bits in graph.h.
STAGES = ("simplify", "fuse", "place", "lay_out", "pack", "schedule", "allocate")


class StepReport(NamedTuple):
    """One step of a run: a node, several that are fused, or a copy."""

    nodes: tuple[int, ...]
    op: str
    backend: str
    kernels: str
    result: str
    layout: str
    memory: str
    chain: int
    parts: str
    declined: str
    seconds: float


class NodeReport(NamedTuple):
    """What became of one of the graph's nodes. `step` is the first that does its work, or -1."""

    name: str
    op: str
    step: int
    fate: str


@dataclass(frozen=True, repr=False)
class Report:
    """How a model runs some inputs. It prints as a table."""

    steps: list[StepReport]
    nodes: list[NodeReport]
    arena_bytes: int
    live_bytes: int
    seconds: float
    table: str

    def __repr__(self) -> str:
        return self.table.rstrip()


class ModelMemory(NamedTuple):
    """What a model holds now, on all devices."""

    constant_bytes: int
    arena_bytes: int
    plan_bytes: int
    sizes: int


@dataclass(frozen=True)
class Extent:
    """A value's extent in each run. It may stand for an integer in an attribute."""

    value: "Value"
    axis: int


class Value:
    """An input, a constant or a node's result. It has + - * / and @, with values, arrays and numbers."""

    # With these, an array on the left leaves the operation to the value.
    __array_ufunc__ = None
    __array_priority__ = 1000

    def __init__(self, graph: "Graph", handle: int) -> None:
        self.graph = graph
        self._handle = handle

    @property
    def dtype(self) -> str:
        return self.graph._core.describe(self._handle)[0]

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The extents, with None where only a run can tell."""
        return tuple(None if extent < 0 else extent for extent in self.graph._core.describe(self._handle)[1])

    def extent(self, axis: int) -> int | Extent:
        """One of the extents, in a form that an attribute can hold even if only a run can tell it."""
        shape = self.shape
        if not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
            raise Error(f"extent: {self} has no axis {axis!r}")
        known = shape[axis]
        return Extent(self, axis % len(shape)) if known is None else known

    def __repr__(self) -> str:
        return f"<Value {self.dtype}[{','.join('?' if it is None else str(it) for it in self.shape)}]>"

    def _combine(self, op: str, symbol: str, left: Any, right: Any) -> "Value":
        if not isinstance(left, numbers.Real) and not isinstance(right, numbers.Real):
            return self.graph._first(op, left, right)
        # A number goes into the text of a program, so that it takes the dtype of the value.
        terms = ("x0" if it is self else repr(float(it)) for it in (left, right))
        return self.graph._first("elementwise", self, program=f" {symbol} ".join(terms))

    def __add__(self, other: Any) -> "Value":
        return self._combine("add", "+", self, other)

    def __radd__(self, other: Any) -> "Value":
        return self._combine("add", "+", other, self)

    def __sub__(self, other: Any) -> "Value":
        return self._combine("subtract", "-", self, other)

    def __rsub__(self, other: Any) -> "Value":
        return self._combine("subtract", "-", other, self)

    def __mul__(self, other: Any) -> "Value":
        return self._combine("multiply", "*", self, other)

    def __rmul__(self, other: Any) -> "Value":
        return self._combine("multiply", "*", other, self)

    def __truediv__(self, other: Any) -> "Value":
        return self._combine("divide", "/", self, other)

    def __rtruediv__(self, other: Any) -> "Value":
        return self._combine("divide", "/", other, self)

    def __neg__(self) -> "Value":
        return self.graph._first("elementwise", self, program="-x0")

    def __matmul__(self, other: Any) -> "Value":
        return self.graph._first("matmul", self, other)

    def __rmatmul__(self, other: Any) -> "Value":
        return self.graph._first("matmul", other, self)


class Model:
    """A compiled graph. It is immutable, and runs on several threads and at several sizes at once."""

    def __init__(self, core: _core.Model, is_single: bool) -> None:
        self._core = core
        self._is_single = is_single

    def __call__(self, *inputs: Any, out: Any = None, stream: int | None = None) -> Any:
        """Run on arrays, and return the output, or a tuple of them, as the first input's kind of array."""
        outputs = self._core.run(inputs, () if out is None else _listed(out), stream)
        return outputs[0] if self._is_single else tuple(outputs)

    def infer(self, *inputs: Any) -> Any:
        """Describe what a run on such arrays or `Spec`s would return."""
        outputs = tuple(Spec(*fields) for fields in self._core.infer(inputs))
        return outputs[0] if self._is_single else outputs

    def explain(self, *inputs: Any) -> Report:
        """Show each step for such arrays or `Spec`s, and what became of each node."""
        return self._report(inputs, (), None)

    def profile(self, *inputs: Any, out: Any = None, runs: int = 20) -> Report:
        """Show what `explain` does, with the median time of each step. With runs=0 it times one first run."""
        return self._report(inputs, () if out is None else _listed(out), runs)

    def memory(self) -> ModelMemory:
        """Say how much memory the model holds."""
        return ModelMemory(*self._core.memory())

    def _report(self, inputs: tuple[Any, ...], out: tuple[Any, ...], runs: int | None) -> Report:
        steps, nodes, *rest = self._core.report(inputs, out, runs)
        return Report([StepReport(*it) for it in steps], [NodeReport(*it) for it in nodes], *rest)


class Graph:
    """A network under construction. Each op is a method: `graph.relu(x)` is `graph.call("relu", x)`."""

    def __init__(self) -> None:
        self._core = _core.Graph()

    def input(
        self, dtype: Any, shape: Iterable[int | None], name: str | None = None, *, example: Iterable[int] = ()
    ) -> Value:
        """Add the model's next input. None is any extent, and `example` is the shape in one typical run."""
        for extents in (shape, example):
            if not isinstance(extents, Iterable):
                raise Error(f"input: the shape must be a list of extents, not {extents!r}")
        return Value(self, self._core.input(dtype_name(dtype), tuple(shape), tuple(example), name))

    def constant(self, array: Any) -> Value:
        """Add a copy of an array."""
        return Value(self, self._core.constant(array))

    def call(self, op: str, /, *inputs: Any, name: str | None = None, **keywords: Any) -> Any:
        """Add a node, and return its result, or a tuple of several. An array among the inputs is a constant.

        Keywords are inputs, the op's attributes, `outputs`, or the node's `name` in errors and reports.
        """
        schema = _api.schema(op)
        attributes = {attr.name for attr in schema.attrs}
        given = list(inputs)
        for index, spec in enumerate(schema.inputs):
            if spec.name in keywords and spec.name not in attributes:
                if index < len(inputs):
                    raise Error(f"{op}: input {spec.name} is given twice")
                given += [None] * (index - len(given)) + [keywords.pop(spec.name)]
        if options := (keywords.keys() & _OPTIONS_OF_CALLS) - attributes:
            raise Error(f"{op}: a node takes no {min(options)}; options go to compile, for the whole graph")
        handles = tuple(self._handle(it) for it in given)
        extents = tuple(
            (keyword, place, entry.value._handle, entry.axis)
            for keyword, value in keywords.items()
            for place, entry in enumerate(_listed(value))
            if isinstance(entry, Extent)
        )
        values = tuple(map(_without_extents, keywords.values()) if extents else keywords.values())
        results = self._core.add(op, handles, tuple(keywords), values, extents, name)
        return Value(self, results[0]) if len(results) == 1 else tuple(Value(self, it) for it in results)

    def compile(
        self,
        outputs: Value | Sequence[Value],
        *,
        backends: str | Sequence[str] | None = None,
        threads: int | None = None,
        allow_winograd: bool = False,
        allow_tf32: bool = False,
        deterministic: bool = True,
        device_id: int = 0,
        skip: str | Sequence[str] = (),
        shares_arenas_with: Model | None = None,
    ) -> Model:
        """Make a model that computes one value, or a list of them.

        backends: their names, the most wanted first. By default those in KERNELS_BACKENDS, or else the CPU.
        skip: the names of stages to leave out, to see what they gain.
        shares_arenas_with: a model on the same backends. That saves memory where the two run in turn.
        """
        values = _listed(outputs)
        if not all(isinstance(it, Value) for it in values):
            raise Error("compile: each output must be a value of the graph")
        if unknown := set(names(skip)) - set(STAGES):
            raise Error(f"compile: unknown stage {unknown.pop()!r}; the stages are {', '.join(STAGES)}")
        options = {
            "threads": threads,
            "allow_winograd": allow_winograd,
            "allow_tf32": allow_tf32,
            "deterministic": deterministic,
        }
        skipped = sum(1 << bit for bit, stage in enumerate(STAGES) if stage in names(skip))
        handles = tuple(it._handle for it in values)
        if not isinstance(shares_arenas_with, Model | None):
            raise Error(f"compile: shares_arenas_with must be a model, not {shares_arenas_with!r}")
        sibling = shares_arenas_with._core if shares_arenas_with else None
        core = self._core.compile(
            handles, names(backends), tuple(options), tuple(options.values()), device_id, skipped, sibling
        )
        return Model(core, isinstance(outputs, Value))

    def draw(self) -> str:
        """Return the graph in Graphviz's DOT language."""
        return self._core.draw()

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op.startswith("_") or op not in dict(_core.ops()):
            raise AttributeError(f"a Graph has no op or method {op!r}; libkernels.ops() lists the ops")
        return functools.partial(self.call, op)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_api.ops()})

    def _first(self, op: str, *inputs: Any, **keywords: Any) -> Value:
        result: Value = self.call(op, *inputs, **keywords)
        return result

    def _handle(self, given: Any) -> int:
        return 0 if given is None else (given if isinstance(given, Value) else self.constant(given))._handle


_OPTIONS_OF_CALLS = {
    "out",
    "backend",
    "layout",
    "kernel",
    "threads",
    "stream",
    "workspace_limit",
    "constant_filter",
    "allow_tf32",
    "allow_winograd",
    "deterministic",
}


def _listed(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, list | tuple) else (given,)


def _without_extents(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_without_extents(entry) for entry in value]
    return 0 if isinstance(value, Extent) else value


def names(given: str | Sequence[str] | None) -> tuple[str, ...]:
    """A list of names, which may be given as one text with commas or spaces."""
    return (
        tuple(given.replace(",", " ").split())
        if isinstance(given, str)
        else ()
        if given is None
        else _listed(given)
    )


def dtype_name(dtype: Any) -> str:
    """Our name of a dtype, which may be NumPy's, PyTorch's or Paddle's own object."""
    return (dtype.__name__ if isinstance(dtype, type) else str(dtype)).rpartition(".")[2]
