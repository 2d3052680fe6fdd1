"""The argument parser of every subcommand."""

from __future__ import annotations

import argparse
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from opshell.cli.options import OPTIONS
from opshell.core.errors import UsageError

if TYPE_CHECKING:
    from opshell.shell.commands.declarations import Command

_LEADING_OPTIONS = ("--torch", "--load", "--native-functions")
_ABOUT_PROGRAM = "PROGRAM is FILE.py, a package's folder or -m MODULE, and all that follows it is the program's."


class Parser(argparse.ArgumentParser):
    """Reports a wrong call as opshell reports any other error."""

    def __init__(self, subcommand: str, description: str = "", **settings: Any) -> None:
        super().__init__(prog=f"opshell {subcommand}", description=description, allow_abbrev=False, **settings)

    def add_flags(self, command: Command, *, without: Collection[str] = (), repeated: Collection[str] = ()) -> None:
        """Take the flags that a command has at the prompt. Those in `repeated` give lists."""
        for flag in command.flags:
            if flag.name in without:
                continue
            if flag.value is None:
                self.add_argument(flag.name, action="store_true", help=flag.about)
                continue
            many: dict[str, Any] = {"action": "append", "default": []} if flag.name in repeated else {}
            kind = _positive_number if flag.value.kind == "number" else str
            self.add_argument(flag.name, metavar=flag.value.name, type=kind, help=flag.about, **many)

    def parse_with_program(self, argv: Sequence[str], *, required: bool = False) -> argparse.Namespace:
        """Parse a command line that ends in PROGRAM. `program` is a `Program` or None, made of `program_words`."""
        from opshell.cli.program import Program

        words, arguments = self.split_off_program(argv, "PROGRAM" if required else "[PROGRAM]")
        if required and not words:
            self.error(f"{self.prog} needs PROGRAM")
        arguments.program = Program(words) if words else None
        arguments.program_words = words
        return arguments

    def split_off_program(self, argv: Sequence[str], shown_as: str = "PROGRAM") -> tuple[list[str], argparse.Namespace]:
        """The words from PROGRAM on, and the arguments before them. Flags may follow the other positional ones."""
        options = self._option_string_actions
        positionals = sum(not action.option_strings for action in self._actions)
        start = 0
        while start < len(argv) and argv[start] != "--" and not argv[start].startswith("-m"):
            word = argv[start]
            if not word.startswith("-"):
                if not positionals:
                    break
                positionals -= 1
            start += 2 if word in options and options[word].nargs != 0 else 1
        self.usage = self.usage or f"{self.format_usage().removeprefix('usage: ').rstrip()} {shown_as}"
        self.epilog = f"{_ABOUT_PROGRAM} {self.epilog or ''}"
        return list(argv[start:]), self.parse_args(argv[:start])

    def error(self, message: str) -> NoReturn:
        words = {word.partition("=")[0].replace("_", "-") for word in message.split()}
        if late := next((name for name in _LEADING_OPTIONS if name in words), None):
            example = self.prog.replace(" ", f" {late} {OPTIONS[late][0]} ", 1)
            raise UsageError(f"{late} stands before the subcommand", hint=" ".join(f"write {example} …".split()))
        raise UsageError(message, hint=" ".join(self.format_usage().split()))


def _positive_number(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
