"""Binding a Python call to a schema's arguments, and the entry function that does so for one op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opshell.core.errors import OpRuntimeError
from opshell.core.schema import Schema, Type
from opshell.engines.embedded.dispatch.codegen import as_tuple, generate, parameters
from opshell.engines.embedded.dispatch.conversion import NUMBERS, Conversions, Mismatch, describe_value

MISSING: Any = object()

# The ops for which PyTorch lets a Python number stand for a Tensor: the 1 in `x + 1`.
_TAKE_NUMBERS = frozenset(
    f"aten::{name}{suffix}"
    for name in ("add", "sub", "subtract", "mul", "multiply", "div", "divide", "true_divide", "floor_divide", "copy")
    for suffix in ("", "_")
)

# Values of exactly these types need no conversion.
_READY: dict[str, frozenset[type]] = {
    **dict.fromkeys(("int", "SymInt"), frozenset({int})),
    "float": frozenset({float}),
    "bool": frozenset({bool}),
    "str": frozenset({str}),
    "Scalar": NUMBERS,
}


def is_tensor(type_: Type) -> bool:
    """`Tensor` or `Tensor?`."""
    return type_.without_optional.kind == "Tensor"


def gives_keys(type_: Type) -> bool:
    """Whether an argument's tensors count towards the key set. Those in tuples, dicts and optional lists do not."""
    return is_tensor(type_.elements[0] if type_.kind == "List" else type_)


def keys_in(value: Any) -> int:
    """The keys of an argument that gives keys: a tensor, a list of them, a number or None."""
    if type(value) is not list:
        return getattr(value, "_keys", 0)
    keys = 0
    for item in value:
        keys |= getattr(item, "_keys", 0)
    return keys


class Signature:
    """A call's values are all the schema's arguments in order, keyword-only ones too, converted, defaults filled in."""

    def __init__(self, schema: Schema, conversions: Conversions) -> None:
        self.schema = schema
        self.positional = sum(not argument.kwarg_only for argument in schema.arguments)
        self.keyword_names = tuple(argument.name for argument in schema.arguments[self.positional :])
        self.key_slots = tuple(index for index, argument in enumerate(schema.arguments) if gives_keys(argument.type))
        self.takes_numbers = schema.name in _TAKE_NUMBERS or schema.name.startswith("prims::")
        self._conversions = conversions
        self._slots = {argument.name: index for index, argument in enumerate(schema.arguments)}
        self._converters = [conversions.converter(a.type, False, self.takes_numbers) for a in schema.arguments]

    def bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        return [self.convert(index, value) for index, value in enumerate(self.place(args, named))]

    def split(self, values: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """A call's values as Python passes them: keyword-only ones by keyword."""
        return values[: self.positional], dict(zip(self.keyword_names, values[self.positional :], strict=True))

    def keys_of(self, values: Sequence[Any]) -> int:
        keys = 0
        for index in self.key_slots:
            keys |= keys_in(values[index])
        return keys

    def place(self, args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        try:
            return self._place(args, named)
        except Mismatch as mismatch:
            raise self._refusal(mismatch) from None

    def convert(self, index: int, value: Any) -> Any:
        try:
            return self._convert(index, value, self._converters[index])
        except Mismatch as mismatch:
            raise self._refusal(mismatch) from None

    def mismatch(self, args: Sequence[Any], named: Mapping[str, Any], strict: bool) -> Mismatch | None:
        """The reason why a call does not fit the schema, or None if it fits."""
        try:
            for index, value in enumerate(self._place(args, named)):
                converter = self._conversions.converter(self.schema.arguments[index].type, strict, self.takes_numbers)
                self._convert(index, value, converter)
        except Mismatch as mismatch:
            return mismatch
        return None

    def _place(self, args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        if len(args) > self.positional:
            keyword_only = f"; {', '.join(self.keyword_names)} only by keyword" if self.keyword_names else ""
            raise Mismatch(f"takes {self.positional} by position, not {len(args)}{keyword_only}")
        values = [*args, *[MISSING] * (len(self._converters) - len(args))]
        for name, value in named.items():
            index = self._slots.get(name)
            if index is None:
                raise Mismatch(f"has no argument '{name}'")
            if values[index] is not MISSING:
                raise Mismatch(f"got '{name}' twice")
            values[index] = value
        return values

    def _convert(self, index: int, value: Any, converter: Callable[[Any], Any]) -> Any:
        argument = self.schema.arguments[index]
        if value is MISSING:
            if argument.default_text is None:
                raise Mismatch(f"needs a value for '{argument.name}'")
            value, converter = argument.default_value, self._converters[index]
            if value is None:
                return None
        try:
            return converter(value)
        except Mismatch as mismatch:
            reason = f"wants {argument.type} for '{argument.name}', not {describe_value(value)}"
            raise Mismatch(f"{reason}: {mismatch.reason}" if mismatch.reason else reason, mismatch.by_value) from None

    def _refusal(self, mismatch: Mismatch) -> OpRuntimeError:
        return OpRuntimeError(f"{self.schema.full_name} {mismatch.reason}", hint=f"its schema is {self.schema}")

    def entry(self, local: object, routes: Mapping[int, Any], link: Callable[[int], Any]) -> Callable[..., Any]:
        """The function that a call enters: it binds, gathers the key set, and takes that key set's route."""
        every = parameters(len(self._converters))
        positional = every[: self.positional]
        names = {"T": self._conversions.tensor_type, "M": MISSING, "local": local, "routes": routes, "link": link}
        names |= {"place": self.place, "convert": self.convert, "keys_in": keys_in}
        lines = [
            f"def entry({''.join(name + ', ' for name in positional)}{'/, ' if positional else ''}*extra, **named):",
            *(f"    {name} = M" for name in every[self.positional :]),
            "    if extra or named:",
            f"        {as_tuple(every)} = place({as_tuple(positional)} + extra, named)",
            "    keys = local.included",
            *(line for index in range(len(every)) for line in self._checks(index, names)),
            "    keys &= local.allowed",
            f"    return (routes.get(keys) or link(keys))({', '.join(every)})",
        ]
        return generate(lines, names, (MISSING,) * self.positional)

    def _checks(self, index: int, names: dict[str, Any]) -> list[str]:
        argument, value = self.schema.arguments[index], f"a{index}"
        optional = argument.type.kind == "Optional"
        kind = argument.type.without_optional.kind
        ready = NUMBERS if kind == "Tensor" and self.takes_numbers else _READY.get(kind, frozenset())
        names[f"ready{index}"] = ready | {type(None)} if optional else ready
        cases = [(f"type({value}) is T", f"keys |= {value}._keys")] if kind == "Tensor" else []
        if argument.default_text is not None and not isinstance(argument.default_value, list | str):
            names[f"default{index}"] = self.convert(index, MISSING)
            cases.append((f"{value} is M", f"{value} = default{index}"))
        gather = f"; keys |= keys_in({value})" if index in self.key_slots else ""
        cases.append((f"type({value}) not in ready{index}", f"{value} = convert({index}, {value}){gather}"))
        return [f"    {'elif' if place else 'if'} {test}: {action}" for place, (test, action) in enumerate(cases)]
