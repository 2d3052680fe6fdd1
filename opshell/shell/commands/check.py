"""`check [CALL]`, `check OP`"""

from __future__ import annotations

import re
from collections.abc import Sequence

from opshell.core.errors import CommandError, UnknownOpError
from opshell.core.views import Problems
from opshell.core.wording import count
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.lookup import find_overloads, has_bare_name, is_defined
from opshell.shell.workspace.snippets import Snippet
from opshell.shell.workspace.state import Workspace
from opshell.tools.check.capture import SampleCall, capture
from opshell.tools.check.checker import Request, Verdict, check_op
from opshell.tools.check.subject import CPU
from opshell.tools.results import Failed

_OP = re.compile(r"((?:\w+::)?\w+(?:\.\w+)*)\s*(?:#.*)?")


def run(workspace: Workspace, invocation: Invocation) -> Problems | Failed:
    report = of_backend(workspace) if invocation.code is None else _of_code(workspace, invocation.code)
    if errors := sum(problem.severity == "error" for problem in report.problems):
        return Failed(report, CommandError(f"{report.subject} failed the check, with {count(errors, 'error')}"))
    return report


def of_op(workspace: Workspace, op: str, call: SampleCall | None = None) -> Problems:
    workspace.last_op = op
    verdict = check_op(workspace.engine, Request(op, _bare_name(workspace, op), call, workspace.backend))
    return _report(op, [verdict])


def of_backend(workspace: Workspace) -> Problems:
    """Without a backend, all that the session has defined and attached."""
    engine, backend = workspace.engine, workspace.backend
    kernels = [each for each in engine.own_kernels() if each.op and each.source.is_authored]
    if backend is not None and backend != CPU:
        kernels = [each for each in kernels if each.key in (backend.key, backend.autograd_key) and not each.fallthrough]
    elif not kernels:
        workspace.require_backend()
    ops = sorted({each.op for each in kernels if is_defined(workspace, each.op)})
    is_device = backend is not None and backend.key not in ("CPU", "Meta")
    verdicts = _check_each(workspace, ops, backend_only=is_device)
    return _report(f"backend {backend.name}" if backend else "the session", verdicts)


def _of_code(workspace: Workspace, code: Snippet) -> Problems:
    named = _OP.fullmatch(code.text.strip())
    ops = _ops_named(workspace, named[1]) if named else ()
    if not ops:
        call = capture(workspace.engine, workspace.prepare(code))
        return of_op(workspace, call.op, call)
    if len(ops) == 1:
        return of_op(workspace, ops[0])
    return _report(ops[0].partition(".")[0], _check_each(workspace, ops, backend_only=False))


def _ops_named(workspace: Workspace, text: str) -> Sequence[str]:
    """Empty when the text is Python that may call an op, as `x.T` does."""
    try:
        overloads = find_overloads(workspace, text)
    except UnknownOpError:
        first, dot, _ = text.partition(".")
        if dot and first in workspace.namespace and first not in ("ops", "aten", "torch", *workspace.bound_names):
            return ()
        return _held_by(workspace, workspace.namespace.get(text)) or find_overloads(workspace, text)
    if len(overloads) == 1 or not overloads[0].startswith("aten::"):
        return overloads
    # Of ATen's many overloads, those with kernels of the session's are meant, or else the plain one.
    own = {each.op for each in workspace.engine.own_kernels() if each.source.origin != "derived"}
    return [op for op in overloads if op in own] or [workspace.find_op(text)]


def _held_by(workspace: Workspace, value: object) -> Sequence[str]:
    """The op in a variable: an overload, all overloads of a name, or what `custom_op` returned."""
    spelled = str(getattr(value, "_opoverload", value))
    if not callable(value) or not _OP.fullmatch(spelled):
        return ()
    return find_overloads(workspace, spelled)


def _check_each(workspace: Workspace, ops: Sequence[str], *, backend_only: bool) -> list[Verdict]:
    verdicts: list[Verdict] = []
    with workspace.output.progress("checking ops", len(ops)) as advance:
        for op in ops:
            request = Request(op, _bare_name(workspace, op), None, workspace.backend, backend_only)
            verdicts.append(check_op(workspace.engine, request))
            advance(len(verdicts))
    return verdicts


def _bare_name(workspace: Workspace, op: str) -> str:
    """The op's name at the prompt, if `define` gave it one that still holds."""
    return op.partition("::")[2] if has_bare_name(workspace, op) else ""


def _report(subject: str, verdicts: Sequence[Verdict]) -> Problems:
    problems = [problem for verdict in verdicts for problem in verdict.problems]
    return Problems(problems, subject, _all_clear(verdicts) if verdicts else "no kernels to check")


def _all_clear(verdicts: Sequence[Verdict]) -> str:
    devices = " and ".join(dict.fromkeys(device for verdict in verdicts for device in verdict.devices))
    ops = f" of {len(verdicts)} ops" if len(verdicts) > 1 else ""
    return f"no problems in {count(sum(verdict.calls for verdict in verdicts), 'call')}{ops} on {devices}"
