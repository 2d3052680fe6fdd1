"""`opshell trace`: every hop of an unchanged PyTorch program, or of a saved trace."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import opshell.render.trace  # noqa: F401 (or else the trace would import every drawing to find this one)
from opshell.cli.parser import Parser
from opshell.cli.ranks import for_this_rank
from opshell.core.errors import CommandError, OpshellError, UsageError
from opshell.core.views import LastHops, TraceView
from opshell.engines.recorder import MAX_HOPS
from opshell.render import draw
from opshell.render.lines import text_of
from opshell.render.streams import Streams
from opshell.shell.commands.registry import COMMANDS
from opshell.tools.trace import storage
from opshell.tools.trace.running import Files, TraceOptions, Tracer, redrawn

if TYPE_CHECKING:
    from opshell.cli.options import Options


def _parser() -> Parser:
    parser = Parser(
        "trace",
        "Run a PyTorch program unchanged, and then show every hop that it made through the dispatcher.",
        epilog="In its place may stand FILE.trace, a trace that --save wrote. "
        f"A trace keeps the first {MAX_HOPS:,} hops that pass its filters. "
        "--summary counts them all, in constant memory.",
    )
    parser.add_flags(COMMANDS["trace"])
    parser.add_argument("--tui", action="store_true", help="explore the trace on the full screen")
    return parser


def main(argv: list[str], options: Options) -> int:
    parser = _parser()
    words, arguments = parser.split_off_program(argv)
    if not words:
        parser.error("opshell trace needs a PROGRAM.py, a package, -m MODULE or a FILE.trace")
    is_saved = storage.is_trace_file(words[0])
    if is_saved:  # no program takes the words after it, so they are ours
        parser.parse_args(words[1:], arguments)
    if arguments.tui:
        from opshell.cli.tui import guarded_terminal

        if arguments.json:
            raise UsageError("--tui and --json do not go together")
        guarded_terminal()
    arguments.save = arguments.save and for_this_rank(arguments.save)
    flags = TraceOptions(**{name: value for name in TraceOptions._fields if (value := getattr(arguments, name))})
    for flag, path in (("--save", flags.save), ("--chrome", flags.chrome)):
        if path.endswith(".py") and not flags.force:
            raise UsageError(f"{flag} would overwrite {path}", hint=f"name its file after {flag}, and then the program")
    try:
        files, out = Files(flags), Streams(pages=True)
        saved = redrawn(storage.load(words[0]), flags, words[0]) if is_saved else None
    except CommandError as error:
        raise UsageError(error.message, hint=error.hint) from None
    view, status = (saved, 0) if saved else _record(words, flags, options, out, keep_hops=arguments.tui)
    try:
        files.write(view, out.notice)
    except OpshellError as error:
        out.error(error)
        status = status or error.exit_code
    if arguments.tui:
        from opshell.cli.tui import explore

        return explore(view, options) or status
    out.record(view, json=arguments.json)
    return status


def _record(
    words: Sequence[str], flags: TraceOptions, options: Options, out: Streams, keep_hops: bool
) -> tuple[TraceView, int]:
    from opshell.api.process import process_engine
    from opshell.cli.fatal_signals import reporting_fatal_signals
    from opshell.cli.program import Program
    from opshell.cli.torch_import import once_torch_is_imported

    @contextmanager
    def tracing() -> Iterator[None]:
        with process_engine() as engine, tracer.watching(engine):
            signals.add_deadline(tracer.recorder.recording.with_deadline)
            yield

    def last_hops(signal: str) -> Iterator[str]:
        return map(text_of, draw(LastHops(signal, tracer.recorder.running())))

    program = Program(words)
    if options.load:
        options._replace(torch=True).session()
    with out.progress("tracing, hops") as advance:
        tracer = Tracer(flags, advance, out.notice, keep_hops=keep_hops)
        tracer.recorder.describes_running = True
        with reporting_fatal_signals(2, last_hops) as signals, once_torch_is_imported(tracing):
            status = program.run()
            gc.freeze()  # looking for garbage among all that the program made takes longer than drawing its trace
    return tracer.finish(program.name), status
