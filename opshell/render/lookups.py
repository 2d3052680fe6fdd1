"""What `find`, `show`, `keys` and `plugins` answer."""

from __future__ import annotations

from collections.abc import Iterator

from opshell.core.op_names import op_name
from opshell.core.wording import count
from opshell.render import drawing, json_form
from opshell.render.lines import Line, clip, columns, is_narrow, wrap
from opshell.render.op import description_rows, schema_line
from opshell.render.sources import registration_json, source_json
from opshell.render.why import key_list
from opshell.tools.results import Found, KeyList, OpSheet, PluginList, Shown

_MOST_ON_A_TERMINAL = 200


@drawing(Found)
def draw_found(found: Found, width: int | None) -> Iterator[Line]:
    shown = found.ops[:_MOST_ON_A_TERMINAL] if width else found.ops
    for op in shown:
        (name, _), (signature, _) = schema_line(op.schema)
        yield clip([(name, "user" if op.own else "op"), (signature, "dim")], width)
    if len(shown) < len(found.ops):
        yield [(f"and {len(found.ops) - len(shown):,} more: narrow the pattern", "dim")]
    elif not shown:
        yield [(f"no op matches {found.pattern}", "dim")]
    elif width and len(shown) > 9:
        yield [(count(len(shown), "op"), "dim")]


@json_form(Found)
def found_json(found: Found) -> object:
    return {"pattern": found.pattern, "ops": [op._asdict() for op in found.ops]}


@drawing(Shown)
def draw_shown(shown: Shown, width: int | None) -> Iterator[Line]:
    for number, sheet in enumerate(shown.sheets):
        if number:
            yield []
        yield from wrap(schema_line(sheet.description.schema), width, 4)
        yield from columns(sheet_rows(sheet, is_narrow(width)), (), width, 2)


def sheet_rows(sheet: OpSheet, short: bool) -> Iterator[list[Line]]:
    yield from description_rows(sheet.description, short)
    if sheet.pytorch_keys:
        yield [[("in PyTorch", "dim")], key_list(sheet.pytorch_keys)]
    for title, ops in (("group", sheet.group), ("overloads", sheet.overloads)):
        if ops:
            yield [[(title, "dim")], [(", ".join(op_name(op).unqualified for op in ops), "")]]


@json_form(Shown)
def shown_json(shown: Shown) -> object:
    return {"ops": [_sheet_json(sheet) for sheet in shown.sheets]}


def _sheet_json(sheet: OpSheet) -> object:
    description = sheet.description
    return {
        "op": description.op,
        "schema": description.schema,
        "source": source_json(description.source),
        "tags": description.tags,
        "kernels": [registration_json(registration) for registration in description.registrations],
        "pytorch_keys": sheet.pytorch_keys,
        "group": sheet.group,
        "overloads": sheet.overloads,
    }


@drawing(KeyList)
def draw_keys(keys: KeyList, width: int | None) -> Iterator[Line]:
    yield from wrap([(keys.title, "title")], width, 2)
    rows: list[list[Line]] = []
    for row in keys.rows:
        state: Line = [(row.state, "good" if row.state == "included" else "mark")] if row.state else []
        rows.append([[(row.key, "key")], state, [(row.about, "dim")]])
    yield from columns(rows, (), width, 2)
    for note in keys.notes:
        yield from wrap([(note, "dim")], width, 2)


@json_form(KeyList)
def keys_json(keys: KeyList) -> object:
    return {
        "keys": [row.key for row in keys.rows],
        "included": [row.key for row in keys.rows if row.state == "included"],
        "excluded": [row.key for row in keys.rows if row.state == "excluded"],
    }


@drawing(PluginList)
def draw_plugins(listing: PluginList, width: int | None) -> Iterator[Line]:
    if not listing.plugins:
        yield [("no plugins are installed", "dim")]
    rows = [
        [
            [(row.name, "title")],
            [("loaded" * row.loaded, "good")],
            [(row.description or row.target, ""), (f"  {row.package}", "dim")],
        ]
        for row in listing.plugins
    ]
    yield from columns(rows, (), width)


@json_form(PluginList)
def plugins_json(listing: PluginList) -> object:
    return {"plugins": [row._asdict() for row in listing.plugins]}
