"""The calls that are made of one sample: other layouts, shapes, dtypes, values and options."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from opshell.core.schema import holds_tensors
from opshell.core.tensor_spec import REGULAR_LAYOUTS, TensorSpec
from opshell.tools.check import numbers
from opshell.tools.check.choices import is_dim, other_values
from opshell.tools.check.outcomes import Seen
from opshell.tools.check.resizing import dimensions, reshaped, resized, sizes_in, with_size
from opshell.tools.check.samples import (
    LARGE,
    MOST_TENSORS,
    Sample,
    changed,
    floats_as,
    laid_out,
    largest_size,
    operands,
    plain,
    shapes_in,
    with_floats,
)
from opshell.tools.check.subject import Subject, Target
from opshell.tools.check.trial import Kind, Trial

Variation = tuple[Kind, Sample]

_SMALL = 200  # elements
_OTHER_VALUES: tuple[Callable[[Any], Any], ...] = (
    np.negative,
    lambda values: values * 4,
    lambda values: -np.abs(values),
    *numbers.DOMAINS[:2],
)
_EXTREMES: tuple[Callable[[Any], Any], ...] = (
    lambda values: values * 1000,
    np.zeros_like,
    lambda values: np.resize([np.nan, np.inf, -np.inf, 0, 1], values.shape),
)


def small_form(base: Trial, judge: Target) -> Trial:
    """Small tensors of distinct values with both signs show more than ones and zeros do, and run faster."""

    def accepts(sample: Sample) -> bool:
        return base.with_sample(sample).fitted(judge).runs_cleanly_on(judge)

    sample = plain(base.sample)
    for _ in range(len(sizes_in(sample)) + 2):
        if largest_size(sample) <= _SMALL:
            break
        # The sizes stay different from each other, or they would change together from here on.
        new = next(size for size in itertools.count(3) if size not in sizes_in(sample))
        smaller = (
            resized(sample, dimension, size, counts=counts)
            for dimension in dimensions(sample, is_validated=False)
            for size in (new, 8, 16, 32, 64, 128, 256)
            for counts in (True, False)
            if size < dimension.size and size not in sizes_in(sample)
        )
        if (found := next(filter(accepts, smaller), None)) is None:
            break
        sample = found
    return base.varied("values", next(filter(accepts, _fresh_values(sample)), sample))


def _fresh_values(sample: Sample) -> Iterator[Sample]:
    seeds = itertools.count()
    fresh = with_floats(sample, lambda values: numbers.mixed(values.shape, next(seeds)))
    yield fresh
    yield from (with_floats(fresh, domain) for domain in numbers.DOMAINS)


def at_own_size(base: Trial, judge: Target) -> Iterator[Trial]:
    """A kernel may have a fast path for the sizes that it is really called with."""
    if largest_size(base.sample) <= _SMALL:
        return
    is_large = largest_size(base.sample) > LARGE
    others = () if is_large else (base.varied("values", each) for each in _fresh_values(plain(base.sample)))
    start = next((each for each in others if each.accepted_by(judge)), base.contiguous)
    yield start
    yield from _trials(start, itertools.islice(_layouts(base.subject, start.sample), 1 if is_large else None))
    yield from _trials(start, [("layout", laid_out(start.sample, "offset"))] if is_large else _dtypes(start.sample))


def layouts_and_dtypes(small: Trial, judge: Target) -> Iterator[Trial]:
    yield small
    yield from _trials(small, itertools.chain(_layouts(small.subject, small.sample), _dtypes(small.sample)))


def values_and_options(small: Trial, judge: Target) -> Iterator[Trial]:
    return _trials(small, itertools.chain(_values(small.subject, small.sample), options(small.subject, small.sample)))


def shapes(small: Trial, judge: Target) -> Iterator[Trial]:
    subject, sample = small.subject, small.sample
    yield from _trials(small, _broadcasts(subject, sample, lambda each: small.with_sample(each).accepted_by(judge)))
    yield from _trials(small, itertools.chain(_shapes(sample), _as_matrices(small, judge)))
    if subject.is_aten:  # the CPU's kernel says which ranks the op is meant for
        yield from _trials(small, _batched(subject, sample))
    elif subject.has_reference and not small.runner.quick:  # which a reference of the user's may take by accident
        yield from (small.varied("edge", each, mild=True) for _, each in _batched(subject, sample))


def _trials(start: Trial, variations: Iterable[Variation]) -> Iterator[Trial]:
    return (start.varied(kind, sample) for kind, sample in variations)


def _layouts(subject: Subject, sample: Sample) -> Iterator[Variation]:
    for layout in REGULAR_LAYOUTS[1:]:
        chosen = _expandable(subject, sample) if layout == "expanded" else list(operands(sample))
        yield "layout", laid_out(sample, layout, chosen)
        if layout in ("transposed", "strided", "expanded", "sliced"):
            yield from (("layout", laid_out(sample, layout, [label])) for label in chosen[:MOST_TENSORS])


def _expandable(subject: Subject, sample: Sample) -> list[str]:
    """Expanding repeats values, which ATen's indices may not bear."""
    integers = {label for label, operand in operands(sample).items() if operand.values.dtype.kind in "iu"}
    return [label for label in subject.only_read(operands(sample)) if not (subject.is_aten and label in integers)]


def _dtypes(sample: Sample) -> Iterator[Variation]:
    for name in ("float32", "float64", "float16", "bfloat16"):
        yield "dtype", floats_as(sample, name)
    has_floats = any(operand.is_float for operand in operands(sample).values())
    # Beside floats, integers are most likely indices, which come in two types only.
    for name in ("int64", "int32", "complex64", "complex128", *(() if has_floats else ("int16", "int8", "uint8"))):
        yield "dtype", changed(sample, lambda operand: _cast(operand, np.dtype(name)))  # noqa: B023


def _cast(operand: TensorSpec, dtype: np.dtype[Any]) -> TensorSpec:
    if operand.values.dtype.kind not in ("c" if dtype.kind == "c" else "iu"):
        return operand
    return operand.holding((np.abs(operand.values) if dtype.kind == "u" else operand.values).astype(dtype))


def _values(subject: Subject, sample: Sample) -> Iterator[Variation]:
    for change in _OTHER_VALUES:
        yield "values", with_floats(sample, change)
    if not any(operand.is_float for operand in operands(sample).values()):
        seeds = itertools.count()
        fresh = changed(sample, lambda each: numbers.made_up(each.shape, each.values.dtype, next(seeds)))
        # Elsewhere in ATen, integers are indices or counts.
        are_numbers = "pointwise" in subject.tags and "shift" not in subject.name and "pow" not in subject.name
        yield "values" if are_numbers or not subject.is_aten else "extreme", fresh
    yield "ties", with_floats(sample, np.round)
    yield "ties", with_floats(sample, lambda values: np.resize([1, 1, 0, -1, 2, 0.5], values.shape))
    yield from (("extreme", with_floats(sample, change)) for change in _EXTREMES)


def options(subject: Subject, sample: Sample) -> Iterator[Variation]:
    for argument in subject.schema.arguments:
        present = repr(sample.get(argument.name, argument.default_value))
        for value, is_safe in other_values(subject, argument, sample):
            if holds_tensors(argument.type) or repr(value) != present:
                varied = sample | {argument.name: value}
                if holds_tensors(argument.type):  # fake tensors and vmap count a call's tensors in the schema's order
                    varied = {name: varied[name] for name in subject.arguments if name in varied}
                yield "option" if is_safe else "extreme", varied


def _broadcasts(subject: Subject, sample: Sample, accepts: Callable[[Sample], bool]) -> Iterator[Variation]:
    sizes = shapes_in(sample)
    if len(sizes) < 2:
        return
    are_alike = len(set(sizes.values())) == 1
    largest = max(sizes.values(), key=math.prod)
    for label in subject.only_read(operands(sample))[:MOST_TENSORS]:
        # Beside a bias or a scale, the largest tensor is the one that sets the result's shape.
        if not sizes[label] or (sizes[label] == largest and not are_alike and not subject.is_aten):
            continue
        row = reshaped(sample, lambda shape: (1, *shape[1:]), [label])
        column = reshaped(sample, lambda shape: (*shape[:-1], 1), [label])
        # numpy lets a matrix product take a vector, which its author seldom has in mind. It fails one of these.
        if accepts(row) and accepts(column):
            yield from (("broadcast", row), ("broadcast", column))
            if are_alike and len(sizes) == 2 and subject.is_aten:  # each is stretched along another dimension
                yield "broadcast", reshaped(row, lambda shape: (*shape[:-1], 1), sizes.keys() - {label})
            if are_alike or subject.is_aten:
                yield "broadcast", reshaped(sample, lambda shape: shape[1:], [label])
                yield "broadcast", reshaped(sample, lambda shape: (), [label])


def _shapes(sample: Sample) -> Iterator[Variation]:
    sizes = sizes_in(sample)
    yield "shape", reshaped(sample, lambda shape: ())
    for size in sizes[:3]:
        yield "shape", with_size(sample, size, 1)
        yield "shape", with_size(sample, size, 0)
    yield "shape", reshaped(sample, lambda shape: (0, *shape[1:]) if shape else ())
    if all(operand.values.size <= _SMALL for operand in operands(sample).values()):
        yield "shape", reshaped(sample, lambda shape: (*shape[:-1], shape[-1] + 1) if shape else ())
        if sizes and max(len(operand.shape) for operand in operands(sample).values()) <= 2:
            yield "shape", with_size(sample, sizes[-1], 37)


def _batched(subject: Subject, sample: Sample) -> Iterator[Variation]:
    if all(len(operand.shape) <= 2 and operand.values.size <= _SMALL for operand in operands(sample).values()):
        batch = reshaped(sample, lambda shape: (2, *shape))
        yield "shape", batch
        # In a matrix, -1 and 1 are the same dimension.
        for argument in subject.schema.arguments:
            if is_dim(argument.name):
                yield from (
                    ("shape", batch | {argument.name: dim}) for dim, _ in other_values(subject, argument, batch)
                )
        yield "shape", laid_out(batch, "permuted")
        yield "shape", laid_out(reshaped(sample, lambda shape: (2, 2, *shape)), "channels-last")
        yield "shape", laid_out(reshaped(sample, lambda shape: (2, 3, 1, 2, *shape)), "permuted")


def _as_matrices(trial: Trial, judge: Target) -> Iterator[Variation]:
    """Nothing can be transposed in a sample of vectors. An op that keeps their shape is tried on matrices too."""
    found = {operand.shape for operand in operands(trial.sample).values()}
    if len(found) != 1 or sum(size > 1 for size in found.pop()) > 1:
        return
    matrices = trial.with_sample(reshaped(trial.sample, lambda shape: (2, 3)))
    if _keeps_shape(trial, judge) and _keeps_shape(matrices, judge):
        yield "shape", matrices.sample
        yield from _layouts(trial.subject, matrices.sample)


def _keeps_shape(trial: Trial, judge: Target) -> bool:
    found = {seen.shape for seen in trial.on(judge).outputs.values() if isinstance(seen, Seen)}
    return trial.accepted_by(judge) and found <= {(), *(operand.shape for operand in operands(trial.sample).values())}
