"""Recording a call of an ATen op."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

from opshell.core.errors import OpRuntimeError, UnsupportedError
from opshell.core.schema import holds_tensors
from opshell.engines.embedded.aten.formulas import Formula, all_formulas
from opshell.engines.embedded.aten.rules import find_rule
from opshell.engines.embedded.dispatch.codegen import as_tuple, generate, parameters
from opshell.engines.embedded.dispatch.operator import Operator, Route
from opshell.engines.embedded.dispatch.signature import is_tensor
from opshell.engines.embedded.layers.autograd.formula_nodes import FormulaNode, Plan
from opshell.engines.embedded.layers.autograd.writes import record_write, require_recordable
from opshell.engines.embedded.tensor.array_kernels import map_tensors, tensors_in
from opshell.engines.embedded.tensor.backward import Edge
from opshell.engines.embedded.tensor.runtime import runtime_of
from opshell.engines.embedded.tensor.tensor import Tensor


def is_differentiable(tensor: Tensor) -> bool:
    return tensor._array.dtype.kind not in "biu"


def members(value: Any) -> list[Any]:
    """A list's items, or anything else as a list of one."""
    return value if type(value) is list else [value]


def edge_of(value: Any) -> Edge | None:
    return value._edge() if isinstance(value, Tensor) else None


def recording_route(op: Operator, next_route: Route) -> Route:
    if any(argument.is_out for argument in op.schema.arguments):
        return _refusing(f"{op.full_name} has an out= argument, and such ops cannot be differentiated")
    if op.schema.name in ("aten::resize_", "aten::resize_as_", "aten::set_"):
        return _refusing(f"{op.full_name} cannot be used on a tensor that requires gradients")
    if op.full_name.startswith("aten::_foreach_") and (rule := find_rule(op.full_name)) is not None:
        return partial(rule.function, runtime_of(op).aten)  # its calls are recorded one by one
    recording = _Recording(op, next_route)
    return recording.generated_route() if recording.is_plain else recording.route


def _refusing(message: str) -> Route:
    def refuse(*values: Any) -> None:
        raise OpRuntimeError(message, hint="call it inside `with no_grad():`")

    return refuse


class _Recording:
    """What recording needs to know of one op."""

    def __init__(self, op: Operator, next_route: Route) -> None:
        facts, arguments = runtime_of(op).catalogue[op.full_name], op.schema.arguments
        self._op = op
        self._next_route = next_route
        self._in_place = facts.kind == "inplace"
        self._moves_only = "inplace_view" in facts.tags  # like t_, which writes no element
        known = all_formulas()
        formulas = known.get(op.full_name, known.get(facts.functional or "") if self._in_place else None)
        self._formulas = [_no_formula(op)] if formulas is None else formulas
        wanted = {name for formula in self._formulas for name in formula.arguments}
        # An in-place op's first edge is always for the tensor that it writes.
        self._inputs = [
            i for i, argument in enumerate(arguments) if argument.name in wanted or (self._in_place and not i)
        ]
        self._all_results = any("grads" in formula.parameters for formula in self._formulas)
        self._plans: dict[tuple[bool, ...], Plan] = {}
        one_result = [returned.type.kind for returned in op.schema.returns] == ["Tensor"]
        self.is_plain = one_result and not self._in_place and all(is_tensor(arguments[i].type) for i in self._inputs)

    def _plan(self, needed: tuple[bool, ...]) -> Plan:
        if needed not in self._plans:
            names = [self._op.schema.arguments[index].name for index in self._inputs]
            with self._op.dispatcher.setting_up():
                self._plans[needed] = Plan(self._op, self._formulas, names, needed)
        return self._plans[needed]

    def route(self, *values: Any) -> Any:
        edges = [[edge_of(item) for item in members(values[index])] for index in self._inputs]
        plan = self._plan(tuple(map(any, edges)))
        if not plan.needed:
            return self._next_route(*values)
        node = plan.node_type(plan, list(itertools.chain(*edges)))
        node.list_lengths = [len(values[index]) if type(values[index]) is list else None for index in self._inputs]
        before = self._before_write(plan, values) if self._in_place else values
        saved = [node.pack(fetch(before)) for fetch in plan.from_arguments]
        result = self._next_route(*values)
        produced = values[0] if self._in_place else result
        outputs = list(produced) if isinstance(produced, list | tuple) else [produced]
        self._adopt(node, outputs)
        node.saved = saved + [node.pack(fetch((produced, *outputs))) for fetch in plan.from_results]
        return result

    def generated_route(self) -> Route:
        """`route` without its loops, for the many ops that take single tensors and return one."""
        values = parameters(len(self._op.schema.arguments))
        lines = [
            f"def route({', '.join(values)}):",
            *(f"    e{i} = a{i}._edge() if type(a{i}) is T else edge_of(a{i})" for i in self._inputs),
            f"    needed = {as_tuple([f'e{i} is not None' for i in self._inputs])}",
            "    plan = plans.get(needed) or make_plan(needed)",
            f"    result = next_route({', '.join(values)})",
            "    if plan.needed and is_differentiable(result):",
            f"        node = plan.node_type(plan, {as_tuple([f'e{i}' for i in self._inputs])})",
            "        node.adopt(result)",
            "        node.saved = saved = []",
            "        for fetch in plan.from_arguments:",
            f"            saved.append(node.pack(fetch({as_tuple(values)})))",
            "        for fetch in plan.from_results:",
            "            saved.append(node.pack(fetch((result, result))))",
            "    return result",
        ]
        names = {"T": runtime_of(self._op).Tensor, "plans": self._plans, "make_plan": self._plan, "edge_of": edge_of}
        names |= {"next_route": self._next_route, "is_differentiable": is_differentiable}
        return generate(lines, names)

    def _before_write(self, plan: Plan, values: Sequence[Any]) -> Sequence[Any]:
        """The values, with a clone for the written one if a formula needs it."""
        target = values[0]
        for tensor in tensors_in(target):
            require_recordable(self._op, tensor)
        if 0 not in plan.kept_arguments:
            return values
        return [map_tensors(lambda tensor: tensor.clone(), target), *values[1:]]

    def _adopt(self, node: FormulaNode, outputs: list[Any]) -> None:
        candidates = enumerate(outputs if self._all_results else outputs[:1])
        node.positions = [place for place, each in candidates if isinstance(each, Tensor) and is_differentiable(each)]
        node.result_count = len(outputs)
        for position in node.positions:
            if self._in_place and not self._moves_only:
                record_write(outputs[position], node)
            else:
                node.adopt(outputs[position])


def _no_formula(op: Operator) -> Formula:
    def refuse(grads: Any) -> None:
        hint = f'give it one with register_autograd("{op.full_name}", …), or use `opshell --torch`'
        raise UnsupportedError(f"the embedded engine has no derivative for {op.full_name}", hint=hint)

    return Formula(tuple(a.name for a in op.schema.arguments if holds_tensors(a.type)), refuse, is_joint=True)
