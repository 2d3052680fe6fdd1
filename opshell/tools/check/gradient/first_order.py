"""Each argument's gradient, against finite differences of the forward.

Note [a wrong gradient is wrong nearby too]
At a kink, a tie or a singular matrix there is no one right gradient, and PyTorch's own derivatives make choices there.
Such points are isolated, whereas a wrong formula is wrong all around. So a contradiction counts only if it is found
again after every value has been moved a little.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from opshell.core.tensor_spec import TensorSpec
from opshell.engines.protocol import CPU
from opshell.engines.tensor_access import Array
from opshell.tools.check.aspects import Skipped, Tested, Verdict
from opshell.tools.check.gradient.backward import (
    MOST_GRADIENTS,
    Backward,
    all_ones,
    backward_fault,
    differentiable,
    results_agree,
    run_backward,
    wanted,
    weighted,
)
from opshell.tools.check.gradient.differences import Contradiction, Differences, is_square
from opshell.tools.check.gradient.formula import (
    depends_on,
    formula_of,
    has_own_gradient,
    missing_gradient,
    severity_of_absence,
    why_untested,
)
from opshell.tools.check.nearby import in_domain, inexact_results, is_finite, jittered
from opshell.tools.check.outcomes import error_text, is_refusal
from opshell.tools.check.samples import changed, name_in, operands, with_values
from opshell.tools.check.subject import Fault, Target
from opshell.tools.check.tolerance import element, number, widened
from opshell.tools.check.trial import Trial

_MOST_ELEMENTS = {"base": 24, "values": 12}
_FEW_ELEMENTS = 6


def first_order(trial: Trial, target: Target) -> Iterator[Verdict]:
    if target.mode != "normal" or not trial.accepted_by(target) or not _is_worth_trying(trial):
        return
    if why := why_untested(trial, target):
        yield Skipped(why)
    elif formula_of(trial.subject, target) == "own":
        labels = differentiable(trial)
        if len(labels) == MOST_GRADIENTS and trial.kind == "base":
            trial.runner.remark(f"the gradients of at most {MOST_GRADIENTS} tensors of a call were checked")
        for label in labels:
            yield from _of_argument(keeping_symmetry(trial), target, label)
    elif formula_of(trial.subject, target) == "none" and trial.kind in ("base", "values"):
        if label := next((each for each in differentiable(trial) if depends_on(trial, target, each)), ""):
            yield missing_gradient(trial, target, label)
        yield Skipped("it has no autograd kernel")


def _is_worth_trying(trial: Trial) -> bool:
    """Of mixed dtypes only complex ones are tried, and of large sizes, which are slow, every other power of two."""
    tensors = operands(trial.sample).values()
    if trial.kind == "mixed":
        return any("complex" in each.dtype for each in tensors) and not trial.runner.is_real_only
    longest = max((size for each in tensors for size in each.shape), default=0)
    return trial.kind != "size" or longest < 256 or longest.bit_length() % 2 == 0


def keeping_symmetry(trial: Trial) -> Trial:
    """A backward may count on a matrix being symmetric if it is so in the sample. The variations then keep it so."""
    tensors, symmetric = operands(trial.sample), trial.runner.symmetric
    if trial.kind == "base":
        symmetric.update(label for label, each in tensors.items() if _is_symmetric(each.values))

    def mirrored(spec: TensorSpec) -> TensorSpec:
        lower = np.tril(spec.values, -1)
        return spec.holding(np.tril(spec.values) + np.conj(lower.swapaxes(-1, -2)))

    broken = [label for label in symmetric & tensors.keys() if is_square(tensors[label].shape)]
    return trial.with_sample(changed(trial.sample, mirrored, broken)) if broken else trial


def _is_symmetric(values: Array) -> bool:
    """`ones` and `eye` are symmetric without meaning to be."""
    if not is_square(values.shape) or not np.array_equal(values, np.conj(values.swapaxes(-1, -2))):
        return False
    return np.unique(values.real.astype(np.float64)).size > 2


def widest(trial: Trial, target: Target, labels: list[str]) -> tuple[Trial, Backward]:
    """The backward in the widest dtype that the op takes."""
    for dtype in ("float64", "float32"):
        wide = trial.with_sample(widened(trial.sample, dtype))
        if wide.accepted_by(target) and (backward := run_backward(wide, target, labels)).error is None:
            return wide, backward
    return trial, run_backward(trial, target, labels)


def _of_argument(original: Trial, target: Target, label: str) -> Iterator[Verdict]:
    if label in original.runner.quantized and original.kind not in ("base", "option"):
        yield _stepwise(label)
        return
    inside = in_domain(original, target)
    if not inside.accepted_by(target):
        return
    trial, backward = widest(inside, target, [label])
    is_absent = bool(backward.missing) or (backward.error is None and label not in backward.gradients)
    if is_absent and wanted(original) and label not in wanted(original):
        return  # the caller's sample says which arguments are constants
    if original.subject.schema.is_mutable and backward.failure:  # few such ops are for training
        yield Skipped(f"it writes to its arguments, and gives {label} no gradient: {backward.failure}")
    elif backward.missing:
        if original.kind not in ("mixed", "size") and depends_on(original, target, label):
            yield missing_gradient(original, target, label, backward.missing)
        yield Skipped("it records no gradient")
    elif backward.error is not None:
        yield from _failure(original, target, label, backward.error)
    elif not backward.incoming:
        yield Skipped("its results are marked as not differentiable")
    elif (differences := differences_of(trial, target, label, backward)) is None:
        yield Skipped("its results are not finite")
    elif found := _contradiction(trial, label, backward, differences):
        yield from _confirmed(inside, trial, target, label, backward, found)
    else:
        yield Tested() if differences.has_agreed else Skipped("finite differences were too uncertain to judge it")


def _stepwise(label: str) -> Skipped:
    return Skipped(f"its results are step functions of {label}, so finite differences cannot judge its gradient")


def _is_padding_row(trial: Trial, label: str, found: Contradiction) -> bool:
    """An embedding gives the row at `padding_idx` no gradient on purpose, as PyTorch's does."""
    row, shape = (trial.subject.defaults | trial.sample).get("padding_idx"), operands(trial.sample)[label].shape
    return bool(shape) and found.claimed == 0 and row in (found.position[0], found.position[0] - shape[0])


def differences_of(trial: Trial, target: Target, label: str, backward: Backward) -> Differences | None:
    plain = trial.contiguous if trial.contiguous.accepted_by(target) else trial  # an expanded element cannot move alone
    if not is_finite(trial, target) or not results_agree(trial, target, plain, target):
        return None
    runner, values = trial.runner, operands(plain.sample)[label].values

    def terms_at(moved: Array) -> Array:
        try:
            arguments = runner.realize(with_values(plain.sample, label, moved.astype(values.dtype)), target)
            results = runner.call(arguments, target)
            return weighted({name: runner.access.array(results[name]) for name in backward.incoming}, backward.incoming)
        except Exception:  # the step has left the op's domain
            return np.array(np.nan)

    is_narrow = any(each.itemsize < 4 for each in (values, *inexact_results(trial, target).values()))
    is_symmetric = label in runner.symmetric and is_square(values.shape)
    return Differences(terms_at, values, is_narrow=is_narrow, is_symmetric=is_symmetric)


def _contradiction(
    trial: Trial, label: str, backward: Backward, differences: Differences | None
) -> Contradiction | None:
    if differences is None or not backward.works:
        return None
    gradient = gradient_of(trial, label, backward)
    return differences.contradiction(gradient, _MOST_ELEMENTS.get(trial.kind, _FEW_ELEMENTS))


def gradient_of(trial: Trial, label: str, backward: Backward) -> Array:
    gradient = backward.gradients.get(label, np.zeros(operands(trial.sample)[label].shape))
    return gradient.astype(np.complex128 if "complex" in operands(trial.sample)[label].dtype else np.float64)


def _confirmed(
    shown: Trial, trial: Trial, target: Target, label: str, backward: Backward, found: Contradiction
) -> Iterator[Verdict]:
    """See Note [a wrong gradient is wrong nearby too]."""
    if trial.unsteady(target, reseeding=False) & backward.incoming.keys():
        yield Skipped("its results differ from run to run")
        return
    if _is_padding_row(trial, label, found):
        yield Skipped("the row at padding_idx gets no gradient on purpose")
        return
    near = keeping_symmetry(trial.with_sample(jittered(trial.sample)))
    if not near.accepted_by(target):
        near = trial
    again = run_backward(near, target, [label])
    differences = differences_of(near, target, label, again) if again.works else None
    if differences is None or not _contradiction(near, label, again, differences):
        return
    if label in backward.gradients and differences.is_stepwise():
        if trial.kind in ("base", "values") and differences.is_quantized:
            trial.runner.quantized.add(label)
        yield _stepwise(label)
        return
    # `result.sum().backward()` is what users will try, so it is the one to show, if it shows the fault.
    of_sum = run_backward(trial, target, [label], all_ones(backward.incoming))
    found_in_sum = _contradiction(trial, label, of_sum, differences_of(trial, target, label, of_sum))
    hint = f"mend the gradient of {name_in(label)}"
    if "complex" in operands(trial.sample)[label].dtype:
        hint += "; for complex numbers it is the incoming gradient times the conjugate of the derivative"
    elif found_in_sum:
        found, hint = found_in_sum, f"{hint}; to see it, call .sum().backward() on the result"
    else:
        incoming = ", ".join(str(each.values.tolist()) for each in backward.incoming.values() if each.size < 20)
        hint += "; it is right only if the incoming one is all ones"
        hint += f", and that was {incoming}" if 0 < len(incoming) < 80 else ""
    fault = contradicted(shown, target, label, found, hint, is_none=label not in backward.gradients)
    if trial.kind != "mixed":
        yield fault
    elif "wrong-gradient" not in trial.runner.found:
        yield from _for_complex_only(trial, fault)


def _for_complex_only(trial: Trial, fault: Fault) -> Iterator[Verdict]:
    """Most kernels that are made of other ops take complex numbers by accident. Only a reference says otherwise."""
    reference = trial.subject.reference
    if trial.subject.against and reference and trial.accepted_by(reference):
        yield fault._replace(about="complex", hint=f"{fault.hint}; or refuse complex arguments", severity="warning")
    else:
        trial.runner.is_real_only = True
        trial.runner.remark("its gradient is wrong for complex numbers, which is a finding only on a complex sample")


def contradicted(
    trial: Trial, target: Target, label: str, found: Contradiction, hint: str, *, is_none: bool = False
) -> Fault:
    given = "None" if is_none else number(found.claimed)
    what = f"gives {given} for {element(label, found.position)}{trial.cause.text}, but finite differences give "
    fault = backward_fault(trial, target, [label], what + f"{found.expected + 0:.4g}", hint, name_in(label))
    return fault._replace(severity=severity_of_absence(trial, target, label)) if is_none else fault


def _failure(trial: Trial, target: Target, label: str, error: Exception) -> Iterator[Verdict]:
    """A backward may decline a variation, and a device may lack the ops that it calls."""
    is_absent = isinstance(error, NotImplementedError) or (is_refusal(error) and trial.subject.is_in_library)
    if is_absent and trial.kind == "base" and target.backend == CPU:
        yield missing_gradient(trial, target, label, error_text(error))
    is_excused = is_refusal(error) or trial.kind not in ("layout", "broadcast", "option", "size")
    if is_absent or (trial.kind != "base" and is_excused):
        yield Skipped(f"its backward fails: {error_text(error)}")
        return
    hint = "return one gradient for each argument, in its shape, or None"
    fault = backward_fault(trial, target, [label], f"fails{{when}}: {error_text(error)}", hint, "fails")
    yield fault._replace(severity="warning") if trial.kind in ("option", "size") else fault


def non_finite(trial: Trial, target: Target) -> Iterator[Verdict]:
    """A gradient of NaN or infinity where the op is smooth: after an overflow, or a division by a zero that cancels."""
    if not has_own_gradient(trial, target) or not is_finite(trial, target) or "wrong-gradient" in trial.runner.found:
        return
    if not all(np.isfinite(operands(trial.sample)[label].values).all() for label in differentiable(trial)):
        return
    for label in differentiable(trial):
        backward = run_backward(trial, target, [label])
        gradient = gradient_of(trial, label, backward)
        wide = trial.with_sample(widened(trial.sample, "float64"))
        if np.isfinite(gradient).all():
            continue
        differences = differences_of(wide if wide.accepted_by(target) else trial, target, label, backward)
        places = [tuple(map(int, index)) for index in np.argwhere(~np.isfinite(gradient))[:_FEW_ELEMENTS]]
        found = next(filter(None, (differences.at(index, gradient) for index in places)), None) if differences else None
        if found and abs(found.expected) < 1e4:  # and so it fits every dtype
            hint = "write the formula so that no part of it overflows or divides by zero"
            yield contradicted(trial, target, label, found, hint)._replace(about="not finite", severity="warning")
