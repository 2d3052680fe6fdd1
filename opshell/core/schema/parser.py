"""The grammar of a whole schema, by recursive descent."""

from __future__ import annotations

import re
from functools import cache

from opshell.core.errors import OpTypeError, SchemaError
from opshell.core.schema.defaults import read_default
from opshell.core.schema.model import Argument, Schema
from opshell.core.schema.tokens import END, Tokens
from opshell.core.schema.types import read_argument_type

MAX_CHARACTERS = 200_000

_BETWEEN_ARGUMENTS = re.compile(r", (?!True|False|[-\d])")  # not the commas of a default list


def parse_schema(text: str, *, lenient: bool = False) -> Schema:
    """Read a schema as PyTorch does, or raise a `SchemaError` that points into the text.

    `lenient` is for ATen's schemas of other PyTorch versions, which have types and defaults that this one lacks.
    """
    if not isinstance(text, str):
        raise OpTypeError(f"a schema is a string, not {type(text).__name__}")
    if len(text) > MAX_CHARACTERS:
        raise SchemaError(f"this schema is longer than the limit of {MAX_CHARACTERS:,} characters")
    tokens = Tokens(text)
    name, overload_name = _read_name(tokens)
    arguments, is_vararg = _read_arguments(tokens, lenient)
    tokens.expect("->")
    returns, is_varret = _read_returns(tokens, lenient)
    if tokens.current != END:
        raise tokens.unexpected("the end of the schema")
    return Schema(name, overload_name, arguments, returns, is_vararg, is_varret)


def parse_printed(text: str) -> Schema:
    """Read back `str(schema)`, leniently. ATen repeats few arguments very often, so each is parsed only once."""
    head, _, returns = text.rpartition(") -> ")
    full_name, _, arguments = head.partition("(")
    name, _, overload_name = full_name.partition(".")
    parsed = []
    kwarg_only = False
    try:
        for argument in _BETWEEN_ARGUMENTS.split(arguments) if arguments else ():
            if argument == "*":
                kwarg_only = True
            else:
                parsed.append(_printed_argument(argument, kwarg_only))
        results, is_varret = _printed_returns(returns)
    except SchemaError:  # the text was cut inside a tuple or a string
        return parse_schema(text, lenient=True)
    return Schema(name, overload_name, tuple(parsed), results, False, is_varret)


@cache
def _printed_argument(text: str, kwarg_only: bool) -> Argument:
    return _read_argument(Tokens(text), kwarg_only, seen_default=False, lenient=True)


@cache
def _printed_returns(text: str) -> tuple[tuple[Argument, ...], bool]:
    return _read_returns(Tokens(text), lenient=True)


def _read_name(tokens: Tokens) -> tuple[str, str]:
    name = tokens.name("the op's name")
    if tokens.accept(":"):
        tokens.expect(":", "`::` after the namespace")
        name += "::" + tokens.name("the op's name")
    if not tokens.accept("."):
        return name, ""
    if tokens.current == "default":
        raise tokens.error("an overload cannot be called `default`", "the default overload has no name: leave it out")
    if tokens.current.startswith("__"):
        raise tokens.error("an overload's name cannot start with `__`")
    return name, tokens.name("an overload name")


def _read_arguments(tokens: Tokens, lenient: bool) -> tuple[tuple[Argument, ...], bool]:
    tokens.expect("(", "`(` and the arguments")
    arguments: list[Argument] = []
    kwarg_only = seen_default = False
    more = tokens.current != ")"
    while more:
        if tokens.current == "...":
            if seen_default:
                raise tokens.error("a schema with `...` cannot have defaults")
            tokens.advance()
            tokens.expect(")", "`)` after `...`")
            return tuple(arguments), True
        if tokens.accept("*"):
            kwarg_only = True
        else:
            arguments.append(_read_argument(tokens, kwarg_only, seen_default, lenient))
            seen_default = seen_default or arguments[-1].has_default_value()
        more = tokens.accept(",")
    tokens.expect(")", "`,` or `)`")
    return tuple(arguments), False


def _read_argument(tokens: Tokens, kwarg_only: bool, seen_default: bool, lenient: bool) -> Argument:
    type_ = read_argument_type(tokens, lenient)
    name = tokens.name("the argument's name")
    if tokens.accept("="):
        return Argument(name, type_, kwarg_only, *read_default(tokens, type_, lenient))
    # PyTorch spares lists this rule, for the sake of old schemas.
    if seen_default and not (kwarg_only or lenient or type_.kind == "List"):
        hint = "give it a default, move it forward, or make it keyword-only with `*,` before it"
        raise tokens.error(f"`{name}` has no default, but follows an argument that has one", hint, tokens.index - 1)
    return Argument(name, type_, kwarg_only)


def _read_returns(tokens: Tokens, lenient: bool) -> tuple[tuple[Argument, ...], bool]:
    if tokens.accept("..."):
        return (), True
    if not tokens.accept("("):
        return (_read_return(tokens, lenient),), False
    returns: list[Argument] = []
    more = tokens.current != ")"
    while more:
        if tokens.accept("..."):
            tokens.expect(")", "`)` after `...`")
            return tuple(returns), True
        returns.append(_read_return(tokens, lenient))
        more = tokens.accept(",")
    tokens.expect(")", "`,` or `)`")
    return tuple(returns), False


def _read_return(tokens: Tokens, lenient: bool) -> Argument:
    type_ = read_argument_type(tokens, lenient)
    return Argument(tokens.advance() if tokens.at_name() else "", type_)
