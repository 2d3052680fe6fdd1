"""`pytest --opshell-check=GLOB`. pytest imports this in every run, so all else waits until the option is given."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opshell")
    group.addoption(
        "--opshell-check",
        action="append",
        metavar="GLOB",
        help="record the suite's calls of the PyTorch ops that match, and check each op on them; may be repeated",
    )


def pytest_configure(config: pytest.Config) -> None:
    if globs := config.getoption("opshell_check"):
        from opshell.integrations.pytest_check import SuiteCheck

        config.pluginmanager.register(SuiteCheck(config, globs), "opshell-check")
