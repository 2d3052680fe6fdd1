"""ADInplaceOrView: version counters and view tracking."""

from __future__ import annotations

from opshell.dispatch.keys import AUTOGRAD, BITS, below
from opshell.dispatch.operator import Operator, Route, excluding


def inplace_or_view(op: Operator, keys: int) -> Route:
    return excluding(op, AUTOGRAD | BITS["ADInplaceOrView"], op.route(keys & below("ADInplaceOrView")))
