"""The first op that makes a NaN from inputs without one, and the infinity that led to it.

The calls that are judged are the outermost ones that compute: a kernel at a backend key, and not the layers above it
or the ops that it calls in turn, whose buffers may be half written.
"""

from __future__ import annotations

import cmath
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from opshell.core.precedence import ALIASES, EXPLICIT, IMPLICIT
from opshell.core.records import Culprit, FirstNaN
from opshell.core.schema import returns_view
from opshell.core.trees import leaves
from opshell.engines.intercept import InterceptedCall
from opshell.engines.protocol import Engine
from opshell.tools.live_arguments import summaries
from opshell.tools.values import UnwrittenMemory, readable


class _Specials(NamedTuple):
    nan: bool = False
    inf: bool = False
    positive_inf: bool = False


class _Infinity(NamedTuple):
    """Where the infinities of a storage began. The smallest is the likeliest cause of a NaN."""

    is_constant: bool  # the program asked for it, as for an attention mask
    is_only_negative: bool
    number: int
    call: Culprit


class _Thread(threading.local):
    computing = False


class NaNFinder:
    """A handler for every hop. `on_nan` gets each call that makes a NaN, and gives the result to go on with."""

    def __init__(self, engine: Engine, on_nan: Callable[[InterceptedCall, FirstNaN, Any], Any] | None = None) -> None:
        self.first: FirstNaN | None = None
        self._engine, self._access = engine, engine.tensor_access()
        self._on_nan = on_nan
        self._thread = _Thread()
        self._unwritten = UnwrittenMemory(engine)
        self._infinities: dict[int, _Infinity] = {}  # by a storage's address
        self._numbers = itertools.count()
        self._notes: dict[str, str] = {}

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self._notes.values())

    def __call__(self, call: InterceptedCall) -> Any:
        site = call.site
        is_done = self.first is not None and self._on_nan is None
        if is_done or self._thread.computing or site.key not in ALIASES[EXPLICIT] or site.served_from == IMPLICIT:
            return call.run()
        schema, arguments = self._engine.schema(site.op), call.arguments
        given = [each for each in schema.arguments if each.name in arguments]
        written = leaves([arguments[each.name] for each in given if each.is_write])
        read = leaves([arguments[each.name] for each in given if not each.is_write])
        updated = leaves([arguments[each.name] for each in given if each.is_write and not each.is_out])
        before = [(leaf, self._specials(leaf)) for leaf in updated if not self._is_unwritten(leaf)]
        self._thread.computing = True
        try:
            result = call.run()
        finally:
            self._thread.computing = False
        outputs = {id(leaf): leaf for leaf in (*leaves(result), *written) if self._is_defined(site.op, leaf)}
        if returns_view(schema):
            return result
        after = [(leaf, self._specials(leaf)) for leaf in outputs.values()]
        has_nan, has_inf = any(found.nan for _, found in after), any(found.inf for _, found in after)
        inputs = [*before, *((leaf, self._specials(leaf)) for leaf in read)] if has_nan or has_inf else []
        inherited = min(self._origins(call, inputs), default=None)
        for leaf, found in after:
            self._note_infinities(call, leaf, found, inherited, is_new=not schema.is_mutable)
        if not has_nan:
            return result
        if any(found.nan for _, found in inputs):
            self._note_given_nan(call)
            return result
        made = FirstNaN(self._culprit(call), inherited.call if inherited else None)
        self.first = self.first or made
        return self._on_nan(call, made, result) if self._on_nan else result

    def _is_unwritten(self, leaf: Any) -> bool:
        return self._has_values(leaf) and leaf in self._unwritten

    def _is_defined(self, op: str, leaf: Any) -> bool:
        if self._has_values(leaf):
            return self._unwritten.is_defined(op, leaf)
        if isinstance(leaf, self._access.tensor_type) and not getattr(leaf, "is_meta", False):
            self._notes.setdefault("unread", f"not searched for NaN: tensors that are not dense, such as one of {op}")
        return isinstance(leaf, float | complex)

    def _has_values(self, leaf: Any) -> bool:
        return readable(self._access, leaf) is not None

    def _specials(self, leaf: Any) -> _Specials:
        if isinstance(leaf, float | complex):
            return _Specials(cmath.isnan(leaf), cmath.isinf(leaf), leaf.real == cmath.inf)
        array = readable(self._access, leaf)
        if array is None or array.dtype.kind in "biu":
            return _Specials()
        with np.errstate(all="ignore"):
            if np.isfinite(array).all():
                return _Specials()
            return _Specials(bool(np.isnan(array).any()), bool(np.isinf(array).any()), bool((array == np.inf).any()))

    def _origins(self, call: InterceptedCall, inputs: list[tuple[Any, _Specials]]) -> Iterator[_Infinity]:
        for leaf, found in inputs:
            if found.inf:
                known = self._infinities.get(self._access.address(leaf)) if self._has_values(leaf) else None
                # No op made this one: it is a number in the call, or lay in a tensor before the trace began.
                yield known or _Infinity(True, not found.positive_inf, next(self._numbers), self._culprit(call))

    def _note_infinities(
        self, call: InterceptedCall, leaf: Any, found: _Specials, inherited: _Infinity | None, is_new: bool
    ) -> None:
        if not self._has_values(leaf):
            return
        address = self._access.address(leaf)
        if found.inf:
            own = _Infinity(False, not found.positive_inf, next(self._numbers), self._culprit(call))
            # A mask of minus infinity does not explain a plus infinity.
            is_inherited = inherited is not None and not (
                inherited.is_constant and inherited.is_only_negative > own.is_only_negative
            )
            self._infinities[address] = inherited if inherited and is_inherited else own
        elif is_new:
            self._infinities.pop(address, None)

    def _note_given_nan(self, call: InterceptedCall) -> None:
        if self.first is None and "given" not in self._notes:
            place = call.location().place
            where = f" at {place}" if place else ""
            self._notes["given"] = f"{call.site.op}{where} got a NaN that no traced op had made, and passed it on"

    def _culprit(self, call: InterceptedCall) -> Culprit:
        return Culprit(call.site.op, call.location(), summaries(self._engine, call.site.op, call.arguments))


@contextmanager
def finding_first_nan(engine: Engine) -> Iterator[NaNFinder]:
    finder = NaNFinder(engine)
    with engine.intercept(finder, every_hop=True):
        yield finder
