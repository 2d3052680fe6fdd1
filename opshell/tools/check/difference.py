"""The first difference between two runs of a call, leaving out what the op's contract does not fix."""

from __future__ import annotations

import cmath
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from opshell.engines.tensor_access import Array
from opshell.tools.check.outcomes import Outcome, Seen
from opshell.tools.check.samples import is_float, labelled, operands
from opshell.tools.check.severity import is_new_dtype
from opshell.tools.check.subject import Target
from opshell.tools.check.tolerance import Comparison, Mismatch, in_double, is_inexact
from opshell.tools.check.trial import Trial
from opshell.tools.verify import leeway


class Difference(NamedTuple):
    text: str
    part: Literal["form", "dtype", "values"] = "form"  # `dtype` if that is all that is wrong
    mismatch: Mismatch | None = None


def real_difference(trial: Trial, target: Target, other: Trial, reference: Target) -> Difference | None:
    """The first difference that is not down to chance."""
    actual, expected, comparison = trial.on(target), other.on(reference), other.comparison(reference)
    if expected.error is not None or difference(trial, actual, expected, comparison) is None:
        return None
    found = difference(trial, actual, expected, comparison, other.unsteady(reference, reseeding=True))
    if found is None and other is trial and trial.kind == "base":
        trial.runner.remark("the results that differ from run to run were not compared element by element")
    return found


def difference(
    trial: Trial,
    actual: Outcome,
    expected: Outcome,
    comparison: Comparison,
    by_chance: Collection[str] = (),
) -> Difference | None:
    subject, mine, theirs = trial.subject, actual.outputs, expected.outputs
    is_always_view = subject.is_aten and subject.is_view and not subject.has_composite
    if is_always_view and _gives_view(expected) and not _gives_view(actual):
        return Difference("it gives a copy, not a view")
    if len(mine) != len(theirs) and not by_chance:
        return Difference(f"it gives {len(actual.results)} results, not {len(expected.results)}")
    differences = []
    for label, right in theirs.items():
        found = mine.get(label)
        if _is_up_to_the_device(trial, label, right):
            continue
        if isinstance(found, Seen) and isinstance(right, Seen):
            differences.append(_tensor_difference(trial, label, found, right, comparison, label in by_chance))
        elif label not in by_chance:
            differences.append(_plain_difference(label, found, right, comparison))
    if subject.is_aten and not by_chance:
        differences += _state_differences(trial, actual, expected, comparison)
    return min(filter(None, differences), key=_mildness, default=None)


def _mildness(found: Difference) -> tuple[bool, bool]:
    """A difference that may end as a warning must not hide a worse one in another result."""
    return found.part == "dtype", found.mismatch is not None and found.mismatch.is_off_by_one


def _is_up_to_the_device(trial: Trial, label: str, right: object) -> bool:
    """Whether ATen lets a device give what it likes here: a workspace, or a gradient that nobody asked for."""
    subject, position = trial.subject, trial.subject.position_of_result(label)
    if not subject.is_aten or position is None:
        return False
    return right is None or leeway.is_open(subject.op, subject.defaults | trial.sample, position)


def _state_differences(
    trial: Trial, actual: Outcome, expected: Outcome, comparison: Comparison
) -> Iterator[Difference]:
    """Batch norm writes its running statistics, although its schema does not say so."""
    for label, part in expected.changes.items():
        spec, right = operands(trial.sample)[label], expected.arguments[label].values
        if part != "values" or label in expected.written or right is None or spec.layout == "expanded":
            continue
        left = actual.arguments[label].values
        if worst := comparison.mismatch(label, spec.values if left is None else left, right):
            what = f"it does not update {label}, so" if left is None else "after the call,"
            yield Difference(f"{what} {worst.text(label)}", "values", worst)


def _gives_view(outcome: Outcome) -> bool:
    results = [seen for seen in outcome.results.values() if isinstance(seen, Seen) and 0 not in seen.shape]
    return any(result.shares_memory(argument) for result in results for argument in outcome.arguments.values())


def _tensor_difference(
    trial: Trial, label: str, found: Seen, right: Seen, comparison: Comparison, by_chance: bool
) -> Difference | None:
    subject = trial.subject
    if found.shape != right.shape and (subject.is_aten or not by_chance):
        return Difference(f"{label} has the shape {list(found.shape)}, not {list(right.shape)}")
    other_dtype = Difference(f"{label} has the dtype {found.dtype}, not {right.dtype}", "dtype")
    if not (by_chance or found.values is None or right.values is None or _is_open(trial, found.values, right.values)):
        values, expected = found.values, right.values
        if found.dtype != right.dtype:
            narrower = min(found.dtype, right.dtype, key=lambda dtype: dtype.itemsize)
            common = narrower if is_float(found.dtype) and is_float(right.dtype) else right.dtype
            values, expected = values.astype(common), expected.astype(common)
        if trial.kind in ("ties", "hard", "mixed") and is_inexact(expected.dtype.name):
            values = np.where(_undefined(trial, values, expected), expected, values)
        if worst := comparison.mismatch(label, values, expected):
            text = worst.text(label) + f" ({worst.elements:,} of {worst.size:,} elements differ)" * (worst.size > 16)
            return Difference(text + f", and {other_dtype.text}" * (found.dtype != right.dtype), "values", worst)
    return other_dtype if found.dtype != right.dtype and not _is_quirk(trial, label, found) else None


def _is_quirk(trial: Trial, label: str, found: Seen) -> bool:
    """Whether the reference changes its dtype for empty tensors alone, as the mask of PyTorch's dropout does."""
    reference, base = trial.subject.reference, trial.runner.base
    if 0 not in found.shape or reference is None or base is None:
        return False
    usual = trial.runner.run(base, reference).outputs.get(label)
    return isinstance(usual, Seen) and usual.dtype == found.dtype and not is_float(found.dtype)


def _undefined(trial: Trial, found: Array, right: Array) -> Array:
    """Where the reference's answer is an accident of its formula: at a pole, and for infinity minus infinity."""
    if trial.kind != "hard":
        return np.asarray(~np.isfinite(right) | ~np.isfinite(found))
    inputs = [each.values for each in operands(trial.sample).values() if each.is_float]
    return np.asarray(np.isnan(right) & (not any(np.isnan(each).any() for each in inputs)))


def _is_open(trial: Trial, found: Array, result: Array) -> bool:
    """Whether the arguments leave this result's values open."""
    subject, tensors = trial.subject, list(operands(trial.sample).values())
    floats = [each.values for each in tensors if each.is_float]
    has_fraction = any(not each.is_integer() for each in labelled(trial.sample, float).values())
    if has_fraction and not floats and result.dtype.kind in "iu" and is_new_dtype(trial):
        return True  # a factor that was chosen for floats is cut off in one way or another
    if trial.kind == "hard" and is_inexact(result.dtype.name):
        return bool(tensors) and not floats and "complex" not in tensors[0].dtype  # large integers are rounded first
    if trial.kind == "hard" and not subject.is_aten and result.dtype != np.bool_:
        return not all((np.abs(each.astype(np.float64)) < 2**31).all() for each in floats)  # C leaves such casts open
    # Equal elements leave the indices of a sort or a maximum open, but the indices must point to such elements.
    gives_indices = subject.name == "argsort" or len(subject.schema.returns) > 1
    if not (tensors and subject.is_aten and gives_indices and result.dtype == np.int64) or trial.sample.get("stable"):
        return False
    first = in_double(tensors[0].values)
    if np.unique(first).size == first.size:
        return False
    if found.shape != result.shape or found.dtype.kind != "i" or not found.size:
        return True
    mine, theirs = (leeway.picked(subject.op, subject.defaults | trial.sample, first, each) for each in (found, result))
    return theirs is None or (mine is not None and np.array_equal(mine, theirs, equal_nan=True))


def left_on_cpu(trial: Trial, target: Target, reference: Target) -> Difference | None:
    """A result that a device's kernel gives on the CPU, although all its arguments are on the device."""
    subject, tensors = trial.subject, operands(trial.sample).values()
    if target.backend == reference.backend or not tensors or any(each.device == "cpu" for each in tensors):
        return None
    if leeway.returns_to_cpu(subject.op) or any("Device" in str(each.type) for each in subject.schema.arguments):
        return None
    for label, right in trial.on(reference).outputs.items():
        found = trial.on(target).outputs.get(label)
        if isinstance(found, Seen) and found.device == "cpu" and not _is_up_to_the_device(trial, label, right):
            return Difference(f"{label} is on the CPU, not on {target.backend.name}")
    return None


def _plain_difference(label: str, found: object, right: object, comparison: Comparison) -> Difference | None:
    if isinstance(right, float | complex) and isinstance(found, int | float | complex):
        pair = np.array([found, right])
        worst = comparison.mismatch(label, pair[0, ...], pair[1, ...]) if cmath.isfinite(right) else None
        return Difference(worst.text(label), "values", worst) if worst else None
    if not isinstance(right, Seen | bool | int | float | complex | str | None):
        return None  # there is no telling how other objects compare
    is_same = not isinstance(found, Seen) and found == right
    return None if is_same else Difference(f"{label} is {_brief(found)}, not {_brief(right)}")


def _brief(value: Any) -> str:
    return "a tensor" if isinstance(value, Seen) else repr(value)
