"""An Autograd kernel made from a user's `backward` and `setup_context`, as `torch.library.register_autograd` does."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from opshell.core.errors import OpRuntimeError, OpTypeError
from opshell.core.kernel_source import KernelSource
from opshell.core.keys import AUTOGRAD, NEEDS_GRAD, below
from opshell.core.schema import Argument, holds_tensors
from opshell.engines.embedded.dispatch.operator import Kernel, Operator, Route, excluding
from opshell.engines.embedded.layers.autograd.formula_nodes import zeros_for_missing
from opshell.engines.embedded.layers.autograd.recording import edge_of, is_differentiable, members
from opshell.engines.embedded.layers.autograd.saved import SavingNode, without_history
from opshell.engines.embedded.tensor.array_kernels import map_tensors, tensors_in
from opshell.engines.embedded.tensor.backward import Gradients, named
from opshell.engines.embedded.tensor.runtime import runtime_of
from opshell.engines.embedded.tensor.tensor import Tensor

Function = Callable[..., Any]


class Context:
    """The `ctx` of `setup_context` and `backward`. Any other attribute may be set on it."""

    def __init__(self, needs_input_grad: tuple[Any, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._constants: tuple[Tensor, ...] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        if not all(tensor is None or isinstance(tensor, Tensor) for tensor in tensors):
            raise OpTypeError("save_for_backward takes only tensors and None", hint="keep the rest as ctx.NAME = value")
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *results: Tensor) -> None:
        self._constants += results

    def set_materialize_grads(self, value: bool) -> None:
        self._materialize = value


def autograd_kernel(backward: Function, setup_context: Function | None, source: KernelSource) -> Kernel:
    def link(op: Operator, keys: int) -> Route:
        # Unlike ATen's kernels, this one leaves ADInplaceOrView on for the ops that the forward calls.
        next_route = excluding(op, AUTOGRAD, op.route(keys & below("AutogradOther") & ~NEEDS_GRAD))
        if not keys & NEEDS_GRAD:
            return next_route
        forward = excluding(op, NEEDS_GRAD, next_route)
        node_type = named(CustomNode, f"GeneratedBackwardFor_{str(op).replace('.', '_')}Backward")
        setup = setup_context and _by_name(setup_context)
        return lambda *values: node_type(op, backward, values).record(forward, setup, values)

    return Kernel(link, source)


def _by_name(setup_context: Function) -> Function:
    """PyTorch passes a `setup_context` its arguments by name. One that has other names gets them in this order."""
    try:
        takes_names = {"ctx", "inputs", "output"} <= set(inspect.signature(setup_context).parameters)
    except (TypeError, ValueError):
        takes_names = False
    return setup_context if takes_names else lambda **given: setup_context(*given.values())


class CustomNode(SavingNode):
    shows_results = True

    def __init__(self, op: Operator, backward: Function, values: Sequence[Any]) -> None:
        edges = [[edge_of(item) for item in members(value)] for value in values]
        super().__init__(type(self).__name__, list(itertools.chain(*edges)))
        self._op = op
        self._backward = backward
        self._counts = [len(each) if type(value) is list else None for each, value in zip(edges, values, strict=True)]
        needs = [
            [edge is not None for edge in each] if count and any(each) else any(each)
            for each, count in zip(edges, self._counts, strict=True)
        ]
        self._context = Context(tuple(needs[: op.signature.positional]))
        self._result_slots: list[Any] = []  # for each return its slot, a list of slots, or None
        self._required = op.signature.positional  # how many gradients the backward must return
        while self._required and _is_default(op.schema.arguments[self._required - 1], values[self._required - 1]):
            self._required -= 1

    def record(self, forward: Route, setup_context: Function | None, values: Sequence[Any]) -> Any:
        op, context = self._op, self._context
        inputs = {id(tensor) for tensor in tensors_in(values)}
        result = map_tensors(
            lambda tensor: without_history(tensor) if id(tensor) in inputs else tensor, forward(*values)
        )
        if setup_context is not None:
            args, keywords = op.signature.split(values)
            keyword_only = {"keyword_only_inputs": keywords} if keywords else {}
            with runtime_of(op).no_grad():
                setup_context(ctx=context, inputs=tuple(args), **keyword_only, output=result)
        for returned in op.schema.results_in(result):
            slots = [self._adopt(item) for item in members(returned)]
            self._result_slots.append(slots if type(returned) is list else slots[0])
        self.saved = self.pack(context.saved_tensors)
        context.saved_tensors = context._constants = ()
        return result

    def _adopt(self, result: Any) -> int | None:
        if not isinstance(result, Tensor):
            return None
        if is_differentiable(result) and all(result is not constant for constant in self._context._constants):
            self.adopt(result)
            if result._base is not None:
                result._write_ban = f"{self._op.full_name} returned it, and a write would bypass that op's backward"
                result._made_at = result._version
        else:
            self.add_slot(result)  # no gradient will come, so the backward gets zeros
        return len(self.slots) - 1

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple(self.unpack())

    def apply(self, grads: Gradients) -> Gradients:
        context = self._context
        if context._materialize:
            grads = zeros_for_missing(self, grads, runtime_of(self._op))

        def pick(slot: Any) -> Any:
            return list(map(pick, slot)) if type(slot) is list else None if slot is None else grads[slot]

        context.saved_tensors = self.saved_tensors
        try:
            return self._flattened(self._backward(context, *map(pick, self._result_slots)))
        finally:
            context.saved_tensors = ()

    def _flattened(self, returned: Any) -> list[Any]:
        expected = self._op.signature.positional
        given = list(returned) if isinstance(returned, tuple) else [returned]
        if len(given) < self._required or any(extra is not None for extra in given[expected:]):
            raise OpRuntimeError(
                f"the backward of {self._op.full_name} returned {len(given)} gradients for {expected} arguments",
                hint="return one for each argument that is not keyword-only, None where there is none",
            )
        flat: list[Any] = []
        for grad, count, argument in zip(given, self._counts, self._op.schema.arguments, strict=False):
            if isinstance(grad, Tensor) and not holds_tensors(argument.type):
                message = f"the backward of {self._op.full_name} gave a gradient for '{argument.name}', no tensor"
                raise OpRuntimeError(message, hint="return None in its place")
            if count is not None and grad is not None and (not isinstance(grad, list | tuple) or len(grad) != count):
                raise OpRuntimeError(f"the backward of {self._op.full_name} must give a list of {count} for a list")
            flat += [grad] if count is None else [None] * count if grad is None else grad
        return flat


def _is_default(argument: Argument, value: Any) -> bool:
    """PyTorch leaves such trailing arguments out of a call, and so wants no gradient for them."""
    if argument.default_text is None or any(True for _ in tensors_in(value)):
        return False
    return bool(value == argument.default_value)
