"""The table of `check --opinfo`: a row for each op, and a column for each dtype."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from opshell.core.op_names import op_name
from opshell.render.lines import Line, columns, wrap
from opshell.tools.check.opinfo_table import DTYPES, Cell, OpInfoRow
from opshell.tools.check.report import OpReport

_LEGEND = (
    "A number is how many OpInfo samples passed. ✗3 means that 3 failed, 5/8 that the kernel refused 3 of 8, and - "
    "that there is no sample. `errors` counts the invalid calls that raised an error, as they must."
)


def opinfo_lines(ops: Sequence[OpReport], width: int | None) -> Iterator[Line]:
    found = [(report.op, row) for report in ops if (row := _row_of(report))]
    if not found:
        return
    dtypes = [dtype for dtype in DTYPES if any(dtype in row.cells for _, row in found)]
    rows = [[[(heading, "dim")] for heading in ("OpInfo", *(DTYPES[dtype] for dtype in dtypes), "errors")]]
    for op, row in found:
        errors = _share(row.raised, row.invalid) if row.invalid else [("-", "dim")]
        rows.append([[(op_name(op).unqualified, "op")], *(_cell(row.cells.get(dtype)) for dtype in dtypes), errors])
    yield []
    yield from columns(rows, right=set(range(1, len(dtypes) + 2)))
    yield from wrap([(_LEGEND, "dim")], width)


def opinfo_json(report: OpReport) -> dict[str, Any]:
    """The fields that `--opinfo` adds to an op's JSON."""
    if (row := _row_of(report)) is None:
        return {}
    dtypes = {dtype: cell._asdict() for dtype, cell in row.cells.items()}
    return {"opinfo": {"dtypes": dtypes, "invalid": row.invalid, "raised": row.raised}}


def _row_of(report: OpReport) -> OpInfoRow | None:
    return next((detail for detail in report.details if isinstance(detail, OpInfoRow)), None)


def _cell(cell: Cell | None) -> Line:
    if cell is None:
        return [("-", "dim")]
    return [(f"✗{cell.failed}", "error")] if cell.failed else _share(cell.passed, cell.passed + cell.refused)


def _share(part: int, whole: int) -> Line:
    return [(str(part), "good")] if part == whole else [(f"{part}/{whole}", "warning")]
