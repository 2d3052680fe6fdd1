"""Watching the embedded dispatcher: every hop for `trace`, and the outermost calls for `why`."""

from __future__ import annotations

import os
import reprlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from time import perf_counter_ns
from types import FrameType
from typing import Any

import opshell
from opshell.dispatch import keys as key_bits
from opshell.dispatch.codegen import as_tuple, generate, parameters
from opshell.dispatch.operator import Operator, Resolution, Route, is_leaf, leaf
from opshell.dispatch.signature import holds_tensors
from opshell.layers.backend_select import selected_backend
from opshell.records import ArgumentKeys, Call, Site
from opshell.tensor.dtypes import dtype_of
from opshell.tensor.runtime import Runtime, runtime_of
from opshell.tensor.tensor import Tensor
from opshell.tracing.recorder import Probe, Recorder
from opshell.tracing.summaries import tensor_summary

_PACKAGE = os.path.dirname(opshell.__file__) + os.sep
_CALIBRATION_HOPS = 300


class Tracer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        recorder.cost_inside_ns, recorder.cost_outside_ns = _unseen_cost()

    def wrap(self, op: Operator, found: Resolution, route: Route) -> Route:
        source = found.kernel.source if found.kernel else None
        site = Site(op.full_name, found.key, key_bits.names_of(found.keys), found.served_from, source)
        probe = self._recorder.probe(site, _Summariser(op).describe)
        kinds = [argument.type.kind for argument in op.schema.arguments]
        is_tensor = [kind == "Tensor" and not op.signature.takes_numbers for kind in kinds]
        may_change = [
            kind in ("List", "Dict") or holds_tensors(a.type)
            for kind, a in zip(kinds, op.schema.arguments, strict=True)
        ]
        traced = _traced(self._recorder, probe, route, is_tensor, may_change)
        return leaf(traced) if is_leaf(route) else traced

    def discount(self, nanoseconds: int) -> None:
        self._recorder.lane().discount(nanoseconds)


def _traced(recorder: Recorder, probe: Probe, route: Route, is_tensor: list[bool], may_change: list[bool]) -> Route:
    values = parameters(len(is_tensor))
    snapshots = [
        f"({value}._array.dtype, {value}._array.shape, {value}._keys)"
        if sure
        else f"freeze({value})"
        if changes
        else value
        for value, sure, changes in zip(values, is_tensor, may_change, strict=True)
    ]
    keeps_hops = recorder.max_hops > 0
    details = f"{as_tuple(snapshots)}, None if lane.top else caller()" if keeps_hops else "None"
    lines = [
        f"def hop({', '.join(values)}):",
        "    entered = now()",
        "    lane = current_lane()",
        f"    frame = lane.begin(probe, entered, {details})",
        "    try:",
        f"        result = route({', '.join(values)})",
        "    except BaseException as error:",
        "        lane.end(frame, error)",
        "        raise",
        "    lane.end(frame)",
        "    return result",
    ]
    names = {"now": perf_counter_ns, "current_lane": recorder.lane, "freeze": _freeze, "caller": _caller}
    return generate(lines, names | {"probe": probe, "route": route})


@cache
def _unseen_cost() -> tuple[int, int]:
    """What an empty hop adds to its own time and to its parent's, beyond what the clock readings account for."""
    recorder = Recorder()
    probe = recorder.probe(Site("", "", (), None, None), lambda snapshot: ())
    child = _traced(recorder, probe, lambda: None, [], [])
    parent = _traced(recorder, probe, child, [], [])
    for _ in range(_CALIBRATION_HOPS):
        parent()
    hops = recorder.finish().hops
    inside = min(hop.children[0].self_ns for hop in hops)
    return inside, max(min(hop.self_ns for hop in hops) - inside, 0)


def _caller() -> tuple[str, int] | None:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame and (frame.f_code.co_filename, frame.f_lineno)


def _freeze(value: Any) -> Any:
    """What a trace keeps of an argument: not its memory, and nothing that a later call could change."""
    if isinstance(value, Tensor):
        array = value._array
        return array.dtype, array.shape, value._keys
    if isinstance(value, list | tuple):
        return [_freeze(item) for item in value]
    return {name: _freeze(item) for name, item in value.items()} if isinstance(value, dict) else value


class _Summariser:
    """Writes a hop's frozen arguments. Those at the end that are at their defaults are left out."""

    def __init__(self, op: Operator) -> None:
        self._arguments = op.schema.arguments
        self._text = partial(_text, runtime_of(op))

    def describe(self, snapshot: Sequence[Any]) -> tuple[str, ...]:
        texts: list[str] = []
        for argument, value in zip(reversed(self._arguments), reversed(snapshot), strict=True):
            is_default = argument.has_default_value() and type(value) is not tuple and value == argument.default_value
            if not is_default or (texts and not argument.kwarg_only and "=" not in texts[-1]):
                texts.append(f"{argument.name}={self._text(value)}" if argument.kwarg_only else self._text(value))
        return tuple(reversed(texts))


def _text(runtime: Runtime, value: Any) -> str:
    if type(value) is tuple:
        dtype, shape, keys = value
        return tensor_summary(dtype_of(dtype).name, shape, runtime.device_of(keys).type)
    if type(value) is list:
        return f"[{', '.join(_text(runtime, item) for item in value)}]"
    if type(value) is dict:
        return "{" + ", ".join(f"{name!r}: {_text(runtime, item)}" for name, item in value.items()) + "}"
    return str(value.type) if hasattr(value, "backend") else reprlib.repr(value)


class CallWatcher:
    """Notes the last call that its thread makes from outside any kernel."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._thread = threading.get_ident()
        self._inside = False

    def wrap(self, op: Operator, found: Resolution, route: Route) -> Callable[..., Any]:
        def watched(*values: Any) -> Any:
            if self._inside or threading.get_ident() != self._thread:
                return route(*values)
            self.calls[:] = [_call(op, values)]
            try:
                self._inside = True
                return route(*values)
            finally:
                self._inside = False

        return watched

    def discount(self, nanoseconds: int) -> None:
        """`why` measures no time."""


def _call(op: Operator, values: Sequence[Any]) -> Call:
    runtime = runtime_of(op)
    arguments = tuple(
        ArgumentKeys(name, key_bits.names_of(tensor._keys), _text(runtime, _freeze(tensor)))
        for index in op.signature.key_slots
        for name, tensor in _named_tensors(op.schema.arguments[index].name, values[index])
    )
    selects = op.namespace == "aten" and "BackendSelect" in runtime.kernels_of(op.full_name)
    return Call(op.full_name, arguments, *runtime.local.names(), selected_backend(op, values) if selects else None)


def _named_tensors(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, list):
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(value) if isinstance(item, Tensor))
