"""A backward against another run of it that must give the same: in another layout, in float64, or on the CPU."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from opshell.core.tensor_spec import REGULAR_LAYOUTS, TensorSpec
from opshell.engines.protocol import CPU
from opshell.tools.check.aspects import Skipped, Tested, Verdict
from opshell.tools.check.gradient.backward import (
    Backward,
    Incoming,
    all_ones,
    backward_fault,
    differentiable,
    gradient_difference,
    joint_backward,
    results_agree,
    run_backward,
    wanted,
    where,
)
from opshell.tools.check.gradient.first_order import gradient_of, widest
from opshell.tools.check.gradient.formula import formula_of, has_own_gradient, why_untested
from opshell.tools.check.nearby import inexact_results, is_finite, jittered
from opshell.tools.check.outcomes import error_text, is_refusal
from opshell.tools.check.samples import name_in, operands
from opshell.tools.check.subject import Fault, Target
from opshell.tools.check.tolerance import element, largest, number
from opshell.tools.check.trial import Trial

_HALF_EPSILON = {"bfloat16": 2.0**-8, "float16": 2.0**-11}
_LARGEST_HALF = 6e4
_EXPLAINING = {"wrong-gradient", "backward-mutation"}  # after these findings, a further difference says nothing new


def backward_writes(trial: Trial, target: Target) -> Iterator[Verdict]:
    if has_own_gradient(trial, target) and (backward := joint_backward(trial, target, watching=True)).written:
        hint = "work on a copy: the program, other backward functions and a second backward still read that memory"
        fault = backward_fault(trial, target, backward.labels, f"writes to {backward.written}{{when}}", hint, "")
        yield fault._replace(code="backward-mutation")


def together(trial: Trial, target: Target) -> Iterator[Verdict]:
    """Finite differences judge one argument at a time, and a backward may take another path for several."""
    if not has_own_gradient(trial, target) or trial.runner.errors & _EXPLAINING:
        return
    alone = {label: run_backward(trial, target, [label]) for label in differentiable(trial)}
    expected = {label: each.gradients[label] for label, each in alone.items() if label in each.gradients}
    if len(expected) < 2 or not _is_steady(trial, target, alone[next(iter(expected))]):
        return
    joint, when = run_backward(trial, target, list(expected)), f"when {' and '.join(expected)} all require a gradient"
    if joint.error is not None:
        what = f"fails {when}: {error_text(joint.error)}"
    elif difference := gradient_difference(trial, joint.gradients, expected):
        what = f"gives other values {when} than when each does alone: {difference}"
    else:
        return
    hint = "no gradient may depend on ctx.needs_input_grad, or on memory that another gradient is computed in"
    fault = backward_fault(trial, target, list(expected), what, hint, "together")
    yield fault._replace(severity="warning") if joint.error and is_refusal(joint.error) else fault


def after_another_call(trial: Trial, target: Target) -> Iterator[Verdict]:
    """In a model, the op runs again in the next layer before the first call's backward does."""
    if not has_own_gradient(trial, target) or trial.runner.errors & {*_EXPLAINING, "reused-result", "call-order"}:
        return
    first, other = joint_backward(trial, target), trial.with_sample(jittered(trial.sample, share=0.5))
    if not first.works or not other.accepted_by(target):
        return
    later = run_backward(trial, target, first.labels, between=other)
    difference = later.works and gradient_difference(trial, later.gradients, first.gradients)
    if difference and _is_steady(trial, target, first):
        what = f"gives other values if the op is called again before it: {difference}"
        hint = "keep what the backward needs in ctx, and not in a global or in a buffer that the next call uses"
        yield backward_fault(trial, target, first.labels, what, hint, "another call")


def _is_steady(trial: Trial, target: Target, first: Backward) -> bool:
    again = run_backward(trial, target, first.labels)
    return again.works and not gradient_difference(trial, again.gradients, first.gradients)


def incoming_layouts(trial: Trial, target: Target) -> Iterator[Verdict]:
    """What follows an op decides the layout of its incoming gradient, whatever the layout of its arguments."""
    if not has_own_gradient(trial, target) or not (first := joint_backward(trial, target)).works:
        return
    for words, incoming in _laid_out(first.incoming):
        backward = run_backward(trial, target, first.labels, incoming)
        plain = {label: each.laid_out("contiguous") for label, each in incoming.items()}
        expected = run_backward(trial, target, first.labels, plain)
        hint = "the incoming gradient may have any strides and offset: read it by index, or call .contiguous() on it"
        if backward.error is not None:
            what = f"fails when the incoming gradient is {words}: {error_text(backward.error)}"
        elif difference := gradient_difference(trial, backward.gradients, expected.gradients):
            what = f"gives other values when the incoming gradient is {words} than when it is contiguous: {difference}"
        else:
            continue
        again = run_backward(trial, target, first.labels, plain)
        if expected.works and not gradient_difference(trial, again.gradients, expected.gradients):
            is_declined = backward.error is not None and (is_refusal(backward.error) or "view" in str(backward.error))
            fault = backward_fault(trial, target, first.labels, what, hint, "incoming")
            yield fault._replace(severity="warning") if is_declined else fault
        return


def _laid_out(incoming: Incoming) -> Iterator[tuple[str, Incoming]]:
    def of_sum(spec: TensorSpec) -> TensorSpec:
        return spec._replace(strides=(0,) * len(spec.shape), kept=np.ones_like(spec.values))

    for layout in REGULAR_LAYOUTS[1:]:
        changed = {label: each.laid_out(layout) for label, each in incoming.items()}
        if any(each.layout != "contiguous" for each in changed.values()):
            yield "at an offset in its storage" if layout == "offset" else layout, changed
    yield "expanded from one element, as after .sum(),", {label: of_sum(each) for label, each in incoming.items()}


def in_16_bits(trial: Trial, target: Target) -> Iterator[Verdict]:
    """Finite differences are coarse in 16 bits, so the gradient is held against the op's own in a wider dtype."""
    if not any(each.dtype in _HALF_EPSILON for each in operands(trial.sample).values()):
        return
    if not has_own_gradient(trial, target) or "wrong-gradient" in trial.runner.errors:
        return
    backward = joint_backward(trial, target)
    if backward.error is not None and widest(trial, target, list(backward.labels))[1].works:
        what = f"fails in {_narrowest(trial)}, which the forward takes: {error_text(backward.error)}"
        hint = "compute in the dtype of the saved tensors, or refuse this dtype in the forward"
        fault = backward_fault(trial, target, backward.labels, what, hint, "16 bits")
        yield fault if trial.kind == "base" else fault._replace(severity="warning")
        yield Skipped("its backward fails in 16 bits")
    # See Note [a wrong gradient is wrong nearby too].
    if far := _too_far(trial, target, backward):
        near = trial.with_sample(jittered(trial.sample))
        if near.accepted_by(target) and _too_far(near, target, joint_backward(near, target)):
            yield far


def _narrowest(trial: Trial) -> str:
    return min(each.dtype for each in operands(trial.sample).values() if each.dtype in _HALF_EPSILON)


def _too_far(trial: Trial, target: Target, narrow: Backward) -> Fault | None:
    if not narrow.works or not is_finite(trial, target):
        return None
    wide, exact = widest(trial, target, list(narrow.labels))
    if wide is trial or not exact.works or not results_agree(trial, target, wide, target):
        return None
    if fault := _beyond_rounding(trial, wide, target, narrow, exact):
        return fault
    # Gradients of one sign add up to a large sum, which shows an accumulator that is too narrow.
    narrow = run_backward(trial, target, narrow.labels, all_ones(narrow.incoming))
    exact = run_backward(wide, target, narrow.labels, all_ones(exact.incoming))
    return _beyond_rounding(trial, wide, target, narrow, exact) if narrow.works and exact.works else None


def _beyond_rounding(trial: Trial, wide: Trial, target: Target, narrow: Backward, exact: Backward) -> Fault | None:
    labels = narrow.labels
    epsilon = _HALF_EPSILON[_narrowest(trial)]
    for label in labels:
        found, right = gradient_of(trial, label, narrow), gradient_of(trial, label, exact)
        errors = np.where(np.abs(right) < _LARGEST_HALF, np.nan_to_num(np.abs(found - right), nan=np.inf), 0)
        # A backward has several steps, each of which rounds, and its terms are as large as the incoming gradient.
        allowed = 16 * epsilon * (largest(right) + 1)
        if errors.max() > allowed and errors.max() > allowed + 4 * _sensitivity(wide, target, label, exact, epsilon):
            index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
            given = f"{number(found[index])} for {element(label, index)} in {_narrowest(trial)}"
            what = f"gives {given}{{when}}, but {number(right[index])} in {operands(wide.sample)[label].dtype}"
            hint = f"mend the 16-bit gradient of {name_in(label)}; compute and accumulate it in float32"
            fault = backward_fault(trial, target, labels, what, hint, "16 bits")
            # PyTorch's own index_add and put_ keep long sums in 16 bits too.
            is_mild = trial.kind == "size" or not np.isfinite(found[index])
            return fault._replace(severity="warning") if is_mild else fault
    return None


def _sensitivity(wide: Trial, target: Target, label: str, exact: Backward, epsilon: float) -> float:
    """How far the gradient moves when the arguments and the incoming gradients are off by a rounding error."""
    changes = []
    for seed in range(3):
        moved = wide.with_sample(jittered(wide.sample, seed, (-1) ** seed * 2 * epsilon))
        backward = run_backward(moved, target, exact.labels, jittered(dict(exact.incoming), seed, 2 * epsilon))
        if backward.works:
            changes.append(largest(gradient_of(wide, label, backward) - gradient_of(wide, label, exact)))
    return max(changes, default=np.inf)


def on_device(trial: Trial, target: Target) -> Iterator[Verdict]:
    """PyTorch's own derivative of an op runs other kernels of the device, and must give what it gives on the CPU."""
    subject, cpu = trial.subject, Target(CPU)
    if target.mode != "normal" or formula_of(subject, target) != "stock" or not trial.accepted_by(target):
        return
    if why_untested(trial, target) or not is_finite(trial, cpu) or not inexact_results(trial, cpu):
        return
    expected = joint_backward(trial, cpu)
    if not expected.works:
        yield Skipped("PyTorch has no derivative for it")
        return
    found = run_backward(trial, target, expected.labels)
    if not found.works:
        yield Skipped(f"its backward does not run{where(target)}: {found.failure}")
        return
    difference = gradient_difference(trial, found.gradients, expected.gradients)
    if not difference:
        yield Tested()
    elif results_agree(trial, target, trial, cpu) and _differs_nearby(trial, target, expected):
        hint = "a kernel that the backward calls is wrong; `verify CALL.sum().backward()` names it"
        fault = backward_fault(trial, target, found.labels, f"differs from the CPU's{{when}}: {difference}", hint, "")
        yield fault if wanted(trial) else fault._replace(severity="warning")


def _differs_nearby(trial: Trial, target: Target, expected: Backward) -> bool:
    near = trial.with_sample(jittered(trial.sample))
    if not near.accepted_by(target) or trial.unsteady(Target(CPU), reseeding=True):
        return False
    mine, theirs = (run_backward(near, each, expected.labels) for each in (target, Target(CPU)))
    return mine.works and theirs.works and bool(gradient_difference(near, mine.gradients, theirs.gradients))
