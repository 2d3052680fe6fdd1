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
from opshell.core.records import Registration
from opshell.core.wording import short_name
from opshell.engines.protocol import serving_code
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.history import quoted
from opshell.shell.workspace.lookup import is_defined
from opshell.shell.workspace.state import Workspace
from opshell.shell.workspace.user_files import script_text, shown_path

# Where an op has kernels at several keys, these are the ones that compute its values.
_COMPUTING_KEYS = ("CPU", "CUDA", "CompositeExplicitAutograd", "CompositeImplicitAutograd")


def run(workspace: Workspace, invocation: Invocation) -> None:
    [op] = invocation.look_up("OP", workspace.find_op) or [workspace.last_op]
    if not invocation.has("OP") and not (op and is_defined(workspace, op) and _own_registrations(workspace, op)):
        _edit_typed(workspace, "")
        return
    [key] = invocation.look_up("KEY", workspace.find_key) or [_likeliest_key(workspace, op)]
    places = _places(workspace, op, key)
    if places[0].file.startswith("<"):
        _edit_typed(workspace, "\n".join(dict.fromkeys(_typed_statement(workspace, place) for place in places)))
    else:
        _edit_file(workspace, places[0])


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
    engine = workspace.engine
    entry = engine.table(op).entries.get(key)
    code = engine.kernel_code(op, key) or (entry and serving_code(engine, op, entry))
    registered = next((each.source for each in engine.describe(op).registrations if each.key == key), None)
    source = code.record if code else registered or (entry and entry.source)
    if not source or source.origin in ("builtin", "pytorch", "stand-in") or not source.file:
        raise CommandError(f"{op} has no kernel of yours at {key}", hint=f"`impl {short_name(op)} {key}` attaches one")
    places = [Place(source.file, source.line)]
    function = inspect.unwrap(code.function) if code and code.function else None
    if isinstance(function, FunctionType) and function.__globals__.get("__name__", "").partition(".")[0] != "numpy":
        places.insert(0, Place(function.__code__.co_filename, function.__code__.co_firstlineno))
    return places


def _typed_statement(workspace: Workspace, place: Place) -> str:
    statements = [text for line, text in workspace.inputs.get(place.file, {}).items() if line <= place.line]
    if not statements:
        raise CommandError(f"the source at {place} is not known")
    return statements[-1]


def _edit_typed(workspace: Workspace, text: str) -> None:
    descriptor, path = tempfile.mkstemp(".py", "opshell-edit-")  # editors know how to colour and indent Python
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(text and text + "\n")
    _open_editor(workspace, Place(path, 1))
    edited = read_text(path).text
    if edited.strip() == text.strip():
        workspace.notice("nothing was changed")
    elif not workspace.host.interact(edited):
        raise CommandError(f"the edited text failed, and is kept in {path}")
    os.unlink(path)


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
