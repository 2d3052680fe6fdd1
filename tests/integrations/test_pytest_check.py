"""Merging the reports of pytest-xdist's workers."""

from opshell.core.records import Problem
from opshell.integrations.pytest_check import _merged
from opshell.tools.check.report import CheckReport


def merged(*severities):
    reports = [CheckReport("", [Problem("wrong-result", each, "differs", op="my::f")], ()) for each in severities]
    return [problem.severity for problem in _merged(reports, "my::*").problems]


def test_a_fault_that_two_workers_found_counts_once():
    assert merged("error", "error") == ["error"]


def test_one_workers_warning_does_not_hide_anothers_error():
    assert merged("warning", "error") == ["error", "warning"]
