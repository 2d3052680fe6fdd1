"""Which kernel serves each key of an op."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opshell.core.records import Table, TableEntry
from opshell.core.views import TableView
from opshell.core.wording import count
from opshell.render import drawing, json_form
from opshell.render.lines import Line, clip, columns, is_narrow, wrap
from opshell.render.op import schema_line
from opshell.render.sources import entry_origin, is_own, registration_json, shadow_line, source_json, source_line

# An ordinary call passes these, so they are shown even when nothing serves them.
_ALWAYS_SHOWN = ("AutogradCPU", "CPU")
# These get a row of their own if anything serves them.
_WELL_KNOWN = (*_ALWAYS_SHOWN, "Meta")
# And these stand for their likes before any other key does.
_NEXT_BEST_KNOWN = ("AutocastCPU", "AutogradCUDA", "CUDA")

HEADING: list[Line] = [[("key", "dim")], [("registered to", "dim")], [("kernel", "dim")]]


def key_groups(view: TableView) -> list[list[TableEntry]]:
    """The rows of a view, highest priority first. In the compact form, a row stands for keys that are served alike."""
    entries = view.table.entries.values()
    if view.keys or view.all:
        return [[entry] for entry in entries if not view.keys or entry.key in view.keys]
    named = (*_WELL_KNOWN, *view.backend_keys)
    shown = [
        _trimmed(entry) for entry in entries if entry.key in (*_ALWAYS_SHOWN, *view.backend_keys) or _matters(entry)
    ]
    groups = {entry.key: [entry] for entry in shown if entry.key in named}
    # The CPU's keys are the ones to stand for their likes.
    leaders = {_likeness(group[0]): group for group in sorted(groups.values(), key=lambda g: g[0].key in _ALWAYS_SHOWN)}
    for entry in sorted(shown, key=lambda entry: entry.key not in _NEXT_BEST_KNOWN):
        if entry.key not in named:
            group = leaders.setdefault(_likeness(entry), [])
            group.append(entry)
            groups.setdefault(group[0].key, group)
    return [groups[key] for key in view.table.entries if key in groups]


def _matters(entry: TableEntry) -> bool:
    return entry.served_from not in (None, "fallback") or is_own(entry.source)


def _trimmed(entry: TableEntry) -> TableEntry:
    """Nearly every kernel shadows one of the dispatcher's own fallbacks, which is no news."""
    return entry._replace(shadowed=tuple(other for other in entry.shadowed if other.op or is_own(other.source)))


def _likeness(entry: TableEntry) -> tuple[object, ...]:
    if entry.key.startswith("Autocast") and entry.served_from == entry.key and not is_own(entry.source):
        return "each device's own cast", entry.fallthrough
    # A composite kernel serves both autograd keys and backends, and those are two layers of the stack.
    shadowed = [(other.key, other.source[:3]) for other in entry.shadowed]
    source = entry.source and entry.source[:3]
    return entry.key.startswith("Autograd"), entry.served_from, entry.fallthrough, source, *shadowed


def group_rows(group: Sequence[TableEntry], short: bool) -> Iterator[list[Line]]:
    """Cells for key, origin and kernel. Further rows hold what it shadows."""
    entry = group[0]
    name = [(entry.key, "key"), (f" and {len(group) - 1} more" if len(group) > 1 else "", "dim")]
    yield [name, entry_origin(entry, short), source_line(entry.source, entry.fallthrough, short)]
    for shadowed in entry.shadowed:
        yield [[], shadow_line(shadowed, short)]


@drawing(TableView)
def draw_view(view: TableView, width: int | None) -> Iterator[Line]:
    yield from wrap(schema_line(view.table.schema), width, 4)
    groups = key_groups(view)
    rows = [row for group in groups for row in group_rows(group, is_narrow(width))]
    yield from (clip(line, width) for line in columns([HEADING, *rows], indent=2))
    if not view.keys and not view.all:
        shown = {entry.key for group in groups for entry in group}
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
