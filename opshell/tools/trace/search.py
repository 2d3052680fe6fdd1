"""Finding hops in a trace by a few typed words, quickly enough to follow each key."""

from __future__ import annotations

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from opshell.core.hop_table import HopTable, spread
from opshell.core.op_names import op_matcher
from opshell.core.records import Culprit
from opshell.tools.trace.filters import module_matcher

if TYPE_CHECKING:
    from opshell.core.hop_table import Column


def search(table: HopTable, query: str) -> Column:
    """The rows of the hops that match every word. A match inside another one is left out."""
    import numpy as np

    chosen = np.ones(len(table), bool)
    for word in query.split():
        if word != "!":
            chosen &= ~_matches(table, word[1:]) if word.startswith("!") else _matches(table, word)
    rows = chosen.nonzero()[0]
    reach = np.maximum.accumulate(table.end[rows])
    outermost: Column = rows[np.append(0, reach)[:-1] <= rows]
    return outermost


def _matches(table: HopTable, word: str) -> Column:
    field, colon, value = word.partition(":")
    if colon and field == "op":
        is_op = op_matcher(value or "*")
        return table.where_site(lambda site: site.op == value if "::" in value and "*" not in value else is_op(site.op))
    if colon and field == "key":
        return table.where_site(lambda site: fnmatchcase(site.key.lower(), value.lower() or "*"))
    if colon and field == "module":
        is_module = module_matcher(value or "*")
        return table.where_location(lambda location: is_module(location.module))
    if colon and field == "is":
        return _state(table, value.lower())
    has = containing(word.lower())
    if "[" in word or "@" in word:
        in_texts = [any(map(has, texts)) for texts in table.summaries]
        return spread(in_texts, table.arguments, "?") | spread(in_texts, table.results, "?")
    found = table.where_site(lambda site: has(site.op) or has(site.key) or word == site.served_from)
    found |= table.where_location(lambda location: has(location.module or "") or word == location.phase)
    return found | _state(table, word.lower())


def containing(word: str) -> Callable[[str], bool]:
    if "*" in word or "?" in word:
        glob = f"*{word.replace('[', '[[]')}*"
        return lambda text: fnmatchcase(text.lower(), glob)
    return lambda text: word in text.lower()


def _state(table: HopTable, state: str) -> Column:
    import numpy as np

    if state == "fallback":
        return _fallbacks(table)
    found = np.zeros(len(table), bool)
    if state in ("nan", "inf"):
        found[table.values.rows_with(state)] = True
    elif state == "error":
        found[list(table.errors)] = True
    return found


def _fallbacks(table: HopTable) -> Column:
    """Those of backends. The fallbacks of Autograd and the other layers serve most ops, and tell nothing."""
    from opshell.core.keys import BACKENDS

    return table.where_site(lambda site: site.served_from == "fallback" and site.key in BACKENDS)


def next_fallback(table: HopTable, after: int) -> int | None:
    return following(_fallbacks(table).nonzero()[0], after, 1)


def following(rows: Column, row: int, step: int) -> int | None:
    """The next of some rows after a row, or with a step of -1 the one before it. It goes round at the ends."""
    if not len(rows):
        return None
    index = rows.searchsorted(row, "right") if step > 0 else rows.searchsorted(row) - 1
    return int(rows[index % len(rows)])


def first_with(table: HopTable, kind: str, culprit: Culprit | None = None) -> int | None:
    """The first hop to return a `nan`, or an `inf`. If that call is in the table, it is the first one like it."""
    rows = table.values.rows_with(kind)
    if culprit:
        module, phase, _ = culprit.location
        own = table.where_site(lambda site: site.op == culprit.op)
        own &= table.where_location(lambda where: where[:2] == (module, phase))
        rows = rows[own[rows]] if own[rows].any() else rows
    # Of hops that end together, the innermost returns first.
    return int(rows[table.end[rows] == table.end[rows].min()].max()) if len(rows) else None
