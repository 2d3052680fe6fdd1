"""The signs that a made-up call of a custom op is not one that the op is meant for.

A fast kernel often checks nothing, so its taking a call proves little. What goes wrong on a call with such a sign is
a warning.
"""

from __future__ import annotations

from opshell.tools.check import numbers
from opshell.tools.check.difference import real_difference
from opshell.tools.check.isolation import Crash
from opshell.tools.check.samples import Sample, changed_by_label, counts_in, fingerprint, operands, plain, shapes_in
from opshell.tools.check.subject import Fault, Target
from opshell.tools.check.transforms.fake import refusal_by_fake
from opshell.tools.check.trial import Trial

_WRONG_FOR_ANY_CALL = ("undeclared-mutation", "undeclared-alias")
_OF_INVALID_SIZES = ("wrong-result", "crash", "out-of-bounds", "uninitialised")


def by_validity(fault: Fault, trial: Trial, target: Target) -> Fault:
    if fault.severity != "error" or trial.subject.is_aten or fault.code in _WRONG_FOR_ANY_CALL:
        return fault
    if fault.code == "call-order" and fault.sample:  # it is about some earlier call
        trial = trial.with_sample(fault.sample)
    if trial.given or not (doubt := _doubt(fault, trial, target._replace(mode="normal"))):
        return fault
    advice = "refuse it with a check of the arguments" if fault.code == "crash" else fault.hint
    hint = f"{advice}. The call is made up and may not be valid, because {doubt}"
    return fault._replace(severity="warning", hint=hint)


def leaves_its_tensors(trial: Trial, target: Target) -> bool:
    outcome = trial.on(target)
    return isinstance(outcome.error, Crash) or bool(outcome.strays or trial.reads_outside(target))


def _doubt(fault: Fault, trial: Trial, target: Target) -> str:
    runner = trial.runner
    if refusal_by_fake(trial, target):
        return "the fake kernel refuses it"
    if runner.base_is_guess and fault.code not in ("meta-mismatch", "out-of-bounds"):
        return "the op needs more of its arguments than its schema says"
    if fault.code in _OF_INVALID_SIZES and _may_fit_only_the_composite(trial, target):
        return "a library's kernel may need more of its arguments than the composite kernel that it shadows"
    if runner.base is None or trial.is_known_valid(target):
        return ""
    base = Trial(runner, runner.base, "base")
    if not trial.keeps_relations:
        guesses = (trial.contiguous, *[base] * (not runner.base_is_given))
        if any(leaves_its_tensors(each, target) for each in guesses):
            return "its sizes or indices lead the kernel outside its tensors"
    return ""


def _may_fit_only_the_composite(trial: Trial, target: Target) -> bool:
    """Whether a library's kernel and the composite kernel that it shadows may not be meant to agree at these sizes."""
    runner, reference = trial.runner, trial.subject.reference
    if not trial.subject.shadows_its_default or runner.base is None or reference is None:
        return False
    has_own_sizes = all(sizes(runner.base) == sizes(trial.sample) for sizes in (shapes_in, counts_in))
    if runner.base_is_given and (has_own_sizes or not trial.has_tied_sizes):
        return False
    # If the two agree on an ordinary call of the same sizes, then the sizes are valid and the fault is real.
    ordinary = trial.with_sample(_in_sizes_of(trial.sample, plain(runner.base)))
    if not ordinary.accepted_by(target) or not ordinary.is_known_valid(target) or leaves_its_tensors(ordinary, target):
        return True
    is_same = fingerprint(ordinary.sample) == fingerprint(trial.sample)
    return is_same or real_difference(ordinary, target, ordinary, reference) is not None


def _in_sizes_of(sample: Sample, base: Sample) -> Sample:
    """The sample's shapes and options, with the base's dtypes and kind of values."""
    before = operands(base)
    return changed_by_label(sample, lambda label, each: numbers.resized(before.get(label, each), each.shape))
