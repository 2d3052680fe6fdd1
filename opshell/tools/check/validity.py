"""The signs that a made-up call of a custom op is not one that the op is meant for.

A fast kernel often checks nothing, so its taking a call proves little. What goes wrong on a call with such a sign is
a warning.
"""

from __future__ import annotations

import numpy as np

from opshell.tools.check.isolation import Crash
from opshell.tools.check.samples import Sample, operands, with_floats
from opshell.tools.check.subject import Fault, Target
from opshell.tools.check.transforms.fake import refusal_by_fake
from opshell.tools.check.trial import Trial

_WRONG_FOR_ANY_CALL = ("undeclared-mutation", "undeclared-alias")


def by_validity(fault: Fault, trial: Trial, target: Target) -> Fault:
    if fault.severity != "error" or trial.subject.is_aten or fault.code in _WRONG_FOR_ANY_CALL:
        return fault
    if fault.code == "call-order" and fault.sample:  # it is about some earlier call
        trial = trial.with_sample(fault.sample)
    if trial.given or not (doubt := _doubt(trial, target._replace(mode="normal"))):
        return fault
    hint = f"{fault.hint}. The call is made up and may not be valid, because {doubt}"
    return fault._replace(severity="warning", hint=hint)


def leaves_its_tensors(trial: Trial, target: Target) -> bool:
    outcome = trial.on(target)
    return isinstance(outcome.error, Crash) or bool(outcome.strays or trial.reads_outside(target))


def _doubt(trial: Trial, target: Target) -> str:
    runner = trial.runner
    if refusal_by_fake(trial, target):
        return "the fake kernel refuses it"
    if runner.base is None or trial.is_known_valid(target):
        return ""
    base = Trial(runner, runner.base, "base")
    if not trial.keeps_relations:
        guesses = (trial.contiguous, *[base] * (not runner.base_is_given))
        if any(leaves_its_tensors(each, target) for each in guesses):
            return "its sizes or indices lead the kernel outside its tensors"
    is_as_given = runner.base_is_given and _has_same_floats(trial.sample, base.sample)
    if not is_as_given and _has_float_indices(base, target):
        return "the op seems to use floating point values as indices"
    return ""


def _has_same_floats(sample: Sample, base: Sample) -> bool:
    before = operands(base)
    floats = [(label, each) for label, each in operands(sample).items() if each.is_float]
    return all(label in before and np.array_equal(each.values, before[label].values) for label, each in floats)


def _has_float_indices(base: Trial, target: Target) -> bool:
    """Whether ordinary values alone lead the kernel outside its tensors, as the batch number in a row of boxes does."""
    key, notes = ("float indices", id(base.sample), target), base.runner.notes
    if key not in notes:
        others = (base.with_sample(with_floats(base.sample, each)) for each in (np.negative, lambda v: -1 - np.abs(v)))
        notes[key] = not leaves_its_tensors(base, target) and any(leaves_its_tensors(each, target) for each in others)
    return bool(notes[key])
