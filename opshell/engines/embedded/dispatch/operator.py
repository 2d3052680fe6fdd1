"""One overload of an op: its registrations, and the routes that calls take through them.

Note [Routes]. A route is the function that serves one op for one key set. It takes the call's values by position
(see `Signature`). A kernel is not called with a key set; it is asked once to `link` a route for it. So whatever
depends only on the keys, down to whether any argument needs a gradient, is decided once, and a layer with nothing to
do hands back the route below it and costs nothing. Any change to an op's table drops its routes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from opshell.core import keys as key_bits
from opshell.core.errors import OpRuntimeError, OpValueError
from opshell.core.kernel_source import KernelSource
from opshell.core.op_names import op_name
from opshell.core.precedence import candidates
from opshell.core.schema import Schema
from opshell.engines.embedded.dispatch.keyset import DispatchKey, DispatchKeySet, bits_in, parse_key
from opshell.engines.embedded.dispatch.signature import Signature

if TYPE_CHECKING:
    from opshell.engines.embedded.dispatch.dispatcher import Dispatcher, Observer
    from opshell.engines.embedded.dispatch.namespaces import Packet

Route = Callable[..., Any]
Link = Callable[["Operator", int], Route]


class Kernel:
    """A registered kernel or fallback. One without a `link` is a fallthrough."""

    __slots__ = ("link", "source")

    def __init__(self, link: Link | None, source: KernelSource) -> None:
        self.link = link
        self.source = source


class Definition(Protocol):
    @property
    def schema(self) -> Schema: ...

    @property
    def tags(self) -> Sequence[Any]: ...


class Resolution(NamedTuple):
    """The kernel that a key set dispatches to."""

    key: str
    keys: int  # without the keys that fall through, as the kernel sees them
    served_from: str | None
    kernel: Kernel | None


class Operator:
    """What `ops.ns.name.overload` gives. Its schema and its kernels are looked up when first needed."""

    # A slot named __call__ gives each op an entry function of its own, with no method in between.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, dispatcher: Dispatcher, name: str, definition: Definition, source: KernelSource) -> None:
        self.dispatcher = dispatcher
        self.full_name = name
        self.source = source
        self.removed = False
        self.routes: dict[int, Route] = {}
        self._definition = definition
        self.__call__ = lambda *args, **named: self.entry(*args, **named)

    def name(self) -> str:
        return self.full_name

    @cached_property
    def _schema(self) -> Schema:
        return self._definition.schema

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def tags(self) -> list[Any]:
        return list(self._definition.tags)

    @property
    def namespace(self) -> str:
        return op_name(self.full_name).namespace

    @property
    def __name__(self) -> str:
        return f"{self._opname}.{self._overloadname}"

    @property
    def _opname(self) -> str:
        return op_name(self.full_name).name

    @property
    def _overloadname(self) -> str:
        return self.schema.overload_name or "default"

    @property
    def overloadpacket(self) -> Packet:
        return self.dispatcher.packet(self.schema.name)

    @cached_property
    def is_view(self) -> bool:
        aliases = [argument.alias_info for argument in self.schema.arguments if argument.alias_info]
        return bool(aliases) and not any(alias.is_write for alias in aliases)

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.schema, self.dispatcher.conversions)

    @cached_property
    def entry(self) -> Callable[..., Any]:
        """The op as a plain function, which is a little cheaper to call."""
        with self.dispatcher.setting_up():
            self.__call__ = self.signature.entry(self.dispatcher.local, self.routes, self.route)
        return self.__call__

    def has_kernel_for_dispatch_key(self, key: DispatchKey) -> bool:
        """Whether a kernel is registered to exactly this key."""
        return bool(self.dispatcher.kernels_of(self.full_name).get(parse_key(key).name))

    def dispatch(self, values: Sequence[Any]) -> Any:
        """Call the op from the top with values that are already bound."""
        local = self.dispatcher.local
        return self.route((self.signature.keys_of(values) | local.included) & local.allowed)(*values)

    def call_boxed(self, stack: list[Any]) -> None:
        """Replace the op's arguments on top of the stack by its results."""
        start = len(stack) - len(self.schema.arguments)
        if start < 0:
            raise OpRuntimeError(f"{self.full_name} needs {len(self.schema.arguments)} values, not {len(stack)}")
        args, named = self.signature.split(stack[start:])
        stack[start:] = self.schema.results_in(self.entry(*args, **named))

    def redispatch(self, keys: DispatchKeySet, /, *args: Any, **named: Any) -> Any:
        """Go on with a call from the highest of these keys; the thread's own keys are not added again."""
        if self.dispatcher.on_redispatch is not None:
            self.dispatcher.on_redispatch(self)
        return self.redispatch_values(bits_in(keys), self.signature.bind(args, named))

    def redispatch_values(self, keys: int, values: Sequence[Any]) -> Any:
        local = self.dispatcher.local
        flags = (self.signature.keys_of(values) | local.included) & local.allowed & key_bits.FLAGS
        return self.route(keys & key_bits.ALL_KEYS | flags)(*values)

    def route(self, keys: int) -> Route:
        """See Note [Routes]."""
        route = self.routes.get(keys)
        if route is None:
            if self.removed:
                raise OpRuntimeError(f"{self.full_name} was removed or redefined, and this handle is to the old op")
            with self.dispatcher.setting_up():
                route = self.routes[keys] = self.link(self.resolve(keys), self.dispatcher.observers)
        return route

    def resolve(self, keys: int) -> Resolution:
        winner = None
        for key in key_bits.walk(keys):
            served_from, kernel = self.lookup(key)
            if kernel is not None and kernel.link is None:
                keys &= ~key_bits.functionality_of(key)
            elif winner is None:
                winner = (key, served_from, kernel)
        key, served_from, kernel = winner or ("Undefined", *self.lookup("Undefined"))
        return Resolution(key, keys, served_from, kernel)

    def lookup(self, key: str) -> tuple[str | None, Kernel | None]:
        """One entry of the computed table: where it comes from, and the kernel."""
        kernels, fallbacks = self.dispatcher.kernels_of(self.full_name), self.dispatcher.fallbacks
        served_from = next(candidates(key, kernels, key in fallbacks), None)
        if served_from is None or served_from == "ambiguous":
            return served_from, None
        return served_from, (fallbacks[key] if served_from == "fallback" else kernels[served_from])[-1]

    def link(self, found: Resolution, observers: Sequence[Observer]) -> Route:
        def refuse(*values: Any) -> Any:
            if found.key == "Undefined" and self.source.origin == "builtin" and self.signature.key_slots:
                raise OpValueError(f"{self.full_name} needs at least one tensor")
            raise self.dispatcher.missing_kernel(self, found.key, ambiguous=found.served_from == "ambiguous")

        route = found.kernel.link(self, found.keys) if found.kernel and found.kernel.link else refuse
        for observer in observers:
            route = observer.wrap(self, found, route)
        return route

    def __deepcopy__(self, memo: object) -> Operator:
        return self

    def __str__(self) -> str:
        return f"{self.namespace}.{self.__name__}"

    def __repr__(self) -> str:
        return f"<op {self.schema}>"


def leaf(route: Route) -> Route:
    """Mark a route as one that calls no other op, so that the layers above it need not exclude their own keys."""
    route.__dict__["is_leaf"] = True
    return route


def is_leaf(route: Route) -> bool:
    return getattr(route, "is_leaf", False)


def excluding(op: Operator, excluded: int, route: Route) -> Route:
    """The route, with keys excluded for the ops that it calls in turn."""
    if is_leaf(route):
        return route
    local = op.dispatcher.local
    kept = ~(excluded & ~key_bits.ALL_BACKENDS)

    def guarded(*values: Any) -> Any:
        allowed = local.allowed
        try:
            local.allowed = allowed & kept
            return route(*values)
        finally:
            local.allowed = allowed

    return guarded
