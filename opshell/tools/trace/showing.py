"""What a view shows of its trace."""

from __future__ import annotations

from opshell.core.hop_table import table_of
from opshell.core.op_names import op_matcher
from opshell.core.records import Trace
from opshell.core.views import Selection, TraceView
from opshell.tools.trace.filters import module_matcher, select
from opshell.tools.trace.totals import by_op, totals_of


def shown(view: TraceView) -> Trace:
    """The hops and the totals that pass the view's filters."""
    trace, selection = view.trace, view.selection
    is_new = selection not in (view.recorded, Selection())
    hops, totals = trace.hops, trace.totals
    if hops:
        table = select(table_of(hops), selection) if is_new else table_of(hops)
        hops = table.hops
        if is_new or (view.by_module and not has_module_totals(trace)):
            totals = totals_of(table, by_module=view.by_module)
    elif is_new and view.module and view.module != view.recorded.module:
        is_module = module_matcher(view.module)
        totals = [total for total in totals if is_module(total.module)]
    if glob := view.op or view.recorded.op:
        is_op = op_matcher(glob)
        totals = [total for total in totals if is_op(total.op)]
    return trace._replace(hops=hops, totals=totals if view.by_module else by_op(totals))


def has_module_totals(trace: Trace) -> bool:
    return any(total.module is not None for total in trace.totals)
