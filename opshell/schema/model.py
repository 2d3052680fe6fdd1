"""A parsed operator schema. Attributes that PyTorch's `FunctionSchema` has are named as they are there."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Alias(NamedTuple):
    """An alias annotation: `(a)`, `(a!)`, `(a -> *)`. A bare `!` writes, and names no set."""

    before_set: frozenset[str]
    after_set: frozenset[str]
    is_write: bool


class Type(NamedTuple):
    """`kind` is a name as schemas spell it (Tensor, SymInt, ScalarType, …), or Optional, List, Tuple, Dict, …"""

    kind: str
    elements: tuple[Type, ...] = ()
    size: int | None = None  # the 2 of `int[2]`
    alias: Alias | None = None  # on the level where it was written: `Tensor(a)[]` has it on the element


@dataclass(frozen=True, slots=True)
class Argument:
    """An argument, or a return; only a return may have an empty name."""

    name: str
    type: Type
    kwarg_only: bool = False
    default_value: Any = None  # as PyTorch gives it: [3, 3] for `int[2] size=3`, the number for `Mean` or `long`
    default_text: str | None = field(default=None, compare=False)  # as written; None when there is no default

    def has_default_value(self) -> bool:
        return self.default_text is not None

    @property
    def alias_info(self) -> Alias | None:
        """The annotation, on whichever level of the type it stands."""
        type_ = self.type
        while type_.alias is None and len(type_.elements) == 1:
            type_ = type_.elements[0]
        return type_.alias

    @property
    def is_write(self) -> bool:
        alias = self.alias_info
        return alias is not None and alias.is_write

    @property
    def is_out(self) -> bool:
        return self.kwarg_only and self.is_write


@dataclass(frozen=True, slots=True)
class Schema:
    name: str  # `aten::add`; without a namespace if the text had none
    overload_name: str
    arguments: tuple[Argument, ...]
    returns: tuple[Argument, ...]
    is_vararg: bool = False
    is_varret: bool = False

    @property
    def full_name(self) -> str:
        return f"{self.name}.{self.overload_name}" if self.overload_name else self.name

    @property
    def is_mutable(self) -> bool:
        return any(argument.is_write for argument in self.arguments)
