"""A kernel's results against its reference's, and against its own on the same values in another layout."""

from __future__ import annotations

import cmath
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from opshell.engines.tensor_access import Array
from opshell.tools.check.aspects import Tested, Verdict
from opshell.tools.check.isolation import Crash
from opshell.tools.check.outcomes import Outcome, Seen, error_text, is_refusal
from opshell.tools.check.samples import is_float, is_plain, labelled, operands
from opshell.tools.check.severity import is_debatable, is_new_dtype, may_sum_by_layout
from opshell.tools.check.subject import Fault, Severity, Subject, Target
from opshell.tools.check.tolerance import Comparison, Mismatch, element, in_double, is_inexact
from opshell.tools.check.trial import ORDINARY, Trial
from opshell.tools.verify import leeway

_STRIDES_HINT = "a kernel gets any strides and offset: read by index, or make a contiguous copy first"
_HINTS = {
    "conjugate": "call resolve_conj() and resolve_neg() before reading a tensor's memory",
    "same": "two arguments may share memory: read an input in full before writing an output",
    "size": "look at block and tail handling, at the width of indices, and at the dtype that sums are kept in",
    "special": "handle NaN and infinity as the reference does",
    "magnitude": "an intermediate value overflows or cancels: rearrange the formula, or compute in a wider dtype",
}
# IEEE 754 fixes the sign of a zero that these give.
_KEEP_SIGNS = frozenset(
    {"neg", "abs", "mul", "div", "sqrt", "floor", "ceil", "trunc", "clone", "fill", "full", "full_like", "masked_fill"}
)


class Difference(NamedTuple):
    text: str
    part: Literal["form", "dtype", "values"] = "form"  # `dtype` if that is all that is wrong
    mismatch: Mismatch | None = None


def wrong_results(trial: Trial, target: Target) -> Iterator[Verdict]:
    if target.mode == "training" or isinstance(trial.on(target).error, Crash) or _writes_into_expanded(trial, target):
        return
    subject, reference = trial.subject, trial.subject.reference
    if target.mode == "inference":
        reference = target._replace(mode="normal")
    fault = None
    if reference and (target.mode == "inference" or subject.is_compared(target)) and trial.accepted_by(reference):
        fault = _against_reference(trial, target, reference) if trial.accepted_by(target) else _failure(trial, target)
        if trial.accepted_by(target) and (fault is None or fault.code == "wrong-dtype"):
            yield Tested()
    if fault := fault or _against_contiguous(trial, target):
        yield fault


def _writes_into_expanded(trial: Trial, target: Target) -> bool:
    """That garbles the results, but the fault is the write, which has a finding of its own."""
    return any(operands(trial.sample)[label].layout == "expanded" for label in trial.on(target).changes)


def _against_reference(trial: Trial, target: Target, reference: Target) -> Fault | None:
    subject, plain = trial.subject, trial.contiguous
    found = real_difference(trial, target, trial, reference)
    if found is None:
        return _sign_of_zero(trial, target, reference)
    if trial.on(reference).strays or (not subject.is_aten and not trial.given and trial.reads_outside(reference)):
        return None
    # Some of ATen's inner ops take contiguous input for granted.
    if plain is not trial and plain.accepted_by(reference) and not real_difference(trial, target, plain, reference):
        return None
    kernel, other = subject.kernel_name(target), subject.reference_name(target)
    cause = trial.cause
    when = " in inference mode" * (target.mode == "inference") + cause.text
    if found.part == "dtype" and _is_new_kind(trial):
        message = f"{kernel} gives the right values in another dtype than {other}{when}: {found.text}"
        hint = "cast the result, since the ops after it may refuse a mix of dtypes"
        about = "bfloat16" if "not bfloat16" in found.text else ""
        return Fault("wrong-dtype", about, message, hint, target.backend.key, severity="warning")
    hint = _HINTS.get(cause.topic, f"make it compute what {other} does, or raise NotImplementedError for such calls")
    message = f"{kernel} differs from {other}{when}: {found.text}"
    severity: Severity = "warning" if trial.mild or is_debatable(trial, target, found.mismatch) else "error"
    hint = _STRIDES_HINT if cause.topic == "layout" else hint
    return Fault("wrong-result", cause.topic, message, hint, target.backend.key, severity=severity)


def _sign_of_zero(trial: Trial, target: Target, reference: Target) -> Fault | None:
    subject = trial.subject
    if trial.kind != "hard" or not subject.is_aten or subject.name.rstrip("_") not in _KEEP_SIGNS:
        return None
    for label, right in trial.on(reference).arrays.items():
        found = trial.on(target).arrays.get(label)
        if found is None or not is_float(right.dtype) or not is_float(found.dtype):
            continue
        for position in np.argwhere((right == 0) & (found == 0) & (np.signbit(right) != np.signbit(found)))[:1]:
            index = tuple(map(int, position))
            text = f"{element(label, index)} is {float(found[index])}, not {float(right[index])}"
            message = f"{subject.kernel_name(target)} gives a zero the wrong sign{trial.cause.text}: {text}"
            hint = "division, atan2 and copysign tell the two zeros apart"
            return Fault("wrong-result", "zero", message, hint, target.backend.key, severity="warning")
    return None


def _is_new_kind(trial: Trial) -> bool:
    """numpy widens bfloat16 at every turn, so that is an error only where the user's own sample is of that type."""
    has_bfloat16 = any(each.dtype == "bfloat16" for each in operands(trial.sample).values())
    return trial.kind not in ORDINARY or (trial.kind == "dtype" and has_bfloat16)


def _failure(trial: Trial, target: Target) -> Fault | None:
    """The kernel raises on a call that its reference takes."""
    subject, error = trial.subject, trial.on(target).error
    if error is None or trial.is_valid_for(target) or not subject.has_own_kernel(target.backend.key):
        return None
    is_layout = trial.contiguous.accepted_by(target) and trial.kind != "mixed"
    kernel, other, cause = subject.kernel_name(target), subject.reference_name(target), trial.cause
    hint = f"make it compute what {other} does, or raise NotImplementedError for such calls"
    # A library's composite kernel may take sizes that do not fit each other, by accident.
    is_doubtful = subject.shadows_its_default and not (trial.given or trial.keeps_relations)
    is_accident = not (is_declined(subject, target, error) or trial.mild)
    if is_accident and (is_layout or (_must_take(trial, target) and not is_doubtful)):
        message = f"{kernel} fails{cause.text}, and {other} does not: {error_text(error)}"
        return Fault("wrong-result", cause.topic, message, _STRIDES_HINT if is_layout else hint, target.backend.key)
    if trial.kind == "base" or trial.runner.quick or not trial.is_known_valid(target):
        return None
    code = "refused-dtype" if cause.topics & {"dtype", "mixed"} else "refused-call"
    message = f"{kernel} refuses a call{cause.text}, which {other} takes: {error_text(error)}"
    hint = "programs that make such a call will fail on this kernel"
    return Fault(code, "", message, hint, target.backend.key, severity="warning")


def is_declined(subject: Subject, target: Target, error: Exception) -> bool:
    """Whether a kernel raised on purpose. In C++, a RuntimeError comes from a check that its author wrote."""
    is_check = subject.is_native(target) and type(error) is RuntimeError and "INTERNAL ASSERT" not in str(error)
    return is_check or is_refusal(error)


def _must_take(trial: Trial, target: Target) -> bool:
    """Whether a kernel may only decline this call on purpose, since programs do make such calls."""
    subject = trial.subject
    if not subject.is_aten:
        return trial.kind in ("size", "hard") and not is_new_dtype(trial) and trial.is_known_valid(target)
    if trial.kind == "dtype":
        return all(each.values.itemsize >= 4 for each in operands(trial.sample).values())
    if trial.kind in ("size", "hard"):
        return not is_new_dtype(trial)
    return trial.kind in ("broadcast", "option", "index") or (trial.kind == "shape" and "pointwise" in subject.tags)


def _against_contiguous(trial: Trial, target: Target) -> Fault | None:
    """A view op may well look at strides."""
    subject = trial.subject
    if is_plain(trial.sample) or subject.is_aten or subject.is_view or not trial.accepted_by(target):
        return None
    # An argument that is written changes those that share its memory.
    if any(operands(trial.sample)[label].storage is not None for label in trial.on(target).changes):
        return None
    if (found := real_difference(trial, target, trial.contiguous, target)) is None:
        return None
    cause = trial.cause
    message = f"{subject.kernel_name(target)} gives other values{cause.text} than when it is not: {found.text}"
    fault = Fault("wrong-result", cause.topic, message, _HINTS.get(cause.topic, _STRIDES_HINT), target.backend.key)
    return fault._replace(severity="warning") if may_sum_by_layout(trial, target) else fault


def real_difference(trial: Trial, target: Target, other: Trial, reference: Target) -> Difference | None:
    """The first difference that is not down to chance."""
    actual, expected, comparison = trial.on(target), other.on(reference), other.comparison(reference)
    if expected.error is not None or difference(trial, actual, expected, target, comparison) is None:
        return None
    found = difference(trial, actual, expected, target, comparison, other.unsteady(reference, reseeding=True))
    if found is None and other is trial and trial.kind == "base":
        trial.runner.remark("the results that differ from run to run were not compared element by element")
    return found


def difference(
    trial: Trial,
    actual: Outcome,
    expected: Outcome,
    target: Target,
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
        if subject.is_aten and (right is None or _is_devices_own(trial, label)):  # None is a gradient nobody asked for
            continue
        if isinstance(found, Seen) and isinstance(right, Seen):
            differences.append(_tensor_difference(trial, label, found, right, target, comparison, label in by_chance))
        elif label not in by_chance:
            differences.append(_plain_difference(label, found, right, comparison))
    if subject.is_aten and not by_chance:
        differences += _state_differences(trial, actual, expected, comparison)
    return min(filter(None, differences), key=lambda each: each.part == "dtype", default=None)


def _is_devices_own(trial: Trial, label: str) -> bool:
    """Whether ATen lets each device give what it likes as this result, as with a workspace for the backward."""
    position = trial.subject.position_of_result(label)
    return position is not None and leeway.is_open(trial.subject.op, trial.subject.defaults | trial.sample, position)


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
    trial: Trial, label: str, found: Seen, right: Seen, target: Target, comparison: Comparison, by_chance: bool
) -> Difference | None:
    subject = trial.subject
    if found.shape != right.shape and (subject.is_aten or not by_chance):
        return Difference(f"{label} has the shape {list(found.shape)}, not {list(right.shape)}")
    if found.device == "cpu" != target.backend.name and _stays_on_one_device(trial):
        return Difference(f"{label} is on the CPU, not on {target.backend.name}")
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


def _stays_on_one_device(trial: Trial) -> bool:
    takes_device = any("Device" in str(argument.type) for argument in trial.subject.schema.arguments)
    on_cpu = [each.device == "cpu" for each in operands(trial.sample).values()]
    return bool(on_cpu) and not takes_device and not any(on_cpu) and not leeway.returns_to_cpu(trial.subject.op)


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
