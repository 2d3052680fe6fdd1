"""Recording a call of an ATen op, with the formulas of `opshell.aten.derivatives`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opshell.aten.formulas import Formula, all_formulas
from opshell.dispatch.operator import Operator, Route
from opshell.dispatch.signature import holds_tensors
from opshell.errors import OpRuntimeError, UnsupportedError
from opshell.layers.autograd.saved import SavedValues
from opshell.layers.autograd.writes import record_write, require_writable
from opshell.tensor.array_kernels import map_tensors, tensors_in
from opshell.tensor.backward import Edge, Gradients, Node
from opshell.tensor.dtypes import FLOATING
from opshell.tensor.runtime import runtime_of
from opshell.tensor.tensor import Tensor

_FACTS: dict[str, Callable[[Tensor], Any]] = {
    "shape": lambda tensor: tensor.shape,
    "dtype": lambda tensor: tensor.dtype,
    "layout": lambda tensor: tensor._placement(),
}
_GIVEN_AT_BACKWARD = ("grad", "grads", "needed", "aten")


def is_differentiable(tensor: Tensor) -> bool:
    return tensor.dtype.category >= FLOATING


def members(value: Any) -> list[Any]:
    """A list's items, or anything else as a list of one."""
    return value if type(value) is list else [value]


def edge_of(value: Any) -> Edge | None:
    return value._edge() if isinstance(value, Tensor) else None


def zeros_for_missing(node: Node, grads: Gradients, aten: Any) -> list[Any]:
    return [
        aten.zeros.default(slot.shape, dtype=slot.dtype, device=slot.device) if grad is None else grad
        for grad, slot in zip(grads, node.slots, strict=True)
    ]


def recording_route(op: Operator, next_route: Route) -> Route:
    if any(argument.is_out for argument in op.schema.arguments):
        return _refusing(f"{op.full_name} has an out= argument, and such ops cannot be differentiated")
    if op.schema.name in ("aten::resize_", "aten::resize_as_", "aten::set_"):
        return _refusing(f"{op.full_name} cannot be used on a tensor that requires gradients")
    return _Recording(op, next_route).route


def _refusing(message: str) -> Route:
    def refuse(*values: Any) -> None:
        raise OpRuntimeError(message, hint="call it inside `with no_grad():`")

    return refuse


class _Recording:
    """What recording needs to know of one op."""

    def __init__(self, op: Operator, next_route: Route) -> None:
        facts = runtime_of(op).catalogue[op.full_name]
        self.op = op
        self.next_route = next_route
        self.in_place = facts.kind == "inplace"
        self.moves_only = "inplace_view" in facts.tags  # like t_, which writes no element
        self.names = [argument.name for argument in op.schema.arguments]
        known = all_formulas()
        formulas = known.get(op.full_name, known.get(facts.functional or "") if self.in_place else None)
        self.formulas = [_no_formula(op)] if formulas is None else formulas
        self.label = op.schema.name.partition("::")[2].title().replace("_", "") + "Backward0"
        wanted = {name for formula in self.formulas for name in formula.arguments}
        # An in-place op's first edge is always for the tensor that it writes.
        self.inputs = [name for name in self.names if name in wanted or (self.in_place and name == self.names[0])]
        self.all_results = any("grads" in formula.parameters for formula in self.formulas)

    def route(self, *values: Any) -> Any:
        given = dict(zip(self.names, values, strict=True))
        edges = {name: [edge_of(item) for item in members(given[name])] for name in self.inputs}
        if not any(map(any, edges.values())):
            return self.next_route(*values)
        node = FormulaNode(self, edges, given)
        asked = {name for formula in node.formulas for name in formula.parameters}.difference(_GIVEN_AT_BACKWARD)
        of_results = {name for name in asked if name.startswith("result") and name not in given}
        if self.in_place:
            given = self._before_write(given, asked)
        for name in asked - of_results:
            node.saved.save(name, _look_up(name, given), node)
        result = self.next_route(*values)
        results = self._adopt(node, values[0] if self.in_place else result)
        for name in of_results:
            node.saved.save(name, _look_up(name, results), node)
        return result

    def _before_write(self, given: dict[str, Any], asked: set[str]) -> dict[str, Any]:
        target = given[self.names[0]]
        for tensor in tensors_in(target):
            require_writable(self.op, tensor)
        overwritten = [name for name in asked if given.get(name) is target]
        return given | dict.fromkeys(overwritten, map_tensors(lambda t: t.clone(), target)) if overwritten else given

    def _adopt(self, node: FormulaNode, result: Any) -> dict[str, Any]:
        outputs = list(result) if isinstance(result, list | tuple) else [result]
        for position, output in enumerate(outputs if self.all_results else outputs[:1]):
            if isinstance(output, Tensor) and is_differentiable(output):
                node.positions.append(position)
                if self.in_place and not self.moves_only:
                    record_write(output, node)
                else:
                    node.adopt(output)
        node.result_count = len(outputs)
        return {"result": result} | {f"result{position}": output for position, output in enumerate(outputs)}


def _look_up(name: str, values: dict[str, Any]) -> Any:
    if name in values:
        return values[name]
    owner, _, fact = name.rpartition("_")
    facts = [_FACTS[fact](item) if isinstance(item, Tensor) else None for item in members(values[owner])]
    return facts if type(values[owner]) is list else facts[0]


def _no_formula(op: Operator) -> Formula:
    def refuse(grads: Any) -> None:
        hint = f'give it one with register_autograd("{op.full_name}", …), or use `opshell --torch`'
        raise UnsupportedError(f"the embedded engine has no derivative for {op.full_name}", hint=hint)

    return Formula(tuple(a.name for a in op.schema.arguments if holds_tensors(a.type)), refuse, is_joint=True)


class FormulaNode(Node):
    def __init__(self, recording: _Recording, edges: dict[str, list[Edge | None]], given: dict[str, Any]) -> None:
        super().__init__(recording.label, [edge for each in edges.values() for edge in each])
        self.saved = SavedValues()
        self.positions: list[int] = []  # which result each slot is for
        self.result_count = 0
        self._aten = runtime_of(recording.op).aten
        self._needed = {name for name, each in edges.items() if any(each)}
        self._counts = {name: len(each) for name, each in edges.items()}
        self._lists = {name for name in edges if type(given[name]) is list}
        self.formulas = [formula for formula in recording.formulas if self._needed.intersection(formula.arguments)]

    def apply(self, grads: Gradients) -> Gradients:
        filled = zeros_for_missing(self, grads, self._aten)
        by_position = dict(zip(self.positions, filled, strict=True))
        known = self.saved.unpack(self) | {"aten": self._aten, "grad": filled[0]}
        known["grads"] = [by_position.get(position) for position in range(self.result_count)]
        found: dict[str, Any] = {}
        for formula in self.formulas:
            known["needed"] = [name in self._needed for name in formula.arguments]
            outcome = formula.function(*(known[name] for name in formula.parameters))
            found.update(zip(formula.arguments, outcome if formula.is_joint else [outcome], strict=True))
        return [grad for name, count in self._counts.items() for grad in self._spread(name, count, found.get(name))]

    def _spread(self, name: str, count: int, grad: Any) -> Sequence[Any]:
        return list(grad) if name in self._lists and grad is not None else [grad] * count

    def release(self) -> None:
        self.saved.release()
