"""One call's results and arguments against those of its reference."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from opshell.core.tensor_spec import StoredCall, TensorSpec
from opshell.core.trees import labelled, leaves, map_labelled, map_leaves
from opshell.engines.references import View
from opshell.engines.stored_calls import make_arguments, take_call
from opshell.engines.tensor_access import Array, TensorAccess
from opshell.tools.check.tolerance import Comparison, Mismatch, is_close, is_inexact, same_bits, widened
from opshell.tools.verify import leeway
from opshell.tools.verify.buffers import Buffers
from opshell.tools.verify.copies import Copies, same_bytes, tensors_in
from opshell.tools.verify.pairing import Pair
from opshell.tools.verify.side_effects import LastResults, Surroundings

_RESULT = re.compile(r"result(?:\[(\d+)\])?")


class Difference(NamedTuple):
    code: str
    text: str
    elements: int = 0
    size: int = 0
    error: float = math.inf  # of the worst element


class Incomparable(Exception):
    """This call cannot be compared with its reference. The text says why."""


class Repetition:
    """One call, repeated with its reference. Make it before the kernel runs, and ask for its `difference` afterwards.

    If `blank`, no values are copied, which is enough for `has_same_view`.
    """

    def __init__(
        self, pair: Pair, buffers: Buffers, access: TensorAccess, arguments: dict[str, Any], blank: bool = False
    ) -> None:
        self._pair, self._references, self._access = pair, buffers.references, access
        unread = arguments if blank else pair.outs
        self.copies = Copies(buffers, arguments, pair.written, unread, whole=pair.reads_storage)
        self._surroundings = Surroundings(self._references, self.copies) if self.copies.written else None

    @cached_property
    def stored(self) -> StoredCall:
        """The call as it was made, with its values."""
        call, access, originals = self._on_cpu, self._access, self.copies.originals
        live = {label: leaf for name, value in originals.items() for label, leaf in labelled(name, value)}

        def as_made(label: str, leaf: Any) -> Any:
            if isinstance(leaf, TensorSpec):
                return leaf._replace(device=live[label].device.type, requires_grad=live[label].requires_grad)
            return access.constant(live[label]) if type(live.get(label)) is self._references.device_type else leaf

        return call._replace(arguments={name: map_labelled(as_made, name, v) for name, v in call.arguments.items()})

    @cached_property
    def _on_cpu(self) -> StoredCall:
        return take_call(self._access, self._pair.op, self.copies.again())

    def has_same_view(self, result: Any) -> bool:
        """For a view op, whether the kernel shows the same elements of the same memory as the reference."""
        references, copies = self._references, self.copies
        mine, theirs = self._labelled(result), self._labelled(self._pair.reference(copies.arguments))
        if mine.keys() != theirs.keys():
            return False
        for label, tensor in mine.items():
            found, expected = references.view(tensor), references.view(theirs[label])
            owner = copies.owner_of(found.storage, among_copies=False)
            is_same_owner = owner and owner == copies.owner_of(expected.storage, among_copies=True)
            if not is_same_owner or found.offset != expected.offset or _layout(found) != _layout(expected):
                return False
        return True

    def is_accepted(self) -> bool:
        try:
            self._pair.reference(self.copies.arguments)
        except Exception:
            return False
        return True

    def difference(self, result: Any, uncovering: Callable[[], AbstractContextManager[bool]]) -> Difference | None:
        """`uncovering` takes replaced CPU kernels away, since the reference may have called a faulty one."""
        arguments = self.copies.arguments
        try:
            expected = self._pair.reference(arguments)
        except Exception as error:
            return self._against_wider_reference(result, error)
        suspects = self.copies.suspects()
        if self._is_identical(result, expected, suspects):
            return None
        mine = self._outputs(result, self.copies.originals, suspects)
        theirs = self._outputs(expected, arguments, suspects)
        if self._first_difference(mine, theirs, quickly=True) is None:
            return self._aliasing(mine, theirs)
        with uncovering() as is_uncovered:
            right = self._run(self.copies.again(), suspects) if is_uncovered else theirs
            again = right if self._pair.is_aten else self._run(self.copies.again(), suspects)
            if again is not right and self._first_difference(again, right, quickly=True):
                raise Incomparable("its reference gives other results each time: it is random, or keeps state")
            difference = self._first_difference(mine, right)
        if difference and difference.elements and self._pair.is_aten and self._writes_an_element_twice():
            raise Incomparable("an index is repeated, and any of its values may win")
        return difference or self._aliasing(mine, theirs)

    def _writes_an_element_twice(self) -> bool:
        references = self._references
        arguments = map_leaves(references.values, self.copies.again(), references.tensor_type)
        return leeway.writes_an_element_twice(self._pair.op, arguments)

    def side_effect(self, result: Any, earlier: LastResults, is_alone: Callable[[], bool]) -> Difference | None:
        """Unless this thread `is_alone`, another one may have written beside the arguments."""
        if self._surroundings and (text := self._surroundings.stray_write()):
            if not is_alone():
                raise Incomparable("the memory around its argument changed, which another thread may have done")
            return Difference("out-of-bounds", text)
        for label, tensor in tensors_in(self._references, self._labelled(result)).items():
            is_new = not self.copies.owner_of(tensor.untyped_storage(), among_copies=False)
            if is_new and earlier.is_overwritten(self._pair.op, label, self._references.view(tensor)):
                return Difference("reused-result", f"{label} lies in the memory of the result of its previous call")
        return None

    def misplaced(self, result: Any) -> Difference | None:
        """A device's kernel that leaves its result on the CPU makes the ops after it run there, or fail."""
        if self._pair.key.endswith("CPU"):
            return None
        for label, tensor in tensors_in(self._references, self._labelled(result)).items():
            if tensor.is_cpu and not self._may_be_on_cpu(label, tensor):
                return Difference("wrong-result", f"{label} is on the CPU, not on the kernel's device")
        return None

    def _may_be_on_cpu(self, label: str, tensor: Any) -> bool:
        pair, copies = self._pair, self.copies
        if self._references.cpu in leaves(copies.originals, self._references.device_type):
            return True
        if not pair.is_aten:
            return any(each.is_cpu for each in copies.tensors.values())
        is_argument = any(each is tensor for each in copies.tensors.values())
        return is_argument or leeway.returns_to_cpu(pair.op) or self._is_open(label, copies.arguments)

    def _is_identical(self, result: Any, expected: Any, suspects: list[str]) -> bool:
        """The usual case, settled quickly: the one result has the same bits, and no other argument has changed."""
        references, copies = self._references, self.copies
        if type(result) is not type(expected) or not isinstance(result, references.tensor_type):
            return False
        for label in suspects:
            if copies.tensors[label] is not result:
                return False
        mine, theirs = references.view(result), references.view(expected)
        owners = copies.owner_of(mine.storage, among_copies=False), copies.owner_of(theirs.storage, among_copies=True)
        if _layout(mine) != _layout(theirs) or owners[0] != owners[1]:
            return False
        (start, stop), shift = mine.byte_range, (theirs.offset - mine.offset) * mine.dtype.itemsize
        data = references.read(mine.storage, start, stop)
        return same_bytes(data, references.read(theirs.storage, start + shift, stop + shift))

    def _against_wider_reference(self, result: Any, error: Exception) -> Difference | None:
        """The CPU lacks some kernels in half precision."""
        try:
            expected = self._run(self._made(widened(self._on_cpu.arguments, "float32")), list(self.copies.written))
        except Exception:
            cause = str(error).strip().partition("\n")[0][:160]
            raise Incomparable(f"its reference raises {type(error).__name__}: {cause}") from None
        mine = self._outputs(result, self.copies.originals, list(self.copies.written))
        return self._first_difference(mine, expected, any_float=True)

    def _made(self, stored: dict[str, Any]) -> dict[str, Any]:
        made = make_arguments(self._access, stored, "cpu")
        return made | {name: value for name, value in self.copies.arguments.items() if value is self._references.cpu}

    def _run(self, arguments: dict[str, Any], labels: list[str]) -> dict[str, Any]:
        return self._outputs(self._pair.reference(arguments), arguments, labels)

    def _rerun(self, stored: dict[str, Any]) -> Mapping[str, Array] | None:
        try:
            outputs = self._run(self._made(stored), list(self.copies.tensors))
        except Exception:
            return None
        return {label: self._values(tensor) for label, tensor in tensors_in(self._references, outputs).items()}

    def _labelled(self, result: Any) -> dict[str, Any]:
        if isinstance(result, self._references.tensor_type):
            return {"result": result}
        return dict(labelled("result", list(result) if isinstance(result, tuple) else result))

    def _outputs(self, result: Any, arguments: dict[str, Any], labels: list[str]) -> dict[str, Any]:
        """The results that count, and the arguments with these labels."""
        outputs, pair = self._labelled(result), self._pair
        if labels:
            tensors = tensors_in(self._references, arguments)
            outputs |= {label: tensors[label] for label in labels}
        if pair.is_aten and (isinstance(result, tuple) or len(pair.outs) > 1):
            return {label: value for label, value in outputs.items() if not self._is_open(label, arguments)}
        return outputs

    def _is_open(self, label: str, arguments: dict[str, Any]) -> bool:
        position = self._position(label)
        return position is not None and leeway.is_open(self._pair.op, arguments, position)

    def _position(self, label: str) -> int | None:
        """Which of the op's results this is, or is in. An `out` argument counts as the result that it receives."""
        if label in self._pair.outs:
            return self._pair.outs.index(label)
        match = _RESULT.match(label)
        return None if match is None or label in self.copies.tensors else int(match[1] or 0)

    def _first_difference(
        self, mine: dict[str, Any], theirs: dict[str, Any], *, any_float: bool = False, quickly: bool = False
    ) -> Difference | None:
        """What is found `quickly` may yet turn out to be rounding."""
        kind = self._references.tensor_type
        if mine.keys() != theirs.keys():
            counts = (sum(label.startswith("result") for label in outputs) for outputs in (mine, theirs))
            return Difference("wrong-result", "it gives {} results, not {}".format(*counts))
        seen = set()  # an op may return an argument
        for label, expected in theirs.items():
            found = mine[label]
            if (id(found), id(expected)) in seen:
                continue
            seen.add((id(found), id(expected)))
            if isinstance(expected, kind) and isinstance(found, kind):
                values = self._values(found), self._values(expected)
                if difference := self._tensor_difference(label, *values, any_float, quickly):
                    return difference
            elif not (expected is None and self._pair.is_aten) and not _same_plain(found, expected):
                shown = ("a tensor" if isinstance(value, kind) else repr(value) for value in (found, expected))
                return Difference("wrong-result", "{} is {}, not {}".format(label, *shown), 1, 1)
        return None

    def _values(self, tensor: Any) -> Array:
        values = self._references.values(tensor)
        return leeway.in_order(self._pair.op, self.copies.originals, values) if "topk" in self._pair.op else values

    def _tensor_difference(
        self, label: str, found: Array, expected: Array, any_float: bool, quickly: bool
    ) -> Difference | None:
        is_argument = label in self.copies.tensors
        if is_argument and not self.copies.is_written(label):
            return _mutation(label, found, expected)
        if found.shape != expected.shape:
            return Difference("wrong-result", f"{label} has the shape {list(found.shape)}, not {list(expected.shape)}")
        if found.dtype != expected.dtype:
            # Devices keep the statistics of a normalisation in float32, where the CPU has the input's dtype.
            any_float |= self._pair.is_aten and "norm" in self._pair.op and label not in ("result", "result[0]")
            if not (any_float and is_inexact(found.dtype.name) and is_inexact(expected.dtype.name)):
                return Difference("wrong-result", f"{label} has the dtype {found.dtype}, not {expected.dtype}")
        if is_close(found, expected, self.copies.dtypes()) or self._only_breaks_ties(label, found, expected):
            return None
        if quickly:
            return Difference("wrong-result", f"{label} is not close")
        mismatch = self._comparison.mismatch(label, found, expected)
        return mismatch and _described(label, mismatch, "after the call, " * is_argument)

    @cached_property
    def _comparison(self) -> Comparison:
        return Comparison(self._on_cpu.arguments, self._rerun, is_custom=not self._pair.is_aten)

    def _only_breaks_ties(self, label: str, found: Array, expected: Array) -> bool:
        op, arguments, position = self._pair.op, self.copies.arguments, self._position(label)
        if not self._pair.is_aten or expected.dtype != np.int64 or "self" not in self.copies.tensors:
            return False
        if position is None or not leeway.holds_indices(op, position):
            return False
        return leeway.only_breaks_ties(op, arguments, self._references.values(arguments["self"]), found, expected)

    def _aliasing(self, mine: dict[str, Any], theirs: dict[str, Any]) -> Difference | None:
        """With the wrong aliasing, a later write goes astray although every value is right so far."""
        for label, found, expected in self._result_storages(mine, theirs):
            owner = self.copies.owner_of(found, among_copies=False)
            if owner and not self.copies.owner_of(expected, among_copies=True):
                return Difference("undeclared-alias", f"{label} shares memory with {owner}")
            if self._pair.is_view and not owner and self.copies.owner_of(expected, among_copies=True):
                return Difference("wrong-result", "it gives a copy, not a view")
        return None

    def _result_storages(self, mine: dict[str, Any], theirs: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
        for label, expected in tensors_in(self._references, theirs).items():
            if label not in self.copies.tensors and expected.numel():
                yield label, mine[label].untyped_storage(), expected.untyped_storage()


def _layout(view: View) -> tuple[object, ...]:
    return view.dtype, view.shape, view.strides, view.conjugate, view.negative


def _mutation(label: str, found: Array, before: Array) -> Difference | None:
    if same_bits(found, before):
        return None
    if found.shape != before.shape or found.dtype != before.dtype:
        return Difference("undeclared-mutation", f"it changes the shape or the dtype of {label}")
    changed = (found != before) & ((found == found) | (before == before))
    if not changed.any():
        return None
    position = tuple(map(int, np.argwhere(changed)[0]))
    mismatch = Mismatch(position, found[position], before[position], int(changed.sum()), found.size)
    return _described(label, mismatch, "after the call, ")._replace(code="undeclared-mutation")


def _described(label: str, mismatch: Mismatch, prefix: str) -> Difference:
    error = abs(complex(mismatch.found) - complex(mismatch.expected))
    text = prefix + mismatch.text(label)
    return Difference("wrong-result", text, mismatch.elements, mismatch.size, math.inf if math.isnan(error) else error)


def _same_plain(found: Any, expected: Any) -> bool:
    if isinstance(expected, float | complex) and isinstance(found, int | float | complex):
        return bool(np.isclose(found, expected, 1e-4, 0, equal_nan=True))
    if hasattr(found, "untyped_storage") or hasattr(expected, "untyped_storage"):
        return False
    return not isinstance(expected, bool | int | str | None) or bool(found == expected)
