"""Merging the reports of pytest-xdist's workers, and the verdict on them."""

from opshell.core.records import Problem
from opshell.integrations.pytest_check import _merged, _with_unmatched
from opshell.tools.check.report import CheckReport, OpReport


def merged(*severities):
    reports = [CheckReport("", [Problem("wrong-result", each, "differs", op="my::f")], ()) for each in severities]
    return [problem.severity for problem in _merged(reports, "my::*").problems]


def test_a_fault_that_two_workers_found_counts_once():
    assert merged("error", "error") == ["error"]


def test_one_workers_warning_does_not_hide_anothers_error():
    assert merged("warning", "error") == ["error", "warning"]


def test_each_glob_must_match_an_op_that_was_checked():
    report = CheckReport("", [], [OpReport("my::f", ["cpu"], 9, {}, {})])
    assert _with_unmatched(report, ["my::*", "f"]).ok
    (problem,) = _with_unmatched(report, ["my::*", "typo::*"]).problems
    assert problem.severity == "error" and problem.message.endswith("matches typo::*")
