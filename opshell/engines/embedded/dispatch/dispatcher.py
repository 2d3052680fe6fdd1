"""The registry of ops, kernels and fallbacks. Every registration returns a handle that takes it back."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter_ns
from typing import Any, NamedTuple, Protocol

from opshell.core import keys as key_bits
from opshell.core.errors import NoKernelError, OpRuntimeError, OpTypeError, UnknownOpError
from opshell.core.kernel_source import KernelSource
from opshell.core.op_names import op_name
from opshell.core.precedence import EXPLICIT
from opshell.core.schema import Schema
from opshell.core.wording import bare_name, short_name
from opshell.engines.embedded.dispatch.conversion import Conversions
from opshell.engines.embedded.dispatch.namespaces import Ops, Packet
from opshell.engines.embedded.dispatch.operator import Definition, Kernel, Operator, Resolution, Route
from opshell.engines.embedded.dispatch.threads import ThreadKeys

Stacks = dict[str, list[Kernel]]  # by key; the last kernel of a stack serves, and no stack is empty

_BUILT_IN = KernelSource("builtin", label="ATen catalogue")


class BuiltIns(Protocol):
    """Ops that exist from the start, and are looked up only when somebody asks for them."""

    def names(self) -> Sequence[str]: ...

    def overloads(self, name: str) -> Sequence[str]: ...

    def definition(self, name: str) -> Definition | None: ...

    def kernels(self, name: str) -> dict[str, Kernel]: ...


class Listener(Protocol):
    def on_registered(self, op: Operator) -> None: ...

    def on_deregistered(self, op: Operator) -> None: ...


class Observer(Protocol):
    """Sees every hop, by wrapping each route as it is linked. It passes over a thread that has it in `hidden`."""

    def wrap(self, op: Operator, found: Resolution, route: Route) -> Route: ...

    def discount(self, nanoseconds: int) -> None:
        """Leave this much time out of the running hop, which spent it on one-time work."""


class Handle:
    """Takes one registration back. A second `remove` does nothing."""

    def __init__(self, remove: Callable[[], None]) -> None:
        self._remove: Callable[[], None] | None = remove

    def remove(self) -> None:
        remove, self._remove = self._remove, None
        if remove is not None:
            remove()

    def __repr__(self) -> str:
        return f"<handle: {'removed' if self._remove is None else 'remove() takes it back'}>"


class OwnDefinition(NamedTuple):
    schema: Schema
    tags: Sequence[Any] = ()


class Dispatcher:
    def __init__(self, conversions: Conversions, built_ins: BuiltIns) -> None:
        self.conversions = conversions
        self.local = ThreadKeys()
        self.ops = Ops(self)
        self.fallbacks: Stacks = {}
        self.observers: tuple[Observer, ...] = ()
        self.generation = 0  # goes up whenever an op or a kernel comes or goes
        self.on_redispatch: Callable[[Operator], None] | None = None  # hears of each `op.redispatch(keys, …)`
        self.own_ops: dict[str, Operator] = {}  # all but the built-in ones, oldest first
        self.own_ops_by_bare_name: dict[str, list[str]] = {}
        self.own_kernels: dict[tuple[str, str, Kernel], None] = {}  # as (op, key, kernel), oldest first
        self.namespace_owners: dict[str, KernelSource] = {"aten": _BUILT_IN}
        self.recorders: list[list[Callable[[], None]]] = []  # each collects the undos of changes made by `Library`
        self._built_ins = built_ins
        self._operators: dict[str, Operator] = {}
        self._overloads: dict[str, list[str]] = {}
        self._kernels: dict[str, Stacks] = {}  # by name: as in PyTorch, kernels may come before a schema and outlive it
        self._packets: dict[str, Packet] = {}
        self._listeners: list[Listener] = []

    def op_names(self) -> list[str]:
        return [*self.own_ops, *self._built_ins.names()]

    def overloads(self, name: str) -> Sequence[str]:
        return (*self._built_ins.overloads(name), *self._overloads.get(name, ()))

    def find(self, name: str) -> Operator | None:
        operator = self._operators.get(name)
        if operator is None and (definition := self._built_ins.definition(name)) is not None:
            operator = self._operators.setdefault(name, Operator(self, name, definition, _BUILT_IN))
        return operator

    def operator(self, name: str) -> Operator:
        operator = self.find(name)
        if operator is None:
            raise self.unknown_op(name)
        return operator

    def packet(self, name: str) -> Packet:
        if name not in self._packets:
            self._packets[name] = Packet(self, name)
        return self._packets[name]

    def kernels_of(self, name: str) -> Stacks:
        if name not in self._kernels:
            self._kernels.setdefault(name, {key: [kernel] for key, kernel in self._built_ins.kernels(name).items()})
        return self._kernels[name]

    def define(self, schema: Schema, source: KernelSource, tags: Sequence[Any] = ()) -> Handle:
        name = schema.full_name
        if (old := self.find(name)) is not None:
            raise OpRuntimeError(f"{name} is already defined ({old.source}), as {old.schema}")
        if schema.overload_name == "default":
            raise OpRuntimeError(f"{name}: 'default' stands for the overload without a name, so none can be called so")
        return self.add_operator(Operator(self, name, OwnDefinition(schema, tuple(tags)), source))

    def add_operator(self, operator: Operator) -> Handle:
        """Add a new op, or put back one that was removed."""
        operator.removed = False
        self._operators[operator.full_name] = self.own_ops[operator.full_name] = operator
        self._overloads.setdefault(operator.schema.name, []).append(operator.full_name)
        self.own_ops_by_bare_name.setdefault(bare_name(operator.full_name), []).append(operator.full_name)
        self._forget_packet(operator)
        self.generation += 1
        for listener in list(self._listeners):
            _tell(listener.on_registered, operator)
        return Handle(lambda: self.remove_operator(operator))

    def remove_operator(self, operator: Operator) -> None:
        if operator.removed:
            return
        try:
            # Listeners hear of it while it can still be looked up, as in PyTorch.
            for listener in list(self._listeners):
                _tell(listener.on_deregistered, operator)
        finally:
            if not operator.removed:
                operator.removed = True
                operator.routes.clear()
                del self._operators[operator.full_name], self.own_ops[operator.full_name]
                self._overloads[operator.schema.name].remove(operator.full_name)
                self.own_ops_by_bare_name[bare_name(operator.full_name)].remove(operator.full_name)
                self._forget_packet(operator)
                self.generation += 1

    def register(self, name: str, key: str, kernel: Kernel) -> Handle:
        """Stack a kernel on an op's key. With an empty name, it is the key's fallback."""
        if key not in key_bits.RUNTIME_KEYS and key not in key_bits.ALIAS_KEYS:
            raise OpRuntimeError(f"{key} names a functionality, not a key that can have a kernel")
        if not name and (key in key_bits.ALIAS_KEYS or key == "Undefined"):
            raise OpRuntimeError(f"{key} cannot have a fallback", hint="name a runtime key, such as AutogradCPU or XLA")
        self._stacks(name).setdefault(key, []).append(kernel)
        if kernel.source.origin != "builtin":
            self.own_kernels[name, key, kernel] = None
        self._drop_routes(name)
        self.generation += 1
        return Handle(lambda: self.unregister(name, key, kernel))

    def unregister(self, name: str, key: str, kernel: Kernel) -> None:
        stacks = self._stacks(name)
        if kernel not in stacks.get(key, ()):
            return
        stacks[key].remove(kernel)
        if not stacks[key]:
            del stacks[key]
        self.own_kernels.pop((name, key, kernel), None)
        self._drop_routes(name)
        self.generation += 1

    def add_listener(self, listener: Listener) -> Handle:
        """Tell a listener of every op that exists, and then of each that is defined or removed."""
        for method in ("on_registered", "on_deregistered"):
            if not callable(getattr(listener, method, None)):
                raise OpTypeError(f"a listener needs a method {method}(op), and {type(listener).__name__} has none")
        existing = [self.operator(name) for name in self.op_names()]
        self._listeners.append(listener)
        handle = Handle(lambda: self._listeners.remove(listener))
        try:
            for operator in existing:
                _tell(listener.on_registered, operator)
        except BaseException:
            handle.remove()
            raise
        self.record(handle.remove)
        return handle

    def record(self, undo: Callable[[], None]) -> None:
        """Pass on the undo of a change made through `Library`, in case the surrounding statement is rolled back."""
        if self.recorders:
            self.recorders[-1].append(undo)

    @contextlib.contextmanager
    def observed_by(self, observer: Observer) -> Iterator[None]:
        try:
            self.observers += (observer,)
            self._drop_routes("")
            yield
        finally:
            self.observers = tuple(other for other in self.observers if other is not observer)
            self._drop_routes("")

    @contextlib.contextmanager
    def unobserved(self) -> Iterator[None]:
        """Hide this thread's calls from the traces and handlers that are running now."""
        hidden = self.local.hidden
        try:
            self.local.hidden = self.observers
            yield
        finally:
            self.local.hidden = hidden

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        """Mark work that is done once, such as linking a route, so that no kernel is blamed for its time."""
        if not self.observers or self.local.setting_up:
            yield
            return
        start = perf_counter_ns()
        try:
            self.local.setting_up = True
            yield
        finally:
            self.local.setting_up = False
            for observer in self.observers:
                observer.discount(perf_counter_ns() - start)

    def unknown_op(self, name: str) -> UnknownOpError:
        from opshell.core.suggest import did_you_mean, nearest_ops

        return UnknownOpError(f"there is no op {name}", hint=did_you_mean(nearest_ops(name, self.op_names())))

    def missing_kernel(self, op: Operator, key: str, ambiguous: bool = False) -> NoKernelError:
        if ambiguous:
            message = f"{op.full_name} has both an implicit composite and a backend kernel under {key}"
        elif key == "Undefined":
            message, key = f"{op.full_name} was called with no tensor to take a key from", EXPLICIT
        else:
            registered = ", ".join(self.kernels_of(op.full_name)) or "none"
            message = f"{op.full_name} has no kernel for {key} (it has: {registered})"
        return NoKernelError(message, hint=f"impl {short_name(op.full_name)} {key} CALLABLE")

    def _stacks(self, name: str) -> Stacks:
        return self.kernels_of(name) if name else self.fallbacks

    def _drop_routes(self, name: str) -> None:
        if not name:
            for operator in list(self._operators.values()):
                operator.routes.clear()
        elif name in self._operators:
            self._operators[name].routes.clear()

    def _forget_packet(self, operator: Operator) -> None:
        self.packet(operator.schema.name)._forget()
        if (namespace := vars(self.ops).get(operator.namespace)) is not None:
            vars(namespace).pop(op_name(operator.full_name).name, None)


def _tell(method: Callable[[Operator], None], operator: Operator) -> None:
    """Call one listener. An error of its becomes a warning, so the change stands and the others are still told."""
    try:
        method(operator)
    except Exception as error:
        name = getattr(method, "__qualname__", "a listener")
        with contextlib.suppress(Warning):  # a filter may turn warnings into errors
            warnings.warn(f"{name} raised {type(error).__name__}: {error}", RuntimeWarning, stacklevel=1)
