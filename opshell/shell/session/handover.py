"""What `restart` hands from a session to its successor in a new process. It travels as JSON."""

from __future__ import annotations

import contextlib
import linecache
import os
from typing import TYPE_CHECKING, Any

from opshell.core.errors import Place
from opshell.shell.commands.save import typed_registrations
from opshell.shell.session.replaying import Outcome, replay
from opshell.shell.session.session import continue_input_numbers, next_input_number
from opshell.shell.workspace.history import Replayable, replayable
from opshell.shell.workspace.snippets import remember_source
from opshell.shell.workspace.user_files import UserFile, script_text
from opshell.shell.workspace.user_imports import working_directory
from opshell.tools.session_records import PastStatement

if TYPE_CHECKING:
    from opshell.shell.session import Session

_MOST_NAMED = 10


def hand_over(session: Session) -> dict[str, Any]:
    workspace = session.workspace
    steps = replayable(workspace.history)
    return {
        "steps": steps,
        "sources": {file: "".join(linecache.getlines(file)) for file in {step.file for step in steps} if file},
        "statements": {file: list(statements.items()) for file, statements in workspace.inputs.items()},
        "past": [(each.place.file, each.place.line, each.text, each.failed) for each in workspace.past_statements],
        "programs": [(path, *file[1:3]) for path, file in workspace.files.by_path.items() if file.kind == "program"],
        "variables": _variables(session),
        "next_input": next_input_number(),
        "is_saved": typed_registrations(workspace) <= workspace.saved_registrations,
        "seed": workspace.engine_names["torch"].initial_seed() if workspace.is_on_pytorch else None,
        "folder": working_directory(),
        "script_file": workspace.namespace.get("__file__"),
    }


def take_over(session: Session, state: dict[str, Any]) -> Outcome:
    """Replay the old session. Its statements keep their numbers, and `history` still has those that failed."""
    workspace = session.workspace
    continue_input_numbers(state["next_input"])
    if state["script_file"]:
        workspace.namespace["__file__"] = state["script_file"]
    if state["seed"] is not None:  # so that a rebuilt kernel meets the random tensors on which the old one failed
        workspace.engine_names["manual_seed"](state["seed"])

    outcome = replay(session, [Replayable(*step) for step in state["steps"]])

    for file, text in state["sources"].items():
        remember_source(file, text)
        workspace.inputs[file] = dict(state["statements"].get(file, ()))
    for path, name, text in state["programs"]:
        is_python = name.lower().endswith(".py")  # then the replay has read it from disk again
        file = UserFile("program", path, script_text(path)) if is_python else UserFile("program", name, text)
        workspace.files.by_path.setdefault(path, file)
    failed_now = {each.place for each in workspace.past_statements if each.failed}
    workspace.past_statements[:] = [
        PastStatement(Place(file, line), text, failed or Place(file, line) in failed_now)
        for file, line, text, failed in state["past"]
    ]
    if state["is_saved"]:
        workspace.saved_registrations = typed_registrations(workspace)
    with contextlib.suppress(OSError):
        os.chdir(state["folder"])
    if lost := [name for name in state["variables"] if name not in workspace.namespace]:
        names = ", ".join(lost[:_MOST_NAMED]) + ", …" * (len(lost) > _MOST_NAMED)
        workspace.warn(
            f"the replay did not bring back {names}", "a statement that failed or was not repeated had set them"
        )
    return outcome


def _variables(session: Session) -> list[str]:
    names = map(str, session.namespace)
    return [name for name in names if not name.startswith("_") and name not in session.workspace.engine_names]
