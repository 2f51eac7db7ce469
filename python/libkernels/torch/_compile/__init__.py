"""The backend of `torch.compile(model, backend="libkernels")`, which PyTorch finds by its entry point.

AOTAutograd turns each of Dynamo's graphs into a forward and a backward graph of aten ops. `training` chooses
what the first saves for the second, `segments` cuts each into our regions and the rest, and `region` runs a
region as a model.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.compile_fx import compile_fx

from .. import _tally
from . import interception, training
from .options import Options
from .schedule import Schedule
from .symbols import hint
from .translation import op_name

_CONVOLUTIONS = {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)} | {"convolution"}
_ATTENTION = {"scaled_dot_product_attention", "multi_head_attention_forward", "softmax"}


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    settings = Options.read(mode, options or {})
    calls = [node for graph in interception.graphs_in(module) for node in graph.nodes if "call" in node.op]
    if reason := _reason_to_leave(calls):
        _tally.decline("a whole graph", reason)
        compiled: Any = compile_fx(module, example_inputs, config_patches=settings.inductor)
    else:
        interception.keep_ops_whole(module)
        # We never write to a saved tensor, so a program may keep its graph for another backward pass.
        with torch._functorch.config.patch(donated_buffer=False):
            compiled = aot_autograd(
                fw_compiler=functools.partial(Schedule.compile, settings, False),
                inference_compiler=functools.partial(Schedule.compile, settings, True),
                partition_fn=training.partition,
                decompositions=interception.decompositions(),
            )(module, example_inputs)
    return compiled  # type: ignore[no-any-return]


def _weights(node: fx.Node) -> int:
    """The elements of a layer's filter or matrix, which is its second argument."""
    weight: Any = node.args[1] if len(node.args) > 1 else node.kwargs.get("weight")
    return math.prod(map(hint, weight.meta["example_value"].shape))


def _reason_to_leave(calls: list[fx.Node]) -> str | None:
    """Why Inductor should get all of a graph, which it can then also partition and cache as it likes."""
    convolutions = [node for node in calls if op_name(node) in _CONVOLUTIONS]
    if not convolutions:
        return "it has no convolution"
    if not any(node.meta["example_value"].device == torch.device("cpu") for node in convolutions):
        return "it is not on the CPU"
    matrices = sum(_weights(node) for node in calls if op_name(node) == "linear")
    if any(op_name(node) in _ATTENTION for node in calls) and matrices > 4 * sum(map(_weights, convolutions)):
        return "it is a transformer"
    return None
