"""Saved traces.

A file is one line that names the format and its version, and then one zlib stream, whose checksum shows any damage. The
stream holds a line of JSON with all text, and then the columns of numbers. Nothing in it is code, or needs PyTorch.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from opshell.core.errors import OpshellError, UsageError
from opshell.core.files import write_atomically
from opshell.core.garbage import no_collections
from opshell.core.hop_table import COLUMNS, LISTS, HopTable, table_of
from opshell.core.plain_data import from_data
from opshell.core.records import Location, Site, Trace
from opshell.core.stats_table import STATS_COLUMNS, StatsTable
from opshell.core.views import Selection, TraceView

if TYPE_CHECKING:
    from opshell.core.hop_table import Column

VERSION = 1
MAX_BYTES = 512 * 1024 * 1024  # unpacked; a million hops take about 50 MB, or 110 MB with their values
_MARK = b"opshell trace "


def is_saved_trace(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(_MARK)) == _MARK
    except OSError:
        return False


def is_trace_file(path: str) -> bool:
    """Whether a word on the command line means a saved trace, even a missing or a damaged one."""
    return path.endswith(".trace") or (os.path.isfile(path) and is_saved_trace(path))


def save(view: TraceView, path: str) -> None:
    """It keeps all that was recorded, whichever part the view shows."""
    trace, table = view.trace, table_of(view.trace.hops)
    stats = table.values.columns
    header = {
        "call": view.call,
        "recorded": view.recorded,
        "values": view.values,
        **{name: getattr(trace, name) for name in Trace._fields if name != "hops"},
        **{name: list(getattr(table, name)) for name in LISTS.values()},
        "errors": [(row, *error) for row, error in table.errors.items()],
        "sizes": {"hops": len(table), "stats": len(stats["row"]), "hash": stats["hash"].itemsize},
    }
    columns = [*(getattr(table, name) for name in COLUMNS), *(stats[name] for name in STATS_COLUMNS)]
    content = b"".join([json.dumps(header).encode(), b"\n", *map(_packed, columns)])
    if len(content) > MAX_BYTES:
        raise OpshellError(
            f"cannot write {path}: the trace is larger than the limit of {MAX_BYTES >> 20} MB",
            hint="record less of it, with --op, --module or --depth",
        )
    write_atomically(path, b"%s%d\n%s" % (_MARK, VERSION, zlib.compress(content, 3)))


def load(path: str) -> TraceView:
    try:
        with open(path, "rb") as file:
            first_line, packed = file.readline(64), file.read(MAX_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    version = first_line.removeprefix(_MARK).strip()
    if not first_line.startswith(_MARK) or not version.isdigit():
        raise UsageError(f"cannot read {path}: it is not a saved trace", hint="`trace --save FILE` writes one")
    if int(version) != VERSION:
        cause = f"it has version {int(version)} of the trace format, and this opshell reads version {VERSION}"
        raise UsageError(f"cannot read {path}: {cause}", hint="upgrade opshell")
    stream = zlib.decompressobj()
    try:
        content = stream.decompress(packed, MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UsageError(f"cannot read {path}: it unpacks to more than the limit of {MAX_BYTES >> 20} MB")
        if not stream.eof:
            raise UsageError(f"cannot read {path}: the file is cut short", hint="copy it again, or save it again")
        with no_collections():
            return _view(content)._replace(file=path)
    except (zlib.error, ValueError, TypeError, LookupError, OverflowError, RecursionError):
        raise UsageError(f"cannot read {path}: the file is damaged", hint="copy it again, or save it again") from None


def _packed(column: Column) -> bytes:
    """All first bytes, then all second bytes, and so on: the high ones are much alike, and compress well."""
    return column.view("u1").reshape(-1, column.itemsize).T.tobytes()


def _unpacked(data: Column, kinds: Iterable[tuple[str, int]]) -> Iterator[Column]:
    import numpy as np

    for kind, length in kinds:
        width = np.dtype(kind).itemsize
        yield data[: width * length].reshape(width, length).T.copy().view(kind).reshape(length)
        data = data[width * length :]


def _view(content: bytes) -> TraceView:
    line_end = content.index(b"\n")
    header = json.loads(content[:line_end])
    table = _table(header, memoryview(content)[line_end + 1 :])
    trace = from_data(Trace, header | {"hops": []})._replace(hops=table.hops)
    recorded = from_data(Selection, header["recorded"])
    return TraceView(trace, call=str(header["call"]), values=bool(header["values"]), recorded=recorded)


def _table(header: dict[str, Any], data: memoryview) -> HopTable:
    import numpy as np

    sizes = header["sizes"]
    kinds = [(kind, sizes["hops"]) for kind in COLUMNS.values()]
    kinds += [(kind, sizes["stats"]) for kind in (STATS_COLUMNS | {"hash": f"S{sizes['hash']:d}"}).values()]
    columns = list(_unpacked(np.frombuffer(data, "u1"), kinds))
    stats = StatsTable(dict(zip(STATS_COLUMNS, columns[len(COLUMNS) :], strict=True)))
    table = HopTable(
        **dict(zip(COLUMNS, columns, strict=False)),
        sites=[from_data(Site, site) for site in header["sites"]],
        summaries=[_texts(texts) for texts in header["summaries"]],
        locations=[from_data(Location, location) for location in header["locations"]],
        threads=_texts(header["threads"]),
        errors={int(row): (str(text), bool(raised)) for row, text, raised in header["errors"]},
        stats=stats,
    )
    limits = [(getattr(table, column), len(getattr(table, name))) for column, name in LISTS.items()]
    limits += [(rows, len(table)) for rows in (table.depth, stats.columns["row"], np.array(list(table.errors)))]
    is_tree = (np.diff(table.depth, prepend=-1) <= 1).all()
    if not is_tree or any(((numbers < 0) | (numbers >= limit)).any() for numbers, limit in limits):
        raise ValueError("a number points to nothing")
    return table


def _texts(texts: Iterable[object]) -> tuple[str, ...]:
    return tuple(map(str, texts))
