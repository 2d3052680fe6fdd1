"""Turning an exception into a report with the user's own frames, the cause and a hint."""

from __future__ import annotations

import builtins
import itertools
import keyword
import linecache
import os
import re
import sys
import traceback
from types import FrameType

from opshell.core.errors import OpshellError, Place
from opshell.core.frames import PACKAGE_FOLDER
from opshell.core.output import ErrorReport, Frame
from opshell.core.suggest import did_you_mean, nearest
from opshell.engines.embedded.dispatch.kernels import HOP
from opshell.shell.commands.registry import COMMANDS, OWN_LINE
from opshell.shell.workspace.snippets import source_line
from opshell.shell.workspace.user_imports import is_users_frame

_NO_DEVICE_HOOKS = (
    "a device written in Python cannot give PyTorch this hook: pin a tensor with `.pin_memory()`, and resize the "
    "tensor, not its storage; a project of `opshell stubs --project` has the hooks"
)
_MAX_FRAMES = 20
_MAX_CAUSES = 3


def report(error: BaseException, causes: int = _MAX_CAUSES) -> ErrorReport:
    frames = user_frames(error)
    described = _describe(error, frames)
    if isinstance(error, RecursionError):
        described, frames = _with_cycle(described, error, frames)
    if len(frames) > _MAX_FRAMES:
        described = described._replace(notes=(*described.notes, f"{len(frames) - _MAX_FRAMES} calls are left out"))
        frames = frames[: _MAX_FRAMES // 2] + frames[-_MAX_FRAMES // 2 :]
    cause = error.__cause__
    if cause is not None and causes and (user_frames(cause) or isinstance(cause, SyntaxError | OpshellError)):
        described = described._replace(cause=report(cause, causes - 1))
    return described._replace(frames=tuple(frames), notes=(*described.notes, *getattr(error, "__notes__", ())))


def is_interruption(error: BaseException) -> bool:
    """Ctrl-C, or `q` in Python's debugger, which is told by name since importing `bdb` is slow."""
    return isinstance(error, KeyboardInterrupt) or type(error).__name__ == "BdbQuit"


def is_typed_exit(error: BaseException) -> bool:
    """Whether the user asks to leave. A file that is loaded, or argparse, must not end the session."""
    if not isinstance(error, SystemExit):
        return False
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    caller = next(frame for frame in reversed(frames) if frame.f_globals.get("__name__") != "_sitebuiltins")
    return caller.f_code.co_filename.startswith("<input")


def user_frames(error: BaseException) -> list[Frame]:
    frames = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        if _is_shown(frame):
            file, function = frame.f_code.co_filename, frame.f_code.co_name
            place = Place(file, line, text=source_line(error, file, line or 0))
            frames.append(Frame(place, "" if function == "<module>" else function))
    return frames


def _is_shown(frame: FrameType) -> bool:
    return is_users_frame(frame) or bool(os.environ.get("OPSHELL_TRACEBACK"))


def _describe(error: BaseException, frames: list[Frame]) -> ErrorReport:
    kind = type(error).__name__
    if isinstance(error, OpshellError):
        return ErrorReport(error.message, "", error.hint, error.place, exit_code=error.exit_code)
    if isinstance(error, SyntaxError):
        return ErrorReport(error.msg, kind, _syntax_hint(error), _syntax_place(error))
    message = _message(error)
    if isinstance(error, SystemExit):
        return ErrorReport(message or "0", kind, "the session goes on; `exit` or Ctrl-D leaves it")
    if isinstance(error, MemoryError):
        return ErrorReport(message or "there is not enough memory", "MemoryError")
    if isinstance(error, NotImplementedError) and "PrivateUse1HooksInterface" in message:
        return ErrorReport(message, kind, _NO_DEVICE_HOOKS)
    if sys.version_info >= (3, 11) and isinstance(error, builtins.BaseExceptionGroup):
        members = tuple(f"{type(member).__name__}: {_message(member)}" for member in error.exceptions[:_MAX_FRAMES])
        return ErrorReport(message, kind, notes=members)
    hint = (
        (_array_hint(error) or _name_hint(error)) if frames else "set OPSHELL_TRACEBACK=1 to see where this came from"
    )
    return ErrorReport(message, kind, hint)


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(it cannot be printed)"


def _syntax_place(error: SyntaxError) -> Place:
    file, line, column = error.filename or "", error.lineno or 0, max(error.offset or 0, 0)
    width = (error.end_offset or 0) - column if error.end_lineno == line else 1
    return Place(file, line, column, (error.text or linecache.getline(file, line)).rstrip(), max(width, 1))


def _syntax_hint(error: SyntaxError) -> str:
    text = error.text or ""
    word = text.split()[0].removeprefix("%") if text.strip() else ""
    if keyword.iskeyword(word):
        return ""
    if word in COMMANDS and text[0].isspace():
        return f"{word} is a command only at the left edge, not inside a block"
    if word in COMMANDS and (error.filename or "").endswith(".py"):
        return "a .py file is plain Python: commands go in an .ops script"
    if re.search(rf";\s*(?:{'|'.join(COMMANDS)})\s", text):
        return OWN_LINE
    return ""


def _array_hint(error: BaseException) -> str:
    """For a kernel that treats the numpy arrays that it gets as tensors, as in `x.size(0)` or `torch.relu(x)`."""
    steps = list(traceback.walk_tb(error.__traceback__)) if isinstance(error, AttributeError | TypeError) else []
    in_kernel = any(
        caller.f_code.co_filename.startswith(PACKAGE_FOLDER)
        and frame.f_code.co_name != "<module>"
        and _arrays_of(frame)
        for (caller, _), (frame, _) in itertools.pairwise(steps)
    )
    if not in_kernel:
        return ""
    frame, line = next(step for step in reversed(steps) if is_users_frame(step[0]))
    text = linecache.getline(frame.f_code.co_filename, line)
    if "ndarray" in _message(error) or any(re.search(rf"\b{name}\.", text) for name in _arrays_of(frame)):
        return "a kernel at a backend key gets numpy arrays; `impl --tensors OP KEY …` gives it tensors"
    return ""


def _arrays_of(frame: FrameType) -> list[str]:
    """The variables of the user's frame that hold numpy arrays."""
    variables = frame.f_locals if is_users_frame(frame) else {}
    return [name for name, value in variables.items() if type(value).__name__ == "ndarray"]


def _name_hint(error: BaseException) -> str:
    if isinstance(error, AttributeError) and error.name:
        public = [name for name in dir(error.obj) if not name.startswith("_")]
        return did_you_mean(nearest(error.name, public, 2))
    if not isinstance(error, NameError) or not error.name:
        return ""
    if error.name in COMMANDS:
        return f"{error.name} is a command, so a space must follow it: {COMMANDS[error.name].usage}"
    if error.name == "torch":
        return "this session runs the embedded dispatcher: write ones(2) for torch.ones(2), or `restart --torch`"
    from opshell.core.catalogue import bundled
    from opshell.shell.commands.invocation import instead_of

    if hint := instead_of(error.name):
        return hint
    if bundled().overloads(f"aten::{error.name}"):
        return f"did you mean aten.{error.name}?"
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return did_you_mean(nearest(error.name, [*vars(builtins), *COMMANDS, *frame.f_globals, *frame.f_locals], 2))


def _ops_of_user_frames(error: BaseException) -> list[str]:
    """For each of `user_frames`, the op whose kernel it is, if it is one. The frame that called a kernel knows."""
    ops, op = [], ""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if _is_shown(frame):
            ops.append(op)
            op = ""
        if HOP in frame.f_globals:
            op = frame.f_globals[HOP][0].name()
        elif frame.f_globals.get("__name__", "").startswith("opshell.engines.pytorch"):
            named = getattr(frame.f_locals.get("self"), "_op", frame.f_locals.get("op"))
            op = named if isinstance(named, str) else op
    return ops


def _with_cycle(described: ErrorReport, error: RecursionError, frames: list[Frame]) -> tuple[ErrorReport, list[Frame]]:
    """Keep the way into the cycle, and one round of it."""
    first_seen: dict[Frame, int] = {}
    for index, frame in enumerate(frames):
        start = first_seen.setdefault(frame, index)
        if start < index and frames[start:index] == frames[index : 2 * index - start]:
            break
    else:
        return described, frames
    rounds = (len(frames) - start) // (index - start)
    ops = _ops_of_user_frames(error)
    cycle = " → ".join(
        f"{ops[at] or frames[at].function} ({frames[at].place})" for at in range(index, 2 * index - start)
    )
    cycle += f" → {ops[index] or frames[index].function}"
    described = described._replace(notes=(f"the cycle, {rounds} times over: {cycle}",))
    hidden_frames = sum(1 for _ in traceback.walk_tb(error.__traceback__)) - len(frames)
    if hidden_frames >= rounds:  # so each round went through the dispatcher
        hint = "calling an op starts again at its highest key; `redispatch(...)` goes on below the current one"
        described = described._replace(message="a kernel calls itself for ever", hint=hint)
    return described, frames[:index]
