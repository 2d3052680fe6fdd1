"""A kernel without a reference, against itself: at another size, in another order, and in a wider dtype."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from opshell.core.tensor_spec import TensorSpec
from opshell.engines.tensor_access import Array
from opshell.tools.check.aspects import Verdict
from opshell.tools.check.samples import Sample, changed, floats_as, is_float, is_index, is_plain, labelled, operands
from opshell.tools.check.subject import Fault, Severity, Target
from opshell.tools.check.tolerance import Mismatch, largest, widened
from opshell.tools.check.trial import Trial

_FEW = 3  # slices, in the calls that show how the op treats a dimension
_SIZE_HINT = "look at block and tail handling, and at the width of indices"


def _stands_alone(trial: Trial, target: Target) -> bool:
    subject = trial.subject
    if subject.is_aten or subject.is_compared(target) or not subject.has_own_kernel(target.backend.key):
        return False
    return target.mode == "normal" and not trial.runner.quick and trial.accepted_by(target) and is_plain(trial.sample)


def across_sizes(trial: Trial, target: Target) -> Iterator[Verdict]:
    """An op that treats the slices of a small dimension alike must do so in a large one."""
    tensors, counts = operands(trial.sample).values(), labelled(trial.sample, int).values()
    size = max((size for each in tensors for size in each.shape), default=0)
    if size <= 2 * _FEW or size in counts or not _stands_alone(trial, target):
        return
    if any(is_index(each) and size not in each.shape and largest(each.values) >= _FEW for each in tensors):
        return  # they may point into that dimension
    axes = {label: _axes(values.shape, size) for label, values in trial.on(target).arrays.items()}
    few = trial.with_sample(_taken(trial.sample, size, np.arange(_FEW)))
    if not few.accepted_by(target) or not axes or _shapes_differ(trial, few, target, axes):
        return
    slicing = _Slicing(trial, target, size, axes)
    # A count among the arguments may be a window or a limit, which large sizes reach on purpose.
    severity: Severity = "warning" if any(type(each) is int and each > 1 for each in counts) else "error"
    random, kernel = np.random.default_rng(size), trial.subject.kernel_name(target)
    if any(axes.values()) and slicing.holds_for(few, ([2, 0, 1], [1], [0, 0], [2, 2, 1])):
        if found := slicing.mismatch(few, np.arange(_FEW), random.integers(_FEW, size=size)):
            text = f"{found[0]}, which it gives for the same values in a small call"
            message = f"{kernel} treats slices alike in small calls, but not{trial.cause.text}: {text}"
            yield Fault("wrong-result", "size", message, _SIZE_HINT, target.key, found[1], severity)
    elif all(each.is_float and each.values.itemsize >= 4 for each in tensors) and slicing.holds_for(
        few, ([2, 0, 1], [0, 2, 1])
    ):
        found = slicing.mismatch(trial, np.arange(size), random.permutation(size))
        if found and not trial.unsteady(target, reseeding=True):
            text = f"with the slices shuffled, {found[0]}"
            message = (
                f"{kernel} does not depend on the order of slices in small calls, but does{trial.cause.text}: {text}"
            )
            severity = "warning" if any(axes.values()) else severity  # it may work block by block on purpose
            yield Fault("wrong-result", "size", message, _SIZE_HINT, target.key, found[1], severity)


class _Slicing:
    """Taking slices of the arguments along one dimension should take the same slices of the results."""

    def __init__(self, trial: Trial, target: Target, size: int, axes: dict[str, list[int]]) -> None:
        self._trial, self._target, self._size, self._axes = trial, target, size, axes

    def holds_for(self, few: Trial, choices: tuple[list[int], ...]) -> bool:
        sample, size, target = self._trial.sample, self._size, self._target
        places = [(each.dtype, _axes(each.shape, size)) for each in operands(sample).values()]
        key, known = (target, repr((places, choices, id(few.runner.base)))), few.runner.slicing
        if key not in known:
            others = ((few.with_sample(_taken(sample, size, np.array(each))), np.array(each)) for each in choices)
            # Uninitialised memory may well be alike in small calls.
            known[key] = not few.unsteady(target, reseeding=False) and all(
                one.accepted_by(target) and self._compared(few, one, each) is None for one, each in others
            )
        return known[key]

    def mismatch(self, source: Trial, taken: Array, choice: Array) -> tuple[str, Sample] | None:
        other = source.with_sample(_taken(self._trial.sample, self._size, taken[choice]))
        text = self._compared(source, other, choice) if other.accepted_by(self._target) else None
        return (text, other.sample) if text else None

    def _compared(self, source: Trial, other: Trial, choice: Array) -> str | None:
        found, comparison = other.on(self._target).arrays, other.comparison(self._target, exact=False)
        for label, values in source.on(self._target).arrays.items():
            for axis in self._axes.get(label, ()):
                values = values.take(choice, axis)
            if label not in found or found[label].shape != values.shape:
                return ""
            if worst := comparison.mismatch(label, found[label], values):
                return worst.text(label) if is_float(values.dtype) or self._axes.get(label) else ""
        return None


def _axes(shape: tuple[int, ...], size: int) -> list[int]:
    return [axis for axis, each in enumerate(shape) if each == size]


def _shapes_differ(trial: Trial, few: Trial, target: Target, axes: dict[str, list[int]]) -> bool:
    """Whether some result's shape follows the size in another way, as one scale for each block does."""
    large, small = trial.on(target).arrays, few.on(target).arrays
    wanted = {
        label: tuple(_FEW if axis in axes[label] else size for axis, size in enumerate(values.shape))
        for label, values in large.items()
    }
    return wanted != {label: values.shape for label, values in small.items()}


def _taken(sample: Sample, size: int, choice: Array) -> Sample:
    def take(tensor: TensorSpec) -> TensorSpec:
        values = tensor.values
        for axis in _axes(tensor.shape, size):
            values = values.take(choice, axis)
        return tensor.holding(values)

    return changed(sample, take)


def across_dtypes(trial: Trial, target: Target) -> Iterator[Verdict]:
    """The op in a wider dtype shows sums that are kept in 16 bits, and values that overflow or cancel on the way."""
    floats = [each for each in operands(trial.sample).values() if each.is_float]
    if not floats or not _stands_alone(trial, target) or (trial.kind == "size" and floats[0].values.itemsize > 2):
        return
    if not 1e-2 < max(largest(each.values) for each in floats) < 1e15:
        return
    kernel, arrays = trial.subject.kernel_name(target), trial.on(target).arrays
    if all(each.dtype == "bfloat16" for each in floats) and trial.kind == "dtype":
        halves = trial.with_sample(floats_as(trial.sample, "float16")).on(target).arrays
        for label in [label for label in arrays if label in halves and halves[label].dtype == np.float16][:1]:
            if arrays[label].dtype.name not in ("bfloat16", "float16"):
                message = f"{kernel} keeps float16, but for bfloat16 its {label} has the dtype {arrays[label].dtype}"
                hint = "cast the result, since the ops after it may refuse a mix of dtypes"
                yield Fault("wrong-dtype", "bfloat16", message, hint, target.key, severity="warning")
    wider = [
        name
        for name in ("float64", "float32")
        if any(each.values.itemsize < np.dtype(name).itemsize for each in floats)
    ]
    wides = ((name, trial.with_sample(widened(trial.sample, name))) for name in wider)
    name, wide = next(((name, each) for name, each in wides if each.accepted_by(target)), ("", None))
    if wide is not None and (found := _imprecision(trial, wide, target)) and not trial.unsteady(target, reseeding=True):
        message = f"{kernel} is far from its own result in {name}{trial.cause.text}: {found[1].text(found[0])}"
        hint = "keep sums and intermediate values in a wider dtype, or rearrange the formula"
        yield Fault("imprecise", "", message, hint, target.key, severity="warning")


def _imprecision(trial: Trial, wide: Trial, target: Target) -> tuple[str, Mismatch] | None:
    exact, comparison = wide.on(target).arrays, trial.comparison(target)
    for label, found in trial.on(target).arrays.items():
        right = exact.get(label)
        if right is not None and right.shape == found.shape and is_float(found.dtype) and is_float(right.dtype):
            right = np.where(np.isfinite(right.astype(found.dtype)), right.astype(found.dtype), found)
            # A result near zero, such as the loss of a sure prediction, may be off by a rounding of 1 in float32.
            if (worst := comparison.mismatch(label, found, right)) and not abs(worst.found - worst.expected) < 2.0**-22:
                return label, worst
    return None
