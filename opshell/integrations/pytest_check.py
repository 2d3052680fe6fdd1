"""Checking ops on the calls that a pytest run makes of them.

Under xdist only the workers import the tests, and with them the ops. So each worker checks its own calls, and the
controller merges their reports.
"""

from __future__ import annotations

from collections.abc import Generator, Hashable, Sequence
from typing import Any

import pytest

from opshell.api.process import process_engine
from opshell.core.errors import OpshellError
from opshell.core.op_names import op_matcher
from opshell.core.plain_data import from_data, to_data
from opshell.core.records import Problem
from opshell.render import plain
from opshell.tools.check.report import ASPECTS, CheckReport, OpReport
from opshell.tools.record.samples import Samples

_SENT = "opshell_check"
_BY_WEIGHT = ("skipped", "passed", "failed")


class SuiteCheck:
    def __init__(self, config: pytest.Config, globs: Sequence[str]) -> None:
        self._config, self._globs = config, tuple(globs)
        self._subject = " and ".join(globs)
        self._samples: Samples | None = None
        self._reports: list[CheckReport] = []
        self._report: CheckReport | None = None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self) -> Generator[None, Any, None]:
        if self._config.pluginmanager.has_plugin("dsession") or self._config.getoption("collectonly"):
            yield
            return
        from opshell.tools.record.recorder import CallRecorder

        with process_engine() as engine, CallRecorder(engine, self._globs, values=True).watching() as recorder:
            yield
        self._samples = recorder.samples()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if (sent := getattr(node, "workeroutput", {}).get(_SENT)) is not None:
            self._reports.append(from_data(CheckReport, sent))
        else:
            self._reports.append(CheckReport("", (), (), notes=["a worker died, and its calls were not checked"]))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            return
        if self._samples is not None:
            self._reports.append(self._checked(self._samples))
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[_SENT] = to_data(_merged(self._reports, self._subject))
        elif self._reports:
            self._report = _with_unmatched(_merged(self._reports, self._subject), self._globs)
            if not self._report.ok:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._report is not None:
            terminalreporter.section("opshell check", red=not self._report.ok)
            terminalreporter.write_line(plain(self._report))

    def _checked(self, samples: Samples) -> CheckReport:
        from opshell.tools.check.request import Request
        from opshell.tools.check.tool import check

        with process_engine() as engine:
            called, known = dict.fromkeys(call.op for call in samples.calls), engine.op_names()
            hint = "define it as a module is imported, not in a test or a fixture"
            gone = [
                Problem("unchecked", "warning", f"{op} was gone when the tests ended", hint, op)
                for op in called
                if op not in known
            ]
            if not (ops := [op for op in called if op in known]):
                return CheckReport(self._subject, gone, (), notes=samples.notes)
            try:
                report = check(engine, Request(ops, samples.calls, subject=self._subject), also=gone)
            except OpshellError as error:
                return CheckReport(self._subject, [Problem("unchecked", "error", error.message, error.hint)], ())
        return report._replace(notes=[*samples.notes, *report.notes])


def _with_unmatched(report: CheckReport, globs: Sequence[str]) -> CheckReport:
    """A run must not pass if a glob was misspelled, even if the other globs matched."""
    unmatched = [glob for glob in globs if not any(op_matcher(glob)(each.op) for each in report.ops)]
    if not unmatched or not report.ok:
        return report
    message = f"the tests left no call to check of an op that matches {' or '.join(unmatched)}"
    return report._replace(problems=[Problem("unchecked", "error", message), *report.problems])


def _merged(reports: Sequence[CheckReport], subject: str) -> CheckReport:
    """A fault that several workers found counts once."""
    problems: list[Problem] = []
    ops: dict[str, OpReport] = {}
    for report in reports:
        earlier = set(map(_identity, problems))
        problems += [each for each in report.problems if _identity(each) not in earlier]
        for op in report.ops:
            ops[op.op] = _both(ops[op.op], op) if op.op in ops else op._replace(details=())
    problems.sort(key=lambda each: each.severity != "error")
    notes = list(dict.fromkeys(note for report in reports for note in report.notes))
    strict, ignored = any(each.strict for each in reports), max((each.ignored for each in reports), default=0)
    return CheckReport(subject, problems, [ops[op] for op in sorted(ops)], strict, ignored, notes)


def _identity(problem: Problem) -> Hashable:
    return problem.op, problem.code, problem.severity, problem.place


def _both(first: OpReport, second: OpReport) -> OpReport:
    aspects = {each: max(first.aspects[each], second.aspects[each], key=_BY_WEIGHT.index) for each in ASPECTS}
    return first._replace(
        devices=list(dict.fromkeys([*first.devices, *second.devices])),
        calls=first.calls + second.calls,
        aspects=aspects,
        skipped={aspect: why for aspect, why in first.skipped.items() if aspects[aspect] == "skipped"},
        compared=list(dict.fromkeys([*first.compared, *second.compared])),
        notes=list(dict.fromkeys([*first.notes, *second.notes])),
    )
