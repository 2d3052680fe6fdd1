"""Whose derivative an op has, and what to say when it has none."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opshell.engines.protocol import CPU
from opshell.tools.check.gradient.backward import differentiable, has_library_autograd, requiring_grad, wanted, where
from opshell.tools.check.nearby import elements, inexact_results
from opshell.tools.check.samples import operands, with_values
from opshell.tools.check.subject import Fault, Severity, Subject, Target, is_from_library
from opshell.tools.check.trial import Trial

# `own` is the op's autograd kernel, or the ops that its composite kernel calls. `stock` came with the engine.
Formula = Literal["own", "stock", "none"]

_MOST_ELEMENTS = 1 << 19


def formula_of(subject: Subject, target: Target) -> Formula:
    entry = subject.entries[target.backend.autograd_key]
    is_users = entry.source is not None and entry.source.is_authored and not entry.fallthrough
    if entry.served_from is None or (entry.served_from == "fallback" and not is_users):
        return "none"
    return "stock" if subject.is_aten and not subject.has_own_kernel(target.backend.autograd_key) else "own"


def why_untested(trial: Trial, target: Target) -> str:
    """Why this call has no gradient to check."""
    subject, key = trial.subject, target.backend.autograd_key
    entry, formula = subject.entries[key], formula_of(subject, target)
    if subject.schema.is_mutable:
        # The autograd kernel of a `custom_op` lets writes pass, and `out=` is never differentiable.
        if formula != "own" or entry.fallthrough or has_library_autograd(subject, target):
            return "it writes to its arguments, and has no autograd kernel of its own"
        if any(each.is_out for each in subject.schema.arguments):
            return "it writes to an out= argument"
    if not differentiable(trial):
        return "no argument is a floating point tensor"
    if not inexact_results(trial, target):
        return "no result is a floating point tensor"
    if subject.made_by(key) == "register_functional_op" or (entry.fallthrough and entry.served_from != "fallback"):
        return "it is declared to have no gradient"
    # `register_autograd` takes no view op.
    if formula == "none" and (subject.is_aten or subject.is_view) and not subject.has_composite:
        return "it has no autograd kernel"
    if formula == "stock" and target.backend == CPU:
        return "its derivative is PyTorch's own"
    # Autograd trips over an undeclared write, which has a finding of its own.
    if formula != "none" and subject.only_read(trial.on(target).changes):
        return "it writes to an argument that the schema does not mark"
    return "the sample is too large" if elements(trial.sample) > _MOST_ELEMENTS else ""


def has_own_gradient(trial: Trial, target: Target) -> bool:
    """Whether this call runs a backward that is the op author's."""
    is_run = target.mode == "normal" and trial.accepted_by(target)
    return is_run and formula_of(trial.subject, target) == "own" and not why_untested(trial, target)


def depends_on(trial: Trial, target: Target, label: str) -> bool:
    """Whether a floating point result follows this argument's values, rather than only its shape."""
    before = inexact_results(trial, target)
    values = operands(trial.sample)[label].values
    for other in (0.75 * values, 1.5 - 3 * values):
        moved = with_values(trial.sample, label, np.asarray(other).astype(values.dtype))
        after = inexact_results(trial.with_sample(moved), target)
        differing = {name for name in before.keys() & after.keys() if before[name].tobytes() != after[name].tobytes()}
        if differing and differing - trial.unsteady(target, reseeding=False):
            return True
    return False


def severity_of_absence(trial: Trial, target: Target, label: str) -> Severity:
    """A library's ops are often for inference only, so there a gradient must exist only if the sample asks for it."""
    source = trial.subject.entries[target.backend.key].source
    is_promised = trial.subject.has_composite or label in wanted(trial)
    return "warning" if is_from_library(source) and not is_promised else "error"


def missing_gradient(trial: Trial, target: Target, label: str, reason: str = "") -> Fault:
    subject, backend = trial.subject, target.backend
    hint = f'give it one: register_autograd("{subject.op}", backward, setup_context=…)'
    if reason:
        message = f"{subject.op}{where(target)} gives {label} no gradient: {reason}"
    elif subject.has_composite:
        culprit = subject.kernel_name(target).removesuffix(f" of {subject.op}")
        message = f"{subject.op} had a gradient as a composite, until {culprit} took it away"
        hint += f"; or let the composite serve: remove {subject.short_name} {backend.key}"
    else:
        message = f"{subject.op} has no autograd kernel{where(target)}, so {label} gets no gradient that can be trusted"
    if reason:  # a fallthrough in place of an autograd kernel would turn its error into a silent wrong gradient
        hint += "; if it is only for inference, ignore the code missing-autograd (--ignore, or ignore= in Python)"
    else:
        autograd_key = "Autograd" if backend == CPU else backend.autograd_key
        hint += f"; if it is only for inference, say so: impl {subject.short_name} {autograd_key} fallthrough"
    key, sample = backend.autograd_key if reason else backend.key, requiring_grad(trial.sample, [label])
    return Fault("missing-autograd", "", message, hint, key, sample, severity_of_absence(trial, target, label))
