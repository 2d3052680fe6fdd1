"""`opshell record`: the distinct calls of an unchanged PyTorch program, as a samples file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from opshell.cli.parser import Parser
from opshell.cli.watching import ending_of, run_watched, samples_file, subject_of
from opshell.render.streams import Streams
from opshell.shell.commands.registry import COMMANDS
from opshell.tools.record.samples import Samples, summary

if TYPE_CHECKING:
    from opshell.cli.options import Options
    from opshell.cli.program import Program
    from opshell.engines.protocol import Engine
    from opshell.tools.record.recorder import CallRecorder


def main(argv: list[str], options: Options) -> int:
    parser = Parser(
        "record",
        "Run a PyTorch program unchanged, and keep its distinct calls for `check`, `bench` and `coverage`.",
        epilog="{rank} and {pid} in FILE are filled in.",
    )
    parser.add_flags(COMMANDS["record"], repeated=("--op",))
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the samples file to write")
    arguments = parser.parse_with_program(argv, required=True)
    target = samples_file(arguments.output, force=arguments.force)
    samples, _, status = record_program(arguments.program, arguments.op, options, values=arguments.values)
    if samples.calls or not status:  # a program that failed at once must not replace an earlier recording
        from opshell.tools.record.file import write_samples

        write_samples(target, samples)
    Streams().record(summary(samples, target if samples.calls or not status else ""), json=arguments.json)
    return status


def record_program(
    program: Program, globs: Sequence[str], options: Options, *, values: bool = False
) -> tuple[Samples, Engine, int]:
    """Gives the program's calls, the engine that it ran on, and its exit code."""

    def recorder(engine: Engine) -> CallRecorder:
        from opshell.tools.record.recorder import CallRecorder

        return CallRecorder(engine, globs, values=values)

    tool, engine, status = run_watched(program, options, recorder)
    return tool.samples(subject_of(program), ending=ending_of(status)), engine, status
