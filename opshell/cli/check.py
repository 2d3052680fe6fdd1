"""`opshell check`: a library's ops on PyTorch, on calls made from their schemas or on a program's own."""

from __future__ import annotations

import argparse
import contextlib
import os
import pkgutil
import sys
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from opshell.cli import INTERRUPTED
from opshell.cli.parser import Parser
from opshell.core.errors import UsageError
from opshell.render.streams import Streams
from opshell.shell.commands.registry import COMMANDS

if TYPE_CHECKING:
    from opshell.cli.options import Options
    from opshell.core.tensor_spec import StoredCall
    from opshell.engines.protocol import Engine


def _parser() -> Parser:
    parser = Parser(
        "check",
        "Test the kernels of PyTorch ops in child processes. With a PROGRAM, start from the calls that it makes.",
        epilog="Without --op, the ops are those that the modules register kernels for, or that the samples call.",
    )
    parser.add_flags(COMMANDS["check"], repeated=("--ignore", "--samples"))
    many: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("--import", dest="imports", metavar="MODULE", help="import this module first", **many)
    parser.add_argument("--op", dest="globs", metavar="GLOB", help="the ops to check", **many)
    return parser


def main(argv: list[str], options: Options) -> int:
    parser = _parser()
    arguments = parser.parse_with_program(argv)
    if not (arguments.imports or arguments.globs or arguments.samples or arguments.program or options.load):
        parser.error("opshell check needs --import, --op, --samples or PROGRAM")
    from opshell.tools.check import selection, settings, tool
    from opshell.tools.check.request import Request
    from opshell.tools.record.file import read_samples

    settings.settings(arguments.strict, arguments.ignore)  # a wrong setting should not wait for the program's end
    calls = [call for path in arguments.samples for call in read_samples(path).calls]
    sys.path.append(os.getcwd())
    for module in arguments.imports:
        _import(module)
    engine, recorded, notes, status = _engine_after_program(arguments, options)
    if status == INTERRUPTED:
        return status
    calls += recorded
    device = selection.backend_named(engine, arguments.device)
    ops = [op for glob in arguments.globs for op in selection.ops_matching(engine, glob, device)]
    if not ops and not calls:
        ops = selection.ops_to_test(engine, device)
    request = Request(
        ops=list(dict.fromkeys(ops)),
        samples=calls,
        against=_function(arguments.against, arguments.imports) if arguments.against else None,
        device=device,
        quick=arguments.quick,
        opinfo=arguments.opinfo,
        strict=arguments.strict,
        ignore=arguments.ignore,
        subject=", ".join(arguments.globs),
        imports=arguments.imports,
    )
    out = Streams()
    report = tool.check(engine, request, out.progress)
    if arguments.program and not calls:
        notes.append("the program called none of these ops, so their calls were made up")
    out.record(report._replace(notes=[*report.notes, *notes]), json=arguments.json)
    return status or int(not report.ok or not report.ops)


def _import(module: str) -> None:
    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output may be JSON
            import_module(module)
    except Exception as error:
        hint = "--import takes a module's name, without .py or a folder" if os.path.isfile(module) else ""
        raise UsageError(f"cannot import {module}: {type(error).__name__}: {error}", hint=hint) from None


def _engine_after_program(
    arguments: argparse.Namespace, options: Options
) -> tuple[Engine, list[StoredCall], list[str], int]:
    """With the program's calls, the notes on what they leave out, and its exit code."""
    if arguments.program is not None:
        from opshell.cli.record import record_program

        samples, engine, status = record_program(arguments.program, arguments.globs, options, values=True)
        return engine, list(samples.calls), list(samples.notes), status
    if options.load:
        return options._replace(torch=True).session().workspace.engine, [], [], 0
    from opshell.engines.pytorch.engine import PyTorchEngine

    return PyTorchEngine(options.catalogue(), for_session=False), [], [], 0


def _function(name: str, imports: list[str]) -> Callable[..., Any]:
    """`module.function` or `module:function`, or a name in one of the imported modules."""
    why = ""
    for path in (*(f"{module}:{name}" for module in imports), name):
        try:
            with contextlib.redirect_stdout(sys.stderr):
                function = pkgutil.resolve_name(path)
        except Exception as error:
            why = f" ({type(error).__name__}: {error})"
        else:
            if callable(function):
                return function  # type: ignore[no-any-return]
    raise UsageError(f"there is no function {name}{why}", hint="write it as MODULE.FUNCTION")
