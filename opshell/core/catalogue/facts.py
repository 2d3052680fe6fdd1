"""What is known about one ATen op, and the row of text that stores it."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from opshell.core.schema import Schema, Type

NAMESPACE = "aten::"
# PyTorch gives these a kernel for every backend that only raises, so they never reach a fallback.
OVERRIDEABLE = ("aten::convolution_overrideable", "aten::convolution_backward_overrideable")
FUSED_ATTENTION = "aten::_scaled_dot_product_fused_attention_overrideable"
# Unless they are given a dtype, the out= forms of these compute in that of `out`. Others only convert their result.
ACCUMULATING = ("aten::sum", "aten::nansum", "aten::mean", "aten::prod", "aten::cumsum", "aten::cumprod")
_LIST_COLUMNS = {"keys": 2, "runtime_keys": 3, "fallthrough_keys": 4, "tags": 5, "flags": 6}


class Group(NamedTuple):
    """The forms of one computation, by full name. As in torchgen, only ops with an out= form have a group."""

    functional: str
    inplace: str | None
    out: str
    mutable: str | None

    @property
    def members(self) -> tuple[str, ...]:
        """The forms that exist, the functional one first."""
        return tuple(form for form in self if form)


class OpFacts(NamedTuple):
    name: str
    schema_text: str
    kind: str  # functional, inplace, out or mutable
    keys: tuple[str, ...] = ()  # from native_functions.yaml, and what PyTorch's build generates from it
    runtime_keys: tuple[str, ...] = ()  # the further keys that have a kernel once PyTorch is imported
    fallthrough_keys: tuple[str, ...] = ()  # those of `runtime_keys` whose kernel is a fallthrough
    tags: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()  # read them through the properties below
    group: Group | None = None
    functional: str | None = None  # the functional twin of a mutating op, with or without a group
    view_copy: str | None = None  # the twin of a view op that returns a copy

    @property
    def schema(self) -> Schema:
        return _parsed(self.schema_text)

    @property
    def native(self) -> bool:
        """Whether torchgen knows the op. The dispatcher has a few more, which PyTorch's C++ defines by hand."""
        return "not_native" not in self.flags

    @property
    def structured(self) -> bool:
        return "structured" in self.flags

    @property
    def is_method(self) -> bool:
        return "method" in self.flags

    @property
    def is_view(self) -> bool:
        """Whether a result aliases an argument without writing to it, or the op changes a view in place."""
        return "view" in self.flags

    @property
    def is_composite_implicit(self) -> bool:
        return "CompositeImplicitAutograd" in self.keys

    @property
    def has_symint(self) -> bool:
        return any(_mentions_symint(argument.type) for argument in self.schema.arguments)

    @property
    def mutates_const_tensors(self) -> bool:
        """Whether C++ passes even the tensors that the op writes to as `const Tensor&`."""
        return "const_ref" in self.flags

    @property
    def needs_device_guard(self) -> bool:
        return "no_guard" not in self.flags

    @property
    def needs_device_check(self) -> bool:
        return "no_check" not in self.flags

    @property
    def is_registered_by_hand(self) -> bool:
        """Whether generated code must leave the op's registration alone."""
        return "manual" in self.flags


@cache
def _parsed(text: str) -> Schema:
    from opshell.core.schema.parser import parse_printed

    return parse_printed(text)


def _mentions_symint(type_: Type) -> bool:
    return type_.kind == "SymInt" or any(map(_mentions_symint, type_.elements))


def encode(facts: OpFacts) -> str:
    """One line of tab-separated fields, the name first."""
    lists = (facts.keys, facts.runtime_keys, facts.fallthrough_keys, facts.tags, facts.flags)
    return "\t".join(
        [
            facts.name,
            facts.kind,
            *(" ".join(sorted(words)) for words in lists),
            ",".join(map(_shorten, facts.group or ())),
            _shorten(facts.functional),
            _shorten(facts.view_copy),
            facts.schema_text.removeprefix(facts.name) + "\n",
        ]
    )


def decode(row: str) -> OpFacts:
    fields = row.removesuffix("\n").split("\t", 10)
    name, kind, keys, runtime_keys, fallthrough_keys, tags, flags, group, functional, view_copy, rest = fields
    return OpFacts(
        name,
        name + rest,
        kind,
        tuple(keys.split()),
        tuple(runtime_keys.split()),
        tuple(fallthrough_keys.split()),
        tuple(tags.split()),
        tuple(flags.split()),
        Group._make(map(_lengthen, group.split(","))) if group else None,
        _lengthen(functional),
        _lengthen(view_copy),
    )


def words_in(row: str, *fields: str) -> list[str]:
    """The words of some list fields of a row, at a fraction of the cost of decoding it."""
    columns = row.split("\t")
    return [word for field in fields for word in columns[_LIST_COLUMNS[field]].split()]


def _shorten(name: str | None) -> str:
    return (name or "").removeprefix(NAMESPACE)


def _lengthen(name: str) -> str | None:
    return NAMESPACE + name if name else None
