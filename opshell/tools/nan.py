"""The first op that makes a NaN from inputs without one, and the infinity that led to it.

The calls that are judged are the outermost ones that compute: a kernel at a backend key, and not the layers above it
or the ops that it calls in turn, whose buffers may be half written. A custom kernel at another key may compute too, so
it is blamed for a NaN that none of the calls inside it made.
"""

from __future__ import annotations

import cmath
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from opshell.core.op_names import op_name
from opshell.core.precedence import ALIASES, EXPLICIT, IMPLICIT
from opshell.core.records import Culprit, FirstNaN, Site
from opshell.core.schema import returns_view
from opshell.core.trees import leaves
from opshell.engines.intercept import InterceptedCall
from opshell.engines.protocol import Engine
from opshell.tools.live_arguments import summaries
from opshell.tools.unwritten import is_marked, leaves_memory_unwritten, mark_nans
from opshell.tools.values import readable

_MOST_LATER_CALLS = 3


class _Specials(NamedTuple):
    nan: bool = False
    unwritten_nan: bool = False  # see Note [Marked NaNs]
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
    made = 0  # the calls that were blamed


class NaNFinder:
    """A handler for every hop. `on_nan` gets each call that makes a NaN, and gives the result to go on with."""

    def __init__(self, engine: Engine, on_nan: Callable[[InterceptedCall, FirstNaN, Any], Any] | None = None) -> None:
        self.first: FirstNaN | None = None
        self._engine, self._access = engine, engine.tensor_access()
        self._on_nan = on_nan
        self._thread = _Thread()
        self._infinities: dict[int, _Infinity] = {}  # by a storage's address
        self._numbers = itertools.count()
        self._notes: dict[str, str] = {}
        self._makers: set[tuple[object, ...]] = set()  # each an op, a phase and a line

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self._notes.values())

    def __call__(self, call: InterceptedCall) -> Any:
        site, thread = call.site, self._thread
        computes = site.key in ALIASES[EXPLICIT] and site.served_from != IMPLICIT
        if leaves_memory_unwritten(site.op):
            return self._allocate(call) if computes else call.run()
        if thread.computing or not (computes or _is_custom(site)):
            return call.run()
        schema, arguments = self._engine.schema(site.op), call.arguments
        given = [each for each in schema.arguments if each.name in arguments]
        written = leaves([arguments[each.name] for each in given if each.is_write])
        if _ignores_self(site.op, arguments):
            given = given[1:]
        read = leaves([arguments[each.name] for each in given if not each.is_write])
        updated = leaves([arguments[each.name] for each in given if each.is_write and not each.is_out])
        before = [(leaf, self._specials(leaf)._replace(unwritten_nan=False)) for leaf in updated]
        made_before, notes_before = thread.made, set(self._notes)
        result = self._run(call, computes)
        if returns_view(schema) or thread.made != made_before:
            return result
        outputs = {id(leaf): leaf for leaf in (*leaves(result), *written)}
        after = [(leaf, self._specials(leaf, site.op)) for leaf in outputs.values()]
        is_finite = not any(any(found) for _, found in after)
        inputs = [] if is_finite else [*before, *((leaf, self._specials(leaf)) for leaf in read)]
        inherited = min(self._origins(call, inputs), default=None)
        for leaf, found in after if computes else ():
            self._note_infinities(call, leaf, found, inherited, is_new=not schema.is_mutable)
        if any(found.nan or found.unwritten_nan for _, found in inputs):
            if any(found.nan or found.unwritten_nan for _, found in after):
                self._note_given_nan(call, any(found.nan for _, found in inputs))
            return result
        if not any(found.nan for _, found in after):
            return result
        if "given" not in notes_before:  # the calls inside it got their NaN from this kernel
            self._notes.pop("given", None)
        return self._blame(call, FirstNaN(self._culprit(call), inherited.call if inherited else None), result)

    def _run(self, call: InterceptedCall, computes: bool) -> Any:
        was_computing, self._thread.computing = self._thread.computing, computes
        try:
            return call.run()
        finally:
            self._thread.computing = was_computing

    def _allocate(self, call: InterceptedCall) -> Any:
        """Mark the NaNs of the new memory. What a resized tensor held before stays as it is."""
        name = op_name(call.site.op).name
        old: Any = call.arguments.get("self")
        is_resized = name in ("resize_", "resize_as_") and self._has_values(old)
        kept = old.untyped_storage().nbytes() // old.element_size() - old.storage_offset() if is_resized else 0
        result = self._run(call, computes=True)
        is_new = (is_resized or "empty" in name) and isinstance(result, self._access.tensor_type)
        if is_new and self._access.is_in_host_memory(result.device.type) and self._has_values(result):
            mark_nans(self._access.array(result), max(kept, 0))
        return result

    def _blame(self, call: InterceptedCall, made: FirstNaN, result: Any) -> Any:
        """The first NaN may do no harm, as when `where` drops it, so the next few that differ are noted too."""
        self._thread.made += 1
        maker = (made.call.op, made.call.location.phase, made.call.location.place)
        if self.first and maker not in self._makers and len(self._makers) <= _MOST_LATER_CALLS:
            self._notes[f"later {maker}"] = f"later, {_named(call)} also made a NaN from inputs without one"
        self._makers.add(maker)
        self.first = self.first or made
        return self._on_nan(call, made, result) if self._on_nan else result

    def _has_values(self, leaf: Any) -> bool:
        return readable(self._access, leaf) is not None

    def _specials(self, leaf: Any, made_by: str = "") -> _Specials:
        if isinstance(leaf, float | complex):
            return _Specials(nan=cmath.isnan(leaf), inf=cmath.isinf(leaf), positive_inf=leaf.real == cmath.inf)
        array = readable(self._access, leaf)
        is_tensor = isinstance(leaf, self._access.tensor_type)
        if made_by and is_tensor and array is None and not getattr(leaf, "is_meta", False):
            note = f"not searched for NaN: tensors that are not dense, such as one of {made_by}"
            self._notes.setdefault("unread", note)
        if array is None or array.dtype.kind in "biu":
            return _Specials()
        with np.errstate(all="ignore"):
            if np.isfinite(array).all():
                return _Specials()
            marked = is_marked(array)
            masks = (np.isnan(array) & ~marked, marked, np.isinf(array), array == np.inf)
            return _Specials(*(bool(mask.any()) for mask in masks))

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

    def _note_given_nan(self, call: InterceptedCall, is_unmarked: bool) -> None:
        kind = "given" if is_unmarked else "unwritten"
        if self.first is None and kind not in self._notes:
            source = "that no traced op had made" if is_unmarked else "from memory that was never written"
            self._notes[kind] = f"{_named(call)} got a NaN {source}, and passed it on"

    def _culprit(self, call: InterceptedCall) -> Culprit:
        return Culprit(call.site.op, call.location(), summaries(self._engine, call.site.op, call.arguments))


def _is_custom(site: Site) -> bool:
    is_authored = site.source is not None and site.source.is_authored
    return site.served_from != "fallback" and (is_authored or op_name(site.op).namespace != "aten")


def _ignores_self(op: str, arguments: dict[str, Any]) -> bool:
    """`addmm` and its kin do with a `beta` of 0, and so are often given an `empty` tensor."""
    name = op_name(op)
    return name.namespace == "aten" and name.name.startswith(("add", "badd")) and arguments.get("beta") == 0


def _named(call: InterceptedCall) -> str:
    module, phase, place = call.location()
    where = [f"in {module}"] * bool(module) + ["in the backward"] * (phase == "backward")
    return " ".join([call.site.op, *where, *([f"at {os.path.basename(place.file)}:{place.line}"] if place else [])])


@contextmanager
def finding_first_nan(engine: Engine) -> Iterator[NaNFinder]:
    finder = NaNFinder(engine)
    with engine.intercept(finder, every_hop=True):
        yield finder
