"""`static(graph)`: a graph for inference, which keeps a plan for each situation that it has been called in."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opshell.core.errors import OpTypeError
from opshell.core.keys import FUNCTIONALIZE, NEEDS_GRAD
from opshell.core.trees import leaves
from opshell.engines.embedded.dispatch.signature import MISSING
from opshell.engines.embedded.graph.capture import Graph, record
from opshell.engines.embedded.graph.entry import FastPath, can_check, write_entry
from opshell.engines.embedded.graph.interpreter import Interpreter, outputs_of_result
from opshell.engines.embedded.graph.layouts import layout_of
from opshell.engines.embedded.graph.native import Choice, Chooser
from opshell.engines.embedded.graph.plan import Plan
from opshell.engines.embedded.graph.profile import Profile, Situation, situation_of
from opshell.engines.embedded.graph.program import Node, Program
from opshell.engines.embedded.graph.recording import Recorded
from opshell.engines.embedded.graph.state import graphs_of
from opshell.engines.embedded.graph.watching import keys_of_call
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor

MOST_PLANS = 16


def static(runtime: Runtime, graph: Graph | StaticGraph) -> StaticGraph:
    """A faster callable for a captured graph. It runs as under `no_grad`."""
    if not isinstance(graph, Graph | StaticGraph):
        hint = "capture one first: static(capture(f, x))"
        raise OpTypeError(f"static takes a graph, not {type(graph).__name__}", hint=hint)
    return StaticGraph(graph if isinstance(graph, Graph) else graph.graph)


class StaticGraph:
    # As with ops, a slot named __call__ lets the last plan's own entry function take the call.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, graph: Graph) -> None:
        self.graph, self._runtime = graph, graph.runtime
        self._graphs = graphs_of(graph.runtime)
        self._chooser = Chooser(graph.runtime)
        self._plans: dict[tuple[Program, Situation], Plan] = {}  # the one used longest ago first
        self._entries: dict[Plan, FastPath] = {}  # replaced, never changed, so that it can be read without the lock
        self._lock = threading.Lock()
        self._generation = graph.runtime.generation
        self.__call__ = self._call
        graph.require_ops()
        self._known_plan(graph.first, graph.first.situation)

    def plan_for(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Plan, list[Tensor]]:
        """The plan for a call, and the tensors that it takes. What is not known yet is found out on copies."""
        with self._runtime.no_grad():
            version, inputs = self.graph.find(args, named)
            plan = None if version is None else self._known_plan(version.recorded, self._situation(inputs))
            if plan is None:
                recorded = record(self._runtime, self.graph.function, args, named, dry=True)[0]
                inputs = [*leaves((args, named), Tensor), *recorded.program.outer.values()]
                plan = self._plan_from(recorded)
            return plan, inputs

    def _call(self, /, *args: Any, **named: Any) -> Any:
        for entry in reversed(self._entries.values()):
            if (result := entry.attempt(*args, **named)) is not MISSING:
                self.__call__ = entry.call
                return result
        runtime, generation = self._runtime, self._runtime.generation
        if self._graphs.thread.calls is not None:
            return self.graph.noted_call(self, args, named)
        with runtime.no_grad():
            if self._graphs.watch.is_on or runtime.local.included & FUNCTIONALIZE:
                return self.graph(*args, **named)  # whoever is looking on must see every op
            version, inputs = self.graph.find(args, named)
            if version is None:
                return self.graph.capture_anew(args, named)
            program, situation = version.recorded.program, self._situation(inputs)
            plan = self._known_plan(version.recorded, situation)
            if plan is None:
                return self._run_and_plan(program, situation, inputs)
            # An entry looks at neither offsets nor the dtypes that autocast has chosen.
            modes = program.assumptions.modes or ()
            is_settled = not program.assumptions.reads_offset and not any(mode.autocasts for mode in modes)
            if is_settled and not named and can_check(runtime, args):
                self._add_entry(plan, args, generation)
            return plan.run(inputs)

    def _add_entry(self, plan: Plan, args: Sequence[Any], generation: int) -> None:
        if plan not in self._entries or self._entries[plan].generation != generation:
            entry = write_entry(self._runtime, plan, args, generation, self._call)
            with self._lock:
                kept = set(self._plans.values())
                self._entries = {other: each for other, each in self._entries.items() if other in kept} | {plan: entry}
            self.__call__ = entry.call

    def _situation(self, inputs: Sequence[Tensor]) -> Situation:
        return situation_of(self._runtime, [layout_of(tensor) for tensor in inputs])

    def _known_plan(self, recorded: Recorded, situation: Situation) -> Plan | None:
        """A plan that is kept, or that can be made from what capturing showed."""
        with self._lock:
            if self._generation != self._runtime.generation:
                self._generation = self._runtime.generation
                self._plans = {key: plan for key, plan in self._plans.items() if plan.is_current()}
            plan = self._plans.get((recorded.program, situation))
        if plan is None and situation == recorded.situation and recorded.profile.is_current():
            plan = self._plan_from(recorded)
        if plan is not None:
            self._keep(plan)
        return plan

    def _plan_from(self, recorded: Recorded) -> Plan:
        program, profile, situation = recorded
        choices = {node: self._chooser.choose(node, profile.nodes[node].keys) for node in program.live_nodes}
        return Plan(self._runtime, program, situation, profile, choices)

    def _run_and_plan(self, program: Program, situation: Situation, inputs: Sequence[Tensor]) -> Any:
        """The first call in a situation goes through the dispatcher, and the plan is made from what it shows."""
        profile, generation = Profile(self._graphs.watch), self._runtime.generation
        choices: dict[Node, Choice] = {}

        def call(node: Node, stack: list[Any]) -> list[Any]:
            choices[node] = self._chooser.choose(node, keys_of_call(node.op, stack) & ~NEEDS_GRAD)
            run = profile.run(node.op, choices[node].route or (lambda *values: node.op.dispatch(values)), stack)
            outputs = outputs_of_result(node, run.result)
            profile.add(node, run, stack, outputs)
            return outputs

        result = Interpreter(program, program.live_nodes).run(inputs, call)
        if generation == self._runtime.generation or profile.is_current():
            self._keep(Plan(self._runtime, program, situation, profile, choices))
        return result

    def _keep(self, plan: Plan) -> None:
        with self._lock:
            self._plans.pop((plan.program, plan.situation), None)
            self._plans[plan.program, plan.situation] = plan
            if len(self._plans) > MOST_PLANS:
                del self._plans[next(iter(self._plans))]

    def __repr__(self) -> str:
        return f"# static\n{self.graph}"
