"""`opshell --help` and `opshell --version`."""

from __future__ import annotations

from opshell import __version__
from opshell.cli.options import OPTIONS, SUBCOMMANDS, Options

_INTRODUCTION = """\
usage: opshell [OPTION…] [SUBCOMMAND …]

Trace PyTorch programs, test custom ops, and bring up backends on a live dispatcher.
With no subcommand it starts a prompt, or runs standard input as a script if that is not a terminal."""


def main(argv: list[str], options: Options) -> int:
    if argv == ["--version"]:
        print(f"opshell {__version__}")
        return 0
    print(_INTRODUCTION)
    for title, entries in (("subcommands", SUBCOMMANDS), ("options, before the subcommand", OPTIONS)):
        print(f"\n{title}:")
        for name, (arguments, about) in entries.items():
            print(f"  {name + ' ' + arguments:<35}{about}")
    print("\n`opshell -c help` lists the commands of the language.")
    return 0
