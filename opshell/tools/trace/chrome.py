"""A trace in the Trace Event Format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from opshell.core.hop_table import table_of
from opshell.core.records import Hop, Trace
from opshell.tools.trace.groups import Path, Stretches, shared

_OPENING = '{"displayTimeUnit": "ns", "traceEvents": [\n'


def chrome_trace(trace: Trace) -> str:
    return _OPENING + ",\n".join(map(json.dumps, _events(trace))) + "\n]}\n"


def is_chrome_trace(path: str) -> bool:
    """Whether `chrome_trace` wrote this file."""
    with open(path, "rb") as file:
        return file.read(len(_OPENING)) == _OPENING.encode()


class _Timeline:
    """One thread's slices. Those of phases and modules stay open until a hop outside them comes."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.free_from = 0
        self._path: Path = ()
        self._starts: list[int] = []

    def enter(self, path: Path, start: int) -> Iterator[dict[str, Any]]:
        kept = len(shared(self._path, path))
        while len(self._starts) > kept:
            phase, *module = self._path[: len(self._starts)]
            since = self._starts.pop()
            name, category = (".".join(module), "module") if module else (phase, "phase")
            yield _slice(name, category, since, self.free_from - since, self.number, {"phase": phase})
        self._path = path
        self._starts += [start] * (len(path) - kept)


def _events(trace: Trace) -> Iterator[dict[str, Any]]:
    table, timelines = table_of(trace.hops), dict[str, _Timeline]()
    stretches = Stretches(table)
    for path, first, last in zip(stretches.paths, stretches.first, stretches.first[1:], strict=False):
        for root in map(table.hop, table.roots[first:last].tolist()):
            timeline = timelines.get(root.thread) or timelines.setdefault(root.thread, _Timeline(len(timelines) + 1))
            start = max(root.start_ns, timeline.free_from)
            yield from timeline.enter(path, start)
            timeline.free_from = start + root.total_ns
            pending = [(root, start)]
            while pending:
                hop, start = pending.pop()
                name = f"{hop.site.op} {hop.site.key}"
                yield _slice(name, hop.site.key, start, hop.total_ns, timeline.number, _details(hop))
                pending.extend(reversed(list(_placed_children(hop, start))))
    for thread, timeline in timelines.items():
        yield from timeline.enter((), 0)
        label = {"name": thread or "main"}
        yield {"name": "thread_name", "ph": "M", "ts": 0, "pid": 1, "tid": timeline.number, "args": label}


def _placed_children(hop: Hop, start: int) -> Iterator[tuple[Hop, int]]:
    """Clock readings include the tracer's cost and durations do not, so children are spread over their parent."""
    children = list(hop.children)
    gap = max(hop.total_ns - sum(child.total_ns for child in children), 0) // (len(children) + 1)
    for child in children:
        yield child, start + gap
        start += gap + child.total_ns


def _details(hop: Hop) -> dict[str, Any]:
    site = hop.site
    details = {
        "key": site.key,
        "keys": " ".join(site.keys),
        "from": site.served_from,
        "arguments": ", ".join(hop.arguments),
        "self_ns": hop.self_ns,
        "phase": hop.phase,
    }
    optional = {"results": ", ".join(hop.results), "module": hop.module, "caller": hop.caller, "error": hop.error}
    return details | {name: str(value) for name, value in optional.items() if value}


def _slice(name: str, category: str, start: int, length: int, thread: int, details: dict[str, Any]) -> dict[str, Any]:
    times = {"ts": start / 1000, "dur": length / 1000}
    return {"name": name, "cat": category, "ph": "X", **times, "pid": 1, "tid": thread, "args": details}
