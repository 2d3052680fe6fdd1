"""`opshell trace`: every hop of an unchanged PyTorch program."""

from __future__ import annotations

import argparse
import gc
import os
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from opshell.cli.parser import Parser
from opshell.cli.program import Program
from opshell.cli.torch_import import once_torch_is_imported
from opshell.core.errors import OpshellError, UsageError
from opshell.core.views import TraceView
from opshell.engines.recorder import MAX_HOPS, Recorder
from opshell.render.streams import Streams
from opshell.shell.commands.registry import COMMANDS
from opshell.shell.commands.trace import hop_limit, write_chrome

if TYPE_CHECKING:
    from opshell.cli.options import Options


def _parser() -> Parser:
    parser = Parser(
        "trace",
        "Run a PyTorch program unchanged, and then show every hop that it made through the dispatcher.",
        epilog=f"A trace keeps the first {MAX_HOPS:,} hops. --summary counts them all, in constant memory.",
    )
    for flag in COMMANDS["trace"].flags:
        if flag.value is None:
            parser.add_argument(flag.name, action="store_true", help=flag.about)
        else:
            kind = _positive_number if flag.value.kind == "number" else str
            parser.add_argument(flag.name, metavar=flag.value.name, type=kind, help=flag.about)
    parser.add_argument("program", metavar="PROGRAM.py", nargs=argparse.PARSER, help="all after it is the program's")
    return parser


def _positive_number(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number above 0")
    return int(text)


def main(argv: list[str], options: Options) -> int:
    arguments = _parser().parse_args(argv)
    program = Program(arguments.program)
    chrome = arguments.chrome and _checked_target(arguments.chrome)
    if options.load:
        options._replace(torch=True).session()
    out = Streams()
    with out.progress("tracing, hops") as advance:
        recorder = Recorder(hop_limit(arguments.summary, bool(chrome)), advance)
        with once_torch_is_imported(lambda: _tracing(recorder)):
            status = program.run()
            gc.disable()  # a trace has no cycles, and looking for some in a large one takes longer than drawing it
    view = TraceView(recorder.finish(), arguments.summary, arguments.op or "", arguments.depth, call=program.name)
    if chrome:
        try:
            write_chrome(out.notice, view, chrome)
        except OpshellError as error:
            out.error(error)
            status = status or error.exit_code
    out.record(view, json=arguments.json)
    gc.freeze()
    gc.enable()
    return status


def _tracing(recorder: Recorder) -> AbstractContextManager[None]:
    from opshell.engines.pytorch import registry
    from opshell.engines.pytorch.tracing import tracing

    registry.watch()  # so that the program's own kernels are named
    return tracing(recorder)


def _checked_target(path: str) -> str:
    """The program may run for long, and may change the working directory."""
    target = os.path.abspath(os.path.expanduser(path))
    if not os.path.isdir(os.path.dirname(target)):
        raise UsageError(f"cannot write {path}: there is no such folder")
    if target.endswith(".py"):
        raise UsageError(f"--chrome would overwrite {path}", hint="name a .json file after --chrome, then the program")
    return target
