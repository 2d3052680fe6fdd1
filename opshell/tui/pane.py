"""What the panes have in common, and what they ask of the workbench."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from textual.containers import Vertical
from textual.content import Content
from textual.message import Message

from opshell.core.errors import OpshellError
from opshell.core.records import Table
from opshell.render.lines import harmless, text_of
from opshell.shell.session import Session


@dataclass
class Select(Message):
    """Make this the op, and maybe the key, that the Table and the Editor show."""

    op: str
    key: str = ""
    then_open: str = ""  # a pane's id


@dataclass
class Run(Message):
    """Run text as if it were typed in the console. `then` is told whether it went well."""

    text: str
    then: Callable[[bool], None] | None = None


def dispatch_table(session: Session, op: str) -> Table | None:
    """None for an op that is gone, or that the session's thread is changing just now."""
    try:
        return session.workspace.engine.table(op) if op else None
    except (OpshellError, LookupError, RuntimeError):
        return None


class Pane(Vertical):
    TITLE: ClassVar[str]

    def __init__(self, session: Session) -> None:
        super().__init__(id=self.TITLE.lower())
        self.session = session
        self.set_title()

    def set_title(self, subject: str = "", remark: str = "") -> None:
        """As Content, because a `str` would be read as markup."""
        subject, remark = (text_of(harmless([(text, "")])) for text in (subject, remark))
        self.border_title = Content.assemble((self.TITLE, "bold"), f" · {subject}" if subject else "")
        self.border_subtitle = Content(remark)

    def take_focus(self) -> None:
        next(widget for widget in self.query("*") if widget.can_focus and widget.display).focus()
