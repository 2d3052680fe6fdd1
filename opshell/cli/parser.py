"""The argument parser of every subcommand."""

from __future__ import annotations

import argparse
from typing import Any, NoReturn

from opshell.errors import UsageError


class Parser(argparse.ArgumentParser):
    """Reports a wrong call as opshell reports any other error."""

    def __init__(self, subcommand: str, description: str = "", **settings: Any) -> None:
        super().__init__(prog=f"opshell {subcommand}", description=description, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(message, hint=" ".join(self.format_usage().split()))
