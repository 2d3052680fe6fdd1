"""Writes outside a tensor, reads outside one, and results that are left uninitialised."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from opshell.tools.check.allocations import NAN_MARKS, OTHER_MARKS
from opshell.tools.check.aspects import Tested, Verdict
from opshell.tools.check.outcomes import Outcome
from opshell.tools.check.samples import largest_size, operands
from opshell.tools.check.subject import Fault, Severity, Target
from opshell.tools.check.tolerance import element, is_inexact
from opshell.tools.check.trial import Trial, differing

_MOST_MARKED = 1 << 16  # elements; of larger calls, only the real ones run a second time
_MADE_UP = "; the call is made up, so if the op is not meant for it, refuse it with a check of the arguments"


def writes(trial: Trial, target: Target) -> Iterator[Verdict]:
    """Writes outside a tensor, and elements of a result that are never written."""
    if not trial.accepted_by(target):
        return
    marked = trial.on(target, marks=NAN_MARKS) if _is_marked(trial, target) else trial.on(target)
    faults = list(_writes_outside(trial, target, {**marked.strays, **trial.on(target).strays}))
    if not faults and _is_suspect(trial, target):
        faults += _uninitialised(trial, target)
    yield from faults
    if not faults:
        yield Tested()


def reads(trial: Trial, target: Target) -> Iterator[Verdict]:
    if trial.accepted_by(target) and _is_suspect(trial, target):
        yield from _reads_outside(trial, target)


def _is_marked(trial: Trial, target: Target) -> bool:
    """Whether the call is worth a second run, in marked memory."""
    if trial.runner.quick or trial.light or not trial.subject.has_own_kernel(target.backend.key):
        return False
    if trial.kind == "hard":  # of unusual values, only zeros and NaN choose other paths through a kernel
        return any(
            not (each.values == each.values).all() or not each.values.any() for each in operands(trial.sample).values()
        )
    return trial.given or largest_size(trial.sample) <= _MOST_MARKED


def _is_suspect(trial: Trial, target: Target) -> bool:
    if not _is_marked(trial, target) or target in trial.runner.unrepeatable:
        return False
    marked = trial.on(target, marks=NAN_MARKS)
    return marked.error is None and bool(differing(trial.on(target), marked) or _holds_marks(marked))


def _writes_outside(trial: Trial, target: Target, strays: dict[str, str]) -> Iterator[Fault]:
    for label, where in list(strays.items())[:1]:
        if not _stock_does_too(trial, lambda reference: trial.on(reference, marks=NAN_MARKS).strays):
            message = f"{trial.subject.kernel_name(target)} writes {where} {label}{trial.cause.text}"
            hint = (
                "bound each write by the tensor's own shape, strides and offset, since the memory around it is in use"
            )
            yield _warning_if_made_up(trial, target, Fault("out-of-bounds", "write", message, hint, target.backend.key))


def _reads_outside(trial: Trial, target: Target) -> list[Fault]:
    labels = trial.reads_outside(target)
    if not labels or _stock_does_too(trial, lambda each: differing(trial.on(each), trial.on(each, marks=NAN_MARKS))):
        return []
    message = (
        f"{trial.subject.kernel_name(target)} reads outside its arguments{trial.cause.text}: "
        f"{min(labels)} depends on the memory around them"
    )
    hint = "read by the tensor's own shape, strides and offset, and mask the last block"
    return [
        _warning_if_made_up(
            trial, target, Fault("out-of-bounds", f"read {trial.cause.topic}", message, hint, target.backend.key)
        )
    ]


def _uninitialised(trial: Trial, target: Target) -> list[Fault]:
    subject, first = trial.subject, trial.on(target, marks=NAN_MARKS)
    second = trial.on(target, marks=OTHER_MARKS._replace(padding=NAN_MARKS.padding))
    labels = differing(first, second)
    labels = labels and labels - differing(first, trial.runner.run(trial.sample, target, marks=NAN_MARKS))
    if labels and subject.is_aten and subject.reference:
        labels -= trial.unsteady(subject.reference, reseeding=False)
    for label in sorted(labels & first.arrays.keys() & second.arrays.keys()):
        mine, other = first.arrays[label], second.arrays[label]
        if mine.shape != other.shape:
            continue
        unset = np.asarray((mine != other) & ((mine == mine) | (other == other)))
        if not unset.any():  # only the sign of a zero, or the payload of a NaN
            continue
        is_allocator = unset.all() and _only_allocates(trial, target, label)
        where = label if unset.all() else element(label, tuple(np.argwhere(unset)[0]))
        share = f" ({unset.sum():,} of {unset.size:,} elements)" * (not unset.all())
        message = f"{subject.kernel_name(target)} leaves {where} uninitialised{trial.cause.text}{share}"
        hint = "write every element on every path, or allocate with zeros; do not add to or scale new memory"
        is_outside = trial.kind in ("edge", "extreme", "broadcast")
        severity: Severity = "warning" if is_allocator or (is_outside and not trial.is_known_valid(target)) else "error"
        return [Fault("uninitialised", "", message, hint, target.backend.key, severity=severity)]
    return []


def _only_allocates(trial: Trial, target: Target, label: str) -> bool:
    """Whether the op never writes this result, as `empty` and workspace ops do on purpose."""
    marked = trial.runner.run(trial.runner.base or trial.sample, target, marks=OTHER_MARKS).arrays.get(label)
    return marked is not None and not marked.tobytes().strip(bytes([OTHER_MARKS.byte]))


def _holds_marks(outcome: Outcome) -> bool:
    """Whether a result holds the marks. The unmarked run may hold them too, from memory that an earlier run marked."""
    return any(
        (np.isnan(values) if is_inexact(values.dtype.name) else values.view(f"i{values.itemsize}") == -1).any()
        for values in outcome.arrays.values()
    )


def _stock_does_too(trial: Trial, does: Callable[[Target], object]) -> bool:
    """Whether PyTorch's own kernel does the same. Then the call is invalid, although that kernel did not refuse it."""
    reference = trial.subject.reference
    return trial.subject.is_aten and reference is not None and bool(does(reference))


def _warning_if_made_up(trial: Trial, target: Target, fault: Fault) -> Fault:
    if trial.is_known_valid(target) or trial.keeps_relations:
        return fault
    return fault._replace(severity="warning", hint=fault.hint + _MADE_UP)
