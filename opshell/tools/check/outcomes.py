"""All that one call did: its results, and what it changed in and around its arguments."""

from __future__ import annotations

import dis
import traceback
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from opshell.core.errors import OpshellError
from opshell.core.tensor_spec import Shape, TensorSpec
from opshell.engines.stored_calls import elements_in
from opshell.engines.tensor_access import Array
from opshell.tools.check.isolation import Crash

# How `custom_op` stops a kernel that returns an alias, on each engine.
_ALIAS_GUARDS = ("shares memory with an argument or another result", "may not alias any inputs to this custom operator")
NOTHING: Mapping[str, Any] = MappingProxyType({})


class Seen(NamedTuple):
    """A tensor as it was at some moment."""

    identity: int
    shape: Shape
    strides: Shape
    offset: int
    dtype: np.dtype[Any]
    device: str
    addresses: range  # of its storage
    values: Array | None  # None on the meta device, and for an argument that the call left alone

    def shares_memory(self, other: Seen) -> bool:
        mine, theirs = self.addresses, other.addresses
        return self.identity == other.identity or max(mine.start, theirs.start) < min(mine.stop, theirs.stop)


class Outcome(NamedTuple):
    error: Exception | None
    results: Mapping[str, Any] = NOTHING  # by label: `result`, `result[1]`. Tensors are Seen
    arguments: Mapping[str, Seen] = NOTHING  # the tensors, after the call
    changes: Mapping[str, str] = NOTHING  # by an argument's label, what the call changed of it
    written: tuple[str, ...] = ()  # the labels of the arguments that the schema marks as written
    strays: Mapping[str, str] = NOTHING  # by a tensor's label, where the call wrote outside it: "past the end of"
    seconds: float = 0  # of CPU time

    @property
    def outputs(self) -> dict[str, Any]:
        return {**self.results, **{label: self.arguments[label] for label in self.written}}

    @property
    def arrays(self) -> dict[str, Array]:
        """The values of the results, and of the arguments that were written, whether or not the schema says so."""
        seen = {**self.results, **self.arguments}.items()
        return {label: each.values for label, each in seen if isinstance(each, Seen) and each.values is not None}

    @property
    def was_stopped_for_alias(self) -> bool:
        return self.error is not None and any(words in str(self.error) for words in _ALIAS_GUARDS)

    def portable(self) -> Outcome:
        """In a form that can be sent to another process."""
        error = self.error if self.error is None or isinstance(self.error, Crash) else Raised(error_text(self.error))
        kinds = Seen | bool | int | float | complex | str
        results = {label: each if isinstance(each, kinds) else None for label, each in self.results.items()}
        return Outcome(error, results, dict(self.arguments), dict(self.changes), self.written, dict(self.strays))


class Raised(Exception):
    """An exception in another process, as its text."""


def changes_to(
    before: Seen, old: bytes, after: Seen, new: bytes, spec: TensorSpec, sharing: Sequence[TensorSpec]
) -> tuple[str, str]:
    """What a call changed of an argument, and where it wrote outside all the tensors that share that storage."""
    for part in ("shape", "strides", "offset", "dtype"):
        if getattr(before, part) != getattr(after, part):
            return part, ""
    if new == old:
        return "storage" if before.addresses != after.addresses else "", ""
    if before.addresses != after.addresses:
        return "values", ""
    differs = (np.frombuffer(new, np.uint8) != np.frombuffer(old, np.uint8)).view(np.uint8)

    def bytes_of(tensor: TensorSpec) -> Array:
        return elements_in(differs, tensor)[..., None].view(np.uint8)

    change = "values" if bytes_of(spec).any() else ""
    for each in sharing:
        bytes_of(each)[...] = 0
    if not differs.any():
        return change, ""
    first = int(differs.argmax()) // before.dtype.itemsize - spec.offset
    inside = "past the end of" if first >= spec.span else "between the elements of"
    return change, "before the start of" if first < 0 else inside


def is_refusal(error: Exception) -> bool:
    """Whether a kernel declined on purpose, by a `raise` or an `assert` of its own, or met a missing kernel."""
    if isinstance(error, NotImplementedError):
        return True
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or isinstance(error, OpshellError | Crash):
        return False
    frame = last.tb_frame
    is_library = frame.f_globals.get("__name__", "").partition(".")[0] in ("numpy", "opshell")
    return not is_library and dis.opname[frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def error_text(error: BaseException) -> str:
    """One line."""
    if isinstance(error, OpshellError):
        return error.message.partition("\n")[0]
    if isinstance(error, Raised | Crash):
        return str(error)
    line = traceback.format_exception_only(error)[0].strip().partition("\n")[0]
    return line if len(line) <= 240 else line[:239] + "…"
