"""`load WHAT`"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from opshell.core.errors import CommandError
from opshell.core.files import read_text
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace import plugins
from opshell.shell.workspace.history import LoadedScript
from opshell.shell.workspace.state import Workspace
from opshell.shell.workspace.undo import Change

MAX_NESTING = 32
_SUFFIXES = (".ops", ".py", ".yaml", ".yml")


def file_of(workspace: Workspace, invocation: Invocation) -> str:
    """The file that the command reads; none for a plugin's name."""
    what = invocation.word("WHAT")
    return workspace.input_path(what) if what.lower().endswith(_SUFFIXES) else ""


def run(workspace: Workspace, invocation: Invocation) -> None:
    what, path = invocation.word("WHAT"), file_of(workspace, invocation)
    if path.lower().endswith((".yaml", ".yml")):
        from opshell.shell.commands.load_yaml import load_yaml

        load_yaml(workspace, path)
        return
    if plugins.is_loaded(workspace, path or what):
        workspace.count_as_change()
        workspace.notice(f"the plugin {what} is loaded already")
        return
    if path:
        _refuse_cycle(workspace, path)
    with _taking_python_back(workspace):
        if not path:
            plugins.load_named(workspace, what)
        elif path.lower().endswith(".py"):
            plugins.load_file(workspace, path)
        else:
            _run_script(workspace, path)
    workspace.notice(f"loaded {what}")


def _run_script(workspace: Workspace, path: str) -> None:
    script = LoadedScript(path, read_text(path).text)
    try:
        workspace.host.run_file(path)
    except BaseException:
        workspace.notice(f"{os.path.basename(path)} stopped, and its changes are rolled back")
        raise
    workspace.loaded_scripts.append(script)
    workspace.on_undo(lambda: setattr(script, "undone", True))


def _refuse_cycle(workspace: Workspace, path: str) -> None:
    running = [os.path.realpath(file) for file in workspace.running_files]
    if os.path.realpath(path) in running:
        cycle = [*workspace.running_files[running.index(os.path.realpath(path)) :], path]
        raise CommandError(f"these files load each other for ever: {' → '.join(map(os.path.basename, cycle))}")
    if len(running) >= MAX_NESTING:
        raise CommandError(f"loads are nested deeper than the limit of {MAX_NESTING}")


@contextmanager
def _taking_python_back(workspace: Workspace) -> Iterator[None]:
    """Let what the loaded Python does be undone too: the names that it binds, and what it registers by `Library`."""
    namespace = workspace.namespace
    before = dict(namespace)
    after: dict[str, object] = {}

    def restore_names() -> None:
        for name, value in after.items():
            if name in namespace and namespace[name] is value and name != "__builtins__":
                del namespace[name]
        for name, value in before.items():
            namespace.setdefault(name, value)

    workspace.on_undo(restore_names)
    try:
        with workspace.engine.recording_changes() as undos:
            workspace.on_undo(Change("", undos).take_back)
            yield
    finally:
        after.update(
            (name, value) for name, value in namespace.items() if name not in before or before[name] is not value
        )
        before = {name: value for name, value in before.items() if name in after or name not in namespace}
