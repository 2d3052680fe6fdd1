"""`check [FLAGS] [CALL]`, `check OP`, `check GLOB`"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from opshell.core.errors import CommandError, UnknownOpError
from opshell.core.op_names import op_name
from opshell.core.records import Problem
from opshell.engines.protocol import CPU
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.lookup import find_overloads, has_bare_name
from opshell.shell.workspace.snippets import Snippet
from opshell.shell.workspace.state import Workspace
from opshell.tools.check.capture import Captured, capture
from opshell.tools.check.report import CheckReport
from opshell.tools.check.request import Request
from opshell.tools.check.selection import ops_matching, ops_with_kernels
from opshell.tools.check.tool import check
from opshell.tools.record.file import read_samples
from opshell.tools.results import Failed

_OP = re.compile(r"((?:\w+::)?\w+(?:\.\w+)*)\s*(?:#.*)?")
_GLOB = re.compile(r"""["']?([\w:.*?\[\]!-]*[*?\[][\w:.*?\[\]!-]*)["']?\s*(?:#.*)?""")


def run(workspace: Workspace, invocation: Invocation) -> CheckReport | Failed:
    request = _request(workspace, invocation)
    if invocation.code is not None:
        report = _of_code(workspace, invocation.code, request)
    elif invocation.has("--samples"):
        report = _check(workspace, request)
    else:
        report = _of_backend(workspace, request)
    if report.ok:
        return report
    return Failed(report._replace(has_verdict=False), CommandError(report.failure))


def _request(workspace: Workspace, invocation: Invocation) -> Request:
    files = invocation.look_up("--samples", lambda path: read_samples(workspace.input_path(path)))
    return Request(
        samples=[call for samples in files for call in samples.calls],
        against=_function(workspace, invocation) if invocation.has("--against") else None,
        device=[None, *invocation.look_up("--device", workspace.find_backend)][-1],
        backend=workspace.backend,
        quick=invocation.has("--quick"),
        opinfo=invocation.has("--opinfo"),
        strict=invocation.has("--strict"),
        ignore=invocation.words("--ignore"),
    )


def _function(workspace: Workspace, invocation: Invocation) -> Callable[..., Any]:
    word = invocation.arguments["--against"][-1]
    function = workspace.evaluate(Snippet(word.text, word.place))
    if not callable(function):
        raise CommandError(f"{word.text} is no function", place=word.place)
    return function  # type: ignore[no-any-return]


def _check(workspace: Workspace, request: Request, also: Sequence[Problem] = ()) -> CheckReport:
    if len(request.ops) == 1:
        workspace.last_op = request.ops[0]
    callees = {op: op_name(op).unqualified for op in request.ops if has_bare_name(workspace, op)}
    workspace.last_check = report = check(
        workspace.engine, request._replace(callees=callees), workspace.output.progress, also
    )
    return report


def _of_backend(workspace: Workspace, request: Request) -> CheckReport:
    """Without a backend, all that the session has defined and attached."""
    backend = request.device or workspace.backend
    device = backend if backend is not None and backend.key not in (CPU.key, "Meta") else request.device
    ops = ops_with_kernels(workspace.engine, device)
    if not ops and backend is None:
        workspace.require_backend()
    subject = f"backend {backend.name}" if backend else "the session"
    return _check(workspace, request._replace(ops=ops, device=device, subject=subject))


def _of_code(workspace: Workspace, code: Snippet, request: Request) -> CheckReport:
    text = code.text.strip()
    if (glob := _GLOB.fullmatch(text)) and not _is_python(workspace, text):
        return _check(
            workspace, request._replace(ops=ops_matching(workspace.engine, glob[1], request.device), subject=glob[1])
        )
    named = _OP.fullmatch(text)
    if ops := _ops_named(workspace, named[1]) if named else ():
        return _check(workspace, request._replace(ops=ops, subject=op_name(ops[0]).packet * (len(ops) > 1)))
    found = capture(workspace.engine, workspace.prepare(code))
    request = request._replace(
        ops=[found.call.op], call=found.call, has_returned=found.error is None, crash=found.crash
    )
    report = _check(workspace, request, _other_kernels(found, text))
    if found.error is not None and not report.ops[0].calls and "failed" not in report.ops[0].aspects.values():
        raise found.error
    return report


def _is_python(workspace: Workspace, text: str) -> bool:
    """`x*y` and `x[0]` look like globs."""
    try:
        names = compile(text, "", "eval").co_names
    except SyntaxError:
        return False
    return bool(names) and names[0] in workspace.namespace


def _other_kernels(found: Captured, text: str) -> list[Problem]:
    if not (others := [op for op in found.kernels if op != found.call.op]):
        return []
    names = ", ".join(others[:4]) + ", …" * (len(others) > 4)
    message = f"only the call of {found.call.op} was checked, but this code also runs your kernels for {names}"
    return [
        Problem("unchecked", "warning", message, f"`verify {text}` compares every call that it makes", found.call.op)
    ]


def _ops_named(workspace: Workspace, text: str) -> Sequence[str]:
    """Empty when the text is Python that may call an op, as `x.T` does."""
    try:
        overloads = find_overloads(workspace, text)
    except UnknownOpError:
        first, dot, _ = text.partition(".")
        if dot and first in workspace.namespace and first not in ("ops", "aten", "torch", *workspace.bound_names):
            return ()
        raise
    if len(overloads) == 1 or not overloads[0].startswith("aten::"):
        return overloads
    # Of ATen's many overloads, those with kernels of the session's are meant, or else the plain one.
    own = {each.op for each in workspace.engine.own_kernels() if each.source.origin != "derived"}
    return [op for op in overloads if op in own] or [workspace.find_op(text)]
