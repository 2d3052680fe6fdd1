"""A program made ready for one situation: its generated function, and the buffers of each call that is under way."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter_ns
from typing import Any

from opshell.dispatch.codegen import as_tuple, generate
from opshell.dispatch.keys import NEEDS_GRAD
from opshell.dispatch.signature import MISSING
from opshell.graph.buffers import assign_buffers
from opshell.graph.interpreter import Call, Interpreter, boxed_call, outputs_of_result
from opshell.graph.native import Choice
from opshell.graph.planning import Planner
from opshell.graph.profile import Profile, Situation
from opshell.graph.program import Node, Program
from opshell.graph.state import graphs_of
from opshell.graph.writing import Names, Writer
from opshell.tensor.array_kernels import QUIET
from opshell.tensor.runtime import Runtime
from opshell.tensor.tensor import Tensor

Frame = Callable[..., Any]  # the generated function with a set of buffers, for one call at a time


class Plan:
    def __init__(
        self, runtime: Runtime, program: Program, situation: Situation, profile: Profile, choices: Mapping[Node, Choice]
    ) -> None:
        self._runtime, self._situation, self._profile, self._choices = runtime, situation, profile, choices
        self._graphs = graphs_of(runtime)
        self._natives = self._graphs.natives
        self._interpreter = Interpreter(program, program.live_nodes)
        self.program = program
        self.planner = Planner(program, situation.layouts, profile, choices)
        self.buffers = assign_buffers(self.planner.steps)
        self._make = self._writer(self._call).write()
        self._idle: list[Frame] = []
        self._entry: tuple[int, Callable[..., Any]] | None = None  # with the generation that it is for

    def is_current(self) -> bool:
        return self._natives is self._graphs.natives and self._profile.is_current()

    def run(self, inputs: Sequence[Tensor]) -> Any:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self._new_frame()
        try:
            return frame(*inputs)
        finally:
            self._idle.append(frame)

    def timed(self, marks: list[int]) -> Frame:
        """A frame that puts the time in `marks`: at its start, and after each node."""
        positions = {node: position for position, node in enumerate(self._interpreter.nodes, 1)}

        def call(node: Node, stack: list[Any]) -> list[Any]:
            outputs = self._call(node, stack)
            marks[positions[node]] = perf_counter_ns()
            return outputs

        return self._new_frame(self._writer(call).write(marks))

    def entry(self, generation: int, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        """For a graph whose arguments are just tensors: a function that checks them, and runs the plan if they fit."""
        if self._entry is None or self._entry[0] != generation:
            self._entry = generation, self._write_entry(generation, otherwise)
        return self._entry[1]

    def _write_entry(self, generation: int, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        def turn_away(args: tuple[Any, ...], named: dict[str, Any]) -> Any:
            return otherwise(*(argument for argument in args if argument is not MISSING), **named)

        runtime, (included, allowed, layouts) = self._runtime, self._situation
        names = Names(T=runtime.Tensor, runtime=runtime, local=runtime.local, turn_away=turn_away)
        names.values |= {"take": self._idle.pop, "give_back": self._idle.append, "new_frame": self._new_frame}
        parameters = [f"t{index}" for index in range(len(self.program.parameters))]
        inputs = [*parameters, *map(names.of, self.program.outer.values())]
        tests = ["not extra", "not named", f"runtime.generation == {generation}", f"local.included == {included}"]
        tests += [f"local.allowed in {(allowed, allowed & ~NEEDS_GRAD)}", *(f"type({t}) is T" for t in parameters)]
        for tensor, layout in zip(inputs, layouts, strict=True):
            first_test = names.has_layout("array", layout).replace("array", f"(array := {tensor}._array)", 1)
            tests += [first_test, f"{tensor}._keys == {layout.keys}"]
        lines = [
            f"def entry({', '.join([*parameters, *['/'] * bool(parameters), '*extra', '**named'])}):",
            f"    if not ({' and '.join(tests)}):",
            f"        return turn_away({as_tuple(parameters)} + extra, named)",
            "    try:",
            "        frame = take()",
            "    except IndexError:",
            "        frame = new_frame()",
            "    try:",
            f"        return frame({', '.join(inputs)})",
            "    finally:",
            "        give_back(frame)",
        ]
        return generate(lines, names.values, (MISSING,) * len(parameters))

    def _writer(self, call: Call) -> Writer:
        return Writer(self._runtime, self.planner, self.buffers, self._interpreter, call)

    def _call(self, node: Node, stack: list[Any]) -> list[Any]:
        native = self._choices[node].route
        return outputs_of_result(node, native(*stack)) if native else boxed_call(self._graphs.mirror, node, stack)

    def _new_frame(self, make: Callable[[], Callable[..., Any]] | None = None) -> Frame:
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
