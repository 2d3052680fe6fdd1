"""Running an op's backward, and noting all that it did."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from opshell.core import trees
from opshell.core.tensor_spec import TensorSpec
from opshell.engines.protocol import CPU
from opshell.engines.tensor_access import Array
from opshell.tools.check.causes import circumstance
from opshell.tools.check.nearby import inexact_results
from opshell.tools.check.outcomes import NOTHING, error_text, is_refusal
from opshell.tools.check.running import settle
from opshell.tools.check.samples import Sample, changed, operands
from opshell.tools.check.subject import Fault, Subject, Target
from opshell.tools.check.tolerance import Comparison, in_double, is_inexact
from opshell.tools.check.trial import Trial

# By the label of a result, the gradient that backward is given for it.
Incoming = Mapping[str, TensorSpec]

MOST_GRADIENTS = 8  # arguments of one call
# How the two engines say that backward met an op without a gradient.
_NO_GRADIENT = ("no autograd kernel", "autograd kernel was not registered", "no autograd formula", "has no backward")


class Backward(NamedTuple):
    labels: Sequence[str]  # the arguments that required a gradient
    gradients: Mapping[str, Array] = NOTHING  # an argument that got None is left out
    incoming: Incoming = NOTHING  # of the results that took one
    error: Exception | None = None
    missing: str = ""  # why no gradient was recorded
    written: str = ""  # what the backward changed, though it may only read it

    @property
    def failure(self) -> str:
        return self.missing if self.error is None else error_text(self.error)

    @property
    def works(self) -> bool:
        return bool(self.incoming) and self.error is None and not self.missing


def differentiable(trial: Trial) -> list[str]:
    """The arguments that could get a gradient. A buffer that the op writes is state, and gets none."""
    labels = [label for label, each in operands(trial.sample).items() if is_inexact(each.dtype) and each.size]
    return [label for label in labels if not trial.subject.is_buffer(label)][:MOST_GRADIENTS]


def wanted(trial: Trial) -> list[str]:
    """The arguments that require a gradient in the caller's own sample."""
    return [label for label in differentiable(trial) if operands(trial.sample)[label].requires_grad]


def requiring_grad(sample: Sample, labels: Sequence[str]) -> Sample:
    constants = changed(sample, lambda each: each._replace(requires_grad=False))
    return changed(constants, lambda each: each._replace(requires_grad=True), labels)


def weights_like(values: Array, seed: int) -> TensorSpec:
    """Odd sixteenths between -2 and 2, which are exact in every dtype. The first 32 differ from each other."""
    real, imaginary = _odd_numbers(values.size, seed)
    weights = (real + 1j * imaginary if values.dtype.kind == "c" else real) / np.float32(16)
    return TensorSpec.of(weights.reshape(values.shape).astype(values.dtype))


@lru_cache(maxsize=16)
def _odd_numbers(count: int, seed: int) -> list[Array]:
    random = np.random.default_rng([seed, count])
    return [(2 * (random.permutation(max(count, 32))[:count] % 32) - 31).astype(np.int8) for _ in range(2)]


def made_up_incoming(trial: Trial, target: Target) -> dict[str, TensorSpec]:
    results = inexact_results(trial, target)
    return {label: weights_like(values, seed) for seed, (label, values) in enumerate(results.items())}


def all_ones(incoming: Incoming) -> dict[str, TensorSpec]:
    return {label: each.holding(np.ones_like(each.values)) for label, each in incoming.items()}


def weighted(arrays: Mapping[str, Array], weights: Incoming) -> Array:
    """The real terms whose sum a backward with these incoming gradients differentiates. NaN if the shapes differ."""
    if not all(label in arrays and arrays[label].shape == each.shape for label, each in weights.items()):
        return np.array(np.nan)
    products = [in_double(arrays[label]) * np.conj(in_double(each.values)) for label, each in weights.items()]
    return np.concatenate([np.ravel(product.real) for product in products])


class Graph:
    """One forward call on fresh tensors, whose backward can be run."""

    def __init__(self, trial: Trial, target: Target, labels: Sequence[str]) -> None:
        self._runner = runner = trial.runner
        # A tensor that is passed twice would get the sum of both gradients.
        arguments = runner.realize(changed(trial.sample, lambda each: each._replace(storage=None)), target)
        self.arguments = runner.tensors_in(arguments)
        self.leaves = {label: self.arguments[label].requires_grad_() for label in labels}
        # Autograd lets no op write to a leaf, so an in-place op gets a copy.
        copies = {id(leaf): leaf.clone() for label, leaf in self.leaves.items() if trial.subject.is_written(label)}
        arguments = trees.map_leaves(lambda leaf: copies.get(id(leaf), leaf), arguments)
        self.results = runner.tensors_in(runner.call(arguments, target))

    def tensors_for(self, tensors: Mapping[str, Any], incoming: Incoming) -> dict[str, Any]:
        """The incoming gradients of those of these tensors that take one."""
        taking = {label: tensor for label, tensor in tensors.items() if label in incoming and tensor.requires_grad}
        return {label: self._runner.tensor(incoming[label], tensor.device.type) for label, tensor in taking.items()}

    def backward(self, tensors: Mapping[str, Any], given: Mapping[str, Any], **options: bool) -> dict[str, Any]:
        """The gradients of the leaves that get one."""
        self._runner.access.seed(1)  # with the forward's seed, random numbers that are drawn again would be right
        for label, gradient in given.items():
            tensors[label].backward(gradient, retain_graph=True, **options)
        gradients = {label: leaf.grad for label, leaf in self.leaves.items() if leaf.grad is not None}
        for leaf in self.leaves.values():
            leaf.grad = None
        return gradients

    def values(self, tensors: Mapping[str, Any]) -> dict[str, Array]:
        for tensor in tensors.values():
            settle(tensor)
        return {label: self._runner.access.values(tensor) for label, tensor in tensors.items()}


def run_backward(
    trial: Trial,
    target: Target,
    labels: Sequence[str],
    incoming: Incoming | None = None,
    *,
    watching: bool = False,
    between: Trial | None = None,
) -> Backward:
    """With `watching`, it also looks for writes, and runs a second time as under `retain_graph=True`.

    `between` is another call, which is made after the forward and before the backward.
    """
    incoming, graph, written = made_up_incoming(trial, target) if incoming is None else incoming, None, ""
    with warnings.catch_warnings(record=True) as warned, trial.runner.access.grad_mode("enable_grad"):
        warnings.simplefilter("always")
        try:
            graph = Graph(trial, target, labels)
            if between is not None:
                Graph(between, target, labels)
            given = graph.tensors_for(graph.results, incoming)
            watched = _watched(graph, given) if watching else {}
            before = {name: trial.runner.access.memory(tensor) for name, tensor in watched.items()}
            gradients = graph.values(graph.backward(graph.results, given))
            written = next((name for name in before if trial.runner.access.memory(watched[name]) != before[name]), "")
            if watching and not written and not _repeats(trial, graph, given, gradients):
                written = "what the forward saved for it"
        except Exception as error:
            fails_forward = graph is None and trial.kind == "base" and not is_refusal(error)
            if fails_forward or lacks_gradient(error):
                return Backward(labels, missing=error_text(error))
            return Backward(labels, error=error)
    if any(lacks_gradient(warning.message) for warning in warned):
        return Backward(labels, missing="it calls an op that has no autograd kernel")
    # With `register_autograd`, a result has no gradient only if it was marked as not differentiable.
    if not given and not has_library_autograd(trial.subject, target):
        return Backward(labels, missing=f"its results are cut off from {', '.join(labels)}")
    return Backward(labels, gradients, {label: incoming[label] for label in given}, written=written)


def joint_backward(trial: Trial, target: Target, *, watching: bool = False) -> Backward:
    """For as many arguments at once as the op can differentiate."""
    labels = differentiable(trial)
    backward = Backward(labels)
    for chosen in filter(None, dict.fromkeys(map(tuple, (labels, wanted(trial), labels[:1])))):
        if (backward := run_backward(trial, target, chosen, watching=watching)).works:
            break
    return backward


def lacks_gradient(complaint: object) -> bool:
    return any(words in str(complaint) for words in _NO_GRADIENT)


def _watched(graph: Graph, given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **{f"its argument {label}": tensor for label, tensor in graph.arguments.items()},
        **{f"the forward's {label}": tensor for label, tensor in graph.results.items()},
        **{f"the incoming gradient of {label}": tensor for label, tensor in given.items()},
    }


def _repeats(trial: Trial, graph: Graph, given: Mapping[str, Any], first: Mapping[str, Array]) -> bool:
    try:
        return not gradient_difference(trial, graph.values(graph.backward(graph.results, given)), first)
    except Exception:  # it may free what it saved, and say so
        return True


def has_library_autograd(subject: Subject, target: Target) -> bool:
    """Whether `register_autograd` or `custom_op` made its autograd kernel."""
    key = target.backend.autograd_key
    source = subject.entries[key].source
    is_pytorchs = source is not None and source.label == "autograd_impl"  # what its register_autograd attaches
    return is_pytorchs or subject.made_by(key) in ("register_autograd", "custom_op")


def gradient_difference(trial: Trial, found: Mapping[str, Array], expected: Mapping[str, Array]) -> str:
    """The first difference beyond rounding. A gradient of None is one of zeros."""
    for label, some in {**found, **expected}.items():
        mine, theirs = (each.get(label, np.zeros_like(some)) for each in (found, expected))
        if mismatch := Comparison(trial.sample).mismatch(label, mine, theirs):
            return mismatch.text(f"{label}.grad")
    return ""


def results_agree(trial: Trial, target: Target, other: Trial, other_target: Target) -> bool:
    """If two forward runs differ, their gradients say nothing new."""
    mine, theirs = inexact_results(trial, target), inexact_results(other, other_target)
    shapes = [{label: values.shape for label, values in each.items()} for each in (mine, theirs)]
    comparison = Comparison(trial.sample)
    return shapes[0] == shapes[1] and not any(comparison.mismatch(label, mine[label], theirs[label]) for label in mine)


def backward_fault(trial: Trial, target: Target, labels: Sequence[str], what: str, hint: str, about: str) -> Fault:
    """A `wrong-gradient` error that says `the backward of OP WHAT`, where WHAT may hold `{when}`."""
    message = f"the backward of {trial.subject.op}{where(target)} {what.replace('{when}', circumstance(trial.sample))}"
    key = target.backend.autograd_key
    return Fault("wrong-gradient", about, message, hint, key, requiring_grad(trial.sample, labels))


def where(target: Target) -> str:
    return "" if target.backend == CPU else f" on {target.backend.name}"
