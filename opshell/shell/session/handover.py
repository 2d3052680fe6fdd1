"""What `restart` hands from a session to its successor in a new process. It travels as JSON."""

from __future__ import annotations

import contextlib
import linecache
import os
import zlib
from typing import TYPE_CHECKING, Any

import numpy as np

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
    from opshell.shell.workspace.state import Workspace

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
        "engine": workspace.engine.name,
        "next_input": next_input_number(),
        "is_saved": typed_registrations(workspace) <= workspace.saved_registrations,
        "folder": working_directory(),
        "script_file": workspace.namespace.get("__file__"),
    }


def take_over(session: Session, state: dict[str, Any]) -> Outcome:
    """Replay the old session. Its statements keep their numbers, and `history` still has those that failed."""
    workspace = session.workspace
    continue_input_numbers(state["next_input"])
    if state["script_file"]:
        workspace.namespace["__file__"] = state["script_file"]
    steps = [Replayable(*step) for step in state["steps"]]
    if state["engine"] != workspace.engine.name:
        steps = [step._replace(random_state="") for step in steps]
    outcome = replay(session, steps)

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
    _warn_of_differences(session, state["variables"])
    return outcome


def _warn_of_differences(session: Session, before: dict[str, int | None]) -> None:
    now, warn = _variables(session), session.workspace.warn
    if lost := [name for name in before if name not in session.namespace]:
        warn(
            f"the replay did not bring back {_some_of(lost)}",
            "a statement that failed or was not repeated had set them",
        )
    if changed := [name for name, old in before.items() if old is not None and now.get(name, old) != old]:
        hint = "a replay computes them again, with the files and libraries as they are now"
        warn(f"the replay gave other values to {_some_of(changed)}", hint)


def _some_of(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + ", …" * (len(names) > _MOST_NAMED)


def _variables(session: Session) -> dict[str, int | None]:
    """The user's variables, with a checksum of each tensor and array."""
    workspace = session.workspace
    return {
        name: _checksum(workspace, value)
        for name, value in list(workspace.namespace.items())
        if not str(name).startswith("_") and name not in workspace.engine_names
    }


def _checksum(workspace: Workspace, value: object) -> int | None:
    with contextlib.suppress(Exception):  # a sparse tensor, or one on a device whose copy kernel is broken
        if isinstance(value, workspace.names.Tensor) and workspace.engine.tensor_access().address(value):
            value = workspace.engine.tensor_access().array(value)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return zlib.crc32(value.tobytes(), hash(value.shape) % 2**32)
    return None
