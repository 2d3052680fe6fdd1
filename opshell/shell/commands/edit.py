"""`edit [OP [KEY]]`"""

from __future__ import annotations

import inspect
import os
import shlex
import subprocess
import sys
import tempfile
from types import FunctionType

from opshell.core.errors import CommandError, Place
from opshell.core.files import read_text
from opshell.core.kernel_source import KernelSource, Via
from opshell.core.records import Registration
from opshell.core.wording import short_name
from opshell.engines.protocol import serving_code
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.history import quoted
from opshell.shell.workspace.lookup import is_defined
from opshell.shell.workspace.state import Workspace
from opshell.shell.workspace.user_files import script_text, shown_path
from opshell.shell.workspace.user_imports import is_users_file

# Where an op has kernels at several keys, these are the ones that compute its values.
_COMPUTING_KEYS = ("CPU", "CUDA", "CompositeExplicitAutograd", "CompositeImplicitAutograd")


def run(workspace: Workspace, invocation: Invocation) -> None:
    [op] = invocation.look_up("OP", workspace.find_op) or [workspace.last_op]
    if not invocation.has("OP") and not (op and is_defined(workspace, op) and _own_registrations(workspace, op)):
        _edit_typed(workspace, "")
        return
    [key] = invocation.look_up("KEY", workspace.find_key) or [_likeliest_key(workspace, op)]
    places, function = _places(workspace, op, key), _function(workspace, op, key)
    if not places[0].file.startswith("<"):
        _edit_file(workspace, places[0])
        return
    text = "\n".join(dict.fromkeys(_typed_statement(workspace, place) for place in places))
    if _edit_typed(workspace, text) and function is not None and function is _function(workspace, op, key):
        _attach_edited(workspace, op, key, function)


def _own_registrations(workspace: Workspace, op: str) -> list[Registration]:
    registrations = workspace.engine.describe(op).registrations
    return [each for each in registrations if each.source.is_authored or each.source.origin == "extension"]


def _likeliest_key(workspace: Workspace, op: str) -> str:
    keys = list(dict.fromkeys(registration.key for registration in _own_registrations(workspace, op)))
    if not keys:
        raise CommandError(f"{op} has no kernel of yours", hint=f"`impl {short_name(op)} KEY` attaches one")
    preferred = (*([workspace.backend.key] if workspace.backend else ()), *_COMPUTING_KEYS)
    key = next((key for key in preferred if key in keys), keys[0])
    if len(keys) > 1:
        workspace.notice(f"editing the kernel at {key}; {op} has others at {', '.join(k for k in keys if k != key)}")
    return key


def _places(workspace: Workspace, op: str, key: str) -> list[Place]:
    """Where the kernel's function is written, and then where it was attached."""
    engine, code = workspace.engine, _code(workspace, op, key)
    entry = engine.table(op).entries.get(key)
    registered = next((each.source for each in engine.describe(op).registrations if each.key == key), None)
    source = code.record if code else registered or (entry and entry.source)
    if not source or source.origin in ("builtin", "pytorch", "stand-in") or not source.file:
        raise CommandError(f"{op} has no kernel of yours at {key}", hint=f"`impl {short_name(op)} {key}` attaches one")
    places = [Place(source.file, source.line)]
    if function := _function(workspace, op, key):
        places.insert(0, Place(function.__code__.co_filename, function.__code__.co_firstlineno))
    return places


def _code(workspace: Workspace, op: str, key: str) -> KernelSource | None:
    engine = workspace.engine
    entry = engine.table(op).entries.get(key)
    return engine.kernel_code(op, key) or (serving_code(engine, op, entry) if entry else None)


def _function(workspace: Workspace, op: str, key: str) -> FunctionType | None:
    """The kernel's function, if the user wrote it. Nobody wants to edit numpy's or PyTorch's."""
    code = _code(workspace, op, key)
    function = inspect.unwrap(code.function) if code and code.function else None
    if not isinstance(function, FunctionType):
        return None
    is_users = function.__globals__ is workspace.namespace or is_users_file(function.__code__.co_filename)
    return function if is_users else None


def _attach_edited(workspace: Workspace, op: str, key: str, old: FunctionType) -> None:
    """`torch.library` notes only where a kernel is defined, so the edited text lacked the line that attached it."""
    code, new = _code(workspace, op, key), workspace.namespace.get(old.__name__, old)
    if new is not old and code is not None and code.via == Via("Library"):
        workspace.host.interact(f"impl --tensors {op} {key} {old.__name__}")
    else:
        workspace.warn(f"the kernel of {op} at {key} still runs its old code", "register the edited function again")


def _typed_statement(workspace: Workspace, place: Place) -> str:
    statements = [text for line, text in workspace.inputs.get(place.file, {}).items() if line <= place.line]
    if not statements:
        raise CommandError(f"the source at {place} is not known")
    return statements[-1]


def _edit_typed(workspace: Workspace, text: str) -> bool:
    """Says whether the text was changed, and has run."""
    descriptor, path = tempfile.mkstemp(".py", "opshell-edit-")  # editors know how to colour and indent Python
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(text and text + "\n")
    _open_editor(workspace, Place(path, 1))
    edited = read_text(path).text
    is_changed = edited.strip() != text.strip()
    if not is_changed:
        workspace.notice("nothing was changed")
    elif not workspace.host.interact(edited):
        raise CommandError(f"the edited text failed, and is kept in {path}")
    os.unlink(path)
    return is_changed


def _edit_file(workspace: Workspace, place: Place) -> None:
    known = workspace.files.by_path.items()
    path = next((path for path, file in known if file.name == place.file), os.path.realpath(place.file))
    if not os.path.isfile(path):
        raise CommandError(f"the kernel was registered at {place}, and there is no such file here")
    before = script_text(path)
    _open_editor(workspace, place._replace(file=path))
    if script_text(path) == before and path not in workspace.files.edited():
        workspace.notice("nothing was changed")
    elif path not in workspace.files.by_path:
        step = "`restart`" if path.endswith(".py") else "rebuild the library, and then `restart`"
        workspace.notice(f"{shown_path(path)} cannot be reloaded: {step}")
    elif not workspace.host.interact(f"%reload {quoted(shown_path(path))}"):
        raise CommandError(f"{shown_path(path)} is saved, but was not reloaded", hint="`edit` opens it again")


def _open_editor(workspace: Workspace, place: Place) -> None:
    default = "notepad" if os.name == "nt" else "vi"
    editor = os.environ.get("EDITOR", "").strip() or os.environ.get("VISUAL", "").strip() or default
    try:
        words = [word.strip('"') for word in shlex.split(editor, posix=os.name != "nt")]
    except ValueError as error:
        raise CommandError(f"cannot start {editor}: {error}", hint="set EDITOR to your editor") from None
    takes_line = os.path.basename(words[0]).startswith(("vi", "nvim", "gvim", "nano", "emacs", "micro", "kak", "hx"))
    sys.stdout.flush()
    try:
        with workspace.output.whole_terminal():
            code = subprocess.call([*words, *([f"+{place.line}"] if takes_line else ()), place.file])
    except OSError as error:
        raise CommandError(f"cannot start {words[0]}: {error.strerror}", hint="set EDITOR to your editor") from None
    if code:
        raise CommandError(f"{words[0]} ended with exit code {code}, so {place.file} was not reloaded")
