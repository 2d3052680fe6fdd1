"""Parsing a command's text into the flags and parameters that its declaration lists."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar

from opshell.core.errors import CommandError, OpshellError, Place
from opshell.core.suggest import did_you_mean, nearest
from opshell.shell.commands.declarations import Command, Flag, Kind, Parameter
from opshell.shell.commands.registry import COMMANDS
from opshell.shell.workspace.snippets import Snippet

_SPACE = re.compile(r"(?:\s|\\\n)*")
_WORD = re.compile(r"""(?:"[^"\n]*"|'[^'\n]*'|\S)+""")
_KEYS = re.compile(r"[^\s,]+(?:\s*,\s*[^\s,]+)*,?")
_FLAG = re.compile(r"--[A-Za-z][\w-]*")
_LAST_FLAG = re.compile(r"""\s(--[a-z]+)(?:[ =](?:"[^"]*"|'[^']*'|[^\s"')]+))?\s*$""")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")

_IPYTHON_MAGICS = {
    **dict.fromkeys(("timeit", "time"), "`bench CALL` times a call"),
    "prun": "`trace --summary CALL` adds up the time of each op",
    "run": "`load FILE` runs a file in this session",
    "autoreload": "`reload` runs the files that were edited again",
    "pdb": "`debug` opens the debugger after an error, and `break OP` stops at an op",
}

_Found = TypeVar("_Found")


class Word(NamedTuple):
    text: str
    place: Place


class Invocation(NamedTuple):
    command: Command
    place: Place
    arguments: dict[str, list[Word]]  # by the name of a parameter or a flag
    code: Snippet | None = None

    def has(self, name: str) -> bool:
        return name in self.arguments

    def word(self, name: str) -> str:
        return self.arguments[name][-1].text if self.has(name) else ""

    def words(self, name: str) -> tuple[str, ...]:
        return tuple(word.text for word in self.arguments.get(name, ()))

    def number(self, name: str) -> int | None:
        return int(self.word(name)) if self.has(name) else None

    def look_up(self, name: str, find: Callable[[str], _Found]) -> list[_Found]:
        """What each word of a parameter names. An error points at its word."""
        found = []
        for word in self.arguments.get(name, ()):
            try:
                found.append(find(word.text))
            except OpshellError as error:
                error.place = error.place or word.place
                raise
        return found

    @property
    def required_code(self) -> Snippet:
        """The code of a command whose CALL, CALLABLE or SCHEMA is not optional."""
        assert self.code is not None
        return self.code


def instead_of(word: str) -> str:
    """What to type in place of one of IPython's magics, or of a shell command."""
    import shutil

    if word in _IPYTHON_MAGICS:
        return _IPYTHON_MAGICS[word]
    is_usual = word in ("ls", "pwd", "cat", "make", "ninja", "cmake", "git", "pip", "python", "mkdir", "rm", "clear")
    return f"a shell command starts with an exclamation mark: !{word}" if is_usual and shutil.which(word) else ""


def find_command(name: str) -> Command:
    if name not in COMMANDS:
        hint = instead_of(name) or did_you_mean(nearest(name, COMMANDS)) or "`help` lists the commands"
        raise CommandError(f"there is no command {name}", hint=hint)
    return COMMANDS[name]


def parse_invocation(command: Command, header: str, block: Snippet | None, place: Place) -> Invocation:
    """`header` is the command's text, without the colon that opens a block."""
    reader = _Reader(command, header, place)
    code = None
    reader.read_flags()
    for parameter in command.parameters:
        if parameter.kind in ("python", "schema"):
            code = reader.read_code(parameter, block)
        else:
            reader.read_parameter(parameter)
    if not reader.at_end():
        extra = reader.read_word()
        error = reader.error(f"{command.name} did not expect {extra.text}", extra.place)
        if command.parameters and command.parameters[-1].kind in ("path", "loadable", "loaded"):
            error.hint += "; put a name that has spaces in quotes"
        raise error
    return Invocation(command, place, reader.arguments, code)


class _Reader:
    def __init__(self, command: Command, text: str, place: Place) -> None:
        self.command = command
        self.text = text
        self.place = place
        self.position = text.index(command.name) + len(command.name)
        self.arguments: dict[str, list[Word]] = {}

    def at_end(self) -> bool:
        space = _SPACE.match(self.text, self.position)
        self.position = space.end() if space else self.position
        return self.text[self.position : self.position + 1] in ("", "#")

    def here(self, width: int = 1) -> Place:
        row = self.text.count("\n", 0, self.position)
        column = self.position - self.text.rfind("\n", 0, self.position)
        line = self.text.split("\n")[row] if row else self.place.text
        return Place(self.place.file, self.place.line + row, column, line, width)

    def error(self, message: str, place: Place | None = None) -> CommandError:
        return CommandError(message, hint=f"usage: {self.command.usage}", place=place or self.here())

    def read_word(self, pattern: re.Pattern[str] = _WORD) -> Word:
        match = pattern.match(self.text, self.position)
        if match is None:
            raise self.error(f"{self.command.name} did not expect {self.text[self.position]}")
        word = Word(_QUOTED.sub(lambda quoted: quoted[0][1:-1], match[0]), self.here(len(match[0])))
        self.position = match.end()
        return word

    def read_flags(self) -> None:
        while not self.at_end() and _FLAG.match(self.text, self.position):
            word = self.read_word(_FLAG)
            flag = self._find_flag(word)
            if flag.value is None:
                self.arguments[flag.name] = [word]
                continue
            self.position += self.text.startswith("=", self.position)
            if self.at_end():
                raise self.error(f"{flag.name} needs {flag.value.name}")
            self.arguments.setdefault(flag.name, []).append(self._checked(self.read_word(), flag.value))

    def read_parameter(self, parameter: Parameter) -> None:
        words: list[Word] = []
        while not self.at_end() and (parameter.repeated or not words):
            self._refuse_late_flag()
            if parameter.kind == "keys":
                words += _each_key(self.read_word(_KEYS))
            else:
                words.append(self._checked(self.read_word(), parameter))
        if words:
            self.arguments[parameter.name] = words
        elif not parameter.optional:
            raise self.error(f"{self.command.name} needs {parameter.name}")
        if parameter is self.command.parameters[-1] and not self.at_end():
            self._refuse_late_flag()

    def read_code(self, parameter: Parameter, block: Snippet | None) -> Snippet | None:
        if self.at_end():
            if block is None and not parameter.optional:
                raise self.error(f"{self.command.name} needs {parameter.name}")
            return block
        if block is not None:
            raise self.error(f"{self.command.name} takes {parameter.name} or a block, not both")
        self._refuse_late_flag()
        code = Snippet(self.text[self.position :], self.here())
        # Python would read `f(x) --json` as a subtraction.
        last = _LAST_FLAG.search(self.text, self.position)
        if last and any(flag.name == last[1] for flag in self.command.flags) and "#" not in code.text:
            self.position = last.start(1)
            self._refuse_late_flag()
        self.position = len(self.text)
        return code

    def _refuse_late_flag(self) -> None:
        if _FLAG.match(self.text, self.position):
            word = self.read_word(_FLAG)
            self._find_flag(word)
            raise self.error(f"{word.text} must come straight after {self.command.name}", word.place)

    def _find_flag(self, word: Word) -> Flag:
        flags = {flag.name: flag for flag in self.command.flags}
        if word.text not in flags:
            hint = did_you_mean(nearest(word.text, flags, 1)) or f"usage: {self.command.usage}"
            raise CommandError(f"{self.command.name} has no flag {word.text}", hint=hint, place=word.place)
        return flags[word.text]

    def _checked(self, word: Word, parameter: Parameter) -> Word:
        if parameter.kind == "number" and not re.fullmatch(r"0*[1-9][0-9]{0,17}", word.text):
            raise self.error(f"{parameter.name} must be a whole number from 1, not {word.text}", word.place)
        return word


def _each_key(word: Word) -> list[Word]:
    return [
        Word(key[0], word.place._replace(column=word.place.column + key.start(), width=len(key[0])))
        for key in re.finditer(r"[^\s,]+", word.text)
    ]


class Expected(NamedTuple):
    """What stands at the end of a command that is being typed."""

    command: Command | None
    kind: Kind | Literal["flag"] | None
    prefix: str  # as much of it as is typed
    words: tuple[str, ...] = ()  # the parameters before it


def expected_at(text: str) -> Expected:
    pieces = list(_WORD.finditer(text))
    command = COMMANDS.get(pieces[0][0].removeprefix("%")) if pieces else None
    if command is None or pieces[0].end() == len(text):
        return Expected(command, None, "")
    flags = {flag.name: flag for flag in command.flags}
    parameters = list(command.parameters)
    words: list[str] = []
    flag_value: Parameter | None = None
    prefix = ""
    for piece in pieces[1:]:
        is_flag = not words and piece[0].startswith("--")
        if not flag_value and not is_flag and parameters and parameters[0].kind in ("python", "schema"):
            return Expected(command, parameters[0].kind, text[piece.start() :], tuple(words))
        if piece.end() == len(text):
            prefix = piece[0]
        elif flag_value:
            flag_value = None
        elif is_flag:
            flag_value = flags[piece[0]].value if piece[0] in flags else None
        else:
            words.append(piece[0])
            if parameters and not parameters[0].repeated and not piece[0].endswith(","):
                del parameters[0]
    if not flag_value and not words and prefix.startswith("-"):
        return Expected(command, "flag", prefix)
    parameter = flag_value or (parameters[0] if parameters else None)
    if parameter and parameter.kind == "keys":
        prefix = prefix.rpartition(",")[2]
    return Expected(command, parameter.kind if parameter else None, prefix, tuple(words))
