"""A trace in the Trace Event Format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from opshell.core.records import Hop, Trace


def chrome_trace(trace: Trace) -> str:
    events = ",\n".join(map(json.dumps, _events(trace)))
    return f'{{"displayTimeUnit": "ns", "traceEvents": [\n{events}\n]}}\n'


def _events(trace: Trace) -> Iterator[dict[str, Any]]:
    threads: dict[str, int] = {}
    free_from: dict[str, int] = {}
    for root in trace.hops:
        if root.thread not in threads:
            threads[root.thread] = len(threads) + 1
        start = max(root.start_ns, free_from.get(root.thread, 0))
        free_from[root.thread] = start + root.total_ns
        pending = [(root, start)]
        while pending:
            hop, start = pending.pop()
            yield _slice(hop, start, threads[root.thread])
            pending.extend(reversed(list(_placed_children(hop, start))))
    for thread, number in threads.items():
        name = {"name": thread or "main"}
        yield {"name": "thread_name", "ph": "M", "ts": 0, "pid": 1, "tid": number, "args": name}


def _placed_children(hop: Hop, start: int) -> Iterator[tuple[Hop, int]]:
    """Clock readings include the tracer's cost and durations do not, so children are spread over their parent."""
    gap = max(hop.total_ns - sum(child.total_ns for child in hop.children), 0) // (len(hop.children) + 1)
    for child in hop.children:
        yield child, start + gap
        start += gap + child.total_ns


def _slice(hop: Hop, start_ns: int, thread: int) -> dict[str, Any]:
    site = hop.site
    details = {
        "key": site.key,
        "keys": " ".join(site.keys),
        "from": site.served_from,
        "arguments": ", ".join(hop.arguments),
        "self_ns": hop.self_ns,
    }
    if hop.caller:
        details["caller"] = str(hop.caller)
    if hop.error:
        details["error"] = hop.error
    return {
        "name": f"{site.op} {site.key}",
        "cat": site.key,
        "ph": "X",
        "ts": start_ns / 1000,
        "dur": hop.total_ns / 1000,
        "pid": 1,
        "tid": thread,
        "args": details,
    }
