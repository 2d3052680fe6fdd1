"""What is unusual about a sample, in words. Once the sample is shrunk, that is what brings the fault about."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opshell.core import trees
from opshell.core.tensor_spec import Constant, TensorSpec
from opshell.engines.tensor_access import Array
from opshell.tools.check.resizing import sizes_in
from opshell.tools.check.samples import Sample, is_index, largest_size, operands
from opshell.tools.check.tolerance import largest

_LAYOUT_WORDS = {
    "offset": "at an offset in its storage",
    "sliced": "a slice of wider rows",
    "permuted": "transposed in its first two dimensions",
    "irregular": "not contiguous",
}
_USUAL_DTYPES = ("float32", "int64", "bool")
_FEW = 128  # elements; more repeat in any case, in 16 bits and once they are shrunk
_LARGE = 8  # the sizes of made-up samples are below it


class Cause(NamedTuple):
    topic: str  # faults with the same topic are reported once
    text: str  # the end of a sentence: " when x is transposed"
    topics: frozenset[str] = frozenset()  # of all that is unusual


def circumstance(sample: Sample) -> str:
    """What is unusual about the tensors' places in memory."""
    return next((f" when {cause.text}" for cause in _in_memory(operands(sample))), "")


def cause_of(sample: Sample, base: Sample, *, is_shrunk: bool = True) -> Cause:
    """`base` is the sample that it is a variation of."""
    tensors, before = operands(sample), operands(base)
    sizes = _in_sizes(tensors, before) if is_shrunk or largest_size(sample) > largest_size(base) else ()
    by_topic: dict[str, str] = {}
    for topic, text, _ in itertools.chain(
        _in_memory(tensors),
        sizes,
        _in_shapes(tensors, before),
        _in_values(tensors, before),
        _in_dtypes(tensors, before),
        _in_options(sample, base),
    ):
        by_topic.setdefault(topic, text)
    text = " when " + " and ".join(by_topic.values()) if by_topic else ""
    return Cause(next(iter(by_topic), ""), text, frozenset(by_topic))


def _in_memory(tensors: dict[str, TensorSpec]) -> Iterator[Cause]:
    for label, tensor in tensors.items():
        sharing = (other for other, each in tensors.items() if each.storage == tensor.storage and other != label)
        if not tensor.size:
            yield Cause("empty", f"{label} is empty")
        elif tensor.conj or tensor.neg:
            yield Cause("conjugate", f"{label} has the {'conjugate' if tensor.conj else 'negative'} bit set")
        elif tensor.storage is not None and (other := next(sharing, None)):
            yield Cause("same", f"{label} shares memory with {other}")
        elif tensor.device == "cpu" and not tensor.shape:
            yield Cause(
                "scalar", f"{label} is a scalar on the CPU" + " at an offset in its storage" * bool(tensor.offset)
            )
        elif tensor.layout != "contiguous":
            yield Cause("layout", f"{label} is {_LAYOUT_WORDS.get(tensor.layout, tensor.layout)}")


def _in_options(sample: Sample, base: Sample) -> Iterator[Cause]:
    before, now = sizes_in(base), sizes_in(sample)
    for name, value in sample.items():
        old = base.get(name, "the default")
        pairs = zip(trees.leaves(old, int), trees.leaves(value, int), strict=False)
        follows_a_size = before != now and any(was in before and count in now for was, count in pairs)
        if isinstance(value, list) and len(trees.leaves(value, TensorSpec)) >= _LARGE > len(base.get(name) or ()):
            yield Cause("option", f"{name} has {len(value)} members")
        elif trees.leaves(value, TensorSpec):
            yield from [Cause("option", f"{name} is given")] * (base.get(name) is None)
        elif repr(value) != repr(old) and not follows_a_size:
            yield Cause("option", f"{name} is {value if isinstance(value, Constant) else repr(value)}")


def _in_sizes(tensors: dict[str, TensorSpec], before: dict[str, TensorSpec]) -> Iterator[Cause]:
    # A later tensor that is as large as in the sample is most likely a table of a fixed size.
    kept = {label for label in list(before)[1:] if label in tensors and tensors[label].shape == before[label].shape}
    label = max(
        (each for each in tensors if each not in kept),
        key=lambda label: max(tensors[label].shape, default=0),
        default=None,
    )
    if label is not None and max(tensors[label].shape, default=0) >= _LARGE:
        yield Cause("size", f"{label} has the shape {list(tensors[label].shape)}")


def _in_shapes(tensors: dict[str, TensorSpec], before: dict[str, TensorSpec]) -> Iterator[Cause]:
    kept = [label for label in tensors if label in before and tensors[label].size]
    for label, other in itertools.permutations(kept, 2):
        if before[label].shape == before[other].shape and tensors[label].size < tensors[other].size:
            shapes = list(tensors[label].shape), list(tensors[other].shape)
            yield Cause("shape", f"{label} has the shape {shapes[0]} beside {shapes[1]} in {other}")
    for label in kept:
        rank, old = len(tensors[label].shape), len(before[label].shape)
        if tensors[label].device != "cpu" and (rank > max(old, 2) or rank == 0 < old):
            yield Cause("shape", f"{label} has {rank or 'no'} dimensions")


def _in_values(tensors: dict[str, TensorSpec], before: dict[str, TensorSpec]) -> Iterator[Cause]:
    has_floats, are_few = any(each.is_float for each in tensors.values()), largest_size(tensors) <= _FEW
    for label, tensor in tensors.items():
        values, old = tensor.values, before.get(label)
        if not tensor.size or tensor.dtype == "bool" or "complex" in tensor.dtype:
            continue
        top = largest(values)
        if not tensor.is_float:
            if top > 2**24:
                yield Cause("integers", f"{label} holds integers beyond 2^{31 if top >= 2**31 else 24}")
            elif is_index(tensor) and old is not None and not old.is_float and (has_floats or len(tensors) > 1):
                yield from (Cause("index", f"{label} holds {what}") for what in _new_indices(values, old.values))
        elif not np.isfinite(values).all():
            yield Cause("special", f"{label} holds {'NaN' if np.isnan(values).any() else 'infinity'}")
        elif top > 10 and float(np.ptp(values.astype(np.float64))) < top / 8 and tensor.size > 1:
            yield Cause("magnitude", f"{label} has a large offset ({top:.3g}) and a small spread")
        elif top > 10 or 0 < top < 1e-2:
            yield Cause("magnitude", f"{label} holds {'large' if top > 1 else 'tiny'} values ({top:.3g})")
        elif (np.signbit(values) & (values == 0)).any():
            yield Cause("special", f"{label} holds negative zero")
        elif not values.any() and old is not None and old.values.any():
            yield Cause("values", f"{label} holds only zeros")
        elif (
            are_few
            and tensor.layout != "expanded"
            and old is not None
            and _repeats(values)
            and not _repeats(old.values)
        ):
            yield Cause("values", f"{label} holds equal values")


def _new_indices(values: Array, old: Array) -> Iterator[str]:
    if (values < 0).any() and not (old < 0).any():
        yield "a negative number"
    elif (values == 0).any() and not (old == 0).any():
        yield "a zero"
    elif _repeats(values) and not _repeats(old):
        yield "a number twice"


def _repeats(values: Array) -> bool:
    return np.unique(values.astype(np.float64)).size < values.size


def _in_dtypes(tensors: dict[str, TensorSpec], before: dict[str, TensorSpec]) -> Iterator[Cause]:
    were_floats = {label for label, each in before.items() if each.is_float}
    # Shrinking tries no other dtype for the integers that the op was given, so theirs is not known to be a cause.
    integers = {label: each.dtype for label, each in before.items() if "int" in each.dtype}
    unusual = {
        label: each.dtype
        for label, each in tensors.items()
        if each.dtype != integers.get(label)
        and (each.dtype not in _USUAL_DTYPES or (label in were_floats and not each.is_float))
    }
    for label, dtype in list(unusual.items())[:1]:
        peers = (other for other in tensors if other in before and label in before)
        others = [
            other for other in peers if before[other].dtype == before[label].dtype and tensors[other].dtype != dtype
        ]
        beside = f" beside {tensors[others[0]].dtype} in {others[0]}" if others else ""
        yield Cause("mixed" if others else "dtype", f"{label} is {dtype}{beside}")
