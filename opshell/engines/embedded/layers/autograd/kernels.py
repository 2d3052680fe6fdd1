"""The kernels at the autograd keys. When no argument needs a gradient they only pass the call on."""

from __future__ import annotations

from opshell.core.keys import AUTOGRAD, BITS, NEEDS_GRAD, below
from opshell.engines.embedded.dispatch.operator import Operator, Route, excluding


def below_autograd(op: Operator, keys: int) -> Route:
    """The rest of a call that autograd has seen: the ops that its kernels call are not recorded again."""
    is_tracked = op.is_view or op.schema.is_mutable
    excluded = AUTOGRAD if is_tracked else AUTOGRAD | BITS["ADInplaceOrView"]
    return excluding(op, excluded, op.route(keys & below("AutogradOther") & ~NEEDS_GRAD))


def autograd(op: Operator, keys: int) -> Route:
    """The autograd kernel of an ATen op. It records the call with the op's derivative."""
    if not keys & NEEDS_GRAD:
        return below_autograd(op, keys)
    from opshell.engines.embedded.layers.autograd.recording import recording_route

    return recording_route(op, below_autograd(op, keys))


def autograd_fallback(op: Operator, keys: int) -> Route:
    """The fallback for an op with no autograd kernel. A backward pass through that op warns."""
    next_route = op.route(keys & below("AutogradOther"))
    if not keys & NEEDS_GRAD:
        return next_route
    from opshell.engines.embedded.layers.autograd.fallback import warning_route

    return warning_route(op, next_route)
