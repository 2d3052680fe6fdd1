"""The state that guards such as `no_grad` and `autocast` set on a thread.

Note [Modes of a graph]. A graph that was captured in the default mode serves calls in any mode, as long as its function
cannot have noticed the mode. It can if it enters a guard, whose effect depends on the mode around it, or if it asks
about a tensor, since autocast changes the dtypes of results. Then the graph serves only the mode that it was captured
in. `no_grad` is the exception, so that `static` need not capture again: it shows only in `requires_grad`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from opshell.core import keys as key_bits
from opshell.core.keys import FUNCTIONALIZE, NEEDS_GRAD
from opshell.engines.embedded.dispatch.threads import KeyGuard
from opshell.engines.embedded.graph.watching import WATCHED
from opshell.engines.embedded.tensor.dtypes import DType
from opshell.engines.embedded.tensor.runtime import Runtime


class Mode(NamedTuple):
    included: int
    allowed: int
    autocasts: tuple[tuple[str, DType], ...] = ()  # each autocast block that is open, as its key and dtype


DEFAULT_MODE = Mode(key_bits.DEFAULT_INCLUDED, (key_bits.ALL_KEYS | key_bits.FLAGS) & ~key_bits.DEFAULT_EXCLUDED)
NO_GRAD_MODE = DEFAULT_MODE._replace(allowed=DEFAULT_MODE.allowed & ~NEEDS_GRAD)


def current_mode(runtime: Runtime) -> Mode:
    """A graph holds the calls that come out of the Functionalize layer, so that key is no part of its mode."""
    local, stacks = runtime.local, vars(runtime.autocast_dtypes)
    return Mode(
        local.included & ~(WATCHED | FUNCTIONALIZE),
        local.allowed & ~WATCHED | FUNCTIONALIZE,
        tuple((key, dtype) for key, stack in stacks.items() for dtype in stack),
    )


class ModeChange(NamedTuple):
    """The effect of the guards that a captured function entered around one of its calls."""

    outside: Mode
    inside: Mode

    @property
    def is_no_grad(self) -> bool:
        return self.inside == self.outside._replace(allowed=self.outside.allowed & ~NEEDS_GRAD)

    @contextlib.contextmanager
    def applied(self, runtime: Runtime) -> Iterator[None]:
        old, new = self
        include, drop = new.included & ~old.included, old.included & ~new.included
        allow, exclude = new.allowed & ~old.allowed, old.allowed & ~new.allowed
        with contextlib.ExitStack() as guards:
            guards.enter_context(KeyGuard(runtime.local, include, drop, allow, exclude))
            for key, dtype in dict(new.autocasts).items():
                stack = vars(runtime.autocast_dtypes).setdefault(key, [])
                stack.append(dtype)
                guards.callback(stack.pop)
            yield

    def __str__(self) -> str:
        old, new = self
        if self.is_no_grad:
            return "no_grad"
        if (old.included ^ new.included) & key_bits.INFERENCE:
            return "inference_mode"
        return "autocast" if old.autocasts != new.autocasts else "other dispatch keys"
