"""The reference of a kernel: the CPU's kernel, or the one that a CPU kernel under test hides."""

from __future__ import annotations

import threading
from functools import partial
from typing import Any, NamedTuple

from opshell.core.op_names import op_name
from opshell.core.records import Source, TableEntry
from opshell.core.schema import returns_view
from opshell.core.tensor_spec import StoredCall
from opshell.core.trees import labelled, map_labelled
from opshell.engines.protocol import Engine
from opshell.engines.references import Reference
from opshell.engines.stored_calls import make_arguments, split_arguments, take_call
from opshell.engines.tensor_access import Array
from opshell.tools.check.isolation import Server, Watch
from opshell.tools.check.outcomes import error_text
from opshell.tools.check.tolerance import same_bits
from opshell.tools.verify.copies import tensors_in


class Skip(NamedTuple):
    why: str


class Found(NamedTuple):
    reference: Reference
    name: str  # the CPU's
    is_remote: bool = False  # it runs in another process


class ReferenceFinder:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._access = engine, engine.tensor_access()
        self._references = self._access.references()
        self._server: Server | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        if self._server is not None:
            self._server.close()
            self._server = None

    def find(self, op: str, key: str, tested: Source | None) -> Found | Skip:
        """For the kernel that serves a backend's key, or its autograd key."""
        entry, is_aten = self._engine.table(op).entries["CPU"], op_name(op).namespace == "aten"
        is_replaced = entry.served_from == "CPU" and not is_built_in(entry.source)
        if is_replaced and (key == "CPU" or is_aten) and (found := self._hidden(op, entry)):
            return found
        if key == "CPU":
            return Skip("it has no reference: no composite or built-in kernel lies under the one that ran")
        is_composite = (entry.served_from or "").startswith("Composite")
        reference = None if is_composite and entry.source == tested else self._references.cpu_kernel(op)
        if reference is None:
            return Skip("it has no reference: there is no CPU or composite kernel")
        return Found(reference, "its composite kernel" if is_composite and not is_aten else "the CPU's")

    def _hidden(self, op: str, entry: TableEntry) -> Found | Skip | None:
        """An older CPU kernel of the user's is no reference: it may be the faulty one that this one replaces."""
        kernels = (each for each in entry.shadowed if each.op and not each.fallthrough)
        hidden = next((each for each in kernels if each.key != "CPU" or is_built_in(each.source)), None)
        if hidden is None:
            return None
        name = "the built-in one" if is_built_in(hidden.source) else "its composite kernel"
        if self._access.can_uncover(op, "CPU"):
            with self._access.without_own_kernels(op, "CPU"):
                reference = self._references.cpu_kernel(op, pinned=True)
            return Found(reference, name) if reference else None
        if hidden.key != "CPU":
            return Found(self._references.composite_kernel(op, hidden.key), name)
        if returns_view(self._engine.schema(op)):
            return Skip("it is a view, and its built-in kernel can run only in another process")
        return Found(partial(self._in_stock_process, op), name, is_remote=True)

    def _in_stock_process(self, op: str, arguments: dict[str, Any]) -> Any:
        """PyTorch gives no way to a kernel that somebody else has covered, but a new process has only its own."""
        with self._lock:
            self._server = self._server or Server(self._access.stock_engine())
            outcome = self._server.call(_run_stock, take_call(self._access, op, arguments))
        if isinstance(outcome, str):
            raise RuntimeError(outcome)
        tensors = tensors_in(self._references, arguments)
        for label, values in outcome.changed.items():
            if tuple(tensors[label].shape) != values.shape:
                tensors[label].resize_(values.shape)
            self._references.values(tensors[label])[...] = values
        result = make_arguments(self._access, outcome.result, "cpu")["result"]
        result = map_labelled(lambda label, leaf: tensors.get(outcome.returned.get(label), leaf), "result", result)
        return tuple(result) if len(self._engine.schema(op).returns) > 1 else result


class _Outcome(NamedTuple):
    result: dict[str, Any]  # as stored arguments, under the name `result`
    returned: dict[str, str]  # by a result's label, the argument that it is
    changed: dict[str, Array]  # by an argument's label, its new values


def _run_stock(watch: Watch, call: StoredCall) -> _Outcome | str:
    access = watch.engine.tensor_access()
    references, arguments = access.references(), make_arguments(access, call.arguments, "cpu")
    tensors = tensors_in(references, arguments)
    before = {label: access.values(tensor) for label, tensor in tensors.items()}
    args, kwargs = split_arguments(watch.engine.schema(call.op), arguments)
    try:
        result = watch.engine.handle(call.op)(*args, **kwargs)
    except Exception as error:
        return error_text(error)
    result = list(result) if isinstance(result, tuple) else result
    labels = {id(tensor): label for label, tensor in tensors.items()}
    returned = {label: labels[id(leaf)] for label, leaf in labelled("result", result) if id(leaf) in labels}
    after = {label: access.values(tensor) for label, tensor in tensors.items()}
    changed = {label: values for label, values in after.items() if not same_bits(values, before[label])}
    return _Outcome(take_call(access, call.op, {"result": result}).arguments, returned, changed)


def is_built_in(source: Source | None) -> bool:
    return source is not None and source.origin in ("pytorch", "builtin")
