"""The time of each node of a plan."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Sequence
from time import perf_counter_ns
from typing import NamedTuple

from opshell.engines.embedded.graph.layouts import scratch_copy
from opshell.engines.embedded.graph.plan import Plan
from opshell.engines.embedded.graph.program import Node
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor

_FEWEST_RUNS, _MOST_RUNS = 3, 200
_TOTAL_NS = 200_000_000


class Times(NamedTuple):
    by_node: dict[Node, float]  # medians, in nanoseconds
    interpreted: set[Node]  # the nodes that the generated function handed to the interpreter


def node_times(runtime: Runtime, plan: Plan, inputs: Sequence[Tensor]) -> Times:
    """The inputs and the random numbers are left as they were."""
    nodes = plan.program.live_nodes
    marks = [0] * (len(nodes) + 1)
    interpreted: set[Node] = set()
    frame, runs = plan.timed(marks, interpreted), list[list[int]]()
    has_effects, copies = any(node.has_effects for node in nodes), list(inputs)
    with runtime.keeping_random_state():
        deadline = perf_counter_ns() + _TOTAL_NS
        while len(runs) < _FEWEST_RUNS or (len(runs) < _MOST_RUNS and perf_counter_ns() < deadline):
            if has_effects:
                copies = [scratch_copy(tensor) for tensor in inputs]
            frame(*copies)
            runs.append(_gaps(marks))
    clock_ns = _cost_of_a_mark()
    columns = zip(nodes, zip(*runs, strict=True), strict=True)
    return Times({node: max(statistics.median(times) - clock_ns, 0) for node, times in columns}, interpreted)


def _gaps(marks: Sequence[int]) -> list[int]:
    return [later - earlier for earlier, later in itertools.pairwise(marks)]


def _cost_of_a_mark() -> float:
    return statistics.median(_gaps([perf_counter_ns() for _ in range(100)]))
