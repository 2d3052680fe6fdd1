"""`break OP [if CONDITION]`, `break --nan`, `break --clear`"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from opshell.core.errors import CommandError
from opshell.core.op_names import op_matcher
from opshell.core.wording import count
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.debugger import Debugger, debugger_of
from opshell.shell.workspace.lookup import find_overloads
from opshell.shell.workspace.snippets import Snippet
from opshell.shell.workspace.state import Workspace
from opshell.tools.breakpoints import Breakpoint

_CONDITION = re.compile(r"if\b\s*(.+)", re.DOTALL)


def run(workspace: Workspace, invocation: Invocation) -> None:
    debugger, name = debugger_of(workspace), invocation.word("OP")
    if invocation.has("--clear"):
        workspace.notice(f"cleared {count(_clear(debugger, name, invocation.has('--nan')), 'breakpoint')}")
    elif invocation.has("--nan"):
        if name:
            raise CommandError("break --nan watches every op, and takes no OP")
        debugger.at_nan = True
        workspace.notice("calls will stop after an op that makes a NaN")
    elif name:
        condition = _condition(workspace, invocation.code) if invocation.code else None
        [matches] = invocation.look_up("OP", lambda text: _matcher(workspace, text))
        text = f"{name} {invocation.code.text}" if invocation.code else name
        debugger.breakpoints.append(Breakpoint(text, matches, condition))
        workspace.notice(f"calls will stop at {text}; `help` at a stop says what works there")
    else:
        armed = [point.text for point in debugger.breakpoints] + ["--nan"] * debugger.at_nan
        workspace.notice("\n".join(f"break {text}" for text in armed) or "there are no breakpoints")


def _clear(debugger: Debugger, name: str, only_nan: bool) -> int:
    before = len(debugger.breakpoints) + debugger.at_nan
    if not only_nan:
        debugger.breakpoints[:] = [point for point in debugger.breakpoints if name and point.text.split()[0] != name]
    debugger.at_nan &= bool(name)
    return before - len(debugger.breakpoints) - debugger.at_nan


def _matcher(workspace: Workspace, text: str) -> Callable[[str], bool]:
    if set(text).isdisjoint("*?["):
        return frozenset(find_overloads(workspace, text)).__contains__
    matches = op_matcher(text)
    if not any(map(matches, workspace.engine.op_names())):
        raise CommandError(f"no op matches {text}", hint="`find PATTERN` lists ops")
    return matches


def _condition(workspace: Workspace, code: Snippet) -> Callable[[dict[str, Any]], object]:
    written = _CONDITION.fullmatch(code.text.strip())
    if written is None:
        raise CommandError("only `if CONDITION` may follow the op", hint="break addmm if beta != 1", place=code.place)
    try:
        compiled = compile(written[1], "<condition>", "eval")
    except SyntaxError as error:
        raise CommandError(f"the condition is no Python expression: {error.msg}", place=code.place) from None
    return lambda names: eval(compiled, workspace.namespace | names)
