"""Counted nouns, lists in a sentence, and the shorter names of an op."""

from __future__ import annotations

from collections.abc import Iterable

from opshell.core.op_names import op_name


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(items: Iterable[object], conjunction: str = "and", limit: int | None = None) -> str:
    """`a, b and c`. Of more than `limit` items the last ones are only counted, as in `a, b and 5 more`."""
    words = [str(item) for item in items]
    if limit is not None and len(words) > limit:
        words[limit - 1 :] = [f"{len(words) - limit + 1:,} more"]
    return f" {conjunction} ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def bare_name(op: str) -> str:
    """An op's name without its namespace and overload."""
    return op_name(op).name


def short_name(op: str) -> str:
    """An op's name as a command takes it."""
    return op.removeprefix("aten::").removeprefix("user::")
