"""Reporting the embedded dispatcher's hops to a recorder. Routes are wrapped only while a trace runs."""

from __future__ import annotations

from functools import cache
from time import perf_counter_ns
from types import SimpleNamespace
from typing import Any

from opshell.core import keys as key_bits
from opshell.core.records import Site
from opshell.engines.embedded.dispatch.codegen import as_tuple, generate, parameters
from opshell.engines.embedded.dispatch.operator import Operator, Resolution, Route, is_leaf, leaf
from opshell.engines.embedded.dispatch.threads import ThreadKeys
from opshell.engines.embedded.locations import Locator
from opshell.engines.embedded.snapshots import Snapshots, freeze
from opshell.engines.embedded.tensor.runtime import runtime_of
from opshell.engines.lanes import Probe
from opshell.engines.recorder import Recorder

_CALIBRATION_HOPS = 300


def site_of(op: Operator, found: Resolution) -> Site:
    source = found.kernel.source.record if found.kernel else None
    return Site(op.full_name, found.key, key_bits.names_of(found.keys), found.served_from, source)


class Tracer:
    def __init__(self, recorder: Recorder, calibrated: bool = True) -> None:
        self._recorder = recorder
        self._locator = Locator()
        self._wrapped: dict[Route, tuple[Probe, Route]] = {}
        if calibrated:
            recorder.lanes.cost_inside_ns, recorder.lanes.cost_outside_ns = _unseen_cost()

    def wrap(self, op: Operator, found: Resolution, route: Route) -> Route:
        lanes, site, snapshots = self._recorder.lanes, site_of(op, found), Snapshots(op, self._recorder)
        below, kernel = self._wrapped.get(route, (None, route))
        if below is None:
            probe = lanes.probe(site, snapshots)
        else:  # this layer handed back the route below it
            probe = lanes.probe(below.site, below.values, (*below.passed, site))
        traced = self.timed(probe, kernel, snapshots.expressions(), op.dispatcher.local, runtime_of(op).Tensor)
        if self._recorder.depth is None:  # a limit on the depth may fall between two layers
            self._wrapped[traced] = (probe, kernel)
        return leaf(traced) if is_leaf(route) else traced

    def discount(self, nanoseconds: int) -> None:
        self._recorder.lane().discount(nanoseconds)

    def timed(self, probe: Probe, route: Route, snapshot: list[str], keys: ThreadKeys, tensor: type | None) -> Route:
        values, recorder = ", ".join(parameters(len(snapshot))), self._recorder
        details = f"{as_tuple(snapshot)}, None if lane.top else locate()" if recorder.max_hops else "None, None"
        lines = [
            f"def hop({values}):",
            "    entered = now()",
            "    if tracer in keys.hidden:",
            f"        return route({values})",
            "    lane = local.lane",
            f"    frame = lane.begin(probe, entered, {details})",
            "    try:",
            f"        result = route({values})",
            "    except BaseException as error:",
            "        lane.end(frame, None, error)",
            "        raise",
            "    lane.end(frame, result)",
            "    return result",
        ]
        names = {"now": perf_counter_ns, "local": recorder.lanes.local, "locate": self._locator.locate, "keys": keys}
        return generate(lines, names | {"tracer": self, "freeze": freeze, "T": tensor, "probe": probe, "route": route})


@cache
def _unseen_cost() -> tuple[int, int]:
    """What an empty hop adds to its own time and to its parent's, beyond what the clock readings account for."""
    recorder, keys = Recorder(), ThreadKeys()
    no_values: Any = SimpleNamespace(describe=tuple, snapshot_results=lambda result: None)
    tracer, probe = Tracer(recorder, calibrated=False), recorder.lanes.probe(Site("", "", (), None, None), no_values)
    parent = tracer.timed(probe, tracer.timed(probe, lambda: None, [], keys, None), [], keys, None)
    for _ in range(_CALIBRATION_HOPS):
        parent()
    hops = recorder.finish().hops
    inside = min(hop.children[0].self_ns for hop in hops)
    return inside, max(min(hop.self_ns for hop in hops) - inside, 0)
