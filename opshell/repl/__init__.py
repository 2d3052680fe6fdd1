"""The prompt."""

from opshell.repl.loop import run_repl

__all__ = ["run_repl"]
