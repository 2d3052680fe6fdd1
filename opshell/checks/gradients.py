"""Whether gradients exist, and whether they agree with finite differences."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from opshell.checks import numbers
from opshell.checks.differences import contradiction
from opshell.checks.results import element, mismatches
from opshell.checks.running import NOTHING, Seen, error_text, is_refusal, settle
from opshell.checks.samples import (
    Operand,
    Sample,
    changed,
    floats_as,
    is_float,
    name_in,
    operands,
    with_floats,
    with_values,
)
from opshell.checks.spelling import circumstance
from opshell.checks.subject import CPU, IMPLICIT, Fault, Subject, Target
from opshell.checks.trial import Trial
from opshell.engines.lab import Array

_MOST_TENSORS = 8
_MOST_ELEMENTS = {"base": 24, "values": 12}
_FEW_ELEMENTS = 6
# How the two engines say that backward met an op without a gradient.
_NO_GRADIENT = ("no autograd kernel", "autograd kernel was not registered", "no autograd formula", "has no backward")


class _Backward(NamedTuple):
    gradient: Array | None = None
    weights: Mapping[str, Array] = NOTHING  # the incoming gradient of each result that takes one
    error: Exception | None = None
    missing: str = ""  # why no gradient was recorded


def gradient_faults(trial: Trial, target: Target) -> Iterator[Fault]:
    subject = trial.subject
    if trial.kind in ("dtype", "ties") or not _promises_gradient(trial, target) or not _float_results(trial, target):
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


def lost_its_gradient(subject: Subject) -> bool:
    return IMPLICIT in subject.keys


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
        return lost_its_gradient(subject) or not (subject.is_aten or subject.is_view)
    if not subject.is_aten or subject.has_own_kernel(key):
        return True
    # ATen's own derivative says nothing about a backend's kernel. Some of its options bend it on purpose.
    is_plain = trial.kind in ("base", "values", "layout", "broadcast") and "nondeterministic_seeded" not in subject.tags
    return is_plain and not subject.own_keys and target.backend == CPU and not subject.trusts_its_caller


def _lacks_autograd_kernel(subject: Subject, target: Target) -> bool:
    entry = subject.entries[target.backend.autograd_key]
    is_users = entry.source is not None and entry.source.is_authored and not entry.fallthrough
    return entry.served_from is None or (entry.served_from == "fallback" and not is_users)


def _float_results(trial: Trial, target: Target) -> dict[str, Array]:
    results = trial.on(target).results.items()
    floats = {label: seen for label, seen in results if isinstance(seen, Seen) and is_float(seen.dtype)}
    return {label: seen.values for label, seen in floats.items() if seen.values is not None and seen.values.size}


def _depends_on(trial: Trial, target: Target, label: str) -> bool:
    """Whether a floating point result follows this argument's values, rather than only its shape."""
    before = _float_results(trial, target)
    values = operands(trial.sample)[label].values
    for other in (0.75 * values, 1.5 - 3 * values):
        moved = with_values(trial.sample, label, np.asarray(other).astype(values.dtype))
        after = _float_results(trial.with_sample(moved), target)
        differing = {name for name in before.keys() & after.keys() if before[name].tobytes() != after[name].tobytes()}
        if differing and differing - trial.unsteady(target, reseeding=False):
            return True
    return False


def _fault_of(original: Trial, target: Target, label: str) -> Fault | None:
    subject = original.subject
    is_atens = subject.is_aten and not subject.has_own_kernel(target.backend.autograd_key)
    trial, backward = _precise_backward(original, target, label)
    if backward.missing or (backward.gradient is None and backward.error is None):
        wanted = [name for name, each in operands(original.sample).items() if each.requires_grad]
        if is_atens or (wanted and label not in wanted):  # the caller's sample says which arguments are constants
            return None
    if backward.missing:
        return _missing(original, target, label, backward.missing) if _depends_on(original, target, label) else None
    if backward.error is not None:
        return None if is_atens else _failure(original, target, label, backward.error)
    found = _contradiction(trial, target, label, backward)
    if found is None or trial.unsteady(target, reseeding=False) & backward.weights.keys():
        return None
    index, expected = found
    given = "None" if backward.gradient is None else f"{backward.gradient[index] + 0:.4g}"
    message = (
        f"the backward of {subject.op}{_where(target)} gives {given} for {element(label, index)}"
        f"{circumstance(trial.sample)}, but finite differences give {expected + 0:.4g}"
    )
    incoming = ", ".join(str(weights.tolist()) for weights in backward.weights.values())
    hint = f"mend the gradient of {name_in(label)}" + (
        f"; the incoming one was {incoming}" if len(incoming) < 80 else ""
    )
    return Fault(
        "wrong-gradient", name_in(label), message, hint, target.backend.autograd_key, _showing(original, trial, label)
    )


def _showing(original: Trial, trial: Trial, label: str) -> Sample:
    """The values that were differentiated, in the dtypes that were given."""
    given, used = iter(operands(original.sample).values()), trial.sample
    shown = changed(used, lambda each: each.holding(each.values.astype(next(given).values.dtype)))
    constants = changed(shown, lambda each: each._replace(requires_grad=False))
    return changed(constants, lambda each: each._replace(requires_grad=True), [label])


def _precise_backward(original: Trial, target: Target, label: str) -> tuple[Trial, _Backward]:
    """Backward in the widest dtype that the op takes, on values inside its domain."""
    inside = original
    for domain in numbers.DOMAINS:
        if _is_finite(inside, target):
            break
        inside = original.with_sample(with_floats(original.sample, domain))
    if not _is_finite(inside, target):
        inside = original
    for dtype in ("float64", "float32"):
        trial = inside.with_sample(floats_as(inside.sample, dtype))
        if trial.accepted_by(target) and (backward := _backward(trial, target, label)).error is None:
            return trial, backward
    return inside, _backward(inside, target, label)


def _is_finite(trial: Trial, target: Target) -> bool:
    return trial.accepted_by(target) and all(np.isfinite(each).all() for each in _float_results(trial, target).values())


def _backward(trial: Trial, target: Target, label: str) -> _Backward:
    runner, weights = trial.runner, {}
    arguments = runner.realize(trial.sample, target)
    leaf = runner.tensors_in(arguments)[label].requires_grad_()
    layout = operands(trial.sample)[label].layout
    with warnings.catch_warnings(record=True) as warned, runner.names["enable_grad"]():
        warnings.simplefilter("always")
        try:
            results = runner.tensors_in(runner.call(arguments, target))
            for seed, (name, result) in enumerate(results.items()):
                if result.requires_grad and result.is_floating_point() and result.numel():
                    incoming = numbers.made_up(result.shape, runner.lab.numpy_dtype(result.dtype), seed + 11)
                    incoming = incoming.laid_out("contiguous" if layout == "irregular" else layout)
                    weights[name] = incoming.values.astype(np.float64)
                    result.backward(runner.tensor(incoming, result.device.type), retain_graph=True)
        except Exception as error:
            fails_forward = not weights and trial.kind == "base" and not is_refusal(error)
            is_missing = fails_forward or any(words in str(error) for words in _NO_GRADIENT)
            return _Backward(missing=error_text(error)) if is_missing else _Backward(error=error)
    if any(words in str(warning.message) for warning in warned for words in _NO_GRADIENT):
        return _Backward(missing="it calls an op that has no autograd kernel")
    if not weights and not _marks_constants(trial.subject, target):
        return _Backward(missing=f"its results are cut off from {label}")
    if leaf.grad is None:
        return _Backward(None, weights)
    settle(leaf.grad)
    return _Backward(runner.lab.values(leaf.grad).astype(np.float64), weights)


def _marks_constants(subject: Subject, target: Target) -> bool:
    """With `register_autograd`, a result has no gradient only if it was marked as not differentiable."""
    key = target.backend.autograd_key
    source = subject.entries[key].source
    is_pytorchs = source is not None and source.label == "autograd_impl"  # what its register_autograd attaches
    return is_pytorchs or subject.made_by(key) in ("register_autograd", "custom_op")


def _contradiction(
    trial: Trial, target: Target, label: str, backward: _Backward
) -> tuple[tuple[int, ...], float] | None:
    """An element whose gradient is wrong, and the right one."""
    plain = trial.contiguous if trial.contiguous.accepted_by(target) else trial  # an expanded element cannot move alone
    operand, results = operands(plain.sample)[label], _float_results(trial, target)
    is_precise = all(each.itemsize >= 4 for each in (operand.values, *results.values()))
    if not (is_precise and backward.weights and _is_finite(trial, target) and _agree(trial, plain, target)):
        return None
    gradient = np.zeros(operand.shape) if backward.gradient is None else backward.gradient
    floor = 1e-5 * float(np.max(np.abs(gradient), where=np.isfinite(gradient), initial=0)) + 1e-9
    for index in _some_indices(operand, _MOST_ELEMENTS.get(trial.kind, _FEW_ELEMENTS)):
        size = abs(float(operand.values[index]))
        if not math.isfinite(size):
            continue
        unit = 2.0 ** round(math.log2(max(size, 1)))
        terms = _Terms(plain, target, label, index, backward.weights)
        if (expected := contradiction(terms.at, float(gradient[index]), unit, floor)) is not None:
            return index, expected
    return None


def _agree(trial: Trial, plain: Trial, target: Target) -> bool:
    mine, theirs = _float_results(trial, target), _float_results(plain, target)
    shapes = [{name: values.shape for name, values in each.items()} for each in (mine, theirs)]
    return shapes[0] == shapes[1] and not any(mismatches(trial, mine[name], theirs[name]).any() for name in mine)


def _some_indices(operand: Operand, most: int) -> list[tuple[int, ...]]:
    """Every element of a small tensor. Of a larger one, the ends, the extremes and a few more."""
    flat = operand.values.reshape(-1)
    others = np.random.default_rng(0).choice(flat.size, min(most, flat.size), replace=False)
    chosen = list(dict.fromkeys([0, flat.size - 1, int(flat.argmin()), int(flat.argmax()), *others.tolist()]))[:most]
    return [tuple(map(int, np.unravel_index(position, operand.shape))) for position in sorted(chosen)]


class _Terms(NamedTuple):
    """The results times their incoming gradients, as one element of an argument moves."""

    trial: Trial
    target: Target
    label: str
    position: tuple[int, ...]
    weights: Mapping[str, Array]

    def at(self, shift: float) -> Array:
        try:
            results: dict[str, Any] = self._moved(shift) if shift else _float_results(self.trial, self.target)
            if all(results[name].shape == weights.shape for name, weights in self.weights.items()):
                return np.concatenate([np.ravel(results[name] * weights) for name, weights in self.weights.items()])
        except Exception:  # the step has left the op's domain
            pass
        return np.array(np.nan)

    def _moved(self, shift: float) -> dict[str, Array]:
        runner, sample = self.trial.runner, self.trial.sample
        values = operands(sample)[self.label].values.copy()
        values[self.position] += shift
        results = runner.call(runner.realize(with_values(sample, self.label, values), self.target), self.target)
        return {name: runner.lab.values(results[name]) for name in self.weights}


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
    elif lost_its_gradient(subject):
        message = f"{subject.op} had a gradient as a composite, until {subject.kernel_name(target)} took it away"
        message = message.replace(f" of {subject.op} took", " took")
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
