"""Cuts an aten graph into segments: regions that become models of ours, and the rest between them.

A view belongs to no segment. Each segment that reads one takes it anew, and so does the graph's output.
"""

import math
import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._prims import rng_prims
from torch.utils import _pytree as pytree

from ..._records import Error
from . import rules_elementwise, rules_layers, rules_norms, rules_rearranging  # noqa: F401
from .symbols import SYMBOLIC, Symbols, hint, size_of
from .translation import FLOATS, POINTWISE, RULES, Declined, Translation, is_view, require

# Up to this many elements, an op of PyTorch's is about as quick as a kernel that Inductor would compile.
_MOST_EAGER_ELEMENTS = 1 << 15
_DTYPES = (*FLOATS, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


@dataclass
class Segment:
    is_ours: bool
    nodes: list[fx.Node] = field(default_factory=list)
    inputs: list[fx.Node] = field(default_factory=list)
    outputs: list[fx.Node] = field(default_factory=list)

    @property
    def is_worth_compiling(self) -> bool:
        return not self.is_ours and any(map(_is_large_work, self.nodes))


def _tensors_in(node: fx.Node) -> list[torch.Tensor]:
    return [it for it in pytree.tree_leaves(node.meta.get("val")) if isinstance(it, torch.Tensor)]


def _is_random(node: fx.Node) -> bool:
    is_replayed = node.target in (rng_prims.run_and_save_rng_state, rng_prims.run_with_rng_state)
    return is_replayed or torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _is_large_work(node: fx.Node) -> bool:
    """Whether it computes on a large tensor. Inductor too leaves random numbers to PyTorch's kernels."""
    read = [tensor for it in node.all_input_nodes for tensor in _tensors_in(it)]
    if (
        not read
        or node.target is operator.getitem
        or _is_random(node)
        or getattr(node.target, "is_view", False)
    ):
        return False
    return any(math.prod(map(hint, it.shape)) > _MOST_EAGER_ELEMENTS for it in read + _tensors_in(node))


class Cutter:
    def __init__(self, graph: fx.Graph, symbols: Symbols) -> None:
        self._symbols = symbols
        self.views: set[fx.Node] = set()
        self.reasons: dict[fx.Node, str] = {}  # of the nodes that are not ours
        self._reads: dict[fx.Node, list[fx.Node]] = {}  # of those that are: the nodes whose data they need
        for node in graph.nodes:
            if node.op == "call_function" and not self.is_known_number(node):
                self._classify(node)
        self.segments = self._cut(self._needed(graph))
        self._connect(graph.output_node())

    def is_known_number(self, node: fx.Node) -> bool:
        value = node.meta.get("val")
        return (
            node.op == "call_function" and isinstance(value, SYMBOLIC) and self._symbols.knows(size_of(value))
        )

    def _classify(self, node: fx.Node) -> None:
        """Finds out whether we can take a node, by translating it alone."""
        if node.target is operator.getitem:
            source = node.all_input_nodes[0]
            if source in self.views:
                self.views.add(node)
            elif source in self._reads:
                self._reads[node] = [source]
            return
        try:
            require(node.target in RULES, "we lack the op")
            require(
                all("val" in it.meta for it in node.all_input_nodes),
                "an input that PyTorch has not described",
            )
            results = _tensors_in(node)
            for tensor in results + [tensor for it in node.all_input_nodes for tensor in _tensors_in(it)]:
                require(
                    tensor.is_cpu and tensor.layout == torch.strided, "it is not a dense tensor on the CPU"
                )
                require(tensor.dtype in _DTYPES, "a dtype that we lack")
                require(
                    all(self._symbols.knows(size_of(it)) for it in (*tensor.shape, *tensor.stride())),
                    "a size that depends on data",
                )
            require(results and (is_view(node) or results[0].dtype in FLOATS), "a dtype that we lack")
            require(0 not in map(hint, results[0].shape), "an empty tensor")
            translation = Translation(self._symbols, self.views)
            translation.add(node)
        except (Declined, Error) as refusal:
            self.reasons[node] = str(refusal).partition("): ")[2] or str(refusal)
        else:
            if is_view(node):
                self.views.add(node)
            else:
                self._reads[node] = [it for it in translation.inputs if isinstance(it, fx.Node)]

    def reads(self, node: fx.Node) -> list[fx.Node]:
        """The nodes whose results it needs, with the bases of views in place of those."""
        if node in self._reads:
            return self._reads[node]
        given = [it for it in node.all_input_nodes if not self.is_known_number(it)]
        return [base for it in given for base in (self.reads(it) if it in self.views else [it])]

    def _needed(self, graph: fx.Graph) -> list[fx.Node]:
        needed = {node for node in graph.nodes if node.is_impure() or _is_random(node)}
        for node in reversed(graph.nodes):
            if node in needed:
                needed.update(self.reads(node))
        return [node for node in graph.nodes if node in needed and node.op in ("call_function", "get_attr")]

    def _cut(self, nodes: list[fx.Node]) -> list[Segment]:
        """A region grows until one of its nodes needs what PyTorch makes of its results.

        PyTorch's nodes keep their order among themselves, and so their random numbers.
        """
        segments = [Segment(False), Segment(True), Segment(False)]
        homes: dict[fx.Node, Segment] = {}
        for node in nodes:
            before, region, after = segments[-3:]
            sources = [homes.get(it) for it in self.reads(node)]
            if node.target is operator.getitem and sources[0] is not None:
                home = sources[0]
            elif node not in self._reads:
                home = after if after.nodes or any(it is region for it in sources) else before
            elif any(it is after for it in sources):
                segments += [home := Segment(True), Segment(False)]
            else:
                home = region
            home.nodes.append(node)
            homes[node] = home
        return self._without_light_regions(segments)

    def _without_light_regions(self, segments: list[Segment]) -> list[Segment]:
        """Elementwise work alone is better fused with the kernels that Inductor makes beside it."""
        kept = segments[:1]
        for region, after in zip(segments[1::2], segments[2::2], strict=True):
            is_light = all(
                node.target in POINTWISE or node.target is operator.getitem for node in region.nodes
            )
            if is_light and (kept[-1].is_worth_compiling or after.is_worth_compiling):
                self.reasons |= dict.fromkeys(region.nodes, "no layer of ours is near")
                for node in region.nodes:
                    del self._reads[node]
                kept[-1].nodes += region.nodes + after.nodes
            else:
                kept += [region, after]
        return [segment for segment in kept if segment.nodes]

    def _connect(self, output: fx.Node) -> None:
        wanted: dict[Any, None] = dict.fromkeys(self.reads(output))
        for segment in reversed(self.segments):
            own = set(segment.nodes)
            segment.outputs = [node for node in segment.nodes if node in wanted]
            reads = {it: None for node in segment.nodes for it in self.reads(node) if it not in own}
            segment.inputs = list(reads)
            wanted |= reads
