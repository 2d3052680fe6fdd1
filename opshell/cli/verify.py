"""`opshell verify`: the first kernel of an unchanged PyTorch program that differs from its reference."""

from __future__ import annotations

import faulthandler
from contextlib import suppress
from typing import TYPE_CHECKING

from opshell.cli.parser import Parser
from opshell.cli.ranks import LocalRanks
from opshell.cli.watching import ending_of, run_watched, samples_file, subject_of
from opshell.render.streams import Streams
from opshell.shell.commands.registry import COMMANDS

if TYPE_CHECKING:
    from opshell.cli.options import Options
    from opshell.engines.protocol import Engine
    from opshell.tools.verify.verifier import Verifier


def main(argv: list[str], options: Options) -> int:
    parser = Parser(
        "verify",
        "Run a PyTorch program unchanged, repeat each call of a kernel that has a reference on a copy of its inputs, "
        "and report the ops that differ, the earliest first.",
        epilog="{rank} and {pid} in FILE are filled in.",
    )
    parser.add_flags(COMMANDS["verify"])
    arguments = parser.parse_with_program(argv, required=True)
    target = samples_file(arguments.save, force=arguments.force) if arguments.save else ""
    ranks = LocalRanks()
    with suppress(OSError, ValueError):  # standard error may be no file
        faulthandler.enable()  # a kernel that crashes takes the report with it, but its call can still be shown
    verifier, _, status = run_watched(arguments.program, options, _verifier)
    report = verifier.report(subject_of(arguments.program), ending=ending_of(status), save_to=target)
    Streams().record(report, json=arguments.json)
    ranks.finish(wait=not status and not report.ok)
    return status or int(not report.ok)


def _verifier(engine: Engine) -> Verifier:
    from opshell.tools.verify.verifier import Verifier

    return Verifier(engine)
