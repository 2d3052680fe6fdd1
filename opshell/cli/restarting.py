"""`restart`: this process becomes a new one, which replays the session and then goes on where it was."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from contextlib import nullcontext, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from opshell.cli.open_files import flush_open_files
from opshell.core.errors import OpshellError

if TYPE_CHECKING:
    from opshell.cli.options import Options
    from opshell.core.output import Output
    from opshell.shell.session import Session
    from opshell.shell.workspace.state import Restart

# It gets this process's module path, so it finds the same opshell and the same neighbours of scripts.
_START = "import sys; sys.path[:] = sys.argv[2:]; from opshell.cli.restarting import resume; sys.exit(resume())"


def restart(session: Session, options: Options, request: Restart, *, then_prompt: bool, face: str = "") -> NoReturn:
    """The old journal stays until the replay has ended, so a new process that fails loses nothing.

    `face` names a module whose `go_on(replayed, options)` takes the place of the prompt. It calls `replayed(output)`
    on the thread that is to run the session.
    """
    from opshell.shell.session.handover import hand_over
    from opshell.shell.workspace.history import lost_changes
    from opshell.shell.workspace.modules import drop_bytecode

    workspace, journal = session.workspace, session.journal
    if lost := lost_changes(workspace.history):
        workspace.warn(lost)
    for file in workspace.files.modules().values():
        drop_bytecode(file)
    state = {
        "torch": request.torch,
        "native_functions": options.native_functions,
        "session": hand_over(session),
        "script": request.script,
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
    flush_open_files()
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
    from opshell.cli.shell import run_session

    with open(path, encoding="utf-8") as stream:
        state = json.load(stream)
    os.unlink(path)
    options = Options(torch=state["torch"], native_functions=state["native_functions"])
    sys.argv = state["argv"]
    if state["face"]:
        return int(import_module(state["face"]).go_on(partial(_replayed, state, options), options))
    session = _replayed(state, options)

    def rest_of_script() -> None:
        if state["script"]:
            file, folder, text = state["script"]
            with session.workspace.running_file(file, folder) if folder else nullcontext():
                session.run(text, file)

    return run_session(session, options, rest_of_script, then_prompt=state["then_prompt"], greet=not state["journal"])


def _replayed(state: dict[str, Any], options: Options, output: Output | None = None) -> Session:
    from opshell.cli.shell import as_main_module
    from opshell.shell.session.handover import take_over
    from opshell.shell.session.recovery import Journal, setting_aside

    session = options.session()
    session.output = output or session.output
    if state["journal"]:
        session.journal = Journal()
    with as_main_module(session), setting_aside(Path(state["journal"])) if state["journal"] else nullcontext():
        outcome = take_over(session, state["session"])
    said = f"restarted on the {'PyTorch' if options.torch else 'embedded'} engine, and replayed {outcome}"
    if outcome.failed and not state["then_prompt"]:
        raise OpshellError(said)
    failures = "; `history` marks those that failed, and the next `restart` tries them again"
    session.output.notice(said + failures * bool(outcome.failed))
    if state["journal"]:
        with suppress(OSError):
            os.unlink(state["journal"])
    return session
