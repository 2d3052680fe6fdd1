"""`define SCHEMA`"""

from __future__ import annotations

from collections.abc import Sequence

from opshell.core.errors import CommandError, Place, SchemaError
from opshell.core.kernel_source import KernelSource
from opshell.core.op_names import op_name
from opshell.core.records import Registration
from opshell.core.schema import Schema, parse_schema
from opshell.engines.protocol import Kernel
from opshell.shell.commands.invocation import Invocation
from opshell.shell.commands.registry import OWN_LINE
from opshell.shell.workspace import registering, signatures
from opshell.shell.workspace.lookup import has_bare_name, is_defined, is_own_op
from opshell.shell.workspace.snippets import Snippet
from opshell.shell.workspace.state import Workspace

# For each key. To carry every shadowed kernel to each new schema would take ever longer.
KEPT_KERNELS = 10


def run(workspace: Workspace, invocation: Invocation) -> None:
    schema = _parse(invocation.required_code)
    if "::" not in schema.name:
        schema = schema.renamed(f"user::{schema.name}")
    source = KernelSource(workspace.origin, invocation.place.file, invocation.place.line)
    if is_defined(workspace, schema.full_name):
        _replace(workspace, schema, source)
    else:
        registering.define(workspace, schema, source)
        workspace.notice(f"defined {schema.full_name}{_how_to_call(workspace, schema)}")
    workspace.last_op = schema.full_name


def _parse(code: Snippet) -> Schema:
    text = code.text
    if len(text) > 1 and text[0] == text.rstrip()[-1] and text[0] in "'\"":
        text = " " + text.rstrip()[1:-1]  # pasted from Python with its quotes; the space keeps the columns
    try:
        return parse_schema(text)
    except SchemaError as error:
        error.place = _in_script(error.place, code.place)
        if error.place.column and error.place.text.startswith(";", error.place.column - 1):
            error.hint = OWN_LINE
        raise


def _in_script(inner: Place | None, start: Place) -> Place:
    if inner is None:
        return start
    if inner.line > 1:
        return inner._replace(file=start.file, line=start.line + inner.line - 1)
    return start._replace(column=start.column + max(inner.column, 1) - 1, width=inner.width)


def _how_to_call(workspace: Workspace, schema: Schema) -> str:
    library, name, _ = op_name(schema.name)
    if has_bare_name(workspace, schema.name):
        return ""
    return f"; the name {name} is taken, so call it as ops.{library}.{name}"


def _replace(workspace: Workspace, schema: Schema, source: KernelSource) -> None:
    engine, op = workspace.engine, schema.full_name
    if not is_own_op(workspace, op):
        raise CommandError(
            f"{op} was not defined in this session, so it cannot be defined again",
            hint="`impl` gives it other kernels; for an op of your own, leave the namespace out",
        )
    if str(engine.schema(op)) == str(schema):
        workspace.count_as_change()
        workspace.notice(f"redefined {op} as it was; its kernels stay")
        return
    oldest_first = _newest_of_each_key(engine.describe(op).registrations)[::-1]
    registering.remove_op(workspace, op)
    registering.define(workspace, schema, source)
    kept, dropped = [], []
    for registration in oldest_first:
        kernel = _refitted(workspace, registration, schema)
        if kernel is None:
            dropped.append(registration)
        else:
            registering.attach(workspace, op, registration.key, kernel)
            kept.append(registration)
    workspace.notice(f"redefined {op}" + (f"; kept its kernels at {_keys(kept)}" if kept else ""))
    if dropped:
        workspace.warn(
            f"dropped the kernels of {op} at {_keys(dropped)}, which were written for the old schema",
            "attach new ones with `impl`; `undo` brings the old definition back",
        )


def _newest_of_each_key(registrations: Sequence[Registration]) -> list[Registration]:
    by_key: dict[str, list[Registration]] = {}
    for registration in registrations:
        by_key.setdefault(registration.key, []).append(registration)
    return [registration for stack in by_key.values() for registration in stack[:KEPT_KERNELS]]


def _refitted(workspace: Workspace, registration: Registration, schema: Schema) -> Kernel | None:
    """The kernel for the new schema. How `Library` calls its kernels is not known here, so those are dropped."""
    if registration.fallthrough:
        return Kernel(None, "tensors", KernelSource(*registration.source))
    for attached_key, kernel in reversed(workspace.kernels.get(registration.op, [])):
        source = kernel.source
        if attached_key == registration.key and source.record == registration.source and source.function is not None:
            try:
                return Kernel(signatures.fit(source.function, schema), kernel.style, source)
            except TypeError:
                return None
    return None


def _keys(registrations: Sequence[Registration]) -> str:
    return ", ".join(dict.fromkeys(registration.key for registration in registrations))
