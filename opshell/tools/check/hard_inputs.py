"""The values, dtypes, indices and aliases on which kernels are known to go wrong."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from opshell.core.tensor_spec import Constant, TensorSpec
from opshell.engines.tensor_access import Array
from opshell.tools.check import numbers
from opshell.tools.check.choices import DATA_SCALARS, harder_values, other_values
from opshell.tools.check.resizing import reshaped, sizes_in
from opshell.tools.check.samples import (
    MOST_TENSORS,
    Sample,
    cast,
    changed,
    counts_in,
    floats_as,
    is_index,
    laid_out,
    operands,
    with_floats,
    with_values,
)
from opshell.tools.check.subject import Target
from opshell.tools.check.trial import Kind, Trial

_MOST_PAIRS = 48  # of options
_EXACT_LIMITS = (2**24, 2**31, 2**53)  # up to which float32, int32 and float64 hold every integer

Change = Callable[[Array], Array]


def with_element(position: int, value: float) -> Change:
    def change(values: Array) -> Array:
        result = np.array(values)
        result.reshape(-1)[position : position + 1 or None] = value
        return result

    return change


def _times(factor: float) -> Change:
    return lambda values: values * factor


# exp overflows at 89 in float32 and at 11 in float16; a square at 2e19 and at 256.
_BY_DTYPE: dict[str, tuple[Change, ...]] = {
    "float32": (_times(64), _times(1024), _times(2.0**66), _times(2.0**-24), _times(2.0**-10), lambda v: v + 2**13),
    "float16": (_times(8), _times(256), lambda values: np.abs(values) * 2**14, lambda values: values + 256),
    "bfloat16": (_times(64), lambda values: values + 32),
}


def hard_values(small: Trial, judge: Target) -> Iterator[Trial]:
    sample, floats = small.sample, _labels(small.sample, lambda each: each.is_float)
    if not floats:
        return
    for dtype, changes in _BY_DTYPE.items():
        start = floats_as(sample, dtype)
        for change in changes:
            # Most often the first tensor is the data, and the others are weights or statistics of a usual size.
            yield from (small.varied("hard", with_floats(start, change, only)) for only in (floats[:1], floats))
    yield small.varied("hard", with_floats(sample, lambda values: -np.abs(values) * 64 - 128, floats[:1]))
    for label in floats[:MOST_TENSORS]:
        for value, position in itertools.product((np.nan, np.inf, -np.inf), (0, -1)):
            yield small.varied("hard", with_floats(sample, with_element(position, value), [label]))
        yield small.varied("hard", with_floats(sample, lambda values: np.full_like(values, -np.inf), [label]))
        yield small.varied("hard", with_floats(sample, np.zeros_like, [label]))
        yield small.varied("hard", with_floats(sample, lambda values: np.full_like(values, -0.0), [label]))
    yield small.varied("hard", with_floats(sample, np.ones_like, floats[:1]))
    yield small.varied("hard", with_floats(sample, lambda values: np.round(values * 2) + 0.5, floats[:1]))


def hard_options(small: Trial, judge: Target) -> Iterator[Trial]:
    subject, sample = small.subject, small.sample
    kind: Kind = "hard" if subject.has_reference else "extreme"
    flags = []
    for argument in subject.schema.arguments:
        name, type_ = argument.name, str(argument.type).rstrip("?")
        for value in harder_values(subject, argument, sample):
            is_judged = type(value) is float or isinstance(value, Constant)
            its_kind = "hard" if is_judged else "edge" if kind == "hard" else kind
            yield small.varied(its_kind, sample | {name: value}, mild=not (is_judged or small.subject.is_specified))
        if name in DATA_SCALARS and type_ == "Scalar":
            integers = made_up_as(sample, "int64", _labels(sample, lambda each: each.is_float))
            for start in _EXACT_LIMITS:
                near = changed(integers, partial(_raised, by=start), _labels(sample, lambda each: each.is_float))
                yield from (small.varied("hard", each | {name: start + 1}) for each in (integers, near))
        if name == "end" and not operands(sample) and all(type(sample.get(each)) is int for each in ("start", "end")):
            for start in _EXACT_LIMITS[:2]:
                yield small.varied("hard", sample | {each: sample[each] + start for each in ("start", "end")})
        if type_ in ("float", "Scalar") and any(each.is_float for each in operands(sample).values()):
            tiny = with_floats(sample, _times(2.0**-24))
            yield from (small.varied("hard", tiny | {name: value}) for value in (2.0**-25, 2.0**-24))
            # A factor of zero may mean that a tensor is not read at all, as `beta` does.
            first = _labels(sample, lambda each: each.is_float)[:1]
            yield small.varied("hard", with_floats(sample, with_element(0, np.nan), first) | {name: 0.0}, mild=True)
        if type_ == "ScalarType":
            dtypes = ("float16", "bfloat16", "int64", "bool")
            yield from (small.varied("mixed", sample | {name: Constant("dtype", each)}) for each in dtypes)
        if subject.is_aten or type_ in ("bool", "str"):
            flags.append([(name, value) for value, is_safe in other_values(subject, argument, sample) if is_safe])
    pairs = (pair for first, second in itertools.combinations(flags, 2) for pair in itertools.product(first, second))
    yield from (small.varied("edge", sample | dict(pair)) for pair in itertools.islice(pairs, _MOST_PAIRS))


def other_dtypes(small: Trial, judge: Target) -> Iterator[Trial]:
    sample, floats = small.sample, _labels(small.sample, lambda each: each.is_float)
    for dtype in ("int64", "int32", "int8", "uint8", "bool", "complex64") if floats else ("bool",):
        yield small.varied("mixed", made_up_as(sample, dtype, floats or None))
    for label in small.subject.only_read(floats)[:MOST_TENSORS] if len(floats) > 1 else ():
        for dtype in ("float16", "float64", "int64", "bool"):
            yield small.varied("mixed", made_up_as(floats_as(sample, "float32"), dtype, [label]))
    if len(floats) > 1:
        yield small.varied("mixed", made_up_as(floats_as(sample, "bfloat16"), "float32", floats[1:]))
    if outs := small.subject.outs(operands(small.sample)):
        yield small.varied("mixed", floats_as(sample, "float64", outs))
    yield from _large_integers(small, floats)
    yield from _pending_bits(small, made_up_as(sample, "complex64", floats))
    for label in small.subject.only_read(operands(sample))[:MOST_TENSORS] if len(operands(sample)) > 1 else ():
        if "pointwise" in small.subject.tags or not operands(sample)[label].shape:
            scalar = changed(
                reshaped(sample, lambda shape: (), [label]), lambda each: each._replace(device="cpu"), [label]
            )
            yield from (small.varied("mixed", each) for each in (scalar, laid_out(scalar, "offset", [label])))
            yield small.varied("mixed", floats_as(scalar, "float64", [label]))


def made_up_as(sample: Sample, dtype: str, only: list[str] | None) -> Sample:
    seeds = itertools.count()

    def change(tensor: TensorSpec) -> TensorSpec:
        if "float" in dtype:
            return cast(tensor, dtype)
        return tensor.holding(numbers.made_up(tensor.shape, dtype, next(seeds)).values)

    return changed(sample, change, only)


def _large_integers(small: Trial, floats: list[str]) -> Iterator[Trial]:
    if not floats and not (small.subject.has_reference or len(operands(small.sample)) == 1):
        return  # they may be counts or indices
    labels = floats or _labels(small.sample, is_index)
    may_be_counts = not floats and not small.subject.is_specified and len(operands(small.sample)) > 1
    for dtype, start in (("int32", 2**24), ("int32", 2**30), *(("int64", each) for each in _EXACT_LIMITS)):
        integers = made_up_as(small.sample, dtype, labels)
        for only in (labels[:1], labels):
            yield small.varied("hard", changed(integers, partial(_raised, by=start), only), mild=may_be_counts)


def _raised(tensor: TensorSpec, by: int) -> TensorSpec:
    """The first element becomes exactly one more than `by`, which is the first integer that is rounded."""
    return tensor.holding(with_element(0, by + 1)(tensor.values + by))


def _pending_bits(small: Trial, complex_sample: Sample) -> Iterator[Trial]:
    """PyTorch leaves a conjugation or a sign pending for the kernels that say they can take it."""
    if not small.runner.access.has_pending_bits:
        return
    for label in small.subject.only_read(_labels(complex_sample, lambda each: "complex" in each.dtype))[:MOST_TENSORS]:
        conjugate = changed(complex_sample, lambda each: each._replace(conj=True), [label])
        yield from (small.varied("mixed", each) for each in (conjugate, laid_out(conjugate, "transposed", [label])))
    for label in small.subject.only_read(_labels(small.sample, lambda each: each.is_float))[:1]:
        yield small.varied("mixed", changed(small.sample, lambda each: each._replace(neg=True), [label]))


def other_indices(small: Trial, judge: Target) -> Iterator[Trial]:
    """Integer tensors may be indices, lengths, counts or offsets. Only a reference can tell what is out of range."""
    subject, sample = small.subject, small.sample
    beyond: Kind = "index" if subject.has_reference else "extreme"
    is_specified = subject.is_specified
    ignored = [each for name, each in counts_in(subject.defaults | sample).items() if name.startswith("ignore")]
    for label in small.subject.only_read(_labels(sample, lambda each: is_index(each) and each.size > 0))[:MOST_TENSORS]:
        values = operands(sample)[label].values
        low, high = int(values.min()), int(values.max())
        inside = [
            np.full_like(values, high),
            np.full_like(values, low),
            with_element(0, high)(values),
            with_element(-1, low)(values),
        ]
        inside += [with_element(position, 0)(values) for position in (0, values.size // 2, -1)] + [
            np.zeros_like(values)
        ]
        inside += [with_element(0, each)(values) for each in ignored]
        yield from (small.varied("index", with_values(sample, label, each)) for each in inside)
        outside = [
            with_element(0, -1)(values),
            -1 - values,
            *(with_element(-1, size - 1)(values) for size in sizes_in(sample) if size > high + 1),
        ]
        for each in outside:
            yield small.varied(beyond, with_values(sample, label, each), mild=not is_specified)
        if not is_specified:  # a count that is too large shows whether writes are bounded
            yield from (small.varied("edge", with_values(sample, label, each)) for each in (values + 1, values * 3))
    for label in small.subject.only_read(_labels(sample, lambda each: each.dtype == "bool"))[:MOST_TENSORS]:
        values = operands(sample)[label].values
        yield from (small.varied("index", with_values(sample, label, np.full_like(values, each))) for each in (0, 1))


def aliased_arguments(small: Trial, judge: Target) -> Iterator[Trial]:
    subject, tensors = small.subject, operands(small.sample)
    read = subject.only_read(tensors)
    pairs = [
        pair for pair in itertools.combinations(tensors, 2) if len({tensors[each].signature for each in pair}) == 1
    ]
    for first, second in pairs[: 2 * MOST_TENSORS]:
        # Only a pointwise op promises to work where it writes what it reads.
        if (first in read and second in read) or "pointwise" in subject.tags:
            same = tensors[first]._replace(storage=0)
            yield small.varied("alias", changed(small.sample, lambda each: same, [first, second]))  # noqa: B023
    outs = subject.outs(tensors)
    for shape in ((0,), (1,), (64, 2)) if outs else ():
        yield Trial(small.runner, reshaped(small.sample, lambda _: shape, outs), "alias")  # noqa: B023


def _labels(sample: Sample, test: Callable[[TensorSpec], Any]) -> list[str]:
    return [label for label, tensor in operands(sample).items() if test(tensor)]
