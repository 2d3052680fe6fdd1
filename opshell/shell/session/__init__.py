"""The language, and the session that runs it."""

from opshell.shell.session.session import Session

__all__ = ["Session"]
