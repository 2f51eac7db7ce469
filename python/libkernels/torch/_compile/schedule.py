"""What an aten graph is compiled to: its segments, run one after another."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from .. import _tally
from . import training
from .options import Options
from .region import Region
from .rest import Rest
from .segments import Cutter, Segment
from .symbols import Sizes, Symbols
from .translation import op_name

Step = Callable[[list[Any], Sizes], Sequence[Any]]


def _weights_among(placeholders: list[fx.Node]) -> set[fx.Node]:
    """The parameters and buffers that the graph does not change."""
    metadata: Any = torch._guards.TracingContext.get().fw_metadata
    unchanged = [
        index for index in metadata.static_input_indices if not metadata.input_info[index].mutates_data
    ]
    # With tensor subclasses or tokens, the indices are not those of the graph's arguments.
    is_plain = len(metadata.input_info) == len(placeholders)
    return {placeholders[index] for index in unchanged if is_plain and placeholders[index].meta["val"].is_cpu}


class Schedule:
    @staticmethod
    def compile(options: Options, is_inference: bool, module: fx.GraphModule, _: Any) -> Callable[..., Any]:
        run = Schedule(options, is_inference, module).run

        def boxed(arguments: list[Any]) -> Sequence[Any]:
            return run(arguments)

        # AOTAutograd then passes one list, which we empty so that saved tensors are freed early.
        boxed._boxed_call = True  # type: ignore[attr-defined]
        return boxed

    def __init__(self, options: Options, is_inference: bool, module: fx.GraphModule) -> None:
        graph = module.graph
        if is_inference:
            training.split_batch_norms(graph)
        placeholders = graph.find_nodes(op="placeholder")
        self._symbols = Symbols(placeholders)
        cutter = Cutter(graph, self._symbols)
        weights = _weights_among(placeholders) if is_inference else set()

        # The last step takes the views among the outputs.
        output = graph.output_node()
        last = Segment(False, inputs=list(dict.fromkeys(cutter.reads(output))), outputs=list(output.args[0]))  # type: ignore[arg-type]
        strided = {it for segment in cutter.segments if not segment.is_ours for it in segment.inputs}
        strided |= {base for it in output.all_input_nodes if it in cutter.views for base in cutter.reads(it)}
        slots = {node: index for index, node in enumerate(placeholders)}
        steps: list[tuple[Step, list[int]]] = []
        for segment in [*cutter.segments, last]:
            step: Step
            if segment.is_ours:
                step = Region(segment, cutter.views, self._symbols, options, weights, strided)
            else:
                step = Rest(module, segment, cutter, options)
            steps.append((step, [slots[node] for node in segment.inputs]))
            slots |= {
                node: len(slots) + index for index, node in enumerate(segment.outputs) if segment is not last
            }
            for node in segment.nodes:
                if node in cutter.reasons and node.target is not operator.getitem:
                    _tally.decline(op_name(node), cutter.reasons[node])
        last_readers = {slot: index for index, (_, read) in enumerate(steps) for slot in read}
        self._steps = [
            (step, read, [slot for slot in read if last_readers[slot] == index])
            for index, (step, read) in enumerate(steps)
        ]

    def run(self, arguments: list[Any]) -> Sequence[Any]:
        sizes = self._symbols.read(arguments)
        values = list(arguments)
        arguments.clear()
        for step, read, expiring in self._steps:
            inputs = [values[slot] for slot in read]
            for slot in expiring:
                values[slot] = None
            results = step(inputs, sizes)
            values += results
        return results
