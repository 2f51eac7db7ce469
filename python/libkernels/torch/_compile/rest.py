"""Runs a segment that is not ours: through Inductor, or in eager mode if compiling would gain nothing."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from .options import Options
from .segments import Cutter, Segment
from .symbols import Size, Sizes, hint, size_of, spanned_elements, strides_of


def _may_be_reordered(node: fx.Node) -> bool:
    """Whether it may be an image that a forward graph has saved channels last, unlike eager mode."""
    value = node.meta.get("val")
    if node.op != "placeholder" or not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return False
    is_dense = 0 not in map(hint, value.stride()) and spanned_elements(value) == math.prod(
        map(hint, value.shape)
    )
    return value.ndim in (3, 4, 5) and is_dense


class Rest:
    def __init__(self, module: fx.GraphModule, segment: Segment, cutter: Cutter, options: Options) -> None:
        graph = fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in segment.inputs}
        start = graph.call_function(len, ((),))
        self._numbers: list[Size] = []

        def copy(node: fx.Node) -> fx.Node:
            if node not in copies and cutter.is_known_number(node):
                self._numbers.append(size_of(node.meta["val"]))
                with graph.inserting_before(start):
                    copies[node] = graph.placeholder(node.name)
            elif node not in copies:
                copies[node] = graph.node_copy(node, copy)
                copies[node].meta = {}
            return copies[node]

        for node in segment.nodes:
            copy(node)
        graph.output(tuple(fx.map_arg(segment.outputs, copy)))
        graph.erase_node(start)
        self._module = fx.GraphModule(module, graph)
        self._inductor = options.inductor if segment.is_worth_compiling else None
        self._strides = [
            (index, strides_of(node)) for index, node in enumerate(segment.inputs) if _may_be_reordered(node)
        ]

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        if self._inductor is None:
            return self._module.forward
        # Dynamo never traces code that was made while it was compiling, so the code is made again now.
        self._module.recompile()
        return torch.compile(self._module.forward, backend="inductor", options=self._inductor)

    def __call__(self, inputs: list[Any], sizes: Sizes) -> Sequence[Any]:
        for index, strides in self._strides:
            given, wanted = inputs[index], sizes.all(strides)
            if any(
                a != b and extent > 1
                for a, b, extent in zip(given.stride(), wanted, given.shape, strict=True)
            ):
                inputs[index] = given.new_empty_strided(given.shape, wanted).copy_(given)
        results: Sequence[Any] = self._function(*inputs, *sizes.all(self._numbers))
        return results
