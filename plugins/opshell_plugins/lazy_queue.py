"""The ops that wait.

They run in the order of their calls, on the memory that their tensors have had since then. That alone makes views and
in-place writes come out right.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from opshell import OpshellError
from opshell_plugins.calls import Call, summary, tensors_in

if TYPE_CHECKING:
    from opshell import Session

MAX_PENDING = 10_000  # each holds on to its tensors


class DeferredError(OpshellError, RuntimeError):
    """An op failed long after its call had returned."""


class Pending(NamedTuple):
    call: Call
    result: Any  # what the call returned, with tensors that are yet to be filled

    def outputs(self) -> list[Any]:
        return [*self.call.written(), *tensors_in(self.result)]


class Queue:
    """The pending ops. Tensors are tracked by their storages, so a view waits for the same ops as its base."""

    def __init__(self, session: Session) -> None:
        self.pending: deque[Pending] = deque()
        self._session = session
        self._read: set[Any] = set()
        self._written: set[Any] = set()
        self._invalid: WeakKeyDictionary[Any, str] = WeakKeyDictionary()  # never got their values, and why

    def add(self, pending: Pending) -> None:
        self._read |= _storages(pending.call.tensors())
        self._written |= _storages(pending.outputs())
        self.pending.append(pending)
        if len(self.pending) >= MAX_PENDING:
            self.run()

    def uses(self, tensor: Any) -> bool:
        storage = tensor.untyped_storage()
        return storage in self._read or storage in self._written

    def settle(self, reads: list[Any], writes: list[Any]) -> None:
        """Make these tensors ready to be read or written now."""
        if self._written & _storages(reads) or any(map(self.uses, writes)):
            self.run()
        if cause := self._why_invalid(reads):
            raise DeferredError(cause)

    def run(self) -> list[DeferredError]:
        """Run the pending ops. One that fails invalidates only its outputs and all that is computed from them."""
        errors = []
        while self.pending:
            pending = self.pending[0]
            cause = self._why_invalid(pending.call.tensors()) or self._try(pending)
            if cause:
                self._invalid.update(dict.fromkeys(_storages(pending.outputs()), cause))
                errors.append(DeferredError(cause))
            self.pending.popleft()
        self._read.clear()
        self._written.clear()
        return errors

    def listing(self) -> str:
        numbers: dict[Any, int] = {}

        def name(tensor: Any) -> str:
            if tensor.is_cpu:
                return f"{summary(tensor)}@cpu"
            return f"%{numbers.setdefault(tensor.untyped_storage(), len(numbers))}:{summary(tensor)}"

        lines = [f"{len(self.pending)} pending op{'s' * (len(self.pending) != 1)}"]
        for pending in self.pending:
            call = pending.call.text(name)
            outputs = ", ".join(dict.fromkeys(map(name, pending.outputs())))
            lines.append(f"  {outputs} = {call}")
        return "\n".join(lines)

    def _why_invalid(self, tensors: list[Any]) -> str:
        return next((self._invalid[storage] for storage in _storages(tensors) if storage in self._invalid), "")

    def _try(self, pending: Pending) -> str:
        """Run the op. Gives what went wrong, if anything did."""
        call = pending.call
        try:
            computed = self._session.cpu_fallback(call.op, *call.args, **call.kwargs)
            self._fill(pending.result, computed, _storages(call.written()))
        except Exception as error:
            return f"{call.text(summary)} was deferred, and failed when it ran: {type(error).__name__}: {error}"
        return ""

    def _fill(self, promised: Any, computed: Any, written: set[Any]) -> None:
        if promised is None or computed is None:
            return
        if isinstance(promised, list | tuple):
            for one_promised, one_computed in zip(promised, computed, strict=True):
                self._fill(one_promised, one_computed, written)
        elif summary(promised) != summary(computed):
            raise DeferredError(f"its Meta kernel promised {summary(promised)}, but it gave {summary(computed)}")
        elif promised.untyped_storage() not in written:
            self._session.cpu_fallback(self._session.names.aten.copy_.default, promised, computed)


def _storages(tensors: list[Any]) -> set[Any]:
    return {tensor.untyped_storage() for tensor in tensors}
