"""The kernels at the autograd keys."""

from __future__ import annotations

from opshell.dispatch.keys import AUTOGRAD, BITS, below
from opshell.dispatch.operator import Operator, Route, excluding


def autograd(op: Operator, keys: int) -> Route:
    """The Autograd kernel of an ATen op."""
    is_plain = not (op.is_view or op.schema.is_mutable)
    excluded = AUTOGRAD | BITS["ADInplaceOrView"] if is_plain else AUTOGRAD
    return excluding(op, excluded, op.route(keys & below("AutogradOther")))


def autograd_fallback(op: Operator, keys: int) -> Route:
    """What serves an op that has no autograd kernel."""
    return op.route(keys & below("AutogradOther"))
