"""An op under `torch.vmap`, against a loop over the batch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from opshell.core.tensor_spec import TensorSpec
from opshell.engines.transforms import Transforms
from opshell.tools.check.aspects import Skipped, Tested, Verdict
from opshell.tools.check.nearby import compact, in_domain, jittered
from opshell.tools.check.outcomes import error_text, is_refusal
from opshell.tools.check.resizing import sizes_in
from opshell.tools.check.samples import MOST_TENSORS, Sample, changed, changed_by_label, operands
from opshell.tools.check.subject import Fault, Target
from opshell.tools.check.transforms.outcomes import NEEDS_PYTORCH, array_difference, through
from opshell.tools.check.trial import Trial

_KEY = "FuncTorchBatched"
_HINT = "in_dims holds each tensor's batch dimension, which may be any dimension or None; return the result's too"

# The batch dimension of each tensor that has one, by label.
Dims = Mapping[str, int]


def vmap(trial: Trial, target: Target) -> Iterator[Verdict]:
    subject, transforms = trial.subject, trial.runner.access.transforms()
    if target.mode != "normal" or not trial.accepted_by(target):
        return
    if transforms is None:
        yield Skipped(NEEDS_PYTORCH)
    elif subject.is_aten and _KEY not in subject.own_keys:
        yield Skipped("its vmap rule is PyTorch's own")
    elif _KEY not in subject.keys or not operands(trial.sample):
        yield Skipped("it has no vmap rule")
    elif "wrong-vmap" not in trial.runner.errors or trial.kind == "base":
        yield from _of_rule(transforms, in_domain(compact(trial, target).contiguous, target), target)


def _of_rule(transforms: Transforms, trial: Trial, target: Target) -> Iterator[Verdict]:
    if trial.unsteady(target, reseeding=True):
        yield Skipped("its results are random")
        return
    # A batch size that no other dimension has shows when two dimensions are mixed up.
    size = next(size for size in range(2, 99) if size not in sizes_in(trial.sample))
    members = [trial.sample, *(_member(trial, target, seed) for seed in range(1, size))]
    for dims in _batch_dims(trial):
        loop = [Trial(trial.runner, _mixed(trial.sample, member, dims), "values").on(target) for member in members]
        shapes = {tuple(values.shape for values in outcome.arrays.values()) for outcome in loop}
        if len(shapes) > 1 or any(outcome.error is not None for outcome in loop):
            yield Skipped("a loop over the batch gives results that cannot be stacked")
            continue
        expected = {label: np.stack([outcome.arrays[label] for outcome in loop]) for label in loop[0].arrays}
        in_dims = [dims.get(label) for label in operands(trial.sample)]
        batch = Trial(trial.runner, _stacked(members, dims), "values")
        outcome = through(transforms.vmapped(trial.subject.op, in_dims), batch).on(target)
        where = ", ".join(f"{label}={dims.get(label)}" for label in operands(trial.sample))
        if outcome.error is not None:
            fact = f"fails with the batch dimensions {where}: {error_text(outcome.error)}"
        else:
            found = {label: np.moveaxis(values, dims.get(label, 0), 0) for label, values in outcome.arrays.items()}
            if not (difference := array_difference(trial.sample, found, expected)):
                yield Tested()
                continue
            fact = f"differs from a loop over the batch, with the batch dimensions {where}: {difference}"
        fault = Fault("wrong-vmap", "", f"the vmap rule of {trial.subject.op} {fact}", _HINT, _KEY, trial.sample)
        if outcome.error is None or not is_refusal(outcome.error):
            yield fault
            return
        yield fault._replace(about="declines", severity="warning")


def _member(trial: Trial, target: Target, seed: int) -> Sample:
    """Another sample of the same shapes."""
    moved = jittered(trial.sample, seed, 0.5)
    rolled = changed(moved, lambda each: each.holding(np.roll(each.values, seed)))
    valid = (each for each in (rolled, moved) if Trial(trial.runner, each, "values").accepted_by(target))
    return next(valid, trial.sample)


def _batch_dims(trial: Trial) -> list[Dims]:
    """All tensors batched first, last, or at different dimensions, and each alone. A written one is always batched."""
    ranks = {label: len(each.shape) for label, each in operands(trial.sample).items()}
    written = {label: 0 for label in ranks if trial.subject.is_written(label)}
    found = [
        dict.fromkeys(ranks, 0),
        ranks,
        {label: min(1 - index % 2, ranks[label]) for index, label in enumerate(ranks)},
    ]
    found += [written | {label: dim} for label in list(ranks)[:MOST_TENSORS] for dim in (0, ranks[label])]
    return [dims for position, dims in enumerate(found) if dims not in found[:position]]


def _mixed(first: Sample, member: Sample, dims: Dims) -> Sample:
    """The member's tensors where they are batched, and the first member's elsewhere."""
    return changed_by_label(first, lambda label, tensor: operands(member)[label] if label in dims else tensor)


def _stacked(members: Sequence[Sample], dims: Dims) -> Sample:
    def stacked(label: str, first: TensorSpec) -> TensorSpec:
        if label not in dims:
            return first
        return first.holding(np.stack([operands(member)[label].values for member in members], dims[label]))

    return changed_by_label(members[0], stacked)
