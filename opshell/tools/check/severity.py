"""The wrong values that are only warnings, because sound kernels disagree about them."""

from __future__ import annotations

import cmath
import re

import numpy as np

from opshell.tools.check.samples import is_index, largest_size, operands
from opshell.tools.check.subject import Target
from opshell.tools.check.tolerance import Mismatch, largest, precision_of
from opshell.tools.check.trial import Trial

_HALVES = ("float16", "bfloat16")
_BYTES = ("int8", "uint8", "bool")
# The name of an op that writes to indexed places, and does not go on to say how it combines them: not `scatter_sum`.
_SCATTERING = re.compile(r"(^|_)(scatter|put|index_copy|unpool\dd)(?![a-z]|.*(add|sum|mean|max|min|mul|reduce))")
# Dropping a NaN is what these ops are for.
_CHOOSING = ("nan", "fmax", "fmin", "where", "mask", "copysign", "fill")


def is_debatable(trial: Trial, target: Target, worst: Mismatch | None) -> bool:
    if worst is None:
        return False
    if _is_one_code_off(trial, target, worst):
        return True
    return trial.kind != "base" and (
        _computes_in_narrow_dtype(trial, target, worst)
        or _is_made_up_integer(trial)
        or _may_write_twice(trial)
        or (trial.kind == "hard" and (_is_at_end_of_range(trial, worst) or _loses_nan_by_accident(trial, worst)))
    )


def is_new_dtype(trial: Trial) -> bool:
    """Whether a tensor has another dtype than in the sample that it is a variation of, and not float32."""
    before = operands(trial.runner.base or trial.sample)
    tensors = operands(trial.sample).items()
    return any(label in before and each.dtype not in (before[label].dtype, "float32") for label, each in tensors)


def may_sum_by_layout(trial: Trial, target: Target) -> bool:
    """numpy sums 16-bit floats in a wider dtype only along a contiguous dimension."""
    has_halves = any(each.dtype in _HALVES for each in operands(trial.sample).values())
    return trial.kind == "size" and has_halves and _takes_arrays(trial, target)


def _takes_arrays(trial: Trial, target: Target) -> bool:
    code = trial.subject.code_at(target.backend.key)
    return code is not None and code.takes_arrays


def _computes_in_narrow_dtype(trial: Trial, target: Target, worst: Mismatch) -> bool:
    """numpy takes any dtype and computes in it, where PyTorch widens 16-bit floats and bytes, and conjugates."""
    if not _takes_arrays(trial, target) or trial.kind not in ("size", "hard", "mixed") or not is_new_dtype(trial):
        return False
    dtypes = (*_HALVES, "complex64", *(_BYTES if isinstance(worst.expected, float) else ()))
    return any(each.dtype in dtypes for each in operands(trial.sample).values())


def _is_made_up_integer(trial: Trial) -> bool:
    """Whether two kernels of a custom op got integers in place of floats, which either may take by accident."""
    before, tensors = operands(trial.runner.base or trial.sample), operands(trial.sample)
    changed = (each for label, each in tensors.items() if label in before and before[label].is_float)
    return not trial.subject.is_specified and any(each.values.dtype.kind in "iub" for each in changed)


def _is_one_code_off(trial: Trial, target: Target, worst: Mismatch) -> bool:
    """Whether a library's quantizer, such as one with a lookup table, rounds a few values to neighbouring codes."""
    if not trial.subject.shadows_its_default or not worst.is_off_by_one:
        return False
    has_floats = any(each.is_float for each in operands(trial.sample).values())
    sizes = [each.size for each in trial.on(target).arrays.values() if each.dtype.name in ("int8", "uint8")]
    is_rare = worst.elements <= max(worst.size // 100, 1)
    return has_floats and worst.size in sizes and is_rare


def _may_write_twice(trial: Trial) -> bool:
    """Where two writes go to one place, ATen lets either win, except in the ops that accumulate."""
    subject, sample = trial.subject, trial.sample
    if sample.get("accumulate") or "reduce" in sample or not _SCATTERING.search(subject.name):
        return False
    return any(np.unique(each.values).size < each.size for each in operands(sample).values() if is_index(each))


def _is_at_end_of_range(trial: Trial, worst: Mismatch) -> bool:
    """Whether it is a reduction of values whose squares overflow, or a few tiny results are off by a rounding of 1."""
    inputs = [each for each in operands(trial.sample).values() if each.is_float]
    if not inputs:
        return False
    magnitude = max(largest(each.values) for each in inputs)
    if magnitude > 1e15:
        return worst.size < largest_size(trial.sample)
    is_small = abs(worst.found - worst.expected) < 4 * precision_of([each.dtype for each in inputs]).epsilon
    return magnitude < 1e-2 and is_small and worst.elements < 0.75 * worst.size


def _loses_nan_by_accident(trial: Trial, worst: Mismatch) -> bool:
    """Whether the reference makes a number of NaN or infinity just by how it compares, as `sign` does."""
    subject, inputs = trial.subject, [each.values for each in operands(trial.sample).values() if each.is_float]
    if "pointwise" not in subject.tags or any(word in subject.name for word in _CHOOSING):
        return False
    is_special = np.isinf if cmath.isnan(worst.found) else np.isnan
    has_special = any((np.isnan(each) | is_special(each)).any() for each in inputs)
    return has_special and isinstance(worst.expected, float) and cmath.isfinite(worst.expected)
