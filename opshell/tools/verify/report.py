"""What `verify` returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from opshell.core.errors import Place
from opshell.core.records import Location

NOTHING_COMPARED = "nothing-compared"


class Divergence(NamedTuple):
    """One faulty op, with the first of its calls that differed. With an empty `op`, it is about the whole run."""

    op: str
    key: str  # of the kernel that is to blame
    code: str
    severity: Literal["error", "warning"]
    message: str
    hint: str = ""
    location: Location = Location()
    kernel: Place | None = None  # where the kernel was written
    calls: int = 0  # how many differed
    compared: int = 0
    arguments: str = ""  # of the first call that differed
    elements: int = 0  # how many differed, in all those calls
    worst: str = ""  # the worst call, where that is not the first


class VerifyReport(NamedTuple):
    subject: str  # the call or the program
    compared: int  # calls
    ops: Mapping[str, int]  # the compared calls of each op
    skipped: Mapping[str, str]  # by op, why some or all of its calls were not compared
    problems: tuple[Divergence, ...]  # the earliest first
    notes: tuple[str, ...] = ()
    is_partial: bool = False  # some calls were not seen, or the run ended early. The notes say which
    has_verdict: bool = True  # a command that fails gives its verdict as its error instead

    @property
    def ok(self) -> bool:
        return not any(problem.severity == "error" for problem in self.problems)
