"""What one `load` did in Python, kept so that `undo` can take it back."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from opshell.shell.workspace.modules import forget
from opshell.shell.workspace.undo import Change

if TYPE_CHECKING:
    from opshell.engines.protocol import Undo
    from opshell.shell.workspace.registering import Attachment
    from opshell.shell.workspace.state import Workspace
    from opshell.shell.workspace.user_files import UserFile


class Load:
    def __init__(self) -> None:
        self.replaced: dict[str, object] = {}  # the old value of each name that it changed or deleted
        self.bound: dict[str, object] = {}  # the new value of each name that it bound
        self.attachments: list[Attachment] = []  # the kernels that its commands attached
        self.library_undos: list[Undo] = []
        self.lasting = 0  # how many of those, from the first on, no later load has repeated
        self.imported: dict[str, UserFile] = {}  # the user's modules that it was the first to import


@contextmanager
def loading(workspace: Workspace, what: str) -> Iterator[None]:
    """Let what the loaded Python does be undone too: its names, its imports and what it registers by `Library`."""
    namespace, load, known_modules = workspace.namespace, Load(), workspace.files.modules()
    load.replaced = dict(namespace)
    loads = workspace.loads.setdefault(what, [])

    def undo() -> None:
        forget(workspace, load.imported)  # their registrations are gone, so the next import must run them
        for name, value in load.bound.items():
            if name in namespace and namespace[name] is value and name != "__builtins__":
                del namespace[name]
        for name, value in load.replaced.items():
            namespace.setdefault(name, value)
        if load in loads:
            loads.remove(load)
            for attachment in reversed(load.attachments):
                attachment.take_back()

    workspace.on_undo(undo)
    workspace.running_loads.append(load)
    try:
        with workspace.engine.recording_changes() as load.library_undos:
            workspace.on_undo(Change("", load.library_undos).take_back)
            yield
    finally:
        workspace.running_loads.pop()
        workspace.files.note_imports()
        load.imported = {path: file for path, file in workspace.files.modules().items() if path not in known_modules}
        load.lasting = len(load.library_undos) if load.imported else 0
        before = load.replaced
        load.bound = {name: value for name, value in namespace.items() if before.get(name, load) is not value}
        load.replaced = {name: value for name, value in before.items() if name in load.bound or name not in namespace}
    loads.append(load)
    if len(loads) > 3:
        _merge(workspace, loads[0], loads.pop(1), loads[1])


# Note [loading a file many times]
# `undo` needs what each load replaced, so a hundred loads of a script would hold a hundred copies of its tensors.
# Only the last two loads of a file can be taken back exactly. Each earlier one is merged into the first: undoing it
# leaves the names and kernels of the newer load, and undoing the first still leaves the session as it was before.


def _merge(workspace: Workspace, first: Load, second: Load, third: Load) -> None:
    for name in [name for name in second.bound if name in first.bound]:
        if second.replaced.get(name, second) is first.bound[name]:
            first.bound[name] = second.bound.pop(name)
            del second.replaced[name]
    slots = {(attachment.op, attachment.key) for attachment in second.attachments}
    in_use = {id(attachment.function) for attachment in (*second.attachments, *third.attachments)}
    for attachment in [each for each in first.attachments if (each.op, each.key) in slots]:
        if id(attachment.function) not in in_use and isinstance(attachment.function, Hashable):
            workspace.typed.pop(attachment.function, None)
        attachment.take_back()
        first.attachments.remove(attachment)
    for attachment in second.attachments:
        attachment.outlasts_undo = True
    first.attachments += second.attachments
    # What an import or an `if` registered only once must stay, so only a repeat in full replaces the first's.
    repeatable = first.library_undos[first.lasting :]
    if len(repeatable) == len(second.library_undos) and not second.imported:
        del first.library_undos[first.lasting :]
        Change("", repeatable).take_back()
    first.lasting = len(first.library_undos) + second.lasting
    first.library_undos += second.library_undos
    first.imported |= second.imported
    second.library_undos.clear()
    second.imported = {}
