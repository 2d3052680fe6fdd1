"""Writing a plan as one Python function.

The text defines `make()`, which sets up the buffers that last, with the views and Tensors on them, and returns the
function. A slot's array is called `aN` there and its Tensor `tN`. All else is a global `cN`, so no user's text gets in.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from time import perf_counter_ns
from typing import Any, NamedTuple

import numpy as np

from opshell.core.keys import NEEDS_GRAD
from opshell.core.trees import branches, leaves, map_leaves, rebuilt
from opshell.engines.embedded.dispatch.codegen import as_tuple, generate
from opshell.engines.embedded.graph.buffers import LARGE, Buffer
from opshell.engines.embedded.graph.interpreter import Call, Interpreter, call_in_mode, outputs_of_result
from opshell.engines.embedded.graph.layouts import Layout
from opshell.engines.embedded.graph.out_kernels import Scratch
from opshell.engines.embedded.graph.planning import Planner, Slot, Step, first_write, is_elementwise
from opshell.engines.embedded.graph.program import Value
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor

# numpy deprecates giving these their output by position.
_OUT_BY_KEYWORD = (np.maximum, np.minimum)


class Names:
    """The globals of a generated function."""

    def __init__(self, **names: Any) -> None:
        self.values = names
        self._by_id: dict[int, str] = {}

    def of(self, value: Any) -> str:
        name = self._by_id.setdefault(id(value), f"c{len(self._by_id)}")
        self.values[name] = value
        return name

    def has_layout(self, tensor: str, layout: Layout) -> str:
        shape, steps, dtype = self.of(layout.shape), self.of(layout.steps), self.of(layout.dtype)
        return f"(array := {tensor}._array).shape == {shape} and array.strides == {steps} and array.dtype is {dtype}"


def view_of(root: Tensor, slot: Slot) -> Tensor:
    """The native form of every view op."""
    view = root._view(slot.layout.shape, slot.stride, root._offset + slot.offset)
    if not root.is_inference():
        view._counter = root._version_counter()
        if not slot.is_detached:
            view._base = root if root._base is None else root._base
            view._keys |= view._base._keys & NEEDS_GRAD
            view._write_ban, view._made_at = "it was made while gradients were off", view._counter.value
    return view


class Exit(NamedTuple):
    """A point where the function hands over to the interpreter, because a result is not laid out as planned."""

    start: int
    values: list[Value]  # those that later nodes need
    held: list[Slot]  # what the function passes for them: a Tensor for each, or an owned root's array


class Writer:
    def __init__(
        self, runtime: Runtime, planner: Planner, buffers: dict[Slot, Buffer], interpreter: Interpreter, call: Call
    ) -> None:
        self._runtime, self._planner, self._buffers = runtime, planner, buffers
        self._interpreter, self._call = interpreter, call
        self._inputs = [planner.slots[value] for value in planner.program.inputs]
        self._names = Names(T=runtime.Tensor, new=object.__new__, empty=np.empty, ndarray=np.ndarray, view_of=view_of)
        self._setup: list[str] = []
        self._scratch: dict[str, str] = {}  # more of the setup, by variable
        self._body: list[str] = []
        self._locals: dict[Slot, list[str]] = defaultdict(list)  # by root, the variables that hold its memory

    def write(self, marks: list[int] | None = None) -> Callable[[], Callable[..., Any]]:
        """The function is `run(context, *inputs)`. It puts the time in `marks`: at its start and after each step."""
        planner, last_uses = self._planner, self._interpreter.last_uses

        def mark(position: int) -> None:
            if marks is not None:
                self._body.append(f"{self._names.of(marks)}[{position}] = {self._names.of(perf_counter_ns)}()")

        self._body.append(f"{as_tuple([f't{slot.number}' for slot in self._inputs])} = inputs")
        self._body += [f"a{slot.number} = t{slot.number}._array" for slot in self._inputs if slot.as_array]
        mark(0)
        live: dict[Value, None] = {}
        for index, step in enumerate(planner.steps):
            live |= dict.fromkeys(step.node.outputs)
            for value in (*step.node.inputs, *step.node.outputs):
                if last_uses[value] == index:
                    live.pop(value, None)
            self._write_step(step, index, live)
            self._release(step, index)
            mark(index + 1)
        if planner.rest:
            self._body.append(self._exit(len(planner.steps), live))
        else:
            result = map_leaves(
                lambda leaf: planner.slots[leaf] if type(leaf) is Value else leaf, planner.program.result
            )
            self._body.append(f"return {self._expression(result, 't')}")
        setup = [*self._setup, *self._scratch.values()]
        lines = ["def make():", *(f"    {line}" for line in setup), "    def run(context, *inputs):"]
        return generate([*lines, *(f"        {line}" for line in self._body), "    return run"], self._names.values)

    def _write_step(self, step: Step, index: int, live: dict[Value, None]) -> None:
        if step.calls_out:
            self._write_call(step)
            self._write_guard(step, index, live)
            for slot in step.made:
                self._assign(self._body, slot, "a", f"t{slot.number}._array" if slot.as_array else "")
        elif step.how == "out=":
            self._write_out_kernel(step)
        else:
            for slot in step.made:
                self._write_view(slot)

    def _write_out_kernel(self, step: Step) -> None:
        out = step.made[0] if step.made else None  # None if it works in place
        allocating = None if out is None else self._allocating_call(step, out)
        if out is not None and allocating is None:
            self._write_root(out)
        for index, (function, *arguments) in enumerate(step.calls):
            texts = [self._expression(argument, "a") for argument in arguments]
            if out is not None and index == allocating:
                self._assign(self._body, out, "a", f"{self._names.of(function)}({', '.join(texts[:-1])})")
                continue
            texts[-1] = f"out={texts[-1]}" if function in _OUT_BY_KEYWORD else texts[-1]
            self._body.append(f"{self._names.of(function)}({', '.join(texts)})")
        if out is not None and out.as_tensor:
            lines = self._lines_for(out)
            self._assign(lines, out, "t", "new(T)")
            lines += [f"t{out.number}._array = a{out.number}", f"t{out.number}._keys = {out.layout.keys}"]

    def _allocating_call(self, step: Step, out: Slot) -> int | None:
        """The call that would make just the new array that is wanted if it were given none, which costs less."""
        index = first_write(step.calls, out)
        function, *arguments, _ = step.calls[index]
        layouts = [slot.layout for slot in leaves(arguments, Slot)]
        is_full_size = is_elementwise(function) and any(layout.shape == out.layout.shape for layout in layouts)
        fits = (is_full_size or function is np.ndarray.dot) and all(layout.is_contiguous for layout in layouts)
        return index if fits and out.escapes and out.layout.shape and self._is_own_buffer(out) else None

    def _lines_for(self, slot: Slot) -> list[str]:
        return self._setup if slot.root.is_owned and self._buffers[slot.root].is_kept else self._body

    def _assign(self, lines: list[str], slot: Slot, form: str, expression: str) -> None:
        if expression:
            lines.append(f"{form}{slot.number} = {expression}")
            if lines is self._body:
                self._locals[slot.root].append(f"{form}{slot.number}")

    def _is_own_buffer(self, root: Slot) -> bool:
        return not root.is_owned or (self._buffers[root].slots == [root] and root.layout.is_contiguous)

    def _array_on_root(self, slot: Slot) -> str:
        name, root, layout = self._names.of, slot.root, slot.layout
        if slot is not root and not slot.offset and layout.is_transpose_of(root.layout):
            return f"a{root.number}.T"
        memory = f"a{root.number}" if self._is_own_buffer(root) else f"b{self._buffers[root].number}"
        start = slot.offset * layout.dtype.itemsize
        return f"ndarray({name(layout.shape)}, {name(layout.dtype)}, {memory}, {start}, {name(layout.steps)})"

    def _write_root(self, slot: Slot) -> None:
        lines, buffer, name, layout = self._lines_for(slot), self._buffers[slot], self._names.of, slot.layout
        if self._is_own_buffer(slot):
            self._assign(lines, slot, "a", f"empty({name(layout.shape)}, {name(layout.dtype)})")
        else:
            if buffer.slots[0] is slot:
                lines.append(f"b{buffer.number} = empty({buffer.nbytes}, 'uint8')")
            if slot.escapes:
                self._locals[slot].append(f"b{buffer.number}")
            self._assign(lines, slot, "a", self._shared_array(slot) or self._array_on_root(slot))

    def _shared_array(self, slot: Slot) -> str:
        """numpy need not look for overlap between an operand and an output that are the same object."""
        buffer = self._buffers[slot]
        first = next(each for each in buffer.slots if each.layout.lies_like(slot.layout))
        return f"a{first.number}" if buffer.is_kept and first is not slot else ""

    def _write_view(self, slot: Slot) -> None:
        lines = self._lines_for(slot)
        if slot.as_tensor:
            self._assign(lines, slot, "t", f"view_of(t{slot.root.number}, {self._names.of(slot)})")
        if slot.as_array:
            self._assign(lines, slot, "a", f"t{slot.number}._array" if slot.as_tensor else self._array_on_root(slot))

    def _write_call(self, step: Step) -> None:
        node, name = step.node, self._names.of
        arguments = [self._expression(argument, "t") for argument in step.arguments]
        # A computed number may need converting for its argument, which only the boxed call does.
        is_plain = (node.mode is None or node.mode.is_no_grad) and not node.takes_computed_numbers
        if not is_plain:
            callee, arguments = name(partial(call_in_mode, self._call, node)), [f"[{', '.join(arguments)}]"]
        elif step.native is not None:
            callee = name(step.native)
        else:  # looked up among the op's routes, which a trace replaces with ones that it can see
            callee = f"({name(node.op.routes)}.get({step.keys}) or {name(node.op.route)}({step.keys}))"
        # Users' code runs in the caller's context, where numpy's warnings are as the caller set them.
        if step.runs_users_code:
            callee, arguments = "context.run", [callee, *arguments]
        call = f"{callee}({', '.join(arguments)})"
        made = [self._planner.slots[value] for value in node.outputs]
        targets = [f"t{slot.number}" if slot in step.made else "_" for slot in made]
        for slot in step.made:
            self._locals[slot].append(f"t{slot.number}")
        if is_plain and node.is_simple:
            self._body.append(f"{targets[0]} = {call}")
        else:
            outputs = f"{name(partial(outputs_of_result, node))}({call})" if is_plain else call
            self._body.append(f"{as_tuple(targets)} = {outputs}")

    def _write_guard(self, step: Step, index: int, live: dict[Value, None]) -> None:
        """Later steps were planned for the layouts that this one gave before."""
        written = [self._planner.slots[value] for value in step.node.written] if step.runs_users_code else []
        tests = [
            f"{self._names.has_layout(f't{slot.number}', slot.layout)}"
            f" and t{slot.number}._keys & {~NEEDS_GRAD} == {slot.layout.keys}"
            for slot in (*step.made, *written)
            if slot.known_layout is not None and slot.root.last_use > index
        ]
        if tests and index + 1 < len(self._planner.steps):
            self._body += [f"if not ({' and '.join(tests)}):", f"    {self._exit(index + 1, live)}"]

    def _release(self, step: Step, index: int) -> None:
        for root in dict.fromkeys(slot.root for slot in (*leaves(step.arguments, Slot), *step.made)):
            is_large = root.known_layout is not None and root.layout.nbytes >= LARGE
            if root.last_use == index and is_large and self._locals[root]:
                self._body.append(f"del {', '.join(self._locals.pop(root))}")

    def _expression(self, tree: Any, form: str) -> str:
        if isinstance(tree, Slot):
            return f"{form}{tree.number}"
        if isinstance(tree, Scratch):
            name = f"s{self._names.of(tree)}"
            self._scratch[name] = f"{name} = empty({self._names.of(tree.shape)}, {self._names.of(tree.dtype)})"
            return name
        items = branches(tree)
        if items is None:
            return self._names.of(tree)
        texts = [self._expression(item, form) for item in items]
        listed = f"[{', '.join(texts)}]"
        if type(tree) in (list, tuple):
            return listed if type(tree) is list else as_tuple(texts)
        return f"{self._names.of(partial(rebuilt, tree))}({listed})"

    def _exit(self, start: int, live: dict[Value, None]) -> str:
        slots = [self._planner.slots[value] for value in live]
        views = [slot for slot in slots if slot.base and slot.as_tensor and not self._is_reused(slot.root)]
        held = [*dict.fromkeys(slot.root for slot in slots), *views]
        texts = [f"{'a' if self._is_held_as_array(slot) else 't'}{slot.number}" for slot in held]
        resume = self._names.of(partial(self._resume, Exit(start, list(live), held)))
        return f"return context.run({', '.join([resume, 'inputs', *texts])})"

    def _is_reused(self, root: Slot) -> bool:
        return root.is_owned and not root.escapes

    def _is_held_as_array(self, slot: Slot) -> bool:
        return slot.is_owned and not (slot.escapes and slot.as_tensor)

    def _resume(self, exit_: Exit, inputs: tuple[Tensor, ...], *held: Any) -> Any:
        tensors: dict[Slot, Any] = dict(zip(exit_.held, held, strict=True))
        for slot in filter(self._is_held_as_array, exit_.held):
            # The interpreter may return any of these, so none may stay in a buffer.
            tensors[slot] = self._runtime.wrap(tensors[slot].copy("K"), self._runtime.cpu)
        values = dict(zip(self._planner.program.inputs, inputs, strict=True))
        for value in exit_.values:
            slot = self._planner.slots[value]
            if slot not in tensors:
                tensors[slot] = view_of(tensors[slot.root], slot)
            values[value] = tensors[slot]
        return self._interpreter.resume(exit_.start, values, self._call)
