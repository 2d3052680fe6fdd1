"""A program made ready for one situation: its generated function, and the buffers of each call that is under way."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter_ns
from typing import Any

from opshell.core.keys import NEEDS_GRAD
from opshell.engines.embedded.graph.buffers import assign_buffers
from opshell.engines.embedded.graph.interpreter import Call, Interpreter, boxed_call, outputs_of_result
from opshell.engines.embedded.graph.native import Choice
from opshell.engines.embedded.graph.planning import Planner
from opshell.engines.embedded.graph.profile import Profile, Situation
from opshell.engines.embedded.graph.program import Node, Program
from opshell.engines.embedded.graph.state import graphs_of
from opshell.engines.embedded.graph.writing import Writer
from opshell.engines.embedded.tensor.array_kernels import QUIET
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor

Frame = Callable[..., Any]  # the generated function with a set of buffers, for one call at a time


class Plan:
    def __init__(
        self, runtime: Runtime, program: Program, situation: Situation, profile: Profile, choices: Mapping[Node, Choice]
    ) -> None:
        self._runtime, self._profile, self._choices = runtime, profile, choices
        self._graphs = graphs_of(runtime)
        self._natives = self._graphs.natives
        self._interpreter = Interpreter(program, program.live_nodes)
        self.program, self.situation = program, situation
        self.planner = Planner(program, situation.layouts, profile, choices)
        self.buffers = assign_buffers(self.planner.steps)
        self._make = self._writer(self._call).write()
        self.idle: list[Frame] = []

    def is_current(self) -> bool:
        return self._natives is self._graphs.natives and self._profile.is_current()

    def run(self, inputs: Sequence[Tensor]) -> Any:
        try:
            frame = self.idle.pop()
        except IndexError:
            frame = self.new_frame()
        try:
            return frame(*inputs)
        finally:
            self.idle.append(frame)

    def timed(self, marks: list[int], interpreted: set[Node]) -> Frame:
        """A frame that puts the time in `marks` at its start and after each node, and notes which it hands over."""
        positions = {node: position for position, node in enumerate(self._interpreter.nodes, 1)}

        def call(node: Node, stack: list[Any]) -> list[Any]:
            outputs = self._call(node, stack)
            marks[positions[node]] = perf_counter_ns()
            interpreted.add(node)
            return outputs

        return self.new_frame(self._writer(call).write(marks))

    def _writer(self, call: Call) -> Writer:
        return Writer(self._runtime, self.planner, self.buffers, self._interpreter, call)

    def _call(self, node: Node, stack: list[Any]) -> list[Any]:
        native = self._choices[node].route
        return outputs_of_result(node, native(*stack)) if native else boxed_call(self._graphs.mirror, node, stack)

    def new_frame(self, make: Callable[[], Callable[..., Any]] | None = None) -> Frame:
        local = self._runtime.local
        run = partial(QUIET.copy().run, (make or self._make)())
        if not self.planner.rest and not any(step.calls_out for step in self.planner.steps):
            return partial(run, None)

        def without_gradients(*inputs: Tensor) -> Any:
            allowed = local.allowed
            try:
                local.allowed = allowed & ~NEEDS_GRAD
                return run(contextvars.copy_context(), *inputs)
            finally:
                local.allowed = allowed

        return without_gradients
