"""`restart`: this process becomes a new one, which replays the session and then goes on where it was."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

from opshell.core.errors import OpshellError

if TYPE_CHECKING:
    from opshell.cli.options import Options
    from opshell.shell.session import Session
    from opshell.shell.workspace.state import Restart

# It gets this process's module path, so it finds the same opshell and the same neighbours of scripts.
_START = "import sys; sys.path[:] = sys.argv[2:]; from opshell.cli.restarting import resume; sys.exit(resume())"


def restart(session: Session, options: Options, request: Restart, *, then_prompt: bool, face: str = "") -> NoReturn:
    """The journal stays until the replay has ended, so a new process that fails loses nothing.

    `face` names a module whose `go_on(session, options)` takes the replayed session, in place of the prompt.
    """
    from opshell.shell.workspace.history import replayable
    from opshell.shell.workspace.modules import drop_bytecode
    from opshell.shell.workspace.user_imports import working_directory

    workspace, journal = session.workspace, session.journal
    if lost := sum(entry.lost for entry in workspace.history):
        workspace.warn(f"{lost} of the changes were made by calling the Session from Python, and are not replayed")
    for file in workspace.files.modules().values():
        drop_bytecode(file)
    state = {
        "torch": request.torch,
        "native_functions": options.native_functions,
        "steps": replayable(workspace.history),
        "folder": working_directory(),
        "script": request.script,
        "script_file": workspace.namespace.get("__file__"),
        "argv": request.argv,
        "then_prompt": then_prompt,
        "face": face,
        "journal": journal and str(journal.path),
    }
    descriptor, path = tempfile.mkstemp(".json", "opshell-restart-")
    with open(descriptor, "w", encoding="utf-8") as stream:
        json.dump(state, stream)
    if journal is not None:
        journal.close(keep=True)
    sys.stdout.flush()
    sys.stderr.flush()
    command = [sys.executable, "-c", _START, path, *sys.path]
    if sys.platform == "win32":  # its exec gives the console back to the shell
        os._exit(subprocess.call(command))
    os.execv(sys.executable, command)


def resume() -> int:
    from opshell.cli import reporting_errors

    return reporting_errors(lambda: _resume(sys.argv[1]))


def _resume(path: str) -> int:
    from opshell.cli.options import Options
    from opshell.cli.shell import as_main_module, run_session
    from opshell.shell.session.recovery import Journal
    from opshell.shell.session.replaying import replay
    from opshell.shell.workspace.history import Replayable

    with open(path, encoding="utf-8") as stream:
        state = json.load(stream)
    os.unlink(path)
    options = Options(torch=state["torch"], native_functions=state["native_functions"])
    session = options.session()
    sys.argv = state["argv"]
    if state["script_file"]:
        session.namespace["__file__"] = state["script_file"]
    if state["journal"]:
        session.journal = Journal()
    with as_main_module(session):
        outcome = replay(session, [Replayable(*step) for step in state["steps"]])
    if os.path.isdir(state["folder"]):
        os.chdir(state["folder"])
    said = f"restarted on the {'PyTorch' if options.torch else 'embedded'} engine, and replayed {outcome}"
    if outcome.failed and not state["then_prompt"]:
        raise OpshellError(said)
    session.output.notice(said)
    if state["journal"] and os.path.exists(state["journal"]):
        if outcome.failed:
            session.output.notice("`history` lists those that failed")
        os.unlink(state["journal"])
    if state["face"]:
        return int(import_module(state["face"]).go_on(session, options))

    def rest_of_script() -> None:
        if state["script"]:
            file, folder, text = state["script"]
            with session.workspace.running_file(file, folder) if folder else nullcontext():
                session.run(text, file)

    return run_session(session, options, rest_of_script, then_prompt=state["then_prompt"], greet=not state["journal"])
