"""The hook that times a hop and runs its kernel."""

from __future__ import annotations

import functools
import threading
from collections.abc import Container
from time import perf_counter_ns
from typing import Any, NamedTuple

from opshell.core.keys import AUTOGRAD
from opshell.core.records import Site
from opshell.engines.pytorch import private, tables
from opshell.engines.pytorch.tracing import notes
from opshell.engines.pytorch.tracing.callers import PYTORCH_IMPORT, find_caller
from opshell.engines.pytorch.tracing.factories import selected_backend, selects_backend
from opshell.engines.pytorch.tracing.hooks import HOOK_KEY, Hook, run_untraced
from opshell.engines.pytorch.tracing.numbers import NUMBER_TYPES, TensorSlots
from opshell.engines.pytorch.tracing.snapshots import describe_snapshot, take_snapshot
from opshell.engines.recorder import Probe, Recorder, probe_of, snapshot_of

_ASYNCHRONOUS = ("CUDA", "HIP", "XPU", "MPS")
_TRANSFORMS_KEY = "FuncTorchDynamicLayerFrontMode"


class _Route(NamedTuple):
    """All that a hook needs for one key set of one op."""

    call: Hook
    probe: Probe
    simple_slots: tuple[int, ...]
    unusual: bool  # the hook's quick check for numbers is not enough, or the route takes a detour
    senders: Container[Probe]  # the hops that hand their arguments on to this one unchanged
    slots: TensorSlots
    call_with_numbers: Hook


class _ThreadsLane(threading.local):
    def __init__(self, recorder: Recorder) -> None:
        self.lane = recorder.lane()
        if self.lane.thread.startswith("Dummy-"):  # Python's name for a thread that C++ started
            self.lane.thread = "PyTorch worker"


class Tracer:
    """Makes the hooks for one trace."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._local = _ThreadsLane(recorder)
        self._routes_in_use: dict[int, dict[int, _Route]] = {}
        self._probes: dict[tuple[str, tuple[str, ...], bool], Probe] = {}
        self._inferred: dict[tuple[str, str], Probe] = {}
        self._senders: dict[str, set[Probe]] = {}

    def note(self, line: str) -> None:
        self._recorder.note(line)

    def forget_kernels(self) -> None:
        self._inferred.clear()
        while self._routes_in_use:
            self._routes_in_use.popitem()[1].clear()

    def close(self) -> None:
        """PyTorch keeps an op's last hook for good, and must not keep the trace or the kernels with it."""
        self.forget_kernels()
        self._probes, self._senders = {}, {}
        self._recorder = Recorder(max_hops=0)
        self._local = _ThreadsLane(self._recorder)

    def hook(self, op: str) -> Hook:
        routes: dict[int, _Route] = {}

        def hop(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            entered = perf_counter_ns()
            route = routes.get(keys.raw_repr()) or self._add_route(routes, op, keys)
            call, probe, simple_slots, unusual, senders, _, _ = route
            lane = self._local.lane
            parent = lane.top
            caller = find_caller() if parent is None else None
            if parent is not None and probe_of(parent) in senders:
                snapshot = snapshot_of(parent)
            else:
                recorder = lane.recorder
                snapshot = take_snapshot(args, kwargs) if recorder.count < recorder.max_hops else ()
            for index in simple_slots:
                if type(args[index]) in NUMBER_TYPES:
                    unusual = True
            if unusual:
                call, args, kwargs = self._prepare(route, args, kwargs, snapshot)
            if caller is PYTORCH_IMPORT:
                return run_untraced(call, keys, *args, **kwargs)
            try:
                frame = lane.begin(probe, entered, snapshot, caller)
                try:
                    result = call(keys, *args, **kwargs) if kwargs else call(keys, *args)
                except BaseException as error:
                    lane.end(frame, error)
                    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # leave this frame out
                    raise
                lane.end(frame)
            finally:
                lane.top = parent  # Ctrl-C can strike inside `begin` and `end`
            return result

        return hop

    def _add_route(self, routes: dict[int, _Route], op: str, hooked_keys: Any) -> _Route:
        keys = hooked_keys.remove(HOOK_KEY)
        key = keys.highestPriorityTypeId()
        probe = self._probe(op, private.key_name(key), private.key_names(keys))
        slots = TensorSlots(private.schema_of(op))
        call = _kernel(op, key)
        unusual = not slots.all_simple or (slots.empty and self._hides_next_hop(probe.site))
        senders = self._senders.setdefault(op, set())
        if _hands_arguments_on(probe.site):
            senders.add(probe)
        is_first_hop = bool(keys.raw_repr() & AUTOGRAD)  # such as a call in a forward derivative
        route = _Route(
            call, probe, slots.simple, unusual, () if is_first_hop else senders, slots, slots.wrapping_results(call)
        )
        routes[hooked_keys.raw_repr()] = route
        self._routes_in_use[id(routes)] = routes
        return route

    def _probe(self, op: str, key: str, keys: tuple[str, ...], inferred: bool = False) -> Probe:
        site = Site(op, key, keys, *tables.serving(op, key), inferred)
        probe = self._probes.get((op, keys, inferred))
        if probe is None or probe.site != site:
            probe = self._probes[op, keys, inferred] = self._recorder.probe(site, describe_snapshot)
            if key in _ASYNCHRONOUS:
                self.note(notes.LAUNCH_TIMES.format(key))
        return probe

    def _hides_next_hop(self, site: Site) -> bool:
        """PyTorch's own BackendSelect kernels go on with a fresh key set when the op has no tensors."""
        return (
            site.served_from == "BackendSelect" and _is_generated(site) and selects_backend(private.schema_of(site.op))
        )

    def _prepare(
        self, route: _Route, args: tuple[Any, ...], kwargs: dict[str, Any], snapshot: tuple[Any, ...]
    ) -> tuple[Hook, tuple[Any, ...], dict[str, Any]]:
        """The kernel and the arguments for a hop that the hook cannot simply hand on."""
        site, slots = route.probe.site, route.slots
        if slots.empty:
            key = selected_backend(kwargs)
            inferred = self._inferred.get((site.op, key))
            if inferred is None:
                inferred = self._inferred[site.op, key] = self._probe(site.op, key, (key,), inferred=True)
            return functools.partial(self._run_inferred, route.call, inferred, snapshot), args, kwargs
        if not slots.all_simple and not slots.hold_numbers(args, kwargs):
            return route.call, args, kwargs
        call = route.call_with_numbers
        if site.key == _TRANSFORMS_KEY and private.is_differentiating():
            # The transform hides the number in a wrapper without memory, which PyTorch fails to pass to a hook.
            self.note(notes.TRANSFORM)
            call = functools.partial(run_untraced, call)
        return call, *slots.wrap_arguments(args, kwargs)

    def _run_inferred(self, call: Hook, probe: Probe, snapshot: Any, /, *args: Any, **kwargs: Any) -> Any:
        lane = self._local.lane
        frame = lane.begin(probe, perf_counter_ns(), snapshot)
        try:
            result = call(*args, **kwargs)
        except BaseException as error:
            lane.end(frame, error)
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        lane.end(frame)
        return result


def _is_generated(site: Site) -> bool:
    """Whether the kernel is one of those that torchgen writes for ATen, and which all work alike."""
    file = site.source.file if site.source else ""
    return site.op.startswith("aten::") and ("/autograd/generated/" in file or "RegisterBackendSelect" in file)


def _hands_arguments_on(site: Site) -> bool:
    return site.served_from in ("Autograd", "ADInplaceOrView", "BackendSelect") and _is_generated(site)


def _kernel(op: str, key: Any) -> Hook:
    try:
        call: Hook = private.computed_kernel(op, key).call_boxed
    except RuntimeError:
        # Nothing serves the key. The dispatcher is to say so, in its own words.
        name, _, overload = op.partition(".")
        handle = private.find_op(name, overload)
        return lambda keys, /, *args, **kwargs: handle.redispatch_boxed(keys.remove(HOOK_KEY), *args, **kwargs)
    return call


private.hide_from_compiler(Tracer(Recorder()).hook(""))
