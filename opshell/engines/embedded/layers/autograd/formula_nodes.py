"""The nodes of ATen's ops, whose gradients come from the formulas of `opshell.engines.embedded.aten.derivatives`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from opshell.core.op_names import op_name
from opshell.engines.embedded.aten.formulas import Formula
from opshell.engines.embedded.dispatch.operator import Operator
from opshell.engines.embedded.layers.autograd.saved import SavingNode
from opshell.engines.embedded.tensor.backward import Edge, Gradients, Node, named
from opshell.engines.embedded.tensor.runtime import Runtime, runtime_of
from opshell.engines.embedded.tensor.tensor import Tensor

Fetch = Callable[[Any], Any]

_GIVEN_AT_BACKWARD = ("grad", "grads", "needed", "aten")
_FACTS: dict[str, Fetch] = {
    "shape": lambda tensor: tensor._array.shape,
    "dtype": lambda tensor: tensor.dtype,
    "layout": lambda tensor: tensor._placement(),
}

# PyTorch numbers the nodes of a name's overloads. These are the ones that are not number 0.
_NUMBERED = (
    """add.Scalar acosh_ asinh_ atanh_ as_strided_ clamp clamp_min.Tensor clamp_max.Tensor copysign.Scalar div.Scalar
    fill.Tensor fmod.Tensor index_fill.int_Tensor lerp.Tensor xlogy.Scalar_Self masked_fill.Tensor max mean.dim
    median.dim min mul.Scalar norm.ScalarOpt_dim pow.Tensor_Tensor prod.dim_int remainder.Tensor round.decimals
    scatter.value sort.stable squeeze.dim sub.Scalar rsub.Scalar sum.dim_IntList t_ unsqueeze_ elu_ celu_ leaky_relu_
    threshold_""",
    "div.Tensor_mode fill_.Scalar xlogy.Scalar_Other norm.ScalarOpt_dtype pow.Scalar squeeze.dims",
    "div.Scalar_mode fill_.Tensor norm.ScalarOpt_dim_dtype squeeze_",
    "squeeze_.dim",
    "squeeze_.dims",
)
_NODE_NUMBERS = {name: number for number, names in enumerate(_NUMBERED, 1) for name in names.split()}
_OTHER_LABELS = {
    "copy_": "CopyBackwards",
    "pow_.Scalar": "PowBackward0",
    "pow_.Tensor": "PowBackward1",
    "nll_loss_forward": "NllLossBackward0",
    "nll_loss2d_forward": "NllLoss2DBackward0",
}


class Plan:
    """What an op must save, and which formulas it will run, when just these of its inputs need a gradient."""

    def __init__(
        self, op: Operator, formulas: Sequence[Formula], inputs: Sequence[str], needed: Sequence[bool]
    ) -> None:
        self.label = _label(op)
        self.node_type = named(FormulaNode, self.label)
        self.runtime = runtime_of(op)
        self.inputs = inputs
        self.needed = set(itertools.compress(inputs, needed))
        self.formulas = [formula for formula in formulas if self.needed.intersection(formula.arguments)]
        arguments = [argument.name for argument in op.schema.arguments]
        asked = sorted({name for formula in self.formulas for name in formula.parameters} - {*_GIVEN_AT_BACKWARD})
        of_results = [name for name in asked if name.startswith("result") and name not in arguments]
        of_arguments = [name for name in asked if name not in of_results]
        self.names = of_arguments + of_results
        self.kept_arguments = [arguments.index(name) for name in of_arguments if name in arguments]
        # A number that stands for a tensor is freed after backward as a tensor is.
        self.holds_tensors = any(op.schema.arguments[index].type.kind == "Tensor" for index in self.kept_arguments)
        self.from_arguments = [_fetch(name, dict(zip(arguments, itertools.count()))) for name in of_arguments]
        places = {"result": 0} | {f"result{index}": index + 1 for index in range(len(op.schema.returns))}
        self.from_results = [_fetch(name, places) for name in of_results]  # of the result, followed by its parts


def _label(op: Operator) -> str:
    name = op_name(op.full_name)
    if name.unqualified in _OTHER_LABELS:
        return _OTHER_LABELS[name.unqualified]
    functional = name._replace(name=name.name.removesuffix("_"))
    number = _NODE_NUMBERS.get(name.unqualified, _NODE_NUMBERS.get(functional.unqualified, 0))
    return f"{name.name.title().replace('_', '')}Backward{number}"


def _fetch(name: str, places: dict[str, int]) -> Fetch:
    if name in places:
        return itemgetter(places[name])
    owner, _, fact = name.rpartition("_")
    place, of_tensor = places[owner], _FACTS[fact]

    def of_value(value: Any) -> Any:
        if isinstance(value, Tensor):
            return of_tensor(value)
        return list(map(of_value, value)) if type(value) is list else None

    return lambda values: of_value(values[place])


class FormulaNode(SavingNode):
    list_lengths: Sequence[int | None] = ()  # for each input if any is a list: its length, or None for one tensor
    positions: Sequence[int] = (0,)  # which result each slot is for
    result_count = 1

    def __init__(self, plan: Plan, edges: Sequence[Edge | None]) -> None:
        Node.__init__(self, plan.label, edges)
        self._plan = plan
        self.holds_tensors = plan.holds_tensors

    def apply(self, grads: Gradients) -> Gradients:
        plan = self._plan
        filled = zeros_for_missing(self, grads, plan.runtime)
        by_position = dict(zip(self.positions, filled, strict=True))
        known = dict(zip(plan.names, self.unpack(), strict=True), aten=plan.runtime.aten, grad=filled[0])
        known["grads"] = [by_position.get(position) for position in range(self.result_count)]
        found: dict[str, Any] = {}
        for formula in plan.formulas:
            known["needed"] = [name in plan.needed for name in formula.arguments]
            outcome = formula.function(*(known[name] for name in formula.parameters))
            found.update(zip(formula.arguments, outcome if formula.is_joint else [outcome], strict=True))
        flat: list[Any] = []
        for name, length in itertools.zip_longest(plan.inputs, self.list_lengths):
            grad = found.get(name)
            flat += [grad] if length is None else [None] * length if grad is None else grad
        return flat


def zeros_for_missing(node: Node, grads: Gradients, runtime: Runtime) -> list[Any]:
    return [
        runtime.aten.zeros.default(shape, dtype=dtype, device=runtime.device_of(keys)) if grad is None else grad
        for grad, (shape, dtype, keys) in zip(grads, node.slots, strict=True)
    ]
