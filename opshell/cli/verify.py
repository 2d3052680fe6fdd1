"""`opshell verify`: the first kernel of an unchanged PyTorch program that differs from its reference."""

from __future__ import annotations

import faulthandler
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import opshell.render.verify  # noqa: F401 (a report on a fatal signal must import nothing)
from opshell.cli.fatal_signals import reporting_fatal_signals
from opshell.cli.parser import Parser
from opshell.cli.ranks import LocalRanks
from opshell.cli.watching import ending_of, run_watched, samples_file, subject_of
from opshell.render import draw, json_text
from opshell.render.lines import text_of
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
    subject, ranks = subject_of(arguments.program), LocalRanks()
    verifiers: list[Verifier] = []  # it is made once the program imports PyTorch

    def start(engine: Engine) -> Verifier:
        from opshell.tools.verify.verifier import Verifier

        verifiers.append(Verifier(engine))
        return verifiers[0]

    def report_so_far(signal: str) -> Iterator[str]:
        for verifier in verifiers:
            report = verifier.report_of_killed(subject, signal)
            yield from [json_text(report)] if arguments.json else map(text_of, draw(report))
            if target:  # last, since it needs more of a heap that may be damaged
                print(verifier.save(target, subject), file=sys.stderr, flush=True)

    with suppress(OSError, ValueError):  # standard error may be no file
        faulthandler.enable()  # the Python stack of a crash shows the kernel's own line
    with reporting_fatal_signals(1, report_so_far):
        verifier, _, status = run_watched(arguments.program, options, start)
    report = verifier.report(subject, ending=ending_of(status), save_to=target)
    Streams().record(report, json=arguments.json)
    ranks.finish(wait=not status and not report.ok)
    return status or int(not report.ok)
