"""The line under the input: the schema of the op being called, or the usage of the command being typed."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from opshell.core.errors import OpshellError
from opshell.core.op_names import op_name
from opshell.render.lines import Line, harmless
from opshell.shell.commands.invocation import expected_at
from opshell.shell.session.splitter import command_name
from opshell.shell.session.unfinished import DOTTED_NAME, scan
from opshell.shell.workspace.code_reading import MISSING, look_up
from opshell.shell.workspace.lookup import find_op, op_behind
from opshell.shell.workspace.signatures import plain_signature

if TYPE_CHECKING:
    from opshell.core.schema import Schema
    from opshell.shell.session import Session

_LONGEST_INPUT = 20_000  # a hint is worked out at every key
_KEYWORD = re.compile(r"\s*(\w+)\s*=(?!=)")


class _OpenCall(NamedTuple):
    callee: str  # `.relu` when it follows an expression
    position: int
    keyword: str


def hint(text: str, session: Session) -> Line:
    """`text` is the input up to the cursor."""
    if len(text) > _LONGEST_INPUT:
        return []
    starts = [match.start() for match in re.finditer(r"(?m)^[^\s)\]}]", text)]
    header = text[starts[-1] :].partition("\n")[0] if starts else ""
    command = command_name(header, session.namespace)
    call = None if command == "define" else _open_call(text)
    return harmless((call and _call_hint(call, session)) or (_command_hint(header, session) if command else []))


def _open_call(text: str) -> _OpenCall | None:
    state = scan(text)
    for bracket in reversed(state.brackets):
        callee = DOTTED_NAME.search(state.code[: bracket.position].rpartition("\n")[2])
        if text[bracket.position] == "(" and callee and callee[0]:
            keyword = _KEYWORD.match(text, max([bracket.position, *bracket.commas]) + 1)
            return _OpenCall(callee[0], len(bracket.commas), keyword[1] if keyword else "")
    return None


def _command_hint(header: str, session: Session) -> Line:
    expected = expected_at(header)
    if expected.command is None:
        return []
    if expected.command.name == "impl" and expected.words:
        workspace = session.workspace
        try:
            return _schema_hint(workspace.engine.schema(find_op(workspace, expected.words[0])), None)
        except OpshellError:
            pass
    return [(expected.command.usage, "dim")]


def _call_hint(call: _OpenCall, session: Session) -> Line:
    engine = session.workspace.engine
    owner, dot, name = call.callee.rpartition(".")
    value = look_up(call.callee, session.namespace)
    ops = _ops_behind(value, session)
    if not ops and dot and (not owner or engine.keys_of(look_up(owner, session.namespace)) is not None):
        ops, call = list(engine.overloads(f"aten::{name}")), call._replace(position=call.position + 1)
    if not ops and value is not MISSING:
        if (signature := plain_signature(value)) and not signature.endswith("*args, **kwargs)"):
            return [(name + signature, "dim")]
        if owner in ("", "torch"):
            ops = list(engine.overloads(f"aten::{name}"))
    if not ops:
        return []
    schemas = [engine.schema(op) for op in ops]
    fitting = next((schema for schema in schemas if _argument_at(schema, call) is not None), schemas[0])
    others = [(f"  +{len(ops) - 1} more", "dim")] if len(ops) > 1 else []
    return _schema_hint(fitting, _argument_at(fitting, call)) + others


def _ops_behind(value: object, session: Session) -> list[str]:
    if (name := op_behind(value)) is None:
        return []
    ops = session.workspace.engine.overloads(name.packet)
    return [op for op in ops if name.overload in ("", op_name(op).overload or "default")]


def _argument_at(schema: Schema, call: _OpenCall) -> int | None:
    for index, argument in enumerate(schema.arguments):
        if argument.name == call.keyword if call.keyword else index == call.position and not argument.kwarg_only:
            return index
    return None


def _schema_hint(schema: Schema, current: int | None) -> Line:
    text = str(schema).removeprefix("aten::")
    if current is None:
        return [(text, "dim")]
    start = end = text.index("(")
    for argument in schema.arguments[: current + 1]:
        start = text.index(str(argument), end)
        end = start + len(str(argument))
    return [(text[:start], "dim"), (text[start:end], "hint"), (text[end:], "dim")]
