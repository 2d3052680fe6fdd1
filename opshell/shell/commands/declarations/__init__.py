"""What a command takes. The modules of this package declare the commands, by topic, and import none of their code."""

from __future__ import annotations

from typing import Literal, NamedTuple

# `python` and `schema` take the rest of the statement; every other kind is one word.
Kind = Literal[
    "op",
    "key",
    "keys",
    "backend",
    "python",
    "schema",
    "path",
    "loadable",
    "loaded",
    "topic",
    "pattern",
    "name",
    "number",
]


class Parameter(NamedTuple):
    name: str
    kind: Kind
    optional: bool = False
    repeated: bool = False

    def __str__(self) -> str:
        text = self.name + ("…" if self.repeated else "[,KEY…]" if self.kind == "keys" else "")
        return f"[{text}]" if self.optional else text


class Flag(NamedTuple):
    name: str
    about: str
    value: Parameter | None = None  # each use of a flag adds its value, so `words` gives all and `word` the last

    def __str__(self) -> str:
        return f"{self.name} {self.value}" if self.value else self.name


class Command(NamedTuple):
    """Its code is `run` in the module `opshell.shell.commands.NAME`, which is imported when it first runs.

    The module of a command that is named like a Python keyword ends in `_`.
    """

    name: str
    summary: str
    parameters: tuple[Parameter, ...] = ()
    flags: tuple[Flag, ...] = ()
    details: str = ""
    example: str = ""
    takes_block: bool = False  # in place of its `python` parameter
    replayed: bool = True  # `save` keeps it; otherwise as a comment
    yields: bool = False  # it is newer than the first release, so a variable of its name keeps the statement Python

    @property
    def watches_call(self) -> bool:
        return any(parameter.name == "CALL" for parameter in self.parameters)

    @property
    def usage(self) -> str:
        return " ".join([self.name, *(f"[{flag}]" for flag in self.flags), *map(str, self.parameters)])


OP = Parameter("OP", "op")
CALL = Parameter("CALL", "python")
OPTIONAL_CALL = Parameter("CALL", "python", optional=True)
CALLABLE = Parameter("CALLABLE", "python")
FILE = Parameter("FILE", "path")
JSON = Flag("--json", "print one line of JSON")
FORCE = Flag("--force", "replace a file that opshell did not write")
