"""The smallest call that still shows a fault."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from opshell.core import trees
from opshell.core.tensor_spec import REGULAR_LAYOUTS, TensorSpec
from opshell.tools.check import numbers
from opshell.tools.check.causes import cause_of
from opshell.tools.check.resizing import Dimension, dimensions, reshaped, resized
from opshell.tools.check.samples import (
    Sample,
    changed,
    changed_by_label,
    fingerprint,
    floats_as,
    laid_out,
    largest_size,
    operands,
    plain,
    with_floats,
)
from opshell.tools.check.subject import Subject
from opshell.tools.check.tolerance import largest

_MOST_ATTEMPTS = 160
_MOST_SECONDS = 3.0  # of CPU time


def shrunk(
    subject: Subject, sample: Sample, shows_fault: Callable[[Sample], bool], base: Sample | None = None
) -> Sample:
    """It also takes back each change from `base` that the fault does not need, so that what is left is the cause."""
    tried, deadline = {fingerprint(sample)}, time.process_time() + _MOST_SECONDS

    def is_better(candidate: Sample) -> bool:
        if fingerprint(candidate) in tried:
            return False
        tried.add(fingerprint(candidate))
        return shows_fault(candidate)

    def may_go_on(candidate: Sample) -> bool:
        return len(tried) <= _MOST_ATTEMPTS and time.process_time() < deadline

    while smaller := next(
        filter(is_better, itertools.takewhile(may_go_on, _simpler(subject, sample, base or {}))), None
    ):
        sample = smaller
    return sample


def _simpler(subject: Subject, sample: Sample, base: Sample) -> Iterator[Sample]:
    """The boldest steps come first. None makes a tensor empty or takes its last dimension."""
    tensors = operands(sample)
    if largest_size(sample) > 128:
        yield from _smaller(sample, lambda size: (2, size // 8, size // 2))
        yield from _later_halves(sample)
    for name in (name for name, value in sample.items() if isinstance(value, list) and f"{name}[1]" in tensors):
        yield from (sample | {name: sample[name][:end]} for end in (len(sample[name]) // 2, -1))
    yield plain(sample)
    yield changed(sample, lambda each: each._replace(device=""))
    for label, tensor in tensors.items():
        layouts = REGULAR_LAYOUTS if tensor.layout == "irregular" else REGULAR_LAYOUTS[:1]
        yield from (laid_out(sample, layout, [label]) for layout in layouts)
    yield changed(sample, lambda each: each._replace(conj=False, neg=False))
    yield floats_as(sample, "float32")
    yield from _nearer_to(base, sample)
    seeds = itertools.count()
    for label, tensor in tensors.items():
        if (
            tensor.is_float
            and tensor.size
            and not (1e-2 < largest(tensor.values) < 10 and np.isfinite(tensor.values).all())
        ):
            yield with_floats(sample, lambda values: numbers.mixed(values.shape, next(seeds)), [label])
    for name in sample:
        if subject.arguments[name].has_default_value() and name != "device":
            yield {other: kept for other, kept in sample.items() if other != name}
    yield reshaped(sample, lambda shape: tuple(min(size, 2) for size in shape))
    yield reshaped(sample, lambda shape: shape[1:] or shape)
    yield from _smaller(sample, lambda size: (1, 2, size // 2, size // 2 + 1, *([size - 1] if size < 40 else [])))
    yield reshaped(sample, lambda shape: (min(shape[0], 1), *shape[1:]) if shape else ())
    yield reshaped(sample, lambda shape: (*shape[:-1], _one_less(shape[-1])) if shape else ())
    if largest_size(sample) > 128:  # equal values need no file
        yield with_floats(sample, np.ones_like)


def _nearer_to(base: Sample, sample: Sample) -> Iterator[Sample]:
    before, seeds = operands(base), itertools.count()

    def ordinary(label: str, tensor: TensorSpec) -> TensorSpec:
        if label not in before or not before[label].is_float or tensor.storage is not None:
            return tensor
        return tensor.holding(numbers.made_up(tensor.shape, seed=next(seeds)).values)

    if cause_of(sample, base).topics & {"values", "dtype", "mixed", "integers", "special"}:
        yield changed_by_label(sample, ordinary)
    for name, value in base.items():
        if not trees.leaves(value, TensorSpec) and name in sample:
            yield sample | {name: value}


def _smaller(sample: Sample, sizes: Callable[[int], tuple[int, ...]]) -> Iterator[Sample]:
    for dimension in dimensions(sample, is_validated=False):
        for new in (size for size in sizes(dimension.size) if 0 < size < dimension.size):
            yield from (resized(sample, dimension, new, counts=counts) for counts in (True, False))


def _later_halves(sample: Sample) -> Iterator[Sample]:
    """A smaller tensor keeps its first elements, but in a real call one element anywhere may be the cause."""

    def turned(dimension: Dimension, label: str, tensor: TensorSpec) -> TensorSpec:
        axes = tuple(axis for owner, axis in dimension.axes if owner == label)
        return tensor.holding(np.roll(tensor.values, -(dimension.size // 2), axes)) if axes else tensor

    for dimension in dimensions(sample, is_validated=False):
        if dimension.size > 1:
            yield resized(changed_by_label(sample, partial(turned, dimension)), dimension, (dimension.size + 1) // 2)


def _one_less(size: int) -> int:
    return size - 1 if 1 < size < 40 else size
