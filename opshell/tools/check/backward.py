"""Running an op's backward, and holding the gradient against finite differences."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from opshell.engines.tensor_access import Array
from opshell.tools.check import numbers
from opshell.tools.check.differences import contradiction
from opshell.tools.check.results import mismatches
from opshell.tools.check.running import NOTHING, Seen, error_text, is_refusal, settle
from opshell.tools.check.samples import (
    Operand,
    floats_as,
    is_float,
    operands,
    with_floats,
    with_values,
)
from opshell.tools.check.subject import Subject, Target
from opshell.tools.check.trial import Trial

_MOST_ELEMENTS = {"base": 24, "values": 12}
_FEW_ELEMENTS = 6
# How the two engines say that backward met an op without a gradient.
_NO_GRADIENT = ("no autograd kernel", "autograd kernel was not registered", "no autograd formula", "has no backward")


class Backward(NamedTuple):
    gradient: Array | None = None
    weights: Mapping[str, Array] = NOTHING  # the incoming gradient of each result that takes one
    error: Exception | None = None
    missing: str = ""  # why no gradient was recorded


def float_results(trial: Trial, target: Target) -> dict[str, Array]:
    results = trial.on(target).results.items()
    floats = {label: seen for label, seen in results if isinstance(seen, Seen) and is_float(seen.dtype)}
    return {label: seen.values for label, seen in floats.items() if seen.values is not None and seen.values.size}


def precise_backward(original: Trial, target: Target, label: str) -> tuple[Trial, Backward]:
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
        if trial.accepted_by(target) and (backward := run_backward(trial, target, label)).error is None:
            return trial, backward
    return inside, run_backward(inside, target, label)


def _is_finite(trial: Trial, target: Target) -> bool:
    return trial.accepted_by(target) and all(np.isfinite(each).all() for each in float_results(trial, target).values())


def run_backward(trial: Trial, target: Target, label: str, *, of_sum: bool = False) -> Backward:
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
                    incoming = numbers.made_up(result.shape, runner.access.numpy_dtype(result.dtype), seed + 11)
                    if of_sum:
                        incoming = incoming.holding(np.ones_like(incoming.values))
                    incoming = incoming.laid_out("contiguous" if layout == "irregular" else layout)
                    weights[name] = incoming.values.astype(np.float64)
                    result.backward(runner.tensor(incoming, result.device.type), retain_graph=True)
        except Exception as error:
            fails_forward = not weights and trial.kind == "base" and not is_refusal(error)
            is_missing = fails_forward or any(words in str(error) for words in _NO_GRADIENT)
            return Backward(missing=error_text(error)) if is_missing else Backward(error=error)
    if any(words in str(warning.message) for warning in warned for words in _NO_GRADIENT):
        return Backward(missing="it calls an op that has no autograd kernel")
    if not weights and not _marks_constants(trial.subject, target):
        return Backward(missing=f"its results are cut off from {label}")
    if leaf.grad is None:
        return Backward(None, weights)
    settle(leaf.grad)
    return Backward(runner.access.values(leaf.grad).astype(np.float64), weights)


def _marks_constants(subject: Subject, target: Target) -> bool:
    """With `register_autograd`, a result has no gradient only if it was marked as not differentiable."""
    key = target.backend.autograd_key
    source = subject.entries[key].source
    is_pytorchs = source is not None and source.label == "autograd_impl"  # what its register_autograd attaches
    return is_pytorchs or subject.made_by(key) in ("register_autograd", "custom_op")


def wrong_element(trial: Trial, target: Target, label: str, backward: Backward) -> tuple[tuple[int, ...], float] | None:
    """An element whose gradient is wrong, and the right one."""
    plain = trial.contiguous if trial.contiguous.accepted_by(target) else trial  # an expanded element cannot move alone
    operand, results = operands(plain.sample)[label], float_results(trial, target)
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
    mine, theirs = float_results(trial, target), float_results(plain, target)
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
            results: dict[str, Any] = self._moved(shift) if shift else float_results(self.trial, self.target)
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
        return {name: runner.access.values(results[name]) for name in self.weights}
