"""What `check` reports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from opshell.core.records import Problem
from opshell.core.wording import count

Aspect = Literal["schema", "values", "memory", "gradient", "fake", "compile", "autocast", "vmap"]
ASPECTS: tuple[Aspect, ...] = ("schema", "values", "memory", "gradient", "fake", "compile", "autocast", "vmap")
Status = Literal["passed", "failed", "skipped"]


class OpReport(NamedTuple):
    op: str
    devices: Sequence[str]  # where a kernel accepted a call
    calls: int  # the different ones that a kernel accepted
    aspects: Mapping[Aspect, Status]
    skipped: Mapping[Aspect, str]  # why
    compared: Sequence[tuple[str, str]] = ()  # each kernel whose results were compared, and its reference
    notes: Sequence[str] = ()  # what else was left out
    details: Sequence[object] = ()


class CheckReport(NamedTuple):
    subject: str
    problems: Sequence[Problem]
    ops: Sequence[OpReport]
    strict: bool = False  # warnings fail too
    ignored: int = 0  # how many problems were left out on request
    notes: Sequence[str] = ()
    has_verdict: bool = True  # a command that fails gives its verdict as its error instead

    @property
    def failure(self) -> str:
        errors = sum(problem.severity == "error" for problem in self.problems)
        numbers = {"error": errors, "warning": len(self.problems) - errors}
        counts = " and ".join(count(number, noun) for noun, number in numbers.items() if number)
        return f"{self.subject} failed the check, with {counts}"

    @property
    def ok(self) -> bool:
        return not any(self.strict or problem.severity == "error" for problem in self.problems)
