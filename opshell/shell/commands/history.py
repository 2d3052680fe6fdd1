"""`history [PATTERN]`"""

from __future__ import annotations

from fnmatch import fnmatchcase

from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.state import Workspace
from opshell.tools.session_records import History


def run(workspace: Workspace, invocation: Invocation) -> History:
    pattern = invocation.word("PATTERN")
    past = workspace.past_statements
    found = tuple(each for each in past if pattern in each.text or fnmatchcase(each.text, pattern))
    if pattern and not found:
        workspace.notice(f"no statement matches {pattern}")
    return History(found)
