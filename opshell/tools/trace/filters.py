"""The part of a trace that `--op`, `--module` and `--depth` ask for."""

from __future__ import annotations

from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache

from opshell.core.hop_table import HopTable
from opshell.core.op_names import op_matcher
from opshell.core.views import Selection


def module_matcher(glob: str) -> Callable[[str | None], bool]:
    """A glob matches a module's whole path, and with it every module inside that one."""

    @cache
    def matches(module: str | None) -> bool:
        return module is not None and (fnmatchcase(module, glob) or fnmatchcase(module, f"{glob}.*"))

    return matches


def select(table: HopTable, selection: Selection) -> HopTable:
    """Each hop that matches becomes an outermost one, with what it calls, down to `depth` levels."""
    import numpy as np

    if not any(selection) or not len(table):
        return table
    chosen = np.ones(len(table), bool)
    if selection.op:
        is_op = op_matcher(selection.op)
        chosen &= table.where_site(lambda site: is_op(site.op))
    if selection.module:
        is_module = module_matcher(selection.module)
        chosen &= table.where_location(lambda location: is_module(location.module))
    rows = np.arange(len(table))
    reach = np.maximum.accumulate(np.where(chosen, table.end, 0))  # where the latest chosen hop ends
    is_outermost = chosen & (np.append(0, reach[:-1]) <= rows)
    depth = table.depth - table.depth[np.maximum.accumulate(np.where(is_outermost, rows, 0))]
    kept = (rows < reach) & (depth < (selection.depth or len(table)))
    return table if kept.all() else table.take(rows[kept], depth[kept])
