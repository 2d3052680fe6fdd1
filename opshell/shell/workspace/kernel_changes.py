"""Which ops and kernels differ between two moments of a session."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from opshell.core.errors import Place
from opshell.shell.workspace.code_reading import fingerprint
from opshell.shell.workspace.user_files import shown_path
from opshell.tools.session_records import KernelChange

if TYPE_CHECKING:
    from opshell.engines.protocol import Engine


class _State(NamedTuple):
    identity: object  # an op's schema, or a kernel's fingerprint
    place: Place


Snapshot = dict[tuple[str, str], _State]  # by op and key; an op's definition has no key


def snapshot(engine: Engine) -> Snapshot:
    found: Snapshot = {}
    for op in engine.own_ops():
        described = engine.describe(op)
        found[op, ""] = _State(described.schema, Place(described.source.file, described.source.line))
    for op, key in dict.fromkeys((kernel.op, kernel.key) for kernel in engine.own_kernels()):
        code = engine.kernel_code(op, key)
        if code is not None and code.origin != "derived":
            functions = code.function, code.via and code.via.setup_context
            found[op, key] = _State(fingerprint(functions), Place(code.file, code.line))
    return found


def changes(before: Snapshot, after: Snapshot) -> tuple[KernelChange, ...]:
    found = []
    for op, key in sorted(before.keys() | after.keys()):
        old, new = before.get((op, key)), after.get((op, key))
        if new is None:
            found.append(KernelChange(op, key, "removed"))
        elif old is None or old.identity != new.identity:
            place = new.place._replace(file=shown_path(new.place.file))
            found.append(KernelChange(op, key, "added" if old is None else "changed", place))
    return tuple(found)
