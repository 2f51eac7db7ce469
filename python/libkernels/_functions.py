"""Makes a documented Python function for an op, and its type stub, from its schema."""

import inspect
import keyword
import math
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from ._records import AttrSpec, Schema, TensorSpec

_TYPES = {
    "int": "int",
    "ints": "int | Sequence[int]",
    "float": "float",
    "bool": "bool",
    "str": "str",
    "floats": "float | Sequence[float]",
}


class _Text(str):
    """Shows in a signature without quotes."""

    def __repr__(self) -> str:
        return str(self)


def signature(schema: Schema) -> inspect.Signature:
    """The inputs, the attributes by name, and `**options`, which takes any name that Python cannot spell."""
    names = [spec.name for spec in schema.inputs]
    # The keyword `out` is always the output, so an input of that name goes by position.
    by_position = max(
        (i + 1 for i, name in enumerate(names) if name == "out" or not _usable(name)), default=0
    )
    parameters = [
        Parameter(
            spec.name if _usable(spec.name) else f"input{i}",
            Parameter.POSITIONAL_ONLY if i < by_position else Parameter.POSITIONAL_OR_KEYWORD,
            default=None if all(later.optional for later in schema.inputs[i:]) else Parameter.empty,
            annotation=_Text("Any"),
        )
        for i, spec in enumerate(schema.inputs)
    ]
    for attr in schema.attrs:
        if _usable(attr.name) and attr.name not in names:
            automatic = attr.default is None and not attr.required
            annotation = _Text(_TYPES[attr.kind] + " | None" * automatic)
            default = Parameter.empty if attr.required else _spelled(attr.default)
            parameters.append(
                Parameter(attr.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
            )
    parameters.append(Parameter("options", Parameter.VAR_KEYWORD, annotation=_Text("Any")))
    return inspect.Signature(parameters, return_annotation=_Text("Any"))


def docstring(schema: Schema) -> str:
    def tensor(spec: TensorSpec, optional: str) -> str:
        notes = [optional] * spec.optional + ["shape only"] * spec.shape_only
        return f"{spec.name}{''.join(f' ({note})' for note in notes)}: {spec.doc}"

    def attribute(spec: AttrSpec) -> str:
        default = "" if spec.required else f" = {spec.default!r}"
        choices = f" One of {', '.join(spec.choices)}." if spec.choices else ""
        return f"{spec.name}{default}: {spec.doc}{choices}"

    sections = {
        "Inputs": [tensor(spec, "optional") for spec in schema.inputs],
        "Attributes": [attribute(spec) for spec in schema.attrs],
        "Outputs": [tensor(spec, "on request") for spec in schema.outputs],
        "Gradient": [schema.gradient] if schema.gradient else [],
    }
    blocks = ["\n    ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines]
    return "\n\n".join([schema.doc, *blocks, "`libkernels.call` describes the options."])


def builtin_docstring(schema: Schema) -> str:
    """`inspect` reads a built-in function's signature, without types, from the head of its docstring."""
    bare = [
        parameter.replace(annotation=Parameter.empty) for parameter in signature(schema).parameters.values()
    ]
    return f"{schema.name}{inspect.Signature(bare)}\n--\n\n{docstring(schema)}"


def publish(function: Callable[..., Any], schema: Schema, module: str) -> Callable[..., Any]:
    """Give `function` the op's name, signature and documentation."""
    function.__name__ = function.__qualname__ = schema.name
    function.__module__ = module
    function.__doc__ = docstring(schema)
    function.__dict__["__signature__"] = signature(schema)
    return function


def stub(schema: Schema) -> str:
    body = "\n".join(f"    {line}".rstrip() for line in f'"""{docstring(schema)}\n"""'.split("\n"))
    return f"def {schema.name}{signature(schema)}:\n{body}\n"


def _spelled(default: Any) -> Any:
    """A signature's text has no name for infinity."""
    return _Text(str(default).replace("inf", "1e999")) if default in (math.inf, -math.inf) else default


def _usable(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name) and name != "options"
