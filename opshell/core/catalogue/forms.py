"""How the functional, in-place, out= and mutable forms of an op relate, worked out from their schemas alone."""

from __future__ import annotations

import re
import string

from opshell.core.op_names import op_name
from opshell.core.schema import Alias, Argument, Schema, Type, holds_tensors

_AUGMENTED_ASSIGNMENT = re.compile(r"__i(add|sub|mul|div|mod|pow|lshift|rshift|and|xor|or)__$")
_TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")


def kind_of(schema: Schema) -> str:
    if _AUGMENTED_ASSIGNMENT.search(schema.name) or (schema.name.endswith("_") and not schema.name.endswith("__")):
        return "inplace"
    if any(argument.is_out for argument in schema.arguments):
        return "out"
    writes = any(argument.is_write and argument.name != "self" for argument in schema.arguments)
    return "mutable" if writes else "functional"


def base_name(schema: Schema) -> str:
    """The name that all forms share."""
    if schema.name.endswith("__"):
        return _AUGMENTED_ASSIGNMENT.sub(r"__\1__", schema.name)
    return schema.name.removesuffix("_").removesuffix("_functional")


def shared_signature(schema: Schema) -> str:
    """Text that is the same for all forms of an op, and for no other op of the same base name."""
    functional = functional_form(schema, "")
    text = str(_named("", [*functional.arguments], [Argument("", result.type) for result in functional.returns]))
    # This one functional op lacks the default that its other forms have.
    return text.replace("float p", "float p=0.5") if schema.full_name == "aten::bernoulli.p" else text


def written_but_not_returned(schema: Schema) -> list[Argument]:
    """The arguments whose new values the functional form returns after the op's own results, in that order."""
    returned = [result.alias_info for result in schema.returns]
    written = [argument for argument in schema.arguments if argument.is_write and argument.alias_info not in returned]
    return sorted(written, key=lambda argument: (argument.name != "self", not argument.is_out))


def functional_form(schema: Schema, full_name: str) -> Schema:
    """The schema that writes to nothing, and returns what the given one writes besides its results."""
    written = written_but_not_returned(schema)
    returns = [*schema.returns, *(Argument(f"{argument.name}_out", argument.type) for argument in written)]
    return _named(full_name, _plain_inputs(schema), [_unannotated(result) for result in returns])


def out_form(schema: Schema, full_name: str) -> Schema:
    """The out= schema that `autogen` makes for an op of another kind."""
    kind = kind_of(schema)
    if kind == "inplace":
        first, *others = schema.arguments
        return _named(full_name, [_unannotated(first), *others, Argument("out", first.type, True)], [*schema.returns])
    taken = {name for argument in schema.arguments if argument.alias_info for name in argument.alias_info.before_set}
    letters = [letter for letter in string.ascii_lowercase if letter not in taken]
    outs = [
        Argument("out" if len(schema.returns) == 1 else f"out{index}", _written(result.type, letter), True)
        for index, (result, letter) in enumerate(zip(schema.returns, letters, strict=False))
        if holds_tensors(result.type)
    ]
    if all(result.type.kind == "Tensor" for result in schema.returns):
        returns = [Argument("", out.type) for out in outs]
    else:
        returns = [result for result in schema.returns if not holds_tensors(result.type)]
    inputs = _plain_inputs(schema) if kind == "functional" else [*schema.arguments]
    return _named(full_name, inputs + outs, returns)


def tensor_options(schema: Schema) -> tuple[Argument, ...]:
    """A factory's dtype, layout, device and pin_memory, which its out= form takes from the out tensor."""
    keywords = [argument for argument in schema.arguments if argument.kwarg_only]
    for start in range(len(keywords)):
        run = tuple(keywords[start : start + len(_TENSOR_OPTIONS)])
        if tuple(argument.name for argument in run) == _TENSOR_OPTIONS:
            return run
    return ()


def _plain_inputs(schema: Schema) -> list[Argument]:
    options = {argument.name for argument in tensor_options(schema)}
    return [_unannotated(each) for each in schema.arguments if not each.is_out and each.name not in options]


def _named(full_name: str, arguments: list[Argument], returns: list[Argument]) -> Schema:
    name = op_name(full_name)
    return Schema(name.packet, name.overload, tuple(arguments), tuple(returns))


def _unannotated(argument: Argument) -> Argument:
    return argument._replace(type=argument.type.without_alias)


def _written(type_: Type, letter: str) -> Type:
    if type_.elements:
        return type_._replace(elements=(_written(type_.elements[0], letter),))
    return type_._replace(alias=Alias(frozenset(letter), frozenset(letter), is_write=True))
