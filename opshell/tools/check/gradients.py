"""Whether gradients exist, and whether they agree with finite differences."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from opshell.tools.check.backward import float_results, precise_backward, run_backward, wrong_element
from opshell.tools.check.results import element
from opshell.tools.check.running import error_text, is_refusal
from opshell.tools.check.samples import (
    Sample,
    changed,
    name_in,
    operands,
    with_values,
)
from opshell.tools.check.spelling import circumstance
from opshell.tools.check.subject import CPU, Fault, Subject, Target
from opshell.tools.check.trial import Trial

_MOST_TENSORS = 8


def gradient_faults(trial: Trial, target: Target) -> Iterator[Fault]:
    subject = trial.subject
    if trial.kind in ("dtype", "ties") or not _promises_gradient(trial, target) or not float_results(trial, target):
        return
    labels = [label for label, each in operands(trial.sample).items() if each.is_float and each.values.size]
    for label in labels[:_MOST_TENSORS]:
        if not _lacks_autograd_kernel(subject, target):
            # Autograd trips over an undeclared write, which has a finding of its own.
            if not trial.on(target).changes and (fault := _fault_of(trial, target, label)):
                yield fault
        elif trial.kind in ("base", "values") and _depends_on(trial, target, label):
            yield _missing(trial, target, label, "")
            return


def _promises_gradient(trial: Trial, target: Target) -> bool:
    subject, key = trial.subject, target.backend.autograd_key
    entry = subject.entries[key]
    declines = subject.made_by(key) == "register_functional_op" or (
        entry.fallthrough and entry.served_from != "fallback"
    )
    if subject.schema.is_mutable or declines or target.mode != "normal":
        return False
    if _lacks_autograd_kernel(subject, target):
        # `register_autograd` takes no view op.
        return subject.has_composite or not (subject.is_aten or subject.is_view)
    if not subject.is_aten or subject.has_own_kernel(key):
        return True
    # ATen's own derivative says nothing about a backend's kernel. Some of its options bend it on purpose.
    is_plain = trial.kind in ("base", "values", "layout", "broadcast") and "nondeterministic_seeded" not in subject.tags
    return is_plain and not subject.own_keys and target.backend == CPU and not subject.trusts_its_caller


def _lacks_autograd_kernel(subject: Subject, target: Target) -> bool:
    entry = subject.entries[target.backend.autograd_key]
    is_users = entry.source is not None and entry.source.is_authored and not entry.fallthrough
    return entry.served_from is None or (entry.served_from == "fallback" and not is_users)


def _depends_on(trial: Trial, target: Target, label: str) -> bool:
    """Whether a floating point result follows this argument's values, rather than only its shape."""
    before = float_results(trial, target)
    values = operands(trial.sample)[label].values
    for other in (0.75 * values, 1.5 - 3 * values):
        moved = with_values(trial.sample, label, np.asarray(other).astype(values.dtype))
        after = float_results(trial.with_sample(moved), target)
        differing = {name for name in before.keys() & after.keys() if before[name].tobytes() != after[name].tobytes()}
        if differing and differing - trial.unsteady(target, reseeding=False):
            return True
    return False


def _fault_of(original: Trial, target: Target, label: str) -> Fault | None:
    subject = original.subject
    is_atens = subject.is_aten and not subject.has_own_kernel(target.backend.autograd_key)
    trial, backward = precise_backward(original, target, label)
    if backward.missing or (backward.gradient is None and backward.error is None):
        wanted = [name for name, each in operands(original.sample).items() if each.requires_grad]
        if is_atens or (wanted and label not in wanted):  # the caller's sample says which arguments are constants
            return None
    if backward.missing:
        return _missing(original, target, label, backward.missing) if _depends_on(original, target, label) else None
    if backward.error is not None:
        return None if is_atens else _failure(original, target, label, backward.error)
    found = wrong_element(trial, target, label, backward)
    if found is None or trial.unsteady(target, reseeding=False) & backward.weights.keys():
        return None
    # `result.sum().backward()` is what users will try, so it is the one to show, if it shows the fault.
    of_sum = run_backward(trial, target, label, of_sum=True)
    if of_sum.error is None and (found_in_sum := wrong_element(trial, target, label, of_sum)):
        backward, found = of_sum, found_in_sum
    index, expected = found
    given = "None" if backward.gradient is None else f"{backward.gradient[index] + 0:.4g}"
    message = (
        f"the backward of {subject.op}{_where(target)} gives {given} for {element(label, index)}"
        f"{circumstance(trial.sample)}, but finite differences give {expected + 0:.4g}"
    )
    incoming = ", ".join(str(weights.tolist()) for weights in backward.weights.values())
    hint = f"mend the gradient of {name_in(label)}"
    if backward is of_sum:
        hint += "; to see it, call .sum().backward() on the result"
    else:
        hint += "; it is right only if the incoming one is all ones"
        hint += f", and that was {incoming}" if len(incoming) < 80 else ""
    return Fault(
        "wrong-gradient", name_in(label), message, hint, target.backend.autograd_key, _showing(original, trial, label)
    )


def _showing(original: Trial, trial: Trial, label: str) -> Sample:
    """The values that were differentiated, in the dtypes that were given."""
    given, used = iter(operands(original.sample).values()), trial.sample
    shown = changed(used, lambda each: each.holding(each.values.astype(next(given).values.dtype)))
    constants = changed(shown, lambda each: each._replace(requires_grad=False))
    return changed(constants, lambda each: each._replace(requires_grad=True), [label])


def _failure(trial: Trial, target: Target, label: str, error: Exception) -> Fault | None:
    """A backward may decline a variation, and a device may lack the ops that it calls."""
    if isinstance(error, NotImplementedError):
        is_declined = trial.kind == "base" and target.backend == CPU
        return _missing(trial, target, label, error_text(error)) if is_declined else None
    if trial.kind != "base" and (is_refusal(error) or trial.kind not in ("layout", "broadcast")):
        return None
    message = (
        f"the backward of {trial.subject.op}{_where(target)} fails{circumstance(trial.sample)}: {error_text(error)}"
    )
    hint = "return one gradient for each argument, in its shape, or None; the incoming gradient may have any strides"
    return Fault("wrong-gradient", "fails", message, hint, target.backend.autograd_key, _showing(trial, trial, label))


def _missing(trial: Trial, target: Target, label: str, reason: str) -> Fault:
    subject, backend = trial.subject, target.backend
    hint = f'give it one: register_autograd("{subject.op}", backward, setup_context=…)'
    if reason:
        message = f"{subject.op}{_where(target)} gives {label} no gradient: {reason}"
    elif subject.has_composite:
        culprit = subject.kernel_name(target).removesuffix(f" of {subject.op}")
        message = f"{subject.op} had a gradient as a composite, until {culprit} took it away"
        hint += f"; or let the composite serve: remove {subject.short_name} {backend.key}"
    else:
        message = (
            f"{subject.op} has no autograd kernel{_where(target)}, so {label} gets no gradient that can be trusted"
        )
    autograd_key = "Autograd" if backend == CPU else backend.autograd_key
    hint += f"; if it is only for inference, say so: impl {subject.short_name} {autograd_key} fallthrough"
    key = backend.autograd_key if reason else backend.key
    return Fault("missing-autograd", "", message, hint, key, _showing(trial, trial, label))


def _where(target: Target) -> str:
    return "" if target.backend == CPU else f" on {target.backend.name}"
