"""Running a PROGRAM under a tool that watches its calls."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import TYPE_CHECKING, Protocol, TypeVar

from opshell.cli import INTERRUPTED
from opshell.cli.ranks import for_this_rank
from opshell.cli.torch_import import once_torch_is_imported
from opshell.core.errors import CommandError, UsageError
from opshell.tools.record.target import samples_target

if TYPE_CHECKING:
    from opshell.cli.options import Options
    from opshell.cli.program import Program
    from opshell.engines.protocol import Engine


class Watcher(Protocol):
    def watching(self) -> AbstractContextManager[object]: ...


Tool = TypeVar("Tool", bound=Watcher)


def run_watched(program: Program, options: Options, make: Callable[[Engine], Tool]) -> tuple[Tool, Engine, int]:
    """Gives the tool, its engine and the program's exit code. `--load` runs first, in a session on PyTorch."""
    session = options._replace(torch=True).session() if options.load else None

    @cache
    def started() -> tuple[Tool, Engine]:
        from opshell.engines.pytorch.engine import PyTorchEngine

        engine = session.workspace.engine if session else PyTorchEngine(options.catalogue(), for_session=False)
        return make(engine), engine

    with once_torch_is_imported(lambda: started()[0].watching()):
        status = program.run()
    return *started(), status


def samples_file(name: str, *, force: bool) -> str:
    """The path of this rank's samples file. A name that cannot be written is a fault of the command line."""
    try:
        return samples_target(for_this_rank(name), force=force)
    except CommandError as error:
        raise UsageError(error.message, hint=error.hint) from None


def subject_of(program: Program) -> str:
    """Under `torchrun` the reports of all ranks share one terminal."""
    return f"{program.name}, rank {os.environ['RANK']}" if "RANK" in os.environ else program.name


def ending_of(status: int) -> str:
    """Empty for a program that succeeded."""
    if not status:
        return ""
    return "the program was interrupted" if status == INTERRUPTED else f"the program ended with exit code {status}"
