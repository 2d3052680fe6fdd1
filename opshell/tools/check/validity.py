"""The signs that a made-up call of a custom op is not one that the op is meant for.

A fast kernel often checks nothing, so its taking a call proves little. What goes wrong on a call with such a sign is
a warning.
"""

from __future__ import annotations

from opshell.tools.check.isolation import Crash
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
    if fault.code in ("wrong-result", "crash", "out-of-bounds") and _is_tested_against_its_default(trial):
        return "a library's kernel may count on more than the composite kernel that it shadows does"
    if runner.base is None or trial.is_known_valid(target):
        return ""
    base = Trial(runner, runner.base, "base")
    if not trial.keeps_relations:
        guesses = (trial.contiguous, *[base] * (not runner.base_is_given))
        if any(leaves_its_tensors(each, target) for each in guesses):
            return "its sizes or indices lead the kernel outside its tensors"
    return ""


def _is_tested_against_its_default(trial: Trial) -> bool:
    """Without a real call to start from, nothing says which calls the two kernels are meant to agree on."""
    subject, runner = trial.subject, trial.runner
    is_shadowed = subject.reference is not None and subject.reference.mode == "shadowed"
    return subject.is_in_library and is_shadowed and not runner.base_is_given
