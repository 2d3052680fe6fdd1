"""A kernel's results against the CPU's, and against its own on the same values in another layout."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from opshell.engines.tensor_access import Array
from opshell.tools.check.running import Outcome, Seen, error_text, is_refusal
from opshell.tools.check.samples import is_float, operands
from opshell.tools.check.spelling import circumstance
from opshell.tools.check.subject import CPU, Fault, Target
from opshell.tools.check.trial import Trial

# Relative, and absolute as a share of the largest value. A float64 kernel may compute in float32.
_TOLERANCES = {"bfloat16": (6e-2, 4e-2), "float16": (1e-2, 5e-3)}
_USUAL_TOLERANCE = (1e-4, 1e-5)
_STRIDES_HINT = "a kernel gets any strides and offset: read by index, or make a contiguous copy first"


def wrong_results(trial: Trial, target: Target) -> Iterator[Fault]:
    if _writes_into_expanded(trial, target):
        return
    if fault := _against_reference(trial, target) or _against_contiguous(trial, target):
        yield fault


def _writes_into_expanded(trial: Trial, target: Target) -> bool:
    """That garbles the results, but the fault is the write, which has a finding of its own."""
    return any(operands(trial.sample)[label].layout == "expanded" for label in trial.on(target).changes)


def _against_reference(trial: Trial, target: Target) -> Fault | None:
    subject, error = trial.subject, trial.on(target).error
    reference, when = subject.reference, circumstance(trial.sample)
    if target.mode == "inference":
        reference, when = target._replace(mode="normal"), f" in inference mode{when}"
    if reference is None or reference == target or not trial.accepted_by(reference):
        return None
    kernel, other, plain = subject.kernel_name(target), _name_of(reference, target), trial.contiguous
    hint = f"make it compute what {other} does, or raise NotImplementedError for such calls"
    if error is not None:
        is_layout = plain.accepted_by(target)
        if is_refusal(error) or trial.is_valid_for(target) or not (is_layout or _must_take(trial, target)):
            return None
        message = f"{kernel} fails{when}, and {other} does not: {error_text(error)}"
    else:
        difference = _real_difference(trial, target, trial, reference)
        # Some of ATen's inner ops take contiguous input for granted.
        if not difference or (subject.trusts_its_caller and not _real_difference(trial, target, plain, reference)):
            return None
        is_layout = plain.accepted_by(target) and not _difference(plain, plain.on(target), plain.on(reference), target)
        message = f"{kernel} differs from {other}{when}: {difference}"
    return _fault(target, message, _STRIDES_HINT if is_layout else hint)


def _against_contiguous(trial: Trial, target: Target) -> Fault | None:
    if not trial.accepted_by(target) or not _ignores_layout(trial):
        return None
    if not (difference := _real_difference(trial, target, trial.contiguous, target)):
        return None
    kernel, when = trial.subject.kernel_name(target), circumstance(trial.sample)
    return _fault(target, f"{kernel} gives other values{when} than when it is not: {difference}", _STRIDES_HINT)


def _must_take(trial: Trial, target: Target) -> bool:
    """Whether a kernel for an ATen op may only decline this call on purpose, since programs do make such calls."""
    subject = trial.subject
    if not subject.is_aten or not subject.has_own_kernel(target.backend.key):
        return False
    if trial.kind == "dtype":
        return all(each.values.itemsize >= 4 for each in operands(trial.sample).values())
    return trial.kind in ("broadcast", "option") or (trial.kind == "shape" and "pointwise" in subject.tags)


def _fault(target: Target, message: str, hint: str) -> Fault:
    return Fault("wrong-result", "", message, hint, target.backend.key)


def _name_of(reference: Target, target: Target) -> str:
    if target.mode == "inference":
        return "its autograd kernel"
    return "the kernel that it shadows" if target.backend == CPU else "the CPU's"


def _ignores_layout(trial: Trial) -> bool:
    """Whether the layout is unusual, and should not matter. A view op may well look at strides."""
    is_unusual = any(each.layout != "contiguous" for each in operands(trial.sample).values())
    return is_unusual and not (trial.subject.is_aten or trial.subject.is_view)


def _real_difference(trial: Trial, target: Target, other: Trial, reference: Target) -> str:
    """The first difference that is not down to chance."""
    actual, expected = trial.on(target), other.on(reference)
    if expected.error is not None or not _difference(trial, actual, expected, target):
        return ""
    return _difference(trial, actual, expected, target, by_chance=other.unsteady(reference, reseeding=True))


def _difference(
    trial: Trial, actual: Outcome, expected: Outcome, target: Target, by_chance: Collection[str] = ()
) -> str:
    mine, theirs = actual.outputs, expected.outputs
    is_always_view = trial.subject.is_aten and trial.subject.is_view and not trial.subject.has_composite
    if is_always_view and _gives_view(expected) and not _gives_view(actual):
        return "it gives a copy, not a view"
    if len(mine) != len(theirs) and not by_chance:
        return f"it gives {len(actual.results)} results, not {len(expected.results)}"
    for label, right in theirs.items():
        found = mine.get(label)
        if right is None and trial.subject.is_aten:  # a gradient that nobody asked for
            continue
        if isinstance(found, Seen) and isinstance(right, Seen):
            text = _tensor_difference(trial, label, found, right, target, label in by_chance)
        elif label in by_chance or _same_plain(found, right):
            text = ""
        else:
            text = f"{label} is {_brief(found)}, not {_brief(right)}"
        if text:
            return text
    return ""


def _gives_view(outcome: Outcome) -> bool:
    results = [seen for seen in outcome.results.values() if isinstance(seen, Seen) and 0 not in seen.shape]
    return any(result.shares_memory(argument) for result in results for argument in outcome.arguments.values())


def _tensor_difference(trial: Trial, label: str, found: Seen, right: Seen, target: Target, by_chance: bool) -> str:
    subject = trial.subject
    if found.shape != right.shape and (subject.is_aten or not by_chance):
        return f"{label} has the shape {list(found.shape)}, not {list(right.shape)}"
    if not same_dtype(trial, found.dtype, right.dtype):
        return f"{label} has the dtype {found.dtype}, not {right.dtype}"
    if found.device == "cpu" != target.backend.name and not subject.is_aten and _stays_on_one_device(trial):
        return f"{label} is on the CPU, not on {target.backend.name}"
    if by_chance or found.values is None or right.values is None or _breaks_ties(trial, right):
        return ""
    wrong = mismatches(trial, found.values, right.values)
    if not wrong.any():
        return ""
    index = tuple(np.argwhere(wrong)[0])
    return f"{element(label, index)} is {number(found.values[index])}, not {number(right.values[index])}"


def same_dtype(trial: Trial, first: np.dtype[Any], second: np.dtype[Any]) -> bool:
    """numpy widens bfloat16 at every turn, so that counts only where the user's own sample is of that type."""
    has_bfloat16 = any(each.values.dtype.name == "bfloat16" for each in operands(trial.sample).values())
    return first == second or (trial.kind == "dtype" and has_bfloat16 and is_float(first) and is_float(second))


def _stays_on_one_device(trial: Trial) -> bool:
    takes_device = any("Device" in str(argument.type) for argument in trial.subject.schema.arguments)
    on_cpu = [each.stays_on_cpu for each in operands(trial.sample).values()]
    return bool(on_cpu) and not takes_device and not any(on_cpu)


def _breaks_ties(trial: Trial, result: Seen) -> bool:
    """Whether these are indices of a sort or a maximum, and equal elements leave them open."""
    subject, first = trial.subject, next(iter(operands(trial.sample).values()), None)
    gives_indices = subject.name == "argsort" or len(subject.schema.returns) > 1
    are_indices = subject.is_aten and gives_indices and result.dtype == np.int64
    if first is None or not are_indices or trial.sample.get("stable"):
        return False
    return np.unique(first.values.astype(np.float64)).size < first.values.size


def mismatches(trial: Trial, found: Array, right: Array) -> Array:
    """Where two arrays differ by more than rounding explains."""
    if not is_float(right.dtype) and right.dtype.kind != "c":
        return np.asarray(found != right)
    inputs = [each.values for each in operands(trial.sample).values() if each.is_float]
    relative, absolute = max(_TOLERANCES.get(array.dtype.name, _USUAL_TOLERANCE) for array in (right, *inputs))
    found, right = found.astype(np.complex128), right.astype(np.complex128)
    # Rounding errors are as large as the terms of a sum, which may cancel, and grow with their number.
    scale = max(_largest(right), max(map(_largest, inputs), default=0.0) / 4)
    scale *= max(math.sqrt(max((array.size for array in inputs), default=0)) / 16, 1)
    wrong = ~np.isclose(found, right, relative, absolute * scale, equal_nan=True)
    if trial.kind == "ties":  # zeros may be poles
        wrong &= np.isfinite(right) & np.isfinite(found)
    return np.asarray(wrong)


def _largest(array: Array) -> float:
    magnitudes = np.abs(array.astype(np.complex128))
    return float(np.max(magnitudes, where=np.isfinite(magnitudes), initial=0))


def _same_plain(found: Any, right: Any) -> bool:
    if isinstance(right, float | complex) and isinstance(found, int | float | complex):
        return bool(np.isclose(found, right, *_TOLERANCES["float16"], equal_nan=True))
    if not isinstance(right, Seen | bool | int | str | None):
        return True  # there is no telling how other objects compare
    return not isinstance(found, Seen) and bool(found == right)


def _brief(value: Any) -> str:
    return "a tensor" if isinstance(value, Seen) else repr(value)


def element(label: str, index: tuple[Any, ...]) -> str:
    return f"{label}[{', '.join(map(str, index))}]" if index else label


def number(value: Any) -> str:
    plain = np.asarray(value).item()
    return f"{plain + 0:.6g}" if isinstance(plain, float | complex) else str(plain)
