"""A kernel's results against its reference's, and against its own on the same values in another layout."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from opshell.tools.check.aspects import Tested, Verdict
from opshell.tools.check.difference import left_on_cpu, real_difference
from opshell.tools.check.isolation import Crash
from opshell.tools.check.outcomes import error_text, is_refusal
from opshell.tools.check.samples import is_float, is_plain, operands
from opshell.tools.check.severity import is_debatable, is_new_dtype, may_sum_by_layout
from opshell.tools.check.subject import Fault, Severity, Subject, Target
from opshell.tools.check.tolerance import element
from opshell.tools.check.trial import ORDINARY, Trial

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
    """Such a write garbles the results, and is already reported as an undeclared mutation."""
    return any(operands(trial.sample)[label].layout == "expanded" for label in trial.on(target).changes)


def _against_reference(trial: Trial, target: Target, reference: Target) -> Fault | None:
    subject, plain = trial.subject, trial.contiguous
    misplaced = left_on_cpu(trial, target, reference)
    found = misplaced or real_difference(trial, target, trial, reference)
    if found is None:
        return _sign_of_zero(trial, target, reference)
    if trial.on(reference).strays or (not subject.is_aten and not trial.given and trial.reads_outside(reference)):
        return None
    # Some of ATen's inner ops take contiguous input for granted.
    has_plain_form = plain is not trial and plain.accepted_by(reference)
    if has_plain_form and not misplaced and not real_difference(trial, target, plain, reference):
        return None
    kernel, other = subject.kernel_name(target), subject.reference_name(target)
    cause = trial.cause
    when = " in inference mode" * (target.mode == "inference") + cause.text
    if found.part == "dtype" and _is_unusual_input(trial):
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


def _is_unusual_input(trial: Trial) -> bool:
    """Whether the op may not be meant for this input. numpy widens bfloat16, so a made-up bfloat16 call counts."""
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
    """A kernel against itself on contiguous copies. View ops are left out, since their results depend on strides."""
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
