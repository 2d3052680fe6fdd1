"""The options before the subcommand. They are read by hand: importing argparse would cost more than all the rest."""

from __future__ import annotations

import atexit
from typing import TYPE_CHECKING, NamedTuple

from opshell.core.errors import OpshellError, UsageError
from opshell.core.garbage import making_lasting_objects
from opshell.core.suggest import did_you_mean, nearest

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue
    from opshell.shell.session import Session

SUBCOMMANDS = {
    "demo": ("", "give a short tour: define, impl, trace, export"),
    "run": ("[-i] FILE [ARG…]", "run an .ops script, or a .py file with the session's names"),
    "test": ("[--update] PATH…", "run each X.ops and compare its output with X.out"),
    "tui": ("[FILE]", "start the full-screen workbench"),
    "lint": ("YAML…", "report every problem of a backend yaml"),
    "stubs": ("-s YAML -o DIR", "write C++ stubs for a backend yaml"),
    "changes": ("OLD NEW [YAML]", "list the ATen ops that differ between two PyTorch versions"),
    "trace": ("PROGRAM", "trace an unchanged PyTorch program, or show a saved trace"),
    "compare": ("A.trace B.trace", "show where two saved traces differ"),
    "check": ("[--op GLOB] [PROGRAM]", "test ops, on a program's own calls if there is one"),
    "verify": ("PROGRAM", "find the first kernel that differs from its reference"),
    "record": ("-o FILE PROGRAM", "keep a program's distinct calls as samples"),
    "coverage": ("YAML [PROGRAM]", "list the ops that a backend lacks, of ATen or of a program"),
    "completion": ("bash|zsh", "print a script that lets your shell complete this command line"),
}
OPTIONS = {
    "-c": ("TEXT", "run TEXT as a script"),
    "--torch": ("", "use the installed PyTorch's dispatcher"),
    "--load": ("NAME", "run `load NAME` first; may be repeated"),
    "--native-functions": ("FILE", "take ATen from a native_functions.yaml, `bundled` or `installed`"),
    "--version": ("", "print the version"),
    "--help": ("", "print this help; after a subcommand, that subcommand's"),
}
_SPELLINGS = {"-h": "--help", "help": "--help", "-V": "--version", "--native_functions": "--native-functions"}


class Options(NamedTuple):
    torch: bool = False
    load: tuple[str, ...] = ()
    native_functions: str | None = None

    def catalogue(self) -> Catalogue:
        from opshell.core.catalogue import load_catalogue

        return load_catalogue(self.native_functions)

    def session(self) -> Session:
        # Imports make much that lives for ever, and looking for garbage in it is a good part of the start-up time.
        with making_lasting_objects():
            from opshell.cli.open_files import finalize_open_files
            from opshell.shell.session import Session

            session = Session(torch=self.torch, native_functions=self.native_functions)
        atexit.register(finalize_open_files, session.namespace)
        for what in self.load:
            try:
                session.load(what)
            except OpshellError as error:
                if error.place and error.place.file.startswith("<input"):
                    error.place = None  # nobody typed that `load` line
                raise
        return session


def parse_command_line(argv: list[str]) -> tuple[str, list[str], Options]:
    """The module to run, its arguments, and the options."""
    options, rest = Options(), list(argv)
    script: list[str] = []
    while rest:
        word = rest.pop(0)
        if word in SUBCOMMANDS and not script:
            return word, rest, options
        if word == "-" and not script:  # standard input, which is read anyway
            continue
        name, equals, value = word.partition("=")
        name = _SPELLINGS.get(name, name)
        if name not in OPTIONS:
            raise _unknown(word, after_script=bool(script))
        if OPTIONS[name][0] and not equals:
            if not rest:
                raise UsageError(f"{name} needs {OPTIONS[name][0]}")
            value = rest.pop(0)
        elif equals and not OPTIONS[name][0]:
            raise UsageError(f"{name} takes no value")
        if name in ("--help", "--version"):
            return "about", [name], options
        if name == "-c":
            script.append(value)
        elif name == "--torch":
            options = options._replace(torch=True)
        elif name == "--load":
            options = options._replace(load=(*options.load, value))
        else:
            options = options._replace(native_functions=value)
    return "shell", script, options


def _unknown(word: str, after_script: bool) -> UsageError:
    fallback = "`opshell --help` lists them"
    if word.startswith("-"):
        return UsageError(f"there is no option {word}", hint=did_you_mean(nearest(word, OPTIONS, 1)) or fallback)
    if after_script:
        return UsageError(f"-c takes one argument, and {word} follows it", hint="put the whole script in quotes")
    if word.endswith(".py"):
        hint = f"`opshell trace {word}` traces a PyTorch program, and `opshell run {word}` runs it in a session"
        return UsageError(f"there is no subcommand {word}", hint=hint)
    if word.endswith((".ops", ".trace")):
        subcommand = "run" if word.endswith(".ops") else "trace"
        return UsageError(f"there is no subcommand {word}", hint=f"did you mean `opshell {subcommand} {word}`?")
    if word.endswith((".yaml", ".yml")):
        return UsageError(f"there is no subcommand {word}", hint=f"did you mean `opshell lint {word}`?")
    return UsageError(f"there is no subcommand {word}", hint=did_you_mean(nearest(word, SUBCOMMANDS, 2)) or fallback)
