"""The traces that a session keeps, to draw again and to compare."""

from __future__ import annotations

from opshell.core.hop_table import table_of
from opshell.core.views import TraceView
from opshell.engines.recorder import MAX_HOPS

KEPT_TRACES = 20


def next_number(traces: list[TraceView]) -> int:
    return traces[-1].number + 1 if traces else 1


def keep(traces: list[TraceView], view: TraceView) -> None:
    """The oldest traces make room. The last two always stay, to be compared."""
    traces.append(view)
    del traces[:-KEPT_TRACES]
    while len(traces) > 2 and sum(len(table_of(kept.trace.hops)) for kept in traces) > MAX_HOPS:
        del traces[0]
