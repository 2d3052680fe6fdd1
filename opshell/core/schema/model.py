"""A parsed operator schema. Attributes that PyTorch's `FunctionSchema` has are named as they are there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

# PyTorch compares schemas by what a call carries, and all of these travel as plain integers.
INTEGER_KINDS = frozenset({"int", "SymInt", "DeviceIndex", "ScalarType", "Layout", "MemoryFormat", "ConstQuantizerPtr"})


class Alias(NamedTuple):
    """An alias annotation: `(a)`, `(a!)`, `(a -> *)`. A bare `!` writes, and names no set."""

    before_set: frozenset[str]
    after_set: frozenset[str]
    is_write: bool

    def __str__(self) -> str:
        if not self.before_set:
            return "!" if self.is_write else ""
        after = f" -> {_join_set(self.after_set)}" if self.after_set != self.before_set else ""
        return f"({_join_set(self.before_set)}{'!' if self.is_write else ''}{after})"


class Type(NamedTuple):
    """`kind` is a name as schemas spell it (Tensor, SymInt, ScalarType, …), or Optional, List, Tuple, Dict, …"""

    kind: str
    elements: tuple[Type, ...] = ()
    size: int | None = None  # the 2 of `int[2]`
    alias: Alias | None = None  # on the level where it was written: `Tensor(a)[]` has it on the element

    def __str__(self) -> str:
        alias = str(self.alias) if self.alias else ""
        if self.kind == "Optional":
            return f"{self.elements[0]}?"
        if self.kind == "List":
            return f"{self.elements[0]}[{'' if self.size is None else self.size}]{alias}"
        elements = ", ".join(map(str, self.elements))
        if self.kind == "Tuple":
            return f"({elements})"
        return f"{self.kind}({elements}){alias}" if elements else self.kind + alias

    @property
    def without_optional(self) -> Type:
        """`Tensor` for both `Tensor` and `Tensor?`."""
        return self.elements[0] if self.kind == "Optional" else self

    @property
    def without_alias(self) -> Type:
        """The type with no alias annotation on any level."""
        return Type(self.kind, tuple(element.without_alias for element in self.elements), self.size)


class Argument(NamedTuple):
    """An argument, or a return; only a return may have an empty name."""

    name: str
    type: Type
    kwarg_only: bool = False
    default_value: Any = None  # as PyTorch gives it: [3, 3] for `int[2] size=3`, the number for `Mean` or `long`
    default_text: str | None = None  # as written; None when there is no default

    def __str__(self) -> str:
        text = f"{self.type} {self.name}" if self.name else str(self.type)
        return text if self.default_text is None else f"{text}={self.default_text}"

    def __eq__(self, other: object) -> bool:
        """As in PyTorch: `1.0` equals `1.` but not `1`, and `SymInt` equals `int`. `str()` tells them apart."""
        return self._identity() == other._identity() if isinstance(other, Argument) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        value = self.default_value
        default = (self.has_default_value(), type(value), tuple(value) if isinstance(value, list) else value)
        return self.name, _as_carried(self.type), self.kwarg_only, default

    def has_default_value(self) -> bool:
        return self.default_text is not None

    @property
    def N(self) -> int | None:
        """The 2 of `int[2]` and of `int[2]?`."""
        return self.type.without_optional.size

    @property
    def alias_info(self) -> Alias | None:
        """The annotation, on whichever level of the type it stands."""
        type_ = self.type
        while type_.alias is None and type_.kind in ("Optional", "List"):
            type_ = type_.elements[0]
        return type_.alias

    @property
    def is_write(self) -> bool:
        alias = self.alias_info
        return alias is not None and alias.is_write

    @property
    def is_out(self) -> bool:
        return self.kwarg_only and self.is_write


class Schema(NamedTuple):
    name: str  # `aten::add`; without a namespace if the text had none
    overload_name: str
    arguments: tuple[Argument, ...]
    returns: tuple[Argument, ...]
    is_vararg: bool = False
    is_varret: bool = False

    def __str__(self) -> str:
        return f"{self.full_name}({self._arguments_text()}) -> {self._returns_text()}"

    @property
    def full_name(self) -> str:
        return f"{self.name}.{self.overload_name}" if self.overload_name else self.name

    @property
    def is_mutable(self) -> bool:
        return any(argument.is_write for argument in self.arguments)

    def renamed(self, name: str) -> Schema:
        return self._replace(name=name)

    def results_in(self, returned: Any) -> list[Any]:
        """What a call returned, as a list with an item for each of the schema's returns."""
        return [returned] if len(self.returns) == 1 else list(returned or ())

    def as_returned(self, results: Sequence[Any]) -> Any:
        """The inverse of `results_in`: a lone result, a tuple of several, or None."""
        return results[0] if len(self.returns) == 1 else tuple(results) or None

    def _arguments_text(self) -> str:
        parts = [str(argument) for argument in self.arguments if not argument.kwarg_only]
        if keywords := [str(argument) for argument in self.arguments if argument.kwarg_only]:
            parts += ["*", *keywords]
        return ", ".join([*parts, "..."] if self.is_vararg else parts)

    def _returns_text(self) -> str:
        parts = [str(result) for result in self.returns] + ["..."] * self.is_varret
        # A lone tuple keeps its outer brackets, or it would read as several results.
        if len(parts) == 1 and not parts[0].startswith("("):
            return parts[0]
        return f"({', '.join(parts)})"


def holds_tensors(type_: Type) -> bool:
    return type_.kind == "Tensor" or any(map(holds_tensors, type_.elements))


def returns_view(schema: Schema) -> bool:
    """Whether a result is an alias that is not just a written argument again."""
    return any(result.alias_info and not result.is_write for result in schema.returns)


def _join_set(names: frozenset[str]) -> str:
    """The wildcard comes last, because PyTorch reads no name after it."""
    return "|".join(sorted(names, key=lambda name: (name == "*", name)))


def _as_carried(type_: Type) -> Type:
    kind = "int" if type_.kind in INTEGER_KINDS else type_.kind
    return Type(kind, tuple(map(_as_carried, type_.elements)), type_.size, type_.alias)
