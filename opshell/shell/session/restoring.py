"""Offering back the commands of a session that was not closed."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from opshell.core.wording import count
from opshell.render import drawing
from opshell.render.lines import Line, clip, wrap
from opshell.shell.session.recovery import Abandoned, abandoned, setting_aside
from opshell.shell.workspace.history import first_line

if TYPE_CHECKING:
    from opshell.shell.session import Session

_MOST_SHOWN = 5


def recoverable(session: Session) -> list[Abandoned]:
    """The sessions that this engine can replay, the newest first. One of the other engine is only mentioned."""
    found = abandoned()
    engine = session.workspace.engine.name
    if found and found[0].engine != engine and found[0].statements:
        how = "with" if found[0].engine == "pytorch" else "without"
        session.output.notice(f"an earlier session was not saved; start opshell {how} --torch to restore it")
    return [journal for journal in found if journal.engine == engine]


def restore(session: Session, journal: Abandoned) -> bool:
    """Replay a journal. It is deleted only if every statement succeeded, and so is in the new journal."""
    from opshell.shell.session.replaying import replay

    with setting_aside(journal.path):
        outcome = replay(session, journal.steps)
    if outcome.failed:
        session.output.warning(f"restored {outcome}", f"all of them are still in {journal.path}")
    else:
        session.output.notice(f"restored {outcome}")
        journal.discard()
    return not outcome.failed


@drawing(Abandoned)
def draw_abandoned(journal: Abandoned, width: int | None) -> Iterator[Line]:
    when = time.strftime("%d %b at %H:%M", time.localtime(journal.time))
    total = count(len(journal.statements), "command")
    yield from wrap([(f"A session ended on {when}, with {total} to recover.", "title")], width)
    if len(journal.statements) > _MOST_SHOWN:
        yield [("  …", "dim")]
    for statement in journal.statements[-_MOST_SHOWN:]:
        yield clip([("  " + first_line(statement), "code")], width)
    if journal.last:
        yield [("It ended while running this, which will not run again:", "")]
        yield clip([("  " + first_line(journal.last), "mark")], width)
