"""`opshell run`."""

from __future__ import annotations

import argparse
import os
import sys
from functools import partial

from opshell.cli.options import Options
from opshell.cli.parser import Parser
from opshell.cli.shell import run_session
from opshell.core.errors import UsageError
from opshell.core.files import read_text


def main(argv: list[str], options: Options) -> int:
    parser = Parser(
        "run",
        "Run an .ops script, or a .py file as plain Python with the session's names.",
        usage="%(prog)s [-h] [-i] FILE [ARG…]",
    )
    parser.add_argument("-i", "--interactive", action="store_true", help="then stay at the prompt, after an error too")
    parser.add_argument("program", metavar="FILE [ARG…]", nargs=argparse.REMAINDER, help="the file, and its sys.argv")
    arguments = parser.parse_args(argv)
    program = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not program:
        parser.error("run needs FILE")
    file, *file_arguments = program
    if file.lower().endswith((".yaml", ".yml")):
        hint = f"`opshell --load {file}` makes its backend live, and `opshell lint {file}` checks it"
        raise UsageError(f"{file} is a yaml file, not a script", hint=hint)
    if arguments.interactive:
        read_text(file)  # a file that cannot be read is a wrong call, and leaves nothing to look at
    session = options.session()
    session.namespace["__file__"] = os.path.abspath(file)
    own_arguments, sys.argv = sys.argv, program  # as after `python -i`, and for the replay of a `restart`
    try:
        script = partial(session.run_file, file, file_arguments)
        return run_session(session, options, script, then_prompt=arguments.interactive)
    finally:
        sys.argv = own_arguments
