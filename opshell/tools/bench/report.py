"""What `bench` returns when it has a reference or samples."""

from __future__ import annotations

from typing import NamedTuple

from opshell.tools.results import Bench, Timing


class Against(NamedTuple):
    """A reference's time on the same arguments."""

    timing: Timing  # its label is the reference's name
    max_error: float  # the largest difference of any element; infinite if shapes differ, or one side alone has a NaN


class ComparedBench(NamedTuple):
    bench: Bench
    against: Against


class Row(NamedTuple):
    op: str
    arguments: tuple[str, ...]
    calls: int  # in the recorded program
    timing: Timing
    against: Against | None = None


class SampledBench(NamedTuple):
    subject: str
    device: str
    rows: tuple[Row, ...]  # the one that takes most time in all comes first; there is at least one
    notes: tuple[str, ...] = ()

    @property
    def calls(self) -> int:
        return sum(row.calls for row in self.rows)

    @property
    def total_ns(self) -> float:
        return sum(row.timing.median_ns * row.calls for row in self.rows)

    @property
    def against_total_ns(self) -> float | None:
        """None unless the reference took every row."""
        times = [row.against.timing.median_ns * row.calls for row in self.rows if row.against]
        return sum(times) if len(times) == len(self.rows) else None

    @property
    def max_error(self) -> float | None:
        return max((row.against.max_error for row in self.rows if row.against), default=None)
