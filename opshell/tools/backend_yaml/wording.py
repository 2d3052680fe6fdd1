"""Phrases that the messages about backend yaml files share."""

from __future__ import annotations

from collections.abc import Iterable

from opshell.tools.backend_yaml.torchgen_rules import short

REFUSED = "torchgen would refuse"
_LONGEST_QUOTE = 80


def quoted(text: str) -> str:
    """Text from a file, on one line and of a length that fits in a message."""
    clipped = text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 1] + "…"
    return f"`{clipped}`" if clipped.isprintable() else ascii(clipped)


def op_list(ops: Iterable[str], limit: int = 10) -> str:
    names = [short(op) for op in ops]
    if len(names) > limit:
        names[limit - 1 :] = [f"{len(names) - limit + 1:,} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
