"""Our ops as PyTorch custom ops, and the shorter way that plain eager calls take to the same kernels."""

import threading
from collections.abc import Sequence
from typing import Any

import torch

from .. import _api, _core
from .._records import Error
from .._torch_state import has_memory, is_traced
from . import _gradients, _shapes

Keywords = dict[str, Any]
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_STATISTICS = ("mean", "variance", "running_mean", "running_variance")
_SCHEMA_TYPES = {
    "int": "int",
    "ints": "int[1]",
    "float": "float",
    "bool": "bool",
    "str": "str",
    "floats": "float[]",
}
# The options that a graph can hold. A custom op takes them with a prefix, since PyTorch's compiler has its
# own meanings for `layout` and `kernel`. Stored graphs rely on these names, so only add to them, at the end.
_OPTION_PREFIX = "option_"
_OPTION_TYPES = {
    "backend": "str",
    "layout": "str",
    "kernel": "str",
    "threads": "int",
    "workspace_limit": "int",
    "allow_tf32": "bool",
    "allow_winograd": "bool",
    "deterministic": "bool",
}


class Op:
    """One op's schema, and its registration as `torch.ops.libkernels.<name>`.

    Attributes and options default to None, which leaves them unset. An op with several outputs always returns
    that many; those that are absent, or that an `output_mask` leaves out, are empty tensors.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.schema = _api.schema(name)
        self.inputs = tuple(spec.name for spec in self.schema.inputs)
        self.outputs = tuple(spec.name for spec in self.schema.outputs)
        self.usual_outputs = tuple(spec.name for spec in self.schema.outputs if not spec.optional)
        self.attrs = frozenset(spec.name for spec in self.schema.attrs)
        self.is_gradient = self.schema.gradient_of is not None
        self.statistics = tuple(spec.name for spec in self.schema.outputs if spec.role in _STATISTICS)
        # Gradients need the mask or the statistics, so an op that has those computes all its outputs.
        has_mask = any(spec.is_index for spec in self.schema.outputs)
        self.selective = len(self.outputs) > 1 and not has_mask and not self.statistics
        drawn = (rule.name for rule in self.schema.rules if rule.kind == "random" and not self.is_gradient)
        self.random_attr = next(drawn, None)
        self.follows_autocast = self.schema.family in ("convolution", "matmul") and not self.is_gradient
        self.float_lists = frozenset(spec.name for spec in self.schema.attrs if spec.kind == "floats")
        self.has_sections = self.schema.family == "rearranging" and "sections" in self.attrs

        self._definition = torch.library.custom_op(
            f"libkernels::{name}",
            self._compute,
            mutates_args=(),
            schema=self._torch_schema(),
            tags=[torch.Tag.nondeterministic_seeded] * bool(self.random_attr),
        )
        self._definition.register_fake(self._fake)
        self._definition.register_autograd(self._backward, setup_context=self._setup_context)
        self.overload = getattr(torch.ops.libkernels, name).default

    def input(self, role: str, is_gradient: bool = False) -> str:
        """The name of the input that has a role, or "" if there is none."""
        specs = self.schema.inputs
        return next((spec.name for spec in specs if (spec.role, spec.is_gradient) == (role, is_gradient)), "")

    def gradient_output(self, primal: str) -> str | None:
        """The name of the output that is the gradient of a tensor of the differentiated op."""
        return next(
            (spec.name for spec in self.schema.outputs if spec.is_gradient and spec.primal == primal), None
        )

    def present(self, outputs: Sequence[str], inputs: Sequence[Any], keywords: Keywords) -> Sequence[str]:
        """A running statistic has no output without its input, nor a part without its section."""
        if self.has_sections and keywords.get("sections"):
            return tuple(name for name in outputs if name in self.outputs[: len(keywords["sections"])])
        if not self.statistics:
            return outputs
        given = {name for name, tensor in zip(self.inputs, inputs, strict=False) if tensor is not None}
        absent = {spec.name for spec in self.schema.outputs if spec.updates and spec.updates not in given}
        return tuple(name for name in outputs if name not in absent)

    def _torch_schema(self) -> str:
        specs = self.schema.inputs
        tensors = [
            f"Tensor{'?' * spec.optional} {spec.name}" + "=None" * all(later.optional for later in specs[i:])
            for i, spec in enumerate(specs)
        ]
        named = [f"{_SCHEMA_TYPES[spec.kind]}? {spec.name}=None" for spec in self.schema.attrs]
        named += ["bool[]? output_mask=None"] * self.selective
        named += [f"{kind}? {_OPTION_PREFIX}{name}=None" for name, kind in _OPTION_TYPES.items()]
        results = ", ".join(["Tensor"] * len(self.outputs))
        return f"({', '.join([*tensors, '*', *named])}) -> ({results})"

    def dispatch(self, inputs: Sequence[Any], keywords: Keywords, wanted: Sequence[str]) -> tuple[Any, ...]:
        """Call the custom op, so that tracers and modes see the call. Returns every output."""
        for name, tensor in zip(self.inputs, inputs, strict=False):
            if tensor is not None and not isinstance(tensor, torch.Tensor):
                kind = type(tensor).__name__
                raise Error(f"{self.name}: a traced call takes only tensors, but {name} is a {kind}")
        arguments = {"output_mask": [name in wanted for name in self.outputs]} if self.selective else {}
        for name, value in keywords.items():
            if name not in self.attrs and name not in _OPTION_TYPES:
                known = ", ".join([*(spec.name for spec in self.schema.attrs), *_OPTION_TYPES])
                raise Error(f"{self.name}: a traced call cannot take {name}. It takes: {known}")
            if name in self.float_lists:
                value = [float(entry) for entry in (value if isinstance(value, Sequence) else [value])]
            arguments[name if name in self.attrs else _OPTION_PREFIX + name] = value
        results = self.overload(*inputs, **arguments)
        return results if len(self.outputs) > 1 else (results,)

    def _split(self, inputs: Sequence[Any], keywords: Keywords) -> tuple[Keywords, Sequence[str]]:
        """The attributes and options that a custom op's call gives, and the outputs that it wants."""
        attrs = {
            name if name in self.attrs else name.removeprefix(_OPTION_PREFIX): value
            for name, value in keywords.items()
            if value is not None
        }
        if not self.selective:
            return attrs, self.present(self.outputs, inputs, attrs)
        usual = self.present(self.usual_outputs, inputs, attrs)
        mask = attrs.pop("output_mask", [name in usual for name in self.outputs])
        if len(mask) != len(self.outputs):
            raise Error(f"{self.name}: output_mask needs one entry for each of {', '.join(self.outputs)}")
        return attrs, [name for name, wanted in zip(self.outputs, mask, strict=True) if wanted]

    def _pad(self, wanted: Sequence[str], results: Sequence[Any]) -> Any:
        found = dict(zip(wanted, results, strict=True))
        padded = tuple(found[name] if name in found else results[0].new_empty(0) for name in self.outputs)
        return padded if len(padded) > 1 else padded[0]

    def _compute(self, *inputs: Any, **keywords: Any) -> Any:
        attrs, wanted = self._split(inputs, keywords)
        with torch.no_grad():
            return self._pad(wanted, _run(self, inputs, _with_random_draw(self, attrs), wanted))

    def _fake(self, *inputs: Any, **keywords: Any) -> Any:
        attrs, wanted = self._split(inputs, keywords)
        return self._pad(wanted, _shapes.empty_outputs(self.schema, inputs, attrs, wanted))

    def _setup_context(self, ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
        attrs, wanted = self._split(inputs, keyword_only_inputs or {})
        results = dict(zip(self.outputs, output if len(self.outputs) > 1 else [output], strict=True))
        ctx.wanted = wanted
        _gradients.save(ctx, self, inputs, {name: results[name] for name in wanted}, attrs)

    def _backward(self, ctx: Any, *grads: Any) -> tuple[Any, ...]:
        given = {name: grad for name, grad in zip(self.outputs, grads, strict=True) if name in ctx.wanted}
        return _gradients.backward(ctx, self, given, ctx.needs_input_grad)


_ops: dict[str, Op] = {}
_registering = threading.Lock()


def find(name: str) -> Op:
    if name not in _ops:
        with _registering:
            if name not in _ops:
                _ops[name] = Op(name)
    return _ops[name]


def forget(name: str) -> None:
    """The next `find` registers the op again."""
    with _registering:
        del _ops[name]


def _with_random_draw(op: Op, keywords: Keywords) -> Keywords:
    """Draw from PyTorch's generator, which manual_seed sets and activation checkpointing rewinds."""
    if op.random_attr is None or keywords.get(op.random_attr):
        return keywords
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return keywords  # a graph would repeat our draw, so the GPU's kernel is left to refuse the call
    return keywords | {op.random_attr: max(torch.rand((), dtype=torch.float32, device="cpu").item(), 2**-25)}


def _run(op: Op, inputs: Sequence[Any], keywords: Keywords, wanted: Sequence[str]) -> tuple[Any, ...]:
    """Call the kernels, following PyTorch's switches where `keywords` do not say otherwise."""
    options: Keywords = {"outputs": wanted, "threads": torch.get_num_threads()}
    first = inputs[-1] if inputs[0] is None else inputs[0]
    if isinstance(first, torch.Tensor) and first.is_cuda:
        cudnn = torch.backends.cudnn
        switches = torch.backends.cuda.matmul if op.schema.family == "matmul" else cudnn.conv
        options["allow_tf32"] = switches.fp32_precision == "tf32"
        options["deterministic"] = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    results = _core.call(op.name, *inputs, **options | keywords)
    return results if len(wanted) > 1 else (results,)


class Kernel(torch.autograd.Function):
    """An eager call. It shares the custom op's gradients, and skips the dispatcher's trips through Python."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Op, Keywords, Sequence[str]], *inputs: Any) -> tuple[Any, ...]:
        op, keywords, wanted = call
        results = _run(op, inputs, keywords, wanted)
        ctx.op, ctx.wanted = op, wanted
        _gradients.save(ctx, op, inputs, dict(zip(wanted, results, strict=True)), keywords)
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        given = dict(zip(ctx.wanted, grads, strict=True))
        return None, *_gradients.backward(ctx, ctx.op, given, ctx.needs_input_grad[1:])


def _is_observed(inputs: Sequence[Any]) -> bool:
    """Whether a tracer, the profiler or a tensor subclass has to see the call pass through the dispatcher."""
    if torch.compiler.is_compiling() or is_traced() or torch.autograd._profiler_enabled():
        return True
    for tensor in inputs:
        if isinstance(tensor, torch.Tensor) and (type(tensor) not in PLAIN_TYPES or not has_memory(tensor)):
            return True
    return False


def apply(name: str, inputs: Sequence[Any], keywords: Keywords, wanted: Sequence[str]) -> tuple[Any, ...]:
    """Return the outputs named, with their gradients recorded."""
    op = find(name)
    computed = wanted if op.selective else op.present(op.outputs, inputs, keywords)
    if _is_observed(inputs):
        computed, results = op.outputs, op.dispatch(inputs, keywords, wanted)
    elif torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs):
        results = Kernel.apply((op, keywords, computed), *inputs)
    else:
        return _run(op, inputs, keywords, wanted)
    return results if computed == wanted else tuple(results[computed.index(output)] for output in wanted)


def autocast(tensors: Sequence[Any]) -> Sequence[Any]:
    """A product's inputs, as autocast would hand them to PyTorch's."""
    device = tensors[0].device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return tensors
    dtype = torch.get_autocast_dtype(device)
    return [
        tensor.to(dtype)
        if tensor is not None and tensor.is_floating_point() and tensor.dtype != torch.float64
        else tensor
        for tensor in tensors
    ]


def _bind(op: Op, inputs: Sequence[Any], keywords: Keywords) -> tuple[list[Any], Keywords, Sequence[str]]:
    """Separate the inputs, by position or by name, from the other keywords and the outputs wanted."""
    rest = {name: value for name, value in keywords.items() if value is not None}
    if "out" in rest:
        raise Error(
            f"{op.name}: out= records no gradient or trace; use libkernels.call under torch.no_grad()"
        )
    tensors = [*inputs, *(rest.pop(name, None) for name in op.inputs[len(inputs) :])]
    if op.has_sections and isinstance(parts := rest.get("sections"), int):
        # PyTorch's schemas cannot tell a number of parts from a list of one section.
        specs = _api.infer(op.name, _shapes.spec_of(tensors[0]), sections=parts, axis=rest.get("axis"))
        rest["sections"] = [spec.shape[rest.get("axis", 0)] for spec in specs.values()]
    named = rest.pop("outputs", op.present(op.usual_outputs, tensors, rest))
    wanted = (named,) if isinstance(named, str) else tuple(named)
    present = op.present(op.outputs, tensors, rest)
    if not wanted or any(name not in present for name in wanted):
        raise Error(f"{op.name}: outputs must name some of {', '.join(present)}, not {named!r}")
    return tensors, rest, wanted


def call(op: str, /, *inputs: Any, **keywords: Any) -> Any:
    """`libkernels.call` for tensors, less `out`. It follows autograd, autocast and PyTorch's switches."""
    found = find(op)
    tensors: Sequence[Any]
    tensors, keywords, wanted = _bind(found, inputs, keywords)
    if found.follows_autocast and isinstance(tensors[0], torch.Tensor):
        tensors = autocast(tensors)
    if found.random_attr and not _is_observed(tensors):
        keywords = _with_random_draw(found, keywords)
    results = apply(op, tensors, keywords, wanted)
    return results if len(wanted) > 1 else results[0]


def track(op: str, /, *inputs: Any, **keywords: Any) -> Any:
    """`libkernels.call` for tensors that require a gradient or are traced. It keeps its own defaults."""
    tensors, keywords, wanted = _bind(find(op), inputs, keywords)
    results = apply(
        op, tensors, {"threads": 0, "allow_tf32": False, "deterministic": True} | keywords, wanted
    )
    return results if len(wanted) > 1 else results[0]
