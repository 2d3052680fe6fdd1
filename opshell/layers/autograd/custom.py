"""An Autograd kernel made from a user's `backward` and `setup_context`, as `torch.library.register_autograd` does."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from opshell.dispatch.keys import NEEDS_GRAD
from opshell.dispatch.operator import Kernel, Operator, Route, excluding
from opshell.errors import OpRuntimeError
from opshell.layers.autograd.formula_nodes import zeros_for_missing
from opshell.layers.autograd.kernels import below_autograd
from opshell.layers.autograd.recording import edge_of, is_differentiable, members
from opshell.layers.autograd.saved import SavingNode, without_history
from opshell.records import Source
from opshell.tensor.array_kernels import map_tensors, tensors_in
from opshell.tensor.backward import Gradients
from opshell.tensor.runtime import runtime_of
from opshell.tensor.tensor import Tensor

Function = Callable[..., Any]


class Context:
    """The `ctx` of `setup_context` and `backward`. Any other attribute may be set on it."""

    def __init__(self, needs_input_grad: tuple[Any, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._constants: tuple[Tensor, ...] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *results: Tensor) -> None:
        self._constants += results

    def set_materialize_grads(self, value: bool) -> None:
        self._materialize = value


def autograd_kernel(backward: Function, setup_context: Function | None, source: Source) -> Kernel:
    def link(op: Operator, keys: int) -> Route:
        next_route = below_autograd(op, keys)
        if not keys & NEEDS_GRAD:
            return next_route
        forward = excluding(op, NEEDS_GRAD, next_route)
        return lambda *values: CustomNode(op, backward, values).record(forward, setup_context, values)

    return Kernel(link, source)


class CustomNode(SavingNode):
    def __init__(self, op: Operator, backward: Function, values: Sequence[Any]) -> None:
        edges = [[edge_of(item) for item in members(value)] for value in values]
        super().__init__(f"GeneratedBackwardFor_{str(op).replace('.', '_')}", list(itertools.chain(*edges)))
        self._op = op
        self._backward = backward
        self._counts = [len(each) if type(value) is list else None for each, value in zip(edges, values, strict=True)]
        needs = [
            [edge is not None for edge in each] if count and any(each) else any(each)
            for each, count in zip(edges, self._counts, strict=True)
        ]
        self._context = Context(tuple(needs[: op.signature.positional]))
        self._result_slots: list[Any] = []  # for each return its slot, a list of slots, or None

    def record(self, forward: Route, setup_context: Function | None, values: Sequence[Any]) -> Any:
        op, context = self._op, self._context
        inputs = {id(tensor) for tensor in tensors_in(values)}
        result = map_tensors(
            lambda tensor: without_history(tensor) if id(tensor) in inputs else tensor, forward(*values)
        )
        if setup_context is not None:
            args, named = op.signature.split(values)
            with runtime_of(op).no_grad():
                setup_context(context, tuple(args), *([named] if named else []), result)
        for returned in [result] if len(op.schema.returns) == 1 else result or ():
            slots = [self._adopt(item) for item in members(returned)]
            self._result_slots.append(slots if type(returned) is list else slots[0])
        self.saved = self.pack(context.saved_tensors)
        context.saved_tensors = context._constants = ()
        return result

    def _adopt(self, result: Any) -> int | None:
        if not isinstance(result, Tensor) or not is_differentiable(result):
            return None
        if any(result is constant for constant in self._context._constants):
            return None
        self.adopt(result)
        return result.output_nr

    def apply(self, grads: Gradients) -> Gradients:
        context = self._context
        if context._materialize:
            grads = zeros_for_missing(self, grads, runtime_of(self._op))

        def pick(slot: Any) -> Any:
            return list(map(pick, slot)) if type(slot) is list else None if slot is None else grads[slot]

        context.saved_tensors = tuple(self.unpack())
        try:
            return self._flattened(self._backward(context, *map(pick, self._result_slots)))
        finally:
            context.saved_tensors = ()

    def _flattened(self, returned: Any) -> list[Any]:
        expected = self._op.signature.positional
        given = list(returned) if isinstance(returned, tuple) else [returned]
        if len(given) < expected or any(extra is not None for extra in given[expected:]):
            raise OpRuntimeError(
                f"the backward of {self._op.full_name} returned {len(given)} gradients for {expected} arguments",
                hint="return one for each argument that is not keyword-only, None where there is none",
            )
        flat: list[Any] = []
        for grad, count in zip(given, self._counts, strict=False):
            if count is not None and grad is not None and (not isinstance(grad, list | tuple) or len(grad) != count):
                raise OpRuntimeError(f"the backward of {self._op.full_name} must give a list of {count} for a list")
            flat += [grad] if count is None else [None] * count if grad is None else grad
        return flat
