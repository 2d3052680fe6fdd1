"""What a result may not depend on: later calls and earlier calls."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from opshell.core.tensor_spec import TensorSpec
from opshell.tools.check.aspects import Skipped, Verdict
from opshell.tools.check.difference import difference
from opshell.tools.check.outcomes import Outcome
from opshell.tools.check.samples import Sample, changed, fingerprint, largest_size, operands
from opshell.tools.check.subject import Fault, Target
from opshell.tools.check.tolerance import Comparison, same_bits
from opshell.tools.check.trial import Trial, differing

_CACHED_KINDS = ("option", "dtype", "layout")  # what a cache's key most often leaves out
_STATE_HINT = "a cache's key must hold all that the cached thing depends on: values in full, dtypes, shapes and strides"


def is_repeated(trial: Trial, target: Target) -> bool:
    """Whether the call is worth making again, to see if it gives the same."""
    is_own = trial.subject.has_own_kernel(target.backend.key)
    return is_own and target.mode == "normal" and not trial.runner.quick and trial.accepted_by(target)


def reused_memory(trial: Trial, target: Target) -> Iterator[Verdict]:
    """A second call on other values may change nothing of the first one's results, nor remember its arguments."""
    if not is_repeated(trial, target) or trial.subject.is_view:
        return
    runner, access, kernel = trial.runner, trial.runner.access, trial.subject.kernel_name(target)
    other = trial.with_sample(changed(trial.sample, _other_values))
    if not other.accepted_by(target):
        other = trial
    arguments = runner.realize(trial.sample, target)
    results = runner.tensors_in(runner.call(arguments, target))
    inputs = {access.address(tensor) for tensor in runner.tensors_in(arguments).values()}
    results = {label: each for label, each in results.items() if each.numel() and access.address(each) not in inputs}
    before = {label: access.values(tensor) for label, tensor in results.items()}
    later = runner.tensors_in(runner.call(runner.realize(other.sample, target), target, seed=1))
    addresses = {access.address(tensor) for tensor in later.values()} - {0}
    for label, tensor in results.items():
        is_overwritten = not same_bits(before[label], access.values(tensor))
        if is_overwritten or access.address(tensor) in addresses:
            what = "overwrites" if is_overwritten else "returns the memory of"
            message = f"the next call of {kernel} {what} the {label} of the call before it"
            hint = "allocate each result anew, or return a copy of the buffer"
            call = "first = {call}; kept = first.clone(); {other}; first - kept" if label == "result" else ""
            yield Fault("reused-result", "", message, hint, target.backend.key, call=call, other=other.sample)
            return
    if other is not trial and not trial.subject.schema.is_mutable and (text := _stale(trial, other, target)):
        message = f"{kernel} remembers an earlier call's arguments, and misses a write to them: {text}"
        yield Fault(
            "call-order", "", message, "a tensor's address or identity is no key for its values", target.backend.key
        )


def _other_values(tensor: TensorSpec) -> TensorSpec:
    if tensor.storage is not None or not tensor.size:
        return tensor
    values = np.flip(tensor.values)
    return tensor.holding((values * 0.75).astype(values.dtype) if tensor.is_float else values)


def _stale(trial: Trial, other: Trial, target: Target) -> str:
    """How the results differ when the other sample's values are written into tensors that the op has seen."""
    runner, specs = trial.runner, [*operands(trial.sample).values(), *operands(other.sample).values()]
    if any(0 in each.strides for each in specs) or other.unsteady(target, reseeding=False):
        return ""
    arguments = runner.realize(trial.sample, target)
    runner.call(arguments, target)
    for label, tensor in runner.tensors_in(runner.realize(other.sample, target)).items():
        runner.tensors_in(arguments)[label].copy_(tensor)
    expected, comparison = other.on(target).arrays, Comparison(other.sample)
    for label, tensor in runner.tensors_in(runner.call(arguments, target)).items():
        found = runner.access.values(tensor)
        if found.shape == expected[label].shape and (worst := comparison.mismatch(label, found, expected[label])):
            return worst.text(label)
    return ""


def call_order(trial: Trial, target: Target) -> Iterator[Verdict]:
    """The small calls so far are made again in new processes, where others than before come first."""
    runner = trial.runner
    if not is_repeated(trial, target) or target in runner.unrepeatable or not runner.has_turn(("order", target)):
        return
    calls = [(kind, sample, outcomes[target]) for kind, sample, outcomes in runner.history if target in outcomes]
    is_compared = trial.subject.is_compared(target)  # a reference has shown most stale results at once
    orders = [list(reversed(range(0, len(calls), 4 if is_compared else 1)))]
    if not is_compared:
        orders += [[place for place, call in enumerate(calls) if call[0] == kind] for kind in _CACHED_KINDS]
    samples = [sample for _, sample, _ in calls]
    for order in filter(None, orders):
        outcomes = runner.afresh([samples[place] for place in order], target)
        if outcomes is None:
            yield Skipped("there is no second process in which to try another order of calls")
            return
        for position, (place, there) in enumerate(zip(order, outcomes, strict=True)):
            again = trial.with_sample(samples[place])
            if how_runs_differ(again, target, calls[place][2], there) and not again.unsteady(target, reseeding=False):
                others = samples[:place], [samples[each] for each in order[:position]]
                yield from itertools.islice(filter(None, (_order_fault(again, target, each) for each in others)), 1)
                return


def explained_by_order(trial: Trial, target: Target) -> Fault | None:
    """For a call with a wrong result: the fault, if the same call alone in a new process gives another one."""
    if trial.runner.quick or not trial.accepted_by(target) or largest_size(trial.sample) > 1 << 16:
        return None
    earlier = [each for _, each, _ in trial.runner.history if fingerprint(each) != fingerprint(trial.sample)]
    return None if trial.unsteady(target, reseeding=False) else _order_fault(trial, target, earlier, trial.on(target))


def _order_fault(trial: Trial, target: Target, earlier: list[Sample], seen: Outcome | None = None) -> Fault | None:
    runner = trial.runner
    outcomes = runner.afresh([trial.sample], target)
    if outcomes is None or (seen is not None and not how_runs_differ(trial, target, seen, outcomes[0])):
        return None
    alone = outcomes[0]

    def after(samples: list[Sample]) -> str:
        return how_runs_differ(trial, target, (runner.afresh([*samples, trial.sample], target) or [alone])[-1], alone)

    text = after(earlier)
    while text and len(earlier) > 1:
        halves = earlier[: len(earlier) // 2], earlier[len(earlier) // 2 :]
        telling = next(((half, how) for half in halves if (how := after(half))), None)
        if telling is None:
            break
        earlier, text = telling
    if not text:
        return None
    which = "another call" if len(earlier) == 1 else f"{len(earlier)} other calls"
    message = f"the result of {trial.subject.kernel_name(target)} depends on earlier calls: after {which}, {text}"
    call = "{other}; {call}" if len(earlier) == 1 else ""
    return Fault("call-order", "", message, _STATE_HINT, target.backend.key, trial.sample, call=call, other=earlier[0])


def how_runs_differ(trial: Trial, target: Target, found: Outcome, expected: Outcome) -> str:
    """How two runs of one kernel differ, beyond the rounding that threads and atomic additions change."""
    if not differing(found, expected):
        return ""
    # A run in float64 would differ for the same reason, and so excuse any difference.
    wrong = difference(trial, found, expected, trial.comparison(target, exact=False))
    return wrong.text if wrong else ""
