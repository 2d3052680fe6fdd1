"""The first call at which the values of two traces part.

Outermost calls are paired in order. Views are left out: they compute nothing, and PyTorch's versions make them in
different numbers.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from opshell.core.catalogue import bundled
from opshell.core.hop_table import HopTable, table_of
from opshell.core.op_names import op_name
from opshell.core.records import Hop, Trace
from opshell.tools.workspaces import is_workspace

_FARTHEST = 200  # how many calls are passed over in search of a pair
_IN_STEP = 3  # so many pairs in a row show that two runs are in step again


class Difference(NamedTuple):
    """One of the two is None if only the other run made this call."""

    before: Hop | None
    after: Hop | None

    @property
    def hop(self) -> Hop:
        hop = self.after or self.before
        assert hop is not None
        return hop


class ValueComparison(NamedTuple):
    equal: int  # the calls with equal values, up to the difference
    first: Difference | None
    unread: int = 0  # the paired calls that gave no values to compare


class _Call(NamedTuple):
    row: int
    name: tuple[str, str | None, str]  # the op, the module and the phase
    hashes: tuple[bytes, ...]  # empty for a workspace, and for a result whose values were not read


def has_values(trace: Trace) -> bool:
    return bool(trace.hops) and bool(table_of(trace.hops).stats)


def compare_values(before: Trace, after: Trace) -> ValueComparison:
    tables = table_of(before.hops), table_of(after.hops)
    old_hashes, new_hashes = (set(table.values.columns["hash"].tolist()) | {b""} for table in tables)
    equal = unread = 0
    for old, new in _paired(_calls(tables[0]), _calls(tables[1])):
        # A call without a counterpart changes nothing if the other run has its values too, as with a copy.
        odd_old = next((call for call in old if not new_hashes.issuperset(call.hashes)), None)
        odd_new = next((call for call in new if not old_hashes.issuperset(call.hashes)), None)
        if old and new and old[0].name == new[0].name:
            pairs = [pair for pair in zip(old[0].hashes, new[0].hashes, strict=False) if all(pair)]
            is_equal = len(old[0].hashes) == len(new[0].hashes) and all(one == other for one, other in pairs)
            odd_old, odd_new = (None, None) if is_equal else (old[0], new[0])
            equal += is_equal and bool(pairs)
            unread += not pairs
        elif old and new and any(old[-1].hashes) and old[-1].hashes == new[-1].hashes:
            continue  # other steps to the same result
        if odd_old or odd_new:
            first = Difference(odd_old and tables[0].hop(odd_old.row), odd_new and tables[1].hop(odd_new.row))
            return ValueComparison(equal, first)
    return ValueComparison(equal, None, unread)


def _calls(table: HopTable) -> list[_Call]:
    import numpy as np

    hashes: dict[int, list[bytes]] = {}
    rows = table.values.columns["row"]
    is_outermost = table.depth[rows] == 0
    for row, text in zip(rows[is_outermost].tolist(), table.values.columns["hash"][is_outermost].tolist(), strict=True):
        hashes.setdefault(row, []).append(text)
    computing = np.append(0, table.where_site(lambda site: _computes(site.op)).cumsum())
    roots = table.roots[computing[table.end[table.roots]] > computing[table.roots]]
    calls = []
    for row in roots.tolist():
        op = table.site_of(row).op
        public = (b"" if at and is_workspace(op, at) else text for at, text in enumerate(hashes.get(row, ())))
        calls.append(_Call(row, (op, *table.location_of(row)[:2]), tuple(public)))
    return calls


@cache
def _computes(op: str) -> bool:
    name = op_name(op)
    if name.namespace != "aten" or name.name == "lift_fresh":  # which is how `torch.tensor` brings its values in
        return True
    facts = bundled().get(op)
    return not (facts and facts.is_view)


def _paired(old: list[_Call], new: list[_Call]) -> Iterator[tuple[list[_Call], list[_Call]]]:
    """One call of each run, or else what each run does until they are in step again."""
    old_names, new_names = [call.name for call in old], [call.name for call in new]
    left = right = 0
    while left < len(old) or right < len(new):
        steps = (1, 1)
        if old_names[left : left + 1] != new_names[right : right + 1]:
            skips = ((skip, distance - skip) for distance in range(1, _FARTHEST) for skip in range(distance + 1))
            in_step = (
                (one, other)
                for one, other in skips
                if old_names[left + one : left + one + _IN_STEP] == new_names[right + other : right + other + _IN_STEP]
            )
            steps = next(in_step, (len(old), len(new)))
        yield old[left : left + steps[0]], new[right : right + steps[1]]
        left, right = left + steps[0], right + steps[1]
