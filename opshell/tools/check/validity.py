"""The signs that a made-up call of a custom op is not one that the op is meant for.

A fast kernel often checks nothing, so its taking a call proves little. What goes wrong on a call with such a sign is
a warning.
"""

from __future__ import annotations

from opshell.core.tensor_spec import Shape
from opshell.tools.check.isolation import Crash
from opshell.tools.check.samples import Sample, counts_in, operands
from opshell.tools.check.subject import Fault, Target
from opshell.tools.check.transforms.fake import refusal_by_fake
from opshell.tools.check.trial import Trial

_WRONG_FOR_ANY_CALL = ("undeclared-mutation", "undeclared-alias")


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
    if fault.code in ("wrong-result", "crash", "out-of-bounds", "uninitialised") and _may_fit_only_the_composite(trial):
        return "a library's kernel may count on more than the composite kernel that it shadows does"
    if runner.base is None or trial.is_known_valid(target):
        return ""
    base = Trial(runner, runner.base, "base")
    if not trial.keeps_relations:
        guesses = (trial.contiguous, *[base] * (not runner.base_is_given))
        if any(leaves_its_tensors(each, target) for each in guesses):
            return "its sizes or indices lead the kernel outside its tensors"
    return ""


def _may_fit_only_the_composite(trial: Trial) -> bool:
    """Whether a library's CPU kernel and the composite kernel that it shadows may not be meant to agree on the call."""
    runner = trial.runner
    if trial.has_tied_sizes and runner.base is not None:
        return _shapes_and_counts(runner.base) != _shapes_and_counts(trial.sample)
    return trial.subject.shadows_its_default and not runner.base_is_given


def _shapes_and_counts(sample: Sample) -> tuple[dict[str, Shape], dict[str, int]]:
    return {label: each.shape for label, each in operands(sample).items()}, counts_in(sample)
