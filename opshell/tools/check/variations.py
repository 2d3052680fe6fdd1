"""The calls that are made of one sample: other layouts, shapes, dtypes, values and options."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opshell.tools.check import numbers
from opshell.tools.check.choices import is_dim, other_values
from opshell.tools.check.running import Seen
from opshell.tools.check.samples import (
    REGULAR_LAYOUTS,
    Operand,
    Sample,
    Shape,
    changed,
    floats_as,
    laid_out,
    name_in,
    operands,
    with_floats,
)
from opshell.tools.check.subject import Subject, Target
from opshell.tools.check.trial import Kind, Trial

Variation = tuple[Kind, Sample]

_MOST_TENSORS = 4  # that are varied one at a time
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


def variations(base: Trial, judge: Target) -> Iterator[Variation]:
    """`judge` says which calls are valid, where one variation builds on another."""
    subject = base.subject

    def accepts(sample: Sample) -> bool:
        return base.with_sample(sample).accepted_by(judge)

    sample = laid_out(base.sample, "contiguous")
    if not subject.trusts_its_caller:
        sample = next(filter(accepts, _telling_forms(subject, sample)), sample)
    yield "values", sample
    yield from _layouts(subject, sample)
    yield from _dtypes(sample)
    if subject.trusts_its_caller:
        return
    yield from _values(subject, sample)
    yield from _options(subject, sample)
    yield from _broadcasts(subject, sample, accepts)
    yield from _shapes(sample)
    yield from _as_matrices(base.with_sample(sample), judge)
    if subject.is_aten:  # the CPU's kernel says which ranks the op is meant for
        yield from _batched(subject, sample)


def reshaped(sample: Sample, new_shape: Callable[[Shape], Shape], only: list[str] | None = None) -> Sample:
    seeds = itertools.count()
    return changed(sample, lambda each: numbers.resized(each, new_shape(each.shape), next(seeds)), only)


def with_size(sample: Sample, old: int, new: int) -> Sample:
    """Every dimension of one size gets another, so that those that must match go on matching."""
    return reshaped(sample, lambda shape: tuple(new if size == old else size for size in shape))


def sizes_in(sample: Sample) -> list[int]:
    return sorted({size for operand in operands(sample).values() for size in operand.shape})


def _telling_forms(subject: Subject, sample: Sample) -> Iterator[Sample]:
    """Small tensors of distinct values with both signs show more than ones and zeros do. The best form comes first."""
    forms = [sample]
    if any(operand.values.size > _SMALL for operand in operands(sample).values()):
        small = {size: min(size, 3 + rank) for rank, size in enumerate(sizes_in(sample))}
        forms.insert(0, reshaped(sample, lambda shape: tuple(small[size] for size in shape)))
    for form in forms:
        seeds = itertools.count()
        fresh = with_floats(form, lambda values: numbers.mixed(values.shape, next(seeds)))  # noqa: B023
        yield fresh
        yield from (with_floats(fresh, domain) for domain in numbers.DOMAINS)
        yield form


def _layouts(subject: Subject, sample: Sample) -> Iterator[Variation]:
    for layout in REGULAR_LAYOUTS[1:]:
        chosen = _expandable(subject, sample) if layout == "expanded" else list(operands(sample))
        yield "layout", laid_out(sample, layout, chosen)
        if layout in ("transposed", "strided", "expanded"):
            yield from (("layout", laid_out(sample, layout, [label])) for label in chosen[:_MOST_TENSORS])


def _expandable(subject: Subject, sample: Sample) -> list[str]:
    """Expanding repeats values, which ATen's indices may not bear."""
    if subject.trusts_its_caller:
        return []
    integers = {label for label, operand in operands(sample).items() if operand.values.dtype.kind in "iu"}
    return [label for label in _only_read(subject, sample) if not (subject.is_aten and label in integers)]


def _only_read(subject: Subject, sample: Sample) -> list[str]:
    return [label for label in operands(sample) if not subject.arguments[name_in(label)].is_write]


def _dtypes(sample: Sample) -> Iterator[Variation]:
    for name in ("float32", "float64", "float16", "bfloat16"):
        yield "dtype", floats_as(sample, name)
    has_floats = any(operand.is_float for operand in operands(sample).values())
    # Beside floats, integers are most likely indices, which come in two types only.
    for name in ("int64", "int32", "complex64", "complex128", *(() if has_floats else ("int16", "int8", "uint8"))):
        yield "dtype", changed(sample, lambda operand: _cast(operand, np.dtype(name)))  # noqa: B023


def _cast(operand: Operand, dtype: np.dtype[Any]) -> Operand:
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
    yield "ties", with_floats(sample, lambda values: np.resize([1, 0, -1, 2, 0.5], values.shape))
    if not subject.is_aten or "pointwise" in subject.tags:  # LAPACK may crash on NaN
        yield from (("extreme", with_floats(sample, change)) for change in _EXTREMES)


def _options(subject: Subject, sample: Sample) -> Iterator[Variation]:
    for argument in subject.schema.arguments:
        for value, is_safe in other_values(subject, argument, sample):
            yield "option" if is_safe else "extreme", sample | {argument.name: value}


def _broadcasts(subject: Subject, sample: Sample, accepts: Callable[[Sample], bool]) -> Iterator[Variation]:
    shapes = {label: operand.shape for label, operand in operands(sample).items()}
    if len(shapes) < 2:
        return
    are_alike = len(set(shapes.values())) == 1
    largest = max(shapes.values(), key=math.prod)
    for label in _only_read(subject, sample)[:_MOST_TENSORS]:
        # Beside a bias or a scale, the largest tensor is the one that sets the result's shape.
        if not shapes[label] or (shapes[label] == largest and not are_alike and not subject.is_aten):
            continue
        row = reshaped(sample, lambda shape: (1, *shape[1:]), [label])
        column = reshaped(sample, lambda shape: (*shape[:-1], 1), [label])
        # numpy lets a matrix product take a vector, which its author seldom has in mind. It fails one of these.
        if accepts(row) and accepts(column):
            yield from (("broadcast", row), ("broadcast", column))
            if are_alike or subject.is_aten:
                yield "broadcast", reshaped(sample, lambda shape: shape[1:], [label])
                yield "broadcast", reshaped(sample, lambda shape: (), [label])


def _shapes(sample: Sample) -> Iterator[Variation]:
    sizes = sizes_in(sample)
    yield "shape", reshaped(sample, lambda shape: ())
    for size in sizes[:3]:
        yield "shape", with_size(sample, size, 0)
        yield "shape", with_size(sample, size, 1)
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
        yield "shape", laid_out(reshaped(sample, lambda shape: (2, 2, *shape)), "channels-last")


def _as_matrices(trial: Trial, judge: Target) -> Iterator[Variation]:
    """Nothing can be transposed in a sample of vectors. An op that keeps their shape is tried on matrices too."""
    shapes = {operand.shape for operand in operands(trial.sample).values()}
    if len(shapes) != 1 or sum(size > 1 for size in shapes.pop()) > 1:
        return
    matrices = trial.with_sample(reshaped(trial.sample, lambda shape: (2, 3)))
    if _keeps_shape(trial, judge) and _keeps_shape(matrices, judge):
        yield "shape", matrices.sample
        yield from _layouts(trial.subject, matrices.sample)


def _keeps_shape(trial: Trial, judge: Target) -> bool:
    shapes = {seen.shape for seen in trial.on(judge).outputs.values() if isinstance(seen, Seen)}
    return trial.accepted_by(judge) and shapes <= {(), *(operand.shape for operand in operands(trial.sample).values())}
