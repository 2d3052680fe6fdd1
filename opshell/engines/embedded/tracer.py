"""Reporting the embedded dispatcher's hops to a recorder. Routes are wrapped only while a trace runs."""

from __future__ import annotations

import threading
from functools import cache
from time import perf_counter_ns

from opshell.core import keys as key_bits
from opshell.core.frames import outside_caller
from opshell.core.records import Site
from opshell.engines.embedded.dispatch.codegen import as_tuple, generate, parameters
from opshell.engines.embedded.dispatch.operator import Operator, Resolution, Route, is_leaf, leaf
from opshell.engines.embedded.snapshots import Snapshots, freeze
from opshell.engines.embedded.tensor.runtime import runtime_of
from opshell.engines.recorder import Probe, Recorder

_CALIBRATION_HOPS = 300


class _Lanes(threading.local):
    def __init__(self, recorder: Recorder) -> None:
        self.lane = recorder.lane()


class Tracer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._lanes = _Lanes(recorder)
        self._wrapped: dict[Route, tuple[Probe, Route]] = {}
        recorder.cost_inside_ns, recorder.cost_outside_ns = _unseen_cost()

    def wrap(self, op: Operator, found: Resolution, route: Route) -> Route:
        source = found.kernel.source.record if found.kernel else None
        site = Site(op.full_name, found.key, key_bits.names_of(found.keys), found.served_from, source)
        snapshots = Snapshots(op)
        below, kernel = self._wrapped.get(route, (None, route))
        if below is None:
            probe = self._recorder.probe(site, snapshots.describe)
        else:  # this layer handed back the route below it
            probe = self._recorder.probe(below.site, below.describe, (*below.passed, site))
        traced = _traced(self._lanes, probe, kernel, snapshots.expressions(), runtime_of(op).Tensor)
        self._wrapped[traced] = (probe, kernel)
        return leaf(traced) if is_leaf(route) else traced

    def discount(self, nanoseconds: int) -> None:
        self._lanes.lane.discount(nanoseconds)


def _traced(lanes: _Lanes, probe: Probe, route: Route, snapshot: list[str], tensor_type: type | None = None) -> Route:
    values = ", ".join(parameters(len(snapshot)))
    keeps_hops = lanes.lane.recorder.max_hops > 0
    # Only opshell calls a route, so three frames are its own: the search for the caller, the hop, and what called it.
    details = f"{as_tuple(snapshot)}, None if lane.top else caller(3)" if keeps_hops else "None"
    lines = [
        f"def hop({values}):",
        "    entered = now()",
        "    lane = lanes.lane",
        f"    frame = lane.begin(probe, entered, {details})",
        "    try:",
        f"        result = route({values})",
        "    except BaseException as error:",
        "        lane.end(frame, error)",
        "        raise",
        "    lane.end(frame)",
        "    return result",
    ]
    names = {"now": perf_counter_ns, "lanes": lanes, "freeze": freeze, "caller": outside_caller, "T": tensor_type}
    return generate(lines, names | {"probe": probe, "route": route})


@cache
def _unseen_cost() -> tuple[int, int]:
    """What an empty hop adds to its own time and to its parent's, beyond what the clock readings account for."""
    recorder = Recorder()
    lanes, probe = _Lanes(recorder), recorder.probe(Site("", "", (), None, None), lambda snapshot: ())
    parent = _traced(lanes, probe, _traced(lanes, probe, lambda: None, []), [])
    for _ in range(_CALIBRATION_HOPS):
        parent()
    hops = recorder.finish().hops
    inside = min(hop.children[0].self_ns for hop in hops)
    return inside, max(min(hop.self_ns for hop in hops) - inside, 0)
