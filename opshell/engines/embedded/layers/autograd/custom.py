"""An Autograd kernel made from a user's `backward` and `setup_context`, as `torch.library.register_autograd` does."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from opshell.core.errors import OpRuntimeError, OpTypeError
from opshell.core.kernel_source import KernelSource
from opshell.core.keys import AUTOGRAD, NEEDS_GRAD, below
from opshell.core.schema import Argument
from opshell.core.wording import count
from opshell.engines.embedded.dispatch.operator import Kernel, Operator, Route, excluding
from opshell.engines.embedded.layers.autograd.formula_nodes import zeros_for_missing
from opshell.engines.embedded.layers.autograd.recording import edge_of, is_differentiable, members
from opshell.engines.embedded.layers.autograd.saved import SavingNode, without_history
from opshell.engines.embedded.tensor.array_kernels import map_tensors, tensors_in
from opshell.engines.embedded.tensor.backward import Edge, Gradients, named
from opshell.engines.embedded.tensor.runtime import runtime_of
from opshell.engines.embedded.tensor.tensor import Tensor

Function = Callable[..., Any]


class Context:
    """The `ctx` of `setup_context` and `backward`. Any other attribute may be set on it."""

    def __init__(self, needs_input_grad: tuple[Any, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: Callable[[], Sequence[Any]] = tuple
        self._constants: tuple[Tensor, ...] = ()
        self._materialize = True

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """As in PyTorch, only reading this raises if a saved tensor has been changed or freed."""
        return tuple(self._saved())

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        if not all(tensor is None or isinstance(tensor, Tensor) for tensor in tensors):
            raise OpTypeError("save_for_backward takes only tensors and None", hint="keep the rest as ctx.NAME = value")
        self._saved = lambda: tensors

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
    shows_results = holds_tensors = True

    def __init__(self, op: Operator, backward: Function, values: Sequence[Any]) -> None:
        values = values[: op.signature.positional]
        edges = [list(map(edge_of, value)) if _is_tensor_list(value) else [edge_of(value)] for value in values]
        super().__init__(type(self).__name__, list(itertools.chain(*edges)))
        self._op = op
        self._backward = backward
        # Each argument with True for a tensor and False for anything else, or a list of those for a list of tensors.
        self._forms = [_form(value) for value in values]
        needs = (
            [edge is not None for edge in each] if type(form) is list else any(each)
            for each, form in zip(edges, self._forms, strict=True)
        )
        self._context = Context(tuple(needs))
        self._result_slots: list[Any] = []  # for each return its slot, a list of slots, or None
        self._required = op.signature.positional  # how many gradients the backward must return
        while self._required and _is_default(op.schema.arguments[self._required - 1], values[self._required - 1]):
            self._required -= 1

    def record(self, forward: Route, setup_context: Function | None, values: Sequence[Any]) -> Any:
        op, context = self._op, self._context
        inputs = {id(tensor) for tensor in tensors_in(values)}
        result = map_tensors(lambda tensor: _as_view(tensor) if id(tensor) in inputs else tensor, forward(*values))
        if setup_context is not None:
            args, keywords = op.signature.split(values)
            keyword_only = {"keyword_only_inputs": keywords} if keywords else {}
            with runtime_of(op).no_grad():
                setup_context(ctx=context, inputs=tuple(args), **keyword_only, output=result)
        for returned in op.schema.results_in(result):
            slots = [self._adopt(item) for item in members(returned)]
            self._result_slots.append(slots if type(returned) is list else slots[0])
        self.saved = self.pack(context.saved_tensors)
        context._saved, context._constants = tuple, ()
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

        context._saved = self.unpack
        try:
            return self._flattened(self._backward(context, *map(pick, self._result_slots)))
        finally:
            context._saved = tuple  # or the node and its context would keep each other alive

    def _flattened(self, returned: Any) -> list[Any]:
        """One gradient for each edge. What PyTorch would refuse is refused, so that a mistake shows here too."""
        expected = self._op.signature.positional
        given = list(returned) if isinstance(returned, tuple) else [returned]
        if len(given) < self._required or any(extra is not None for extra in given[expected:]):
            hint = "return one for each argument that is not keyword-only, None where there is none"
            raise self._misfit(f"returned {count(len(given), 'gradient')} for {count(expected, 'argument')}", hint)
        flat: list[Any] = []
        for grad, form, argument in zip(given, self._forms, self._op.schema.arguments, strict=False):
            if not isinstance(form, list):
                pairs = [(None if isinstance(grad, list) and not grad else grad, form)]  # `[]` is for an empty list
            elif isinstance(grad, list) and len(grad) == len(form):
                pairs = list(zip(grad, form, strict=True))
            else:
                hint = "use None for each tensor that has no gradient"
                raise self._misfit(f"must give a list of {len(form)} for '{argument.name}'", hint)
            for each, is_tensor in pairs:
                if each is not None:
                    self._require_fit(each, argument.name, is_tensor, self.edges[len(flat)])
                flat.append(each)
        return flat

    def _require_fit(self, grad: Any, name: str, is_tensor: bool, edge: Edge | None) -> None:
        if not is_tensor:
            raise self._misfit(f"gave a gradient for '{name}', which was no tensor", "return None in its place")
        if not isinstance(grad, Tensor):
            raise self._misfit(f"gave {type(grad).__name__} for '{name}'", "a gradient is a tensor or None")
        if edge is None:
            return
        _, dtype, keys = edge[0].slots[edge[1]]
        if grad.is_complex() and dtype.kind != "c":
            raise self._misfit(f"gave a complex gradient for '{name}', which is real", "return its real part")
        if grad.ndim and grad.device is not (device := grad._runtime.device_of(keys)):
            raise self._misfit(f"gave a gradient on {grad.device} for '{name}', which is on {device}")

    def _misfit(self, fault: str, hint: str = "") -> OpRuntimeError:
        return OpRuntimeError(f"the backward of {self._op.full_name} {fault}", hint=hint)


def _is_tensor_list(value: Any) -> bool:
    return type(value) is list and bool(tensors_in(value))


def _form(value: Any) -> bool | list[bool]:
    return [isinstance(item, Tensor) for item in value] if _is_tensor_list(value) else isinstance(value, Tensor)


def _as_view(argument: Tensor) -> Tensor:
    """What an op returns in place of its own argument, whose history must stay as it is."""
    view = without_history(argument)
    view._base = argument if argument._base is None else argument._base
    return view


def _is_default(argument: Argument, value: Any) -> bool:
    """PyTorch leaves such trailing arguments out of a call, and so wants no gradient for them."""
    if argument.default_text is None or tensors_in(value):
        return False
    return bool(value == argument.default_value)
