"""Running a function once, and writing down the ops that it calls.

The function never holds the tensors that ops work on, only handles to them. So one tensor that comes in twice, or that
an op hands back, still makes two Values, and a dry run can give the ops copies in place of the caller's tensors.
"""

from __future__ import annotations

import contextlib
import weakref
import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.core.keys import FUNCTIONALIZE, NEEDS_GRAD
from opshell.core.schema import Type, holds_tensors
from opshell.core.trees import leaves, map_leaves
from opshell.core.wording import bare_name
from opshell.engines.embedded.dispatch.conversion import Placeholder
from opshell.engines.embedded.dispatch.operator import Operator, Route
from opshell.engines.embedded.graph import naming
from opshell.engines.embedded.graph.layouts import Layout, layout_of, scratch_copy, shallow_copy
from opshell.engines.embedded.graph.modes import DEFAULT_MODE, NO_GRAD_MODE, ModeChange, current_mode
from opshell.engines.embedded.graph.profile import Profile, Run, Situation, situation_of
from opshell.engines.embedded.graph.program import Assumptions, Check, Node, Program, Value, facts_of
from opshell.engines.embedded.graph.reading import AUTOGRAD_HINT, READS_A_VALUE, SIZE_QUESTIONS, VALUE_HINT, ask
from opshell.engines.embedded.graph.state import graphs_of
from opshell.engines.embedded.graph.unknown import Unknown, unknown
from opshell.engines.embedded.graph.watching import keys_of_call
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.dtypes import Array, DType
from opshell.engines.embedded.tensor.geometry import Size
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.storage import Storage
from opshell.engines.embedded.tensor.tensor import Tensor

CONSTANT_TYPES = (type(None), bool, int, float, complex, str, bytes, range, np.generic, DType, Device, Size)

_SIZE_OPS = ("size", "stride", "numel", "storage_offset", "is_contiguous", "is_same_size")
# ATen's ops whose result follows from a tensor's layout alone, and the question that each amounts to.
_LAYOUT_OPS = {
    **{f"aten::{prefix}{name}": "shape" for name in _SIZE_OPS for prefix in ("", "sym_")},
    **{f"aten::{name}": "dtype" for name in ("result_type", "is_floating_point", "is_complex", "is_signed")},
}
# Their schemas do not say that they update the running statistics.
_WRITE_UNDECLARED = ("batch_norm", "instance_norm")


class Recorded(NamedTuple):
    program: Program
    profile: Profile
    situation: Situation


@dataclass
class _Handle:
    reference: weakref.ref[Tensor]
    value: Value
    real: Tensor
    node: Node | None = None  # the one that made it, if its layout may depend on more than the inputs' layouts
    sized_by: str = ""  # the op that made its shape depend on values


class Recording:
    def __init__(self, runtime: Runtime, function: Callable[..., Any], dry: bool) -> None:
        self._runtime, self._function, self._dry = runtime, function, dry
        self._graphs = graphs_of(runtime)
        self._mode = current_mode(runtime)
        self._profile = Profile(self._graphs.watch)
        self._handles: dict[int, _Handle] = {}  # by id
        self._parameters: list[Value] = []
        self._outer: dict[Value, Tensor] = {}
        self._layouts: list[Layout] = []  # of the parameters and then the outer tensors, as they were at first
        self._facts: list[tuple[Any, ...]] = []
        self._nodes: list[Node] = []
        self._borrowed: set[Storage] = set()  # see `wrap`
        self._questions: set[str] = set()
        self._frame: FrameType | None = None  # where the last op was called
        self._refusal: OpRuntimeError | None = None
        self.has_idle_guard = False

    def run(self, form: Hashable, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Recorded, Any]:
        """The program, and what the function returned."""
        watch = self._graphs.watch
        with watch.by(None):
            args, named = map_leaves(self._parameter, (args, named))
            self._name_values(naming.named_arguments(self._function, args, named), nested=True)
        generator = self._runtime.random
        keeping = self._runtime.keeping_random_state() if self._dry else contextlib.nullcontext()
        with self._graphs.readers.installed(), keeping, watch.by(self._on_call, self):
            returned = self._function(*args, **named)
            if self._runtime.random is not generator:
                raise OpRuntimeError(f"cannot capture {self._name}: it calls manual_seed", hint="seed before each call")
        if self._refusal is not None:  # the function caught it
            raise self._refusal
        with watch.by(None):
            self._look_at(None)
            result = map_leaves(self._result, returned)
            program = Program(self._parameters, self._outer, self._nodes, result, self._assumptions(form))
            naming.make_names_unique([*program.inputs, *(value for node in self._nodes for value in node.outputs)])
            returned = map_leaves(self._real, returned)
        self._handles.clear()
        return Recorded(program, self._profile, situation_of(self._runtime, self._layouts)), returned

    def refuse(self, deed: str, hint: str = "") -> NoReturn:
        place = naming.place_of(naming.users_frame())
        error = OpRuntimeError(f"cannot capture {self._name}: {naming.quoted(place)} {deed}", hint=hint)
        self._refusal = self._refusal or error
        raise error

    def answer(self, tensor: Tensor, question: str, arguments: tuple[Any, ...] | None) -> Any:
        """Tell the function about a tensor's layout. The program then holds only where the answer is the same."""
        self._questions.add(question)
        with self._graphs.watch.by(None):
            if tensor._keys & FUNCTIONALIZE:
                return ask(tensor, question, arguments)
            handle = self._handle(tensor)
            if handle.sized_by and question in SIZE_QUESTIONS:
                self.refuse(f"reads a size that depends on the values given to {handle.sized_by}", VALUE_HINT)
            answer = ask(handle.real, question, arguments)
        if handle.node is not None and question != "requires_grad":
            check = Check(handle.value, question, arguments, answer, naming.place_of(naming.users_frame()))
            if not any(other[:3] == check[:3] for other in handle.node.checks):
                handle.node.checks.append(check)
        return answer

    def wrap(self, array: Array, device: Device) -> Tensor:
        """A tensor on an array of the function's. Nothing shows whether that array would be new in each call."""
        tensor = Runtime.wrap(self._runtime, array, device)
        with self._graphs.watch.by(None):
            self._borrowed.add(self._handle(tensor).real.untyped_storage())
        return tensor

    def confirm_requires_grad(self, tensor: Tensor, wanted: bool) -> None:
        """No node can set the flag, so `requires_grad_` may only confirm it."""
        if wanted != bool(self._real(tensor)._keys & NEEDS_GRAD):
            self.refuse("changes whether a tensor requires gradients", AUTOGRAD_HINT)
        if wanted:
            self._questions.add("requires_grad")

    @property
    def _name(self) -> str:
        return getattr(self._function, "__name__", "this function")

    def _parameter(self, leaf: Any) -> Any:
        if not isinstance(leaf, self._runtime.Tensor):
            return leaf
        value, real = self._input(leaf)
        self._parameters.append(value)
        shown = shallow_copy(real)
        self._track(shown, value, real)
        return shown

    def _input(self, tensor: Tensor) -> tuple[Value, Tensor]:
        self._layouts.append(layout_of(tensor))
        self._facts.append(facts_of(tensor))
        return _tensor_value(tensor), scratch_copy(tensor) if self._dry else tensor

    def _track(self, tensor: Tensor, value: Value, real: Tensor) -> _Handle:
        handles, key = self._handles, id(tensor)
        handles[key] = _Handle(weakref.ref(tensor, lambda _: handles.pop(key, None)), value, real)
        return handles[key]

    def _handle(self, tensor: Tensor) -> _Handle:
        """A tensor that is neither an argument nor an op's result becomes an outer tensor, such as a weight."""
        if id(tensor) not in self._handles:
            value, real = self._input(tensor)
            self._outer[value] = tensor
            self._track(tensor, value, real)
            self._name_values(naming.users_frame().f_globals)
        return self._handles[id(tensor)]

    def _real(self, leaf: Any) -> Any:
        if isinstance(leaf, Unknown):
            return leaf.real
        return self._handles[id(leaf)].real if id(leaf) in self._handles else leaf

    def _value(self, leaf: Any) -> Any:
        if isinstance(leaf, Unknown):
            return leaf.value if isinstance(leaf, Placeholder) else leaf.refuse()
        return self._handle(leaf).value if isinstance(leaf, Tensor) else leaf

    def _result(self, leaf: Any) -> Any:
        if isinstance(leaf, Unknown):
            return leaf.value
        if not isinstance(leaf, (self._runtime.Tensor, *CONSTANT_TYPES)):
            raise OpRuntimeError(
                f"cannot capture {self._name}: it returns a {type(leaf).__name__}, which a graph cannot make",
                hint="return tensors and numbers, in tuples, lists and dicts",
            )
        return self._value(leaf)

    def _on_call(self, op: Operator, route: Route, shown: Sequence[Any]) -> Any:
        if keys_of_call(op, shown) & FUNCTIONALIZE:
            return route(*shown)  # the calls that this layer makes are the ones to keep
        with self._graphs.watch.by(None):
            arguments = map_leaves(self._value, tuple(shown))
            values = map_leaves(self._real, list(shown))
            if computed := leaves(list(shown), Unknown):
                values = op.signature.bind(*op.signature.split(values))
            if keys_of_call(op, values) != keys_of_call(op, shown):
                route = op.route(keys_of_call(op, values))
            tensors = leaves(list(shown), Tensor)
            if op.schema.name in _LAYOUT_OPS:
                if computed:
                    computed[0].refuse()
                self._ask_by_op(op, tensors)
                return route(*values)
            self._require_entry(op)
            self._look_at(frame := naming.users_frame())
            node = Node(op, arguments, (), naming.place_of(frame))
            handles = [self._handle(tensor) for tensor in tensors]
            run = self._run(node, route, values)
            results = self._add(node, run, values, shown)
            self._note_unsettled(node, run, handles, leaves(results, Tensor))
            return op.schema.as_returned(results)

    def _ask_by_op(self, op: Operator, tensors: Sequence[Tensor]) -> None:
        self._questions.add(bare_name(op.full_name).removeprefix("sym_"))
        for tensor in tensors:
            self.answer(tensor, _LAYOUT_OPS[op.schema.name], None)

    def _note_unsettled(self, node: Node, run: Run, given: Sequence[_Handle], results: Sequence[Tensor]) -> None:
        """Mark the results whose layout may depend on more than the layouts of the graph's inputs."""
        sized_by = next((handle.sized_by for handle in given if handle.sized_by), "")
        if "dynamic_output_shape" in run.tags:
            sized_by = node.op.full_name
        depends_on_values = sized_by or node.takes_computed_numbers or "data_dependent_output" in run.tags
        if depends_on_values or run.obstacle or any(handle.node for handle in given):
            node.may_change_form = any(_is_open(returned.type) for returned in node.schema.returns)
            for handle in map(self._handle, results):
                handle.node, handle.sized_by = node, sized_by if handle.real.ndim else ""

    def _require_entry(self, op: Operator) -> None:
        if op.full_name not in self._graphs.mirror.entries:
            self.refuse(f"calls {op.full_name}, which graphs have no entry for")
        returns = op.schema.returns
        if op.namespace == "aten" and returns and not any(holds_tensors(returned.type) for returned in returns):
            self.refuse(READS_A_VALUE, VALUE_HINT)

    def _run(self, node: Node, route: Route, values: Sequence[Any]) -> Run:
        op, mode = node.op, current_mode(self._runtime)
        for argument, value in zip(op.schema.arguments, values, strict=True):
            if argument.is_write and any(tensor._storage in self._borrowed for tensor in leaves(value, Tensor)):
                hint = "make it with tensor() if it is new in each call, or else outside the function"
                self.refuse("writes a tensor that the function made with from_numpy", hint)
        suspects = [] if op.namespace == "aten" else [t for t in leaves(values, Tensor) if not t.is_meta]
        before = _checksums(suspects)
        run = self._profile.run(op, route, values)
        writes = op.schema.is_mutable or _checksums(suspects) != before
        writes = writes or (op.namespace == "aten" and any(name in op.full_name for name in _WRITE_UNDECLARED))
        node.has_effects = writes or not op.schema.returns or "nondeterministic_seeded" in run.tags
        node.mode = None if mode == self._mode else ModeChange(self._mode, mode)
        return run

    def _add(self, node: Node, run: Run, values: Sequence[Any], shown: Sequence[Any]) -> list[Any]:
        """Finish the node, and give what the function gets for each of the op's returns."""
        written = [tensor for tensor in leaves(list(shown), Tensor) if self._value(tensor) in node.written]

        def show(real: Any) -> Any:
            if not isinstance(real, Tensor):
                return real
            tensor = next((tensor for tensor in written if self._real(tensor) is real), None)
            tensor = shallow_copy(real) if tensor is None else tensor
            self._track(tensor, _tensor_value(real), real)
            return tensor

        results = []
        for returned, real in zip(node.schema.returns, node.schema.results_in(run.result), strict=True):
            if real is not None and not holds_tensors(returned.type):
                results.append(unknown(self, node.op.full_name, Value(str(returned.type)), real))
                continue
            results.append(map_leaves(show, real))
            if isinstance(real, list):
                self._questions.add("len")  # the function may count the tensors, and their number follows from sizes
        node.results = map_leaves(self._result, tuple(results))
        outputs = [self._real(leaf) for leaf in leaves(results) if isinstance(leaf, Tensor | Unknown)]
        self._profile.add(node, run, values, outputs)
        self._nodes.append(node)
        return results

    def _look_at(self, frame: FrameType | None) -> None:
        """By now the last op's result has been assigned to a variable, whose name it can take."""
        for each in {self._frame, frame}:
            if each is not None and each.f_locals is not each.f_globals:
                self._name_values(each.f_locals)
        self._frame = frame

    def _name_values(self, variables: Mapping[str, Any], nested: bool = False) -> None:
        for name, held in list(variables.items()):
            for leaf in leaves(held) if nested else [held]:
                holder = leaf if isinstance(leaf, Unknown) else self._handles.get(id(leaf))
                if holder is not None and not name.startswith("_"):
                    holder.value.name = holder.value.name or name

    def _assumptions(self, form: Hashable) -> Assumptions:
        """See Note [Modes of a graph]."""
        has_guards = self.has_idle_guard or any(node.mode and not node.mode.is_no_grad for node in self._nodes)
        is_exact = has_guards or self._mode != DEFAULT_MODE or "requires_grad" in self._questions
        modes = (self._mode,) if is_exact else (DEFAULT_MODE, NO_GRAD_MODE) if self._questions else None
        facts = tuple(self._facts) if self._questions else None
        return Assumptions(form, facts, "storage_offset" in self._questions, modes)


def _is_open(returned: Type) -> bool:
    return returned.kind == "Optional" or (returned.kind == "List" and holds_tensors(returned))


def _tensor_value(tensor: Tensor) -> Value:
    return Value("Tensor", f"{layout_of(tensor)}{'' if tensor.is_cpu else f' on {tensor.device.type}'}")


def _checksums(tensors: Sequence[Tensor]) -> list[int]:
    return [zlib.crc32(tensor._array.tobytes()) for tensor in tensors]
