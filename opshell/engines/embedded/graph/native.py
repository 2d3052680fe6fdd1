"""`register_native(schema, factory)`: an implementation for a static graph's nodes that skips the dispatcher."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from opshell.core.errors import OpTypeError
from opshell.core.op_names import op_name
from opshell.core.schema import Schema, parse_schema
from opshell.engines.embedded.dispatch.dispatcher import Handle
from opshell.engines.embedded.dispatch.kernels import can_take, python_kernel, source_of
from opshell.engines.embedded.dispatch.operator import Kernel, Route
from opshell.engines.embedded.graph.profile import serving
from opshell.engines.embedded.graph.program import Node
from opshell.engines.embedded.graph.state import graphs_of
from opshell.engines.embedded.tensor.runtime import Runtime

Factory = Callable[[Node], Callable[..., Any] | None]

_FACTORY_HINT = "a factory takes a node and returns a function: lambda node: lambda x: …"


@dataclass(eq=False)
class Native:
    schema: Schema
    factory: Factory
    stands_for: frozenset[Kernel] | None = None  # the session's kernels, from when its op first had one


class Choice(NamedTuple):
    """One node's native implementation, or why it cannot have one. Both are empty if none is registered."""

    route: Route | None = None
    objection: str = ""  # why the node must take the boxed call


def register_native(runtime: Runtime, schema: str | Schema, factory: Factory) -> Handle:
    """`factory(node)` returns a function that takes the schema's arguments, or None to leave that node alone."""
    if not isinstance(schema, str | Schema):
        raise OpTypeError(f"register_native takes a schema's text first, not {type(schema).__name__}")
    if not callable(factory):
        raise OpTypeError(f"register_native takes a function of a node second, not {type(factory).__name__}")
    native = Native(_qualified(runtime, parse_schema(schema) if isinstance(schema, str) else schema), factory)
    if runtime.kernels_of(native.schema.full_name):
        native.stands_for = _own_kernels(runtime)
    graphs = graphs_of(runtime)

    def replace(natives: tuple[Native, ...]) -> None:
        graphs.natives = natives
        runtime.generation += 1

    replace((*graphs.natives, native))
    handle = Handle(lambda: replace(tuple(other for other in graphs.natives if other is not native)))
    runtime.record(handle.remove)
    return handle


def _qualified(runtime: Runtime, schema: Schema) -> Schema:
    if op_name(schema.name).namespace:
        return schema
    is_aten = runtime.overloads(f"aten::{schema.name}") and not runtime.overloads(f"user::{schema.name}")
    return schema.renamed(f"{'aten' if is_aten else 'user'}::{schema.name}")


def _own_kernels(runtime: Runtime) -> frozenset[Kernel]:
    return frozenset(kernel for _, _, kernel in list(runtime.own_kernels))


class Chooser:
    """Chooses the native implementations for one static graph, and logs each schema mismatch once."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._logged: set[str] = set()

    def choose(self, node: Node, keys: int) -> Choice:
        namesakes = [native for native in graphs_of(self._runtime).natives if native.schema.name == node.schema.name]
        matching = [native for native in namesakes if native.schema == node.schema]
        if namesakes and not matching:
            return self._mismatch(node, namesakes[-1])
        for native in reversed(matching):
            if native.stands_for is None:
                native.stands_for = _own_kernels(self._runtime)
            for key, kernel in serving(node.op, keys):
                if kernel is not None and kernel.source.origin != "builtin" and kernel not in native.stands_for:
                    return Choice(objection=f"the kernel at {key} is newer than the native op")
            if (implementation := _implementation(native, node)) is not None:
                return Choice(_as_route(node, keys, implementation))
        return Choice()

    def _mismatch(self, node: Node, native: Native) -> Choice:
        objection = f"the native op is for {native.schema}, but the node is {node.schema}"
        if objection not in self._logged:
            self._logged.add(objection)
            message = f"schema mismatch: {objection}, so it takes the boxed call"
            warnings.warn_explicit(message, UserWarning, node.place.file, node.place.line)
        return Choice(objection=objection)


def _implementation(native: Native, node: Node) -> object:
    if not can_take(native.factory, [node], {}):
        raise OpTypeError(f"the factory of the native op {node.op.full_name} must take one node", hint=_FACTORY_HINT)
    return native.factory(node)


def _as_route(node: Node, keys: int, implementation: object) -> Route:
    """It is called as a kernel on Tensors is, and its result is checked against the schema likewise."""
    op = node.op
    if not callable(implementation):
        message = f"the factory of the native op {op.full_name} returned {type(implementation).__name__}"
        raise OpTypeError(message, hint=_FACTORY_HINT)
    if not can_take(implementation, *op.signature.split(node.arguments)):
        hint = "it gets every argument, with defaults filled in, and keyword-only ones by keyword"
        raise OpTypeError(f"the native op's function cannot take the arguments of {op.schema}", hint=hint)
    link = python_kernel(implementation, source_of(implementation, "user")).link
    if link is None:
        raise OpTypeError("a native op cannot be a fallthrough", hint="a factory returns None to leave a node alone")
    return link(op, keys)
