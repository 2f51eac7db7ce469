"""Chooses what the forward graph saves for the backward one.

Of a convolution, its norm and its activation, only the convolution's result is saved. The backward graph
computes the other two again from it, which a model does on the way into the kernels that read them.
"""

import math
import operator
from typing import Any

import torch
from torch import Tensor, fx
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils.checkpoint import CheckpointPolicy

from .symbols import hint
from .translation import IS_ONLY_SAVED, POINTWISE, is_view

aten = torch.ops.aten
# Both take the input, the weight and the bias first, and `training`, the momentum and eps last.
_BATCH_NORMS = (aten._native_batch_norm_legit_functional.default, aten._native_batch_norm_legit.no_stats)


def normalize(x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor) -> Tensor:
    """The half of a batch norm that follows its statistics."""
    shape = [-1] + [1] * (x.ndim - 2)
    y = (x - mean.view(shape)) * (invstd if weight is None else invstd * weight).view(shape)
    return (y if bias is None else y + bias.view(shape)).to(x.dtype)


def split_batch_norms(graph: fx.Graph) -> None:
    for norm in [node for node in graph.nodes if node.target in _BATCH_NORMS]:
        results = [user for user in norm.users if user.args[1] == 0]
        is_training = norm.args[-3]
        if not results or not is_training or not norm.meta["val"][0].is_cpu:
            continue
        # Even a checkpointed block saves its statistics, since the running ones change after the call.
        norm.meta.pop("recompute", None)
        for user in set(norm.users) - set(results):
            user.meta.pop("recompute", None)
        statistics = []
        with graph.inserting_before(results[0]):
            for index in (1, 2):
                statistics.append(graph.call_function(operator.getitem, (norm, index)))
                statistics[-1].meta = norm.meta | {"val": norm.meta["val"][index]}
        for result in results:
            result.target, result.args = normalize, (*norm.args[:3], *statistics)
    # A gradient reads either the running statistics or the batch's, and the others need not be saved.
    for node in graph.find_nodes(op="call_function", target=aten.native_batch_norm_backward.default):
        if node.meta["val"][0] is None or node.meta["val"][0].is_cpu:
            for index in (3, 4) if node.args[7] else (5, 6):
                node.update_arg(index, None)


def _elements(node: fx.Node) -> int:
    value = node.meta.get("val")
    value = value[0] if isinstance(value, tuple | list) and value else value
    return math.prod(map(hint, value.shape)) if isinstance(value, Tensor) else 0


def _is_pointwise(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return node.args[1] == 0 and _is_pointwise(node.all_input_nodes[0])
    return node.target in POINTWISE


def _mark_for_recomputing(graph: fx.Graph) -> None:
    """Marks views, and elementwise work on one large tensor that the backward graph needs anyway."""
    backward: set[fx.Node] = set()
    for node in graph.nodes:
        is_tangent = node.op == "placeholder" and "tangents" in node.name
        if node.op != "output" and (is_tangent or not backward.isdisjoint(node.all_input_nodes)):
            backward.add(node)

    def is_copy(node: fx.Node) -> bool:
        return is_view(node) or node.target is aten.clone.default

    def is_needed(node: fx.Node) -> bool:
        return any(user in backward or (is_copy(user) and is_needed(user)) for user in node.users)

    sources: dict[fx.Node, fx.Node] = {}  # of each marked node: the large tensor that it is made from
    for node in graph.nodes:
        if node in backward or "recompute" in node.meta or node.op != "call_function":
            continue
        inputs = node.all_input_nodes
        large = inputs[:1] if is_copy(node) else [it for it in inputs if _elements(it) == _elements(node)]
        roots = {sources.get(it, it) for it in large}
        if len(roots) == 1 and (is_copy(node) or (_is_pointwise(node) and all(map(is_needed, roots)))):
            sources[node] = roots.pop()
            node.meta |= {"recompute": CheckpointPolicy.MUST_RECOMPUTE, "ac_graph_id": 0}


def partition(
    joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **keywords: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    split_batch_norms(joint.graph)
    joint.graph.eliminate_dead_code()
    _mark_for_recomputing(joint.graph)
    forward, backward = min_cut_rematerialization_partition(
        joint, inputs, num_fwd_outputs=num_fwd_outputs, **keywords
    )
    # A checkpointed block draws its random numbers again, and PyTorch does not describe that node's result.
    for node in backward.graph.find_nodes(
        op="call_function", target=torch._prims.rng_prims.run_with_rng_state
    ):
        op, *arguments = fx.map_arg(node.args[1:], lambda it: it.meta["val"])
        with torch._guards.TracingContext.get().fake_mode:
            node.meta["val"] = op(*arguments, **node.kwargs)
    outputs: Any = forward.graph.output_node().args[0]
    for node in set(outputs[num_fwd_outputs:]) - set(outputs[:num_fwd_outputs]):
        node.meta = node.meta | {IS_ONLY_SAVED: True}
    return forward, backward
