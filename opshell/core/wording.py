"""Counted nouns, and the shorter names of an op."""

from __future__ import annotations

from opshell.core.op_names import op_name


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def bare_name(op: str) -> str:
    """An op's name without its namespace and overload."""
    return op_name(op).name


def short_name(op: str) -> str:
    """An op's name as a command takes it."""
    return op.removeprefix("aten::").removeprefix("user::")
