"""Runs a segment of ours as a model."""

import collections
import functools
import math
import operator
import os
import sys
import time
import weakref
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from ..._graph import Model
from .. import _tally
from .options import Options
from .segments import Segment
from .symbols import Shape, Sizes, Symbols, shape_of, strides_of
from .translation import IS_ONLY_SAVED, StandIn, Translation, dtype_of, op_name, with_height
from .weights import Weights

_empty = torch._C._dynamo.guards._empty_strided_cpu
# By backends: the models that are alive. They run in turn, so they share their arenas.
MODELS: dict[tuple[str, ...], weakref.WeakSet[Model]] = collections.defaultdict(weakref.WeakSet)


class Compiled(NamedTuple):
    model: Model
    inputs: list[int | StandIn]  # an index among the segment's inputs
    signals: list[int]  # the outputs that the model takes with a height of 1
    sources: list[fx.Node]
    tally: _tally.Runs


def _channels_last(shape: Shape) -> Shape:
    spatial = [math.prod(shape[axis + 1 :]) * shape[1] for axis in range(2, len(shape))]
    return (math.prod(shape[1:]), 1, *spatial)


def _images(segment: Segment) -> set[fx.Node]:
    """The results of convolutions, and what is made of them without a change of axes."""
    images: set[fx.Node] = set()
    for node in segment.nodes:
        value = node.meta["val"]
        keeps_axes = not images.isdisjoint(node.all_input_nodes) and getattr(value, "ndim", 3) > 2
        if node.target is torch.ops.aten.convolution.default or (
            keeps_axes and "layer_norm" not in op_name(node)
        ):
            images.add(node)
    return images


class Region:
    def __init__(
        self,
        segment: Segment,
        views: set[fx.Node],
        symbols: Symbols,
        options: Options,
        weights: Collection[fx.Node],
        strided: Collection[fx.Node],
    ) -> None:
        """`weights` may become constants. The nodes that are `strided` must have eager mode's strides."""
        self._segment, self._views, self._symbols, self._options = segment, views, symbols, options
        # What only the backward graph reads stays as our kernels like it.
        private = {node for node in _images(segment) if IS_ONLY_SAVED in node.meta and node not in strided}
        self._outputs = [
            (
                shape_of(node),
                _channels_last(shape_of(node)) if node in private else strides_of(node),
                dtype_of(node),
            )
            for node in segment.outputs
        ]
        indices = [index for index, node in enumerate(segment.inputs) if node in weights]
        self._weights = Weights(indices, options.freezing, self._compile)
        self._specs = functools.lru_cache(maxsize=64)(self._output_specs)
        self._stand_in = functools.lru_cache(maxsize=1024)(_stand_in)

    def _output_specs(self, sizes: Sizes) -> list[tuple[Shape, Shape, torch.dtype]]:
        return [(sizes.all(shape), sizes.all(strides), dtype) for shape, strides, dtype in self._outputs]

    def _compile(self, constants: dict[int, Tensor]) -> Compiled:
        segment, options = self._segment, self._options
        given = {segment.inputs[index]: tensor for index, tensor in constants.items()}
        translation = Translation(self._symbols, self._views, given)
        # Autocast converts a filter's gradient at once, which would keep later nodes out of its layer.
        read = {it for node in segment.nodes for it in node.all_input_nodes}
        last = {
            it
            for it in segment.outputs
            if op_name(it) == "_to_copy" and it not in read and self._views.isdisjoint(it.users)
        }
        for node in sorted(segment.nodes, key=last.__contains__):
            translation.add(node)
        shapes = [shape_of(node) for node in segment.outputs]
        signals = [
            index
            for index, node in enumerate(segment.outputs)
            if len(shapes[index]) == 3 and translation.held(node).shape == with_height(shapes[index])
        ]
        outputs = [translation.output(node, index in signals) for index, node in enumerate(segment.outputs)]
        model = translation.graph.compile(
            outputs,
            backends=options.backends,
            threads=options.threads,
            allow_winograd=options.allow_winograd,
            shares_arenas_with=next(iter(MODELS[options.backends]), None),
        )
        MODELS[options.backends].add(model)
        indices = {node: index for index, node in enumerate(segment.inputs)}
        inputs = [it if isinstance(it, StandIn) else indices[it] for it in translation.inputs]
        return Compiled(model, inputs, signals, translation.sources, _tally.Runs())

    def __call__(self, inputs: list[Any], sizes: Sizes) -> Sequence[Any]:
        # A dispatch mode sees a compiled region as little as it sees Inductor's kernels.
        with torch._C._DisableTorchDispatch():
            compiled = self._weights.model_for(inputs)
            start = time.monotonic()
            given = [inputs[it] if type(it) is int else self._stand_in(it, sizes) for it in compiled.inputs]
            results = [_empty(*spec) for spec in self._specs(sizes)]
            targets = list(results)
            for index in compiled.signals:
                targets[index] = targets[index].unsqueeze(2)
            if not compiled.tally.runs:
                self._report(compiled, given, targets)
            if compiled.tally.runs or not _tally.IS_TIMED:
                compiled.model(*given, out=targets)
            else:
                compiled.tally.divide_time(compiled.model.profile(*given, out=targets, runs=0))
        compiled.tally.add(start)
        return results

    def _report(self, compiled: Compiled, inputs: list[Any], outputs: list[Tensor]) -> None:
        """Notes the backend of each node. One that needs no step counts for the first backend."""
        backends = dict.fromkeys(self._segment.nodes, self._options.backends[0])
        if len(self._options.backends) > 1:
            report = compiled.model.explain(*inputs)
            for source, node in zip(compiled.sources, report.nodes, strict=True):
                if node.step >= 0 and source in backends:
                    backends[source] = report.steps[node.step].backend
        compiled.tally.nodes = collections.Counter(
            (op_name(node), backend)
            for node, backend in backends.items()
            if node.target is not operator.getitem
        )
        if os.environ.get("KERNELS_PROFILE") == "1":
            print(compiled.model.profile(*inputs, out=outputs), file=sys.stderr)


def _stand_in(source: StandIn, sizes: Sizes) -> Tensor:
    return torch.full((), sizes(source.number), dtype=source.dtype, device="cpu").expand(
        sizes.all(source.shape)
    )
