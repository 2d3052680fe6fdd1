"""The gradient of the gradient, as a gradient penalty or a Hessian needs it, against finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Iterator

import numpy as np

from opshell.engines.tensor_access import Array
from opshell.tools.check.aspects import Skipped, Verdict
from opshell.tools.check.gradient.backward import (
    Backward,
    Graph,
    Incoming,
    backward_fault,
    joint_backward,
    lacks_gradient,
    run_backward,
    weighted,
    weights_like,
)
from opshell.tools.check.gradient.differences import Contradiction, Differences, is_square
from opshell.tools.check.gradient.first_order import keeping_symmetry, widest
from opshell.tools.check.gradient.formula import has_own_gradient
from opshell.tools.check.nearby import compact, in_domain, is_finite, jittered
from opshell.tools.check.outcomes import error_text
from opshell.tools.check.samples import operands, with_values
from opshell.tools.check.subject import Target
from opshell.tools.check.tolerance import element
from opshell.tools.check.trial import Trial

_MOST_ELEMENTS = 8
_HINT = "compute the backward with differentiable ops, from tensors that ctx.save_for_backward kept"


def second_order(base: Trial, target: Target) -> Iterator[Verdict]:
    if target.mode != "normal" or not base.accepted_by(target):
        return
    shown = in_domain(compact(base, target).contiguous, target)
    if not has_own_gradient(shown, target) or shown.runner.errors & {"wrong-gradient", "backward-mutation"}:
        return
    labels = list(joint_backward(shown, target).labels)
    wide, _ = widest(shown, target, labels)
    if any(operands(wide.sample)[label].values.itemsize < 4 for label in labels):
        return
    # See Note [a wrong gradient is wrong nearby too].
    complaints = (
        _complaint(keeping_symmetry(wide.with_sample(jittered(wide.sample, seed))), target, labels) for seed in (1, 2)
    )
    if (found := next(complaints)) and next(complaints):
        what, is_missing = found
        fault = backward_fault(shown, target, labels, what, _HINT, "second order")
        if is_missing:
            hint = f"{_HINT}; only gradient penalties, Hessians and the like need it"
            yield fault._replace(code="missing-double-backward", hint=hint, severity="warning")
            yield Skipped("it has no second derivative")
        else:
            yield fault


def _complaint(trial: Trial, target: Target, labels: list[str]) -> tuple[str, bool] | None:
    """What is wrong with the second derivative, and whether it is only missing."""
    first = run_backward(trial, target, labels) if is_finite(trial, target) else Backward(labels)
    if not first.works or not first.gradients:
        return None
    weights = {label: weights_like(values, seed) for seed, (label, values) in enumerate(first.gradients.items(), 20)}
    try:
        second = _second_gradients(trial, target, first, weights)
    except Exception as error:
        return f"has no second derivative: {error_text(error)}", True
    for label in (*first.gradients, *first.incoming):
        if found := _contradiction(trial, target, first, weights, label, second.get(label)):
            place = element(label if label in labels else f"the incoming gradient of {label}", found.position)
            truth = f"finite differences give {found.expected + 0:.4g}"
            if label not in second:
                return f"is cut off from {place}, so its second derivative is silently 0, where {truth}", True
            return f"has the second derivative {found.claimed + 0:.4g} by {place}, but {truth}", False
    return None


def _second_gradients(trial: Trial, target: Target, first: Backward, weights: Incoming) -> dict[str, Array]:
    """The gradients of the weighted first gradients, for the arguments and for the incoming gradients."""
    with warnings.catch_warnings(record=True) as warned, trial.runner.access.grad_mode("enable_grad"):
        warnings.simplefilter("always")
        graph = Graph(trial, target, first.labels)
        given = graph.tensors_for(graph.results, first.incoming)
        graph.leaves |= {label: tensor.requires_grad_() for label, tensor in given.items()}
        gradients = graph.backward(graph.results, given, create_graph=True)
        second = graph.values(graph.backward(gradients, graph.tensors_for(gradients, weights)))
    if any(lacks_gradient(warning.message) for warning in warned):
        raise NotImplementedError("it calls an op that has no autograd kernel")
    return second


def _contradiction(
    trial: Trial, target: Target, first: Backward, weights: Incoming, label: str, claimed: Array | None
) -> Contradiction | None:
    is_argument = label in first.labels
    spec = operands(trial.sample)[label] if is_argument else first.incoming[label]

    def terms_at(moved: Array) -> Array:
        values = moved.astype(spec.values.dtype)
        call = trial.with_sample(with_values(trial.sample, label, values)) if is_argument else trial
        incoming = first.incoming if is_argument else {**first.incoming, label: spec.holding(values)}
        return weighted(run_backward(call, target, first.labels, incoming).gradients, weights)

    is_symmetric = label in trial.runner.symmetric and is_square(spec.shape)
    differences = Differences(terms_at, spec.values, is_narrow=spec.values.itemsize < 4, is_symmetric=is_symmetric)
    found = differences.contradiction(np.zeros(spec.shape) if claimed is None else claimed, _MOST_ELEMENTS)
    return None if found is None or differences.is_stepwise() else found
