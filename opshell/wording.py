"""Phrases that many messages share."""

from __future__ import annotations


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def short_name(op: str) -> str:
    """An op's name as a command takes it."""
    return op.removeprefix("aten::").removeprefix("user::")
