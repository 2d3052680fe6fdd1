"""ADInplaceOrView: counts the writes to a tensor, and notes which tensor a view is of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opshell.core.errors import OpRuntimeError
from opshell.core.keys import AUTOGRAD, BITS, INFERENCE, NEEDS_GRAD, below
from opshell.engines.embedded.dispatch.operator import Operator, Route, excluding, is_leaf, leaf
from opshell.engines.embedded.tensor.array_kernels import tensors_in
from opshell.engines.embedded.tensor.tensor import Tensor

_TRACKED = BITS["ADInplaceOrView"]
_SHARES_ONLY_THE_COUNTER = ("aten::detach", "aten::view.dtype")


def written(op: Operator, values: Sequence[Any]) -> list[Tensor]:
    """The tensors that a call may write."""
    pairs = zip(op.schema.arguments, values, strict=True)
    return [tensor for argument, value in pairs if argument.is_write for tensor in tensors_in(value)]


def inplace_or_view(op: Operator, keys: int) -> Route:
    next_route = excluding(op, AUTOGRAD | _TRACKED, op.route(keys & below("ADInplaceOrView")))
    route = (_counting if op.schema.is_mutable else _tracking)(op, keys, next_route)
    return leaf(route) if is_leaf(next_route) else route


def counting_writes(op: Operator, keys: int) -> Route:
    """A custom op's kernel, which leaves this key on: the writes that its body makes with ops count too."""
    return _counting(op, keys, op.route(keys & below("ADInplaceOrView")))


def _counting(op: Operator, keys: int, next_route: Route) -> Route:
    positions = [index for index, argument in enumerate(op.schema.arguments) if argument.is_write]

    def route(*values: Any) -> Any:
        targets = [tensor for index in positions for tensor in tensors_in(values[index])]
        if not keys & INFERENCE and any(tensor.is_inference() for tensor in targets):
            message = f"{op.full_name} cannot write a tensor made in inference mode once that mode has ended"
            raise OpRuntimeError(message, hint="clone() it")
        result = next_route(*values)
        for tensor in targets:
            tensor._version_counter().value += 1
        return result

    return route


def _tracking(op: Operator, keys: int, next_route: Route) -> Route:
    local = op.dispatcher.local
    follows_gradient = op.full_name not in _SHARES_ONLY_THE_COUNTER

    def route(viewed: Any, *rest: Any) -> Any:
        result = next_route(viewed, *rest)
        if not viewed._keys & _TRACKED:
            return result
        base = viewed if viewed._base is None else viewed._base
        if not local.allowed & NEEDS_GRAD:
            ban = "it was made while gradients were off"
        else:
            ban = f"it is one of several that {op.full_name} returned" if type(result) is list else viewed._write_ban
        counter = viewed._version_counter()
        for view in (result,) if type(result) is type(viewed) else tensors_in(result):
            if view is not viewed:
                view._counter = counter
                if follows_gradient:
                    view._base = base
                    view._keys |= base._keys & NEEDS_GRAD  # also when gradients are off
                    if ban:
                        view._write_ban, view._made_at = ban, counter.value
        return result

    return route
