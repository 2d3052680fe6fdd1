"""What an embedded session says when a statement uses PyTorch, whose calls it cannot see."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import TYPE_CHECKING

from opshell.core.errors import CommandError, NoKernelError, OpshellError, UnknownOpError
from opshell.shell.commands.registry import COMMANDS
from opshell.shell.workspace.code_reading import named_in, reached_from

if TYPE_CHECKING:
    from opshell.shell.session.splitter import Statement
    from opshell.shell.workspace.state import Workspace

NOT_PYTORCH = "this session runs opshell's embedded dispatcher, not PyTorch's, and sees no call on PyTorch's tensors"


def how_to_switch(workspace: Workspace) -> str:
    if workspace.owns_process:
        return "`restart --torch` replays the session on PyTorch's dispatcher"
    return "start it with --torch, or as Session(torch=True); at opshell's prompt, `restart --torch` does so"


def uses_torch(workspace: Workspace, text: str) -> bool:
    """Whether an embedded session's statement names PyTorch or one of its objects, itself or in what it calls."""
    if workspace.is_on_pytorch or "torch" not in sys.modules:
        return False
    names = re.findall(r"[^\W\d]\w*", text)
    return _any_of_torch(reached_from(named_in(workspace.namespace, names)))


def refuse_if_used(workspace: Workspace, call: str) -> None:
    """For a call that reached no op. Its value, in `_`, may be all that shows PyTorch's part in it."""
    if uses_torch(workspace, f"{call} _"):
        raise CommandError(NOT_PYTORCH, hint=how_to_switch(workspace))


def warn_if_used(workspace: Workspace, call: str) -> None:
    if uses_torch(workspace, call):
        workspace.warn(NOT_PYTORCH, how_to_switch(workspace))


def explain_error(workspace: Workspace, statement: Statement, error: Exception) -> None:
    if isinstance(error, UnknownOpError) and _pytorch_has_op(workspace, statement.text):
        error.hint = f"PyTorch has it, but {NOT_PYTORCH}; {how_to_switch(workspace)}"
        return
    command = COMMANDS.get(statement.command or "")
    is_call = statement.command in (None, "keys") or (command is not None and command.watches_call)
    has_own_cause = isinstance(error, NoKernelError) or getattr(error, "message", "") == NOT_PYTORCH
    if is_call and not has_own_cause and uses_torch(workspace, statement.text):
        if isinstance(error, OpshellError):
            error.hint = f"{NOT_PYTORCH}; {how_to_switch(workspace)}"
        elif "Tensor" in str(error):
            workspace.warn(NOT_PYTORCH, how_to_switch(workspace))


def _pytorch_has_op(workspace: Workspace, text: str) -> bool:
    """Whether an embedded session's statement names an op that was registered with PyTorch."""
    torch = None if workspace.is_on_pytorch else sys.modules.get("torch")
    names = re.findall(r"(\w+)::(\w+)", text) + re.findall(r"\bops\.(\w+)\.(\w+)", text)
    if torch is None:
        return False
    named = any(hasattr(getattr(torch.ops, ns), name) for ns, name in names if ns != "aten")
    return named or any(_torch_has_namespace(ns) for ns in re.findall(r"(\w+)::\w*[*?\[]", text))


def _torch_has_namespace(namespace: str) -> bool:
    from opshell.engines.pytorch import private

    return any(op.startswith(f"{namespace}::") for op in private.all_op_names())


def mention_once(workspace: Workspace, text: str) -> None:
    """After code that may have imported PyTorch."""
    if not workspace.knows_of_embedded and re.search(r"\b(?:import|load)\b", text) and _imported_torch(workspace):
        workspace.knows_of_embedded = True
        workspace.warn(NOT_PYTORCH, how_to_switch(workspace))


def _imported_torch(workspace: Workspace) -> bool:
    if workspace.is_on_pytorch or "torch" not in sys.modules:
        return False
    modules = [vars(sys.modules[file.module]) for file in workspace.files.modules().values()]
    return any(_any_of_torch(list(names.values())) for names in (workspace.namespace, *modules))


def _any_of_torch(values: Iterable[object]) -> bool:
    for value in values:
        if isinstance(value, ModuleType):
            homes = [value.__name__]
        else:
            homes = [kind.__module__ for kind in (value if isinstance(value, type) else type(value)).__mro__]
            homes += [getattr(value, "__module__", "")] if type(value).__name__.endswith(("function", "method")) else []
        if any(str(home).partition(".")[0] == "torch" for home in homes):
            return True
    return False
