"""Builds a graph of ours from nodes of an aten graph. The `rules_*` modules translate each op."""

import inspect
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import fx

from ... import _api
from ..._graph import Extent, Graph, Value, dtype_name
from .symbols import SYMBOLIC, Shape, Size, Symbols, is_dynamic, shape_of, size_of

FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
# A key of a node's `meta`: the forward graph returns it only for the backward graph.
IS_ONLY_SAVED = "libkernels_is_only_saved"


class Declined(Exception):  # noqa: N818
    """Why a node is left to PyTorch."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


class Held(NamedTuple):
    """A value that stands for a node. Its shape may differ from the node's, until a reader needs that one."""

    value: Value
    shape: Shape
    # If so, it has extents of 1 where the node's elements repeat. If not, it has them all, in their order.
    is_broadcast: bool = False


class StandIn(NamedTuple):
    """An input of a model that no node gives: a tensor that is only measured, or that repeats one number."""

    shape: Shape
    dtype: torch.dtype
    number: Size = 0


# A rule gets a node's arguments by their names, the node itself as `node`, and for an op of several outputs
# the indices of those that are `wanted`. It returns the result, or one for each output.
Rule = Callable[["Translation", Any], Any]
RULES: dict[Any, Rule] = {}
VIEWS: set[Any] = set()
POINTWISE: set[Any] = set()


def rule(*ops: Any, kind: set[Any] | None = None) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        if kind is not None:
            kind.update(ops)
        return function

    return register


def is_view(node: fx.Node) -> bool:
    return is_view(node.all_input_nodes[0]) if node.target is operator.getitem else node.target in VIEWS


def op_name(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def dtype_of(node: fx.Node) -> torch.dtype:
    dtype: torch.dtype = node.meta["val"].dtype
    return dtype


def with_height(shape: Shape) -> Shape:
    """Our layers take a 1-D signal as an image of one row."""
    return (*shape[:-1], 1, shape[-1]) if len(shape) == 3 else shape


def _broadcast(shapes: list[Shape], whole: Shape) -> Shape:
    """The shape that several are broadcast to, given a `whole` one that they all fit."""
    return tuple(
        whole[-axis] if any(len(shape) >= axis and shape[-axis] != 1 for shape in shapes) else 1
        for axis in range(max(map(len, shapes)), 0, -1)
    )


def _arguments_of(node: fx.Node) -> SimpleNamespace:
    given, keywords = fx.map_arg(
        (node.args, node.kwargs),
        lambda it: size_of(it.meta["val"]) if isinstance(it.meta.get("val"), SYMBOLIC) else it,
    )
    if isinstance(node.target, torch._ops.OpOverload):
        defaults = {it.name: it.default_value for it in node.target._schema.arguments}
    else:
        assert callable(node.target)
        defaults = dict.fromkeys(inspect.signature(node.target).parameters)
    wanted = sorted({user.args[1] for user in node.users if user.target is operator.getitem})  # type: ignore[type-var]
    return SimpleNamespace(
        **defaults | dict(zip(defaults, given, strict=False)) | keywords, node=node, wanted=wanted
    )


class Translation:
    def __init__(
        self, symbols: Symbols, views: Collection[fx.Node], constants: Mapping[fx.Node, torch.Tensor] = {}
    ) -> None:
        """`views` are translated wherever they are read. Any other node that was not added is an input."""
        self.graph = Graph()
        self.inputs: dict[fx.Node | StandIn, Value] = {}
        self.sources: list[fx.Node] = []  # for each node of the graph, the one that it was made for
        self._symbols, self._views, self._constants = symbols, views, constants
        self._held: dict[fx.Node, Held] = {}
        self._results: dict[fx.Node, Any] = {}  # of the nodes that have several
        self._calls: dict[str, Any] = {}
        self._current: fx.Node | None = None

    # ---- Nodes ----

    def add(self, node: fx.Node) -> None:
        outer, self._current = self._current, node
        if node.target is operator.getitem:
            source, index = node.all_input_nodes[0], node.args[1]
            if source not in self._results:
                self.add(source)
            result = self._results[source][index]
        else:
            result = RULES[node.target](self, _arguments_of(node))
        if not isinstance(node.meta["val"], torch.Tensor):
            self._results[node] = result
        else:
            held = result if isinstance(result, Held) else Held(result, shape_of(node))
            self._held[node] = held._replace(value=self.cast(held.value, dtype_of(node)))
        self._current = outer

    def held(self, node: fx.Node) -> Held:
        if node not in self._held and node in self._views:
            self.add(node)
        elif node not in self._held:
            is_constant = node in self._constants
            value = self.graph.constant(self._constants[node]) if is_constant else self._input(node)
            self._held[node] = Held(value, shape_of(node))
        return self._held[node]

    def tensor(
        self, node: fx.Node | None, dtype: torch.dtype | None = None, shape: Shape | None = None
    ) -> Any:
        """A node's value with its own shape, or with another of as many elements."""
        if node is None:
            return None
        held = self.held(node)
        if held.is_broadcast:
            whole = shape_of(node) if len(held.shape) <= len(shape_of(node)) else with_height(shape_of(node))
            require(dtype_of(node) in FLOATS, "a dtype that we lack")
            value = self.call("elementwise", held.value, self.stand_in(whole, dtype_of(node)), program="x0")
            held = Held(value, whole)
        value = self.reshape(held, shape_of(node) if shape is None else shape)
        return value if dtype is None else self.cast(value, dtype)

    def output(self, node: fx.Node, is_signal: bool) -> Value:
        self._current = node
        return self.image(node) if is_signal else self.tensor(node)

    def image(self, node: fx.Node) -> Value:
        value: Value = self.tensor(node, shape=with_height(shape_of(node)))
        return value

    def stand_in(self, shape: Shape, dtype: torch.dtype, number: Size = 0) -> Value:
        source = StandIn(shape, dtype, number)
        return self.inputs[source] if source in self.inputs else self._input(source)

    def _input(self, source: fx.Node | StandIn) -> Value:
        shape, dtype = source[:2] if isinstance(source, StandIn) else (shape_of(source), dtype_of(source))
        sizes = (*shape, source.number) if isinstance(source, StandIn) else shape
        require(all(map(self._symbols.knows, sizes)), "a size that depends on data")
        extents = [None if is_dynamic(size) else size for size in shape]
        self.inputs[source] = self.graph.input(dtype, extents, example=self._symbols.example.all(shape))
        return self.inputs[source]

    # ---- Calls ----

    def call(self, op: str, *inputs: Any, wanted: Sequence[int] | None = None, **attributes: Any) -> Any:
        """Add a node, unless an equal one exists. With `wanted`, it returns those outputs by index."""
        values = [self.tensor(it) if isinstance(it, fx.Node) else it for it in inputs]
        key = repr((op, [it and it._handle for it in values], wanted, attributes))
        if key not in self._calls:
            assert self._current is not None
            given = {name: self._attribute(value) for name, value in attributes.items()}
            names = [_api.schema(op).outputs[index].name for index in wanted or [0]]
            results = self.graph.call(op, *values, name=self._current.name, outputs=names, **given)
            self.sources.append(self._current)
            listed = results if isinstance(results, tuple) else (results,)
            self._calls[key] = results if wanted is None else dict(zip(wanted, listed, strict=True))
        return self._calls[key]

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._attribute(entry) for entry in value]
        if not is_dynamic(value):
            return self._symbols.example(value)
        require(value.is_integer, "an argument that changes from call to call")
        return Extent(self.stand_in((0, value), torch.float32), 1)

    def cast(self, value: Value, dtype: torch.dtype) -> Value:
        return (
            value
            if value.dtype == dtype_name(dtype)
            else self.call("cast", value, out_dtype=dtype_name(dtype))
        )

    def reshape(self, held: Held, shape: Shape) -> Value:
        if held.shape == shape:
            return held.value
        # A graph cannot fuse a node whose attributes change. So 0 keeps an extent, and -1 takes the rest.
        entries = [
            0 if is_dynamic(size) and held.shape[axis : axis + 1] == (size,) else size
            for axis, size in enumerate(shape)
        ]
        if any(map(is_dynamic, entries)):
            entries[next(axis for axis, size in enumerate(entries) if is_dynamic(size))] = -1
        value: Value = self.call("reshape", held.value, shape=entries)
        return value

    # ---- Elementwise work ----

    def pointwise(self, op: str, x: fx.Node, **attributes: Any) -> Held:
        held = self.held(x)
        return held._replace(value=self.call(op, self.cast(held.value, self._result().dtype), **attributes))

    def program(self, text: str, *operands: Any) -> Held:
        """Run a program in which {0}, {1} and so on are the operands: nodes, `Held` values or numbers."""
        shape, dtype = tuple(map(size_of, self._result().shape)), self._result().dtype
        # Beside 16-bit floats, a program may have operands of float32, which is what it computes in.
        wide = torch.promote_types(dtype, torch.float32)
        tensors = {}
        for index, operand in enumerate(operands):
            if isinstance(operand, fx.Node | Held):
                tensors[index] = operand if isinstance(operand, Held) else self.operand(operand, len(shape))
            elif is_dynamic(operand):
                tensors[index] = Held(self.stand_in((), wide, operand), ())
        if len(shape) == 3 and any(len(held.shape) == 4 for held in tensors.values()):
            shape, tensors = (
                with_height(shape),
                {index: self._with_height(it) for index, it in tensors.items()},
            )

        # The first operand gives the program its dtype.
        order = sorted(
            tensors, key=lambda i: (not tensors[i].shape, tensors[i].value.dtype != dtype_name(dtype))
        )
        first, *others = (tensors[index].value for index in order)
        others = [it if it.dtype == dtype_name(dtype) else self.cast(it, wide) for it in others]
        terms = [
            f"x{order.index(index)}" if index in tensors else f"({float(self._symbols.example(operand))!r})"
            for index, operand in enumerate(operands)
        ]
        value = self.call("elementwise", self.cast(first, dtype), *others, program=text.format(*terms))
        own = _broadcast([held.shape for held in tensors.values()], shape)
        return Held(value, own, own != shape)

    def operand(self, node: fx.Node, rank: int) -> Held:
        """A node's value, fit to be broadcast to this rank. It may keep its height only at rank 3."""
        held, shape = self.held(node), shape_of(node)
        is_aligned = held.is_broadcast or held.shape == with_height(shape)
        return (
            held
            if is_aligned and (len(held.shape) <= len(shape) or rank == 3)
            else Held(self.tensor(node), shape)
        )

    def _with_height(self, held: Held) -> Held:
        shape = (*held.shape[:-1], 1, held.shape[-1]) if len(held.shape) in (2, 3) else held.shape
        return Held(self.reshape(held, shape), shape)

    def _result(self) -> torch.Tensor:
        """The first result of the node that is being translated."""
        assert self._current is not None
        value = self._current.meta["val"]
        result: torch.Tensor = value if isinstance(value, torch.Tensor) else value[0]
        return result
