"""The layer that times each hop of the Python hook, and reports it to a recorder."""

from __future__ import annotations

from collections import defaultdict
from contextlib import AbstractContextManager
from time import perf_counter_ns
from typing import Any

from opshell.core.records import Site
from opshell.engines.lanes import Probe, probe_of, snapshot_of
from opshell.engines.pytorch.tracing.devices import device_wait
from opshell.engines.pytorch.tracing.factories import is_generated
from opshell.engines.pytorch.tracing.key_sharing import shared_key
from opshell.engines.pytorch.tracing.layers import Layers, Step, thread_state
from opshell.engines.pytorch.tracing.routes import Route
from opshell.engines.pytorch.tracing.snapshots import Snapshots, take_snapshot
from opshell.engines.recorder import Recorder


class Tracer:
    is_native = False

    def __init__(self, recorder: Recorder) -> None:
        self._recorder: Recorder | None = recorder
        self._probes: dict[Site, Probe] = {}
        self._senders: dict[str, set[Probe]] = defaultdict(set)  # the hops that hand their arguments on unchanged

    def close(self) -> None:
        """A thread that outlives the trace keeps this layer, and must not keep the trace with it."""
        self._recorder = None
        self._probes.clear()
        self._senders.clear()

    def sees(self, op: str) -> bool:
        return True

    needs_hook = sees

    def key_turned_on(self) -> AbstractContextManager[None]:
        return shared_key.turned_on()

    def note(self, line: str) -> None:
        if self._recorder is not None:
            self._recorder.note(line)

    def discount(self, nanoseconds: int) -> None:
        if self._recorder is not None:
            self._recorder.lane().discount(nanoseconds)

    def link(self, route: Route, below: Step, older: Layers) -> Step:
        recorder, site = self._recorder, route.site
        if recorder is None:
            return below
        lanes, local, probe = recorder.lanes, recorder.lanes.local, self._probe(recorder, route)
        senders = () if route.has_autograd else self._senders[site.op]  # a call in a forward derivative is a new one
        wait = device_wait(site, recorder)

        def timed(keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            entered = perf_counter_ns()
            lane = local.lane
            parent = lane.top
            if parent is not None and probe_of(parent) in senders:
                snapshot = snapshot_of(parent)
            else:
                snapshot = take_snapshot(args, kwargs) if lanes.room > 0 or recorder.describes_running else None
            try:
                frame = lane.begin(probe, entered, snapshot, thread_state.location)
                try:
                    result = below(keys, args, kwargs)
                    if wait is not None:
                        wait()
                except BaseException as error:
                    lane.end(frame, None, error)
                    raise
                lane.end(frame, result)
            finally:
                lane.top = parent  # Ctrl-C can strike inside `begin` and `end`
            return result

        return timed

    def _probe(self, recorder: Recorder, route: Route) -> Probe:
        site = route.site
        probe = self._probes.get(site)
        if probe is None:
            probe = self._probes[site] = recorder.lanes.probe(site, Snapshots(site.op, route.slots.returns, recorder))
            if site.served_from in ("Autograd", "ADInplaceOrView", "BackendSelect") and is_generated(site):
                self._senders[site.op].add(probe)
        return probe
