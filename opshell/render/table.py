"""Which kernel serves each key of an op."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from opshell.records import Table, TableEntry
from opshell.render import drawing, json_form
from opshell.render.lines import Line, columns, count, wrap
from opshell.render.op import schema_line
from opshell.render.sources import entry_origin, is_own, registration_json, shadow_line, source_json, source_line
from opshell.views import TableView

# An ordinary call passes these, so they are shown even when nothing serves them.
_ALWAYS_SHOWN = ("AutogradCPU", "CPU")
# A run of like keys is named after these.
_WELL_KNOWN = (*_ALWAYS_SHOWN, "Meta")


def key_runs(view: TableView) -> list[list[TableEntry]]:
    """The rows of a view, highest priority first. In the compact form, a row is a run of keys that are served alike."""
    entries = view.table.entries.values()
    if view.keys or view.all:
        return [[entry] for entry in entries if not view.keys or entry.key in view.keys]
    shown = [entry for entry in entries if entry.key in (*_ALWAYS_SHOWN, *view.backend_keys) or _matters(entry)]
    return [list(run) for _, run in groupby(shown, _likeness)]


def _matters(entry: TableEntry) -> bool:
    return entry.served_from not in (None, "fallback") or is_own(entry.source)


def _likeness(entry: TableEntry) -> tuple[object, ...]:
    # A composite kernel serves both autograd keys and backends, and those are two layers of the stack.
    return entry.key.startswith("Autograd"), entry[1:], entry.served_from is None and entry.key


def run_names(run: Sequence[TableEntry], backend_keys: Sequence[str]) -> list[str]:
    return [entry.key for entry in run if entry.key in (*_WELL_KNOWN, *backend_keys)] or [run[0].key]


def run_rows(run: Sequence[TableEntry], backend_keys: Sequence[str] = ()) -> Iterator[list[Line]]:
    """Cells for key, origin and kernel. Further rows hold the run's other names and what it shadows."""
    entry = run[0]
    names: list[Line] = [[(name, "key")] for name in run_names(run, backend_keys)]
    if len(run) > len(names):
        names[-1].append((f" +{len(run) - len(names)}", "dim"))
    for name in names:
        yield [name, entry_origin(entry), source_line(entry.source, entry.fallthrough)]
    for shadowed in entry.shadowed:
        yield [[], shadow_line(shadowed)]


@drawing(TableView)
def draw_view(view: TableView, width: int | None) -> Iterator[Line]:
    yield from wrap(schema_line(view.table.schema), width, 4)
    runs = key_runs(view)
    heading: list[Line] = [[("key", "dim")], [("from", "dim")], [("kernel", "dim")]]
    yield from columns([heading, *(row for run in runs for row in run_rows(run, view.backend_keys))], (), width, 2)
    if not view.keys and not view.all:
        shown = {entry.key for run in runs for entry in run}
        others = [entry for entry in view.table.entries.values() if entry.key not in shown]
        empty = sum(entry.served_from is None for entry in others)
        rest = f"{len(others) - empty} with a fallback, {empty} with no kernel"
        yield from wrap([(f"  {count(len(others), 'other key')} (--all): {rest}", "dim")], width, 2)


@drawing(Table)
def draw_table(table: Table, width: int | None) -> Iterator[Line]:
    return draw_view(TableView(table), width)


@json_form(TableView)
def view_json(view: TableView) -> object:
    entries = {
        key: {
            "from": entry.served_from,
            "fallthrough": entry.fallthrough,
            "source": source_json(entry.source),
            "shadows": [registration_json(shadowed) for shadowed in entry.shadowed],
        }
        for key, entry in view.table.entries.items()
        if not view.keys or key in view.keys
    }
    return {"op": view.table.op, "schema": view.table.schema, "entries": entries}


@json_form(Table)
def table_json(table: Table) -> object:
    return view_json(TableView(table))
