"""`capture(fn, *args)`, and the graph that it returns."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from opshell.core.errors import OpRuntimeError, OpTypeError
from opshell.core.keys import FUNCTIONALIZE
from opshell.core.trees import leaves, outline
from opshell.engines.embedded.graph.interpreter import Interpreter, boxed_call
from opshell.engines.embedded.graph.program import Node
from opshell.engines.embedded.graph.recording import CONSTANT_TYPES, Recorded, Recording
from opshell.engines.embedded.graph.state import graphs_of
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor

MOST_VERSIONS = 32


def capture(runtime: Runtime, function: Callable[..., Any], /, *args: Any, **named: Any) -> Graph:
    """Record the ops that a function calls. It runs on copies, so no tensor changes."""
    if not callable(function):
        hint = "pass the function and its arguments apart: capture(f, x)"
        raise OpTypeError(f"capture takes a function first, not {type(function).__name__}", hint=hint)
    return Graph(runtime, function, record(runtime, function, args, named, dry=True)[0])


def record(
    runtime: Runtime, function: Callable[..., Any], args: Sequence[Any], named: Mapping[str, Any], dry: bool
) -> tuple[Recorded, Any]:
    return Recording(runtime, function, dry).run(form_of(runtime, args, named), args, named)


class GraphCall(NamedTuple):
    graph: Graph
    callee: Callable[..., Any]  # the graph, or a static one made from it
    args: Sequence[Any]
    named: Mapping[str, Any]
    result: Any


def graph_calls(runtime: Runtime, code: Callable[[], Any]) -> tuple[Any, list[GraphCall]]:
    """Run some code, and give its value and the calls of graphs that it made."""
    graphs = graphs_of(runtime)
    calls: list[GraphCall] = []
    outer, graphs.thread.calls = graphs.thread.calls, calls
    try:
        with graphs.watch.by(None):  # the flag turns a static graph's calls away from its generated entry
            return code(), calls
    finally:
        graphs.thread.calls = outer


class Version(NamedTuple):
    recorded: Recorded
    interpreter: Interpreter

    @property
    def is_current(self) -> bool:
        """A function that asked about its tensors might get other answers from other kernels."""
        program, profile, _ = self.recorded
        return not program.has_removed_op and (program.assumptions.facts is None or profile.is_current())


class Graph:
    """Calling it interprets it. A call that its function might have treated otherwise is captured anew."""

    def __init__(self, runtime: Runtime, function: Callable[..., Any], first: Recorded) -> None:
        self.runtime, self.function, self.first = runtime, function, first
        self._graphs = graphs_of(runtime)
        self._call = partial(boxed_call, self._graphs.mirror)
        self._versions: tuple[Version, ...] = ()  # the first one, and then the newest first
        self._generation = -1  # the last in which all its ops were there
        self._keep(first)

    @property
    def nodes(self) -> Sequence[Node]:
        return tuple(self.first.program.nodes)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if self._graphs.thread.calls is not None:
            return self.noted_call(self, args, named)
        version, inputs = self.find(args, named)
        if version is None:
            return self.capture_anew(args, named)
        return version.interpreter.run(inputs, self._call)

    def require_ops(self) -> None:
        """Refuse a graph whose op was removed or redefined, before any of it has run."""
        if (generation := self.runtime.generation) != self._generation:
            for node in self.first.program.nodes:
                self._graphs.mirror.entry_for(node)
            self._versions = tuple(each for each in self._versions if each.is_current)
            self._generation = generation

    def find(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Version | None, list[Tensor]]:
        """The version that holds for a call, if there is one, and the tensors that it takes."""
        self.require_ops()
        form, tensors = form_of(self.runtime, args, named), leaves((args, named), self.runtime.Tensor)
        for version in self._versions:
            program = version.recorded.program
            inputs = [*tensors, *program.outer.values()]
            if program.assumptions.hold_for(self.runtime, form, inputs):
                return version, inputs
        return None, tensors

    def capture_anew(self, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """Capture the function again. That run also gives the call's result, so no effect happens twice."""
        if self._graphs.watch.is_on or self.runtime.local.included & FUNCTIONALIZE:
            return self.function(*args, **named)
        recorded, result = record(self.runtime, self.function, args, named, dry=False)
        self._keep(recorded)
        return result

    def noted_call(self, callee: Callable[..., Any], args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """Make a call that `graph_calls` is waiting for. Graphs that it calls in turn are not noted."""
        thread, watch = self._graphs.thread, self._graphs.watch
        calls, thread.calls = thread.calls, None
        try:
            if watch.thread.handler is not None or calls is None:
                return callee(*args, **named)
            with watch.paused():
                calls.append(GraphCall(self, callee, args, named, callee(*args, **named)))
            return calls[-1].result
        finally:
            thread.calls = calls

    def _keep(self, recorded: Recorded) -> None:
        version = Version(recorded, Interpreter(recorded.program, recorded.program.nodes))
        first, later = self._versions[:1], self._versions[1:]
        self._versions = (*first, version, *later)[:MOST_VERSIONS]

    def __repr__(self) -> str:
        return str(self.first.program)


class _Same:
    """Equal only for the very same object, whatever its own `==` does."""

    def __init__(self, target: object) -> None:
        self.target = target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.target is self.target

    def __hash__(self) -> int:
        return id(self.target)


def form_of(runtime: Runtime, args: Sequence[Any], named: Mapping[str, Any]) -> Hashable:
    """A call's arguments without their tensors. Any of the others may have decided the function's control flow."""

    def describe(leaf: Any) -> Hashable:
        if isinstance(leaf, runtime.Tensor):
            return Tensor
        if isinstance(leaf, Tensor):
            raise OpRuntimeError("a graph cannot take a tensor that belongs to another session")
        contents = _contents(leaf)
        return _identity(leaf) if contents is None else (_Same(leaf), outline(_identity, contents))

    return outline(describe, (tuple(args), dict(named)))


def _identity(value: Any) -> Hashable:
    if isinstance(value, CONSTANT_TYPES):
        return type(value).__name__, repr(value)  # the text tells 0.0 from -0.0, and a NaN's equals another's
    if isinstance(value, np.ndarray):
        return _Same(value), value.shape, value.tobytes()
    return frozenset(value) if isinstance(value, set | frozenset) else _Same(value)


def _contents(value: Any) -> Any:
    """The items or attributes of an argument that is neither a constant nor a plain container, such as a config."""
    if isinstance(value, (*CONSTANT_TYPES, type, ModuleType)) or type(value).__module__.startswith("opshell."):
        return None
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Sequence) else getattr(value, "__dict__", None)
