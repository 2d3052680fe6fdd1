"""The statistics of a trace's results as columns, so that a million of them are stored and searched at once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from opshell.core.records import Stats

if TYPE_CHECKING:
    from opshell.core.hop_table import Column

# A missing minimum, maximum or mean is NaN, and a result without values has an empty hash.
STATS_COLUMNS = {"row": "<i4", "min": "<f8", "max": "<f8", "mean": "<f8", "nan": "<i8", "inf": "<i8", "hash": "S"}
_UNREAD = Stats(None, None, None, 0, 0, "")


class StatsTable(Mapping[int, tuple[Stats | None, ...]]):
    """By a hop's row. The columns have one entry for each result, in the order of the rows."""

    def __init__(self, columns: dict[str, Column]) -> None:
        self.columns = columns

    @classmethod
    def of(cls, stats: Mapping[int, tuple[Stats | None, ...]]) -> StatsTable:
        import numpy as np

        if isinstance(stats, StatsTable):
            return stats
        entries = [(row, *(result or _UNREAD)) for row in sorted(stats) for result in stats[row]]
        kinds = enumerate(STATS_COLUMNS.items())
        return cls({name: np.array([entry[at] for entry in entries], kind) for at, (name, kind) in kinds})

    def rows_with(self, kind: str) -> Column:
        """The rows of the hops with a `nan`, or an `inf`, in a result. A row stands once for each such result."""
        rows: Column = self.columns["row"][self.columns[kind] > 0]
        return rows

    def moved(self, new_rows: Column) -> StatsTable:
        """`new_rows` has each row's new number, or -1 if it is dropped."""
        rows = new_rows[self.columns["row"]]
        order = rows.argsort(kind="stable")[(rows < 0).sum() :]
        return StatsTable({name: column[order] for name, column in (self.columns | {"row": rows}).items()})

    def __getitem__(self, row: int) -> tuple[Stats | None, ...]:
        rows = self.columns["row"]
        first, last = rows.searchsorted(rows.dtype.type(row)), rows.searchsorted(rows.dtype.type(row), "right")
        if first == last:
            raise KeyError(row)
        return tuple([self._entry(index) for index in range(first, last)])

    def _entry(self, index: int) -> Stats | None:
        fields: list[Any] = [self.columns[name].item(index) for name in Stats._fields]
        low, high, mean = (None if math.isnan(number) else number for number in fields[:3])
        return Stats(low, high, mean, fields[3], fields[4], fields[5].decode(errors="replace")) if fields[5] else None

    @cached_property
    def _rows(self) -> list[int]:
        return list(dict.fromkeys(self.columns["row"].tolist()))

    def __iter__(self) -> Iterator[int]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __bool__(self) -> bool:
        return len(self.columns["row"]) > 0
