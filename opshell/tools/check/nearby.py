"""Samples near a given one, on which an op's gradients and transforms can be judged."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from opshell.core.tensor_spec import TensorSpec
from opshell.engines.tensor_access import Array
from opshell.tools.check import numbers
from opshell.tools.check.outcomes import Seen
from opshell.tools.check.resizing import sizes_in, with_size
from opshell.tools.check.samples import Sample, changed, operands, with_floats
from opshell.tools.check.subject import Target
from opshell.tools.check.tolerance import in_double, is_inexact
from opshell.tools.check.trial import Trial

_COMPACT = 1 << 16  # elements


def elements(sample: Sample) -> int:
    return sum(each.size for each in operands(sample).values())


def inexact_results(trial: Trial, target: Target) -> dict[str, Array]:
    """The floating point and complex results that have elements."""
    tensors = {label: seen.values for label, seen in trial.on(target).results.items() if isinstance(seen, Seen)}
    return {
        label: each for label, each in tensors.items() if each is not None and each.size and is_inexact(each.dtype.name)
    }


def is_finite(trial: Trial, target: Target) -> bool:
    return trial.accepted_by(target) and all(
        np.isfinite(each).all() for each in inexact_results(trial, target).values()
    )


def in_domain(trial: Trial, target: Target) -> Trial:
    """With values for which the results are finite, if some are found."""
    if is_finite(trial, target):
        return trial
    moved = (trial.with_sample(with_floats(trial.sample, domain)) for domain in numbers.DOMAINS)
    return next((each for each in moved if is_finite(each, target)), trial)


def compact(trial: Trial, target: Target) -> Trial:
    """Cut down as far as the op accepts, if the sample is large. Sizes that differ go on differing."""
    for position, size in reversed(list(enumerate(sizes_in(trial.sample)))):
        if elements(trial.sample) <= _COMPACT:
            break
        smaller = (
            trial.with_sample(with_size(trial.sample, size, new)) for new in (3 + position, 64, 256) if new < size
        )
        trial = next((each for each in smaller if each.accepted_by(target)), trial)
    return trial


def resized(trial: Trial, target: Target) -> Iterator[tuple[int, Trial]]:
    """Each size above 1 that the op lets change, and the trial with another size in its place."""
    for size in sizes_in(trial.sample):
        others = (trial.with_sample(with_size(trial.sample, size, new)) for new in (size + 1, 2 * size) if size > 1)
        if found := next((each for each in others if each.accepted_by(target)), None):
            yield size, found


def jittered(sample: Sample, seed: int = 0, share: float = 2.0**-5) -> Sample:
    """With each floating point value a little further from zero, which breaks ties and leaves singular points."""
    random = np.random.default_rng(seed)

    def moved(spec: TensorSpec) -> TensorSpec:
        if not is_inexact(spec.dtype):
            return spec
        values = in_double(spec.values)
        shift = np.where(values == 0, 1, values) * share * random.uniform(0.1, 1, spec.shape)
        return spec.holding(np.asarray(values + shift).astype(spec.values.dtype))

    return changed(sample, moved)
