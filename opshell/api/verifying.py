"""`opshell.verify`"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal, NamedTuple

from opshell.api.process import process_engine
from opshell.api.results import Result
from opshell.tools.record.target import samples_target
from opshell.tools.verify.report import Divergence, VerifyReport
from opshell.tools.verify.verifier import Verifier


class VerifyProblem(NamedTuple):
    """A faulty op. The module, the phase and the line are those of its first call that differed."""

    op: str | None
    code: str
    severity: Literal["error", "warning"]
    message: str
    module: str | None
    phase: Literal["forward", "backward"]
    file: str | None
    line: int | None
    calls: int  # how many differed


class Verification(Result):
    """What has been compared so far."""

    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier

    @property
    def _record(self) -> VerifyReport:
        return self._verifier.report()

    @property
    def ok(self) -> bool:
        """Whether some calls were compared, and none differed."""
        return self._record.ok

    @property
    def problems(self) -> list[VerifyProblem]:
        """The earliest first."""
        return [_flattened(problem) for problem in self._record.problems]

    @property
    def compared(self) -> int:
        return self._record.compared

    @property
    def skipped(self) -> Mapping[str, str]:
        """By op, why it was not compared."""
        return self._record.skipped

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Keep the calls that differed as a samples file."""
        self._verifier.save(samples_target(path, force=force))


@contextmanager
def verify() -> Iterator[Verification]:
    """Compare each kernel call in the block with its reference, on a copy of the same inputs."""
    with process_engine() as engine, Verifier(engine).watching() as verifier:
        yield Verification(verifier)


def _flattened(problem: Divergence) -> VerifyProblem:
    module, phase, place = problem.location
    file, line = place[:2] if place else (None, None)
    about = problem.op or None, problem.code, problem.severity, problem.message
    return VerifyProblem(*about, module, phase, file, line, problem.calls)
