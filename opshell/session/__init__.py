"""The language, and the session that runs it."""

from opshell.session.session import Session

__all__ = ["Session"]
