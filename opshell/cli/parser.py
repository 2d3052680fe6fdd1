"""The argument parser of every subcommand."""

from __future__ import annotations

import argparse
from typing import Any, NoReturn

from opshell.cli.options import OPTIONS
from opshell.core.errors import UsageError

_LEADING_OPTIONS = ("--torch", "--load", "--native-functions")


class Parser(argparse.ArgumentParser):
    """Reports a wrong call as opshell reports any other error."""

    def __init__(self, subcommand: str, description: str = "", **settings: Any) -> None:
        super().__init__(prog=f"opshell {subcommand}", description=description, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        words = {word.partition("=")[0].replace("_", "-") for word in message.split()}
        if late := next((name for name in _LEADING_OPTIONS if name in words), None):
            example = self.prog.replace(" ", f" {late} {OPTIONS[late][0]} ", 1)
            raise UsageError(f"{late} stands before the subcommand", hint=" ".join(f"write {example} …".split()))
        raise UsageError(message, hint=" ".join(self.format_usage().split()))
