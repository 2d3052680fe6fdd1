"""Random numbers: they follow the seed and the given generator, and have the reference's distribution."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from opshell.engines.tensor_access import Array
from opshell.tools.check.allocations import NAN_MARKS
from opshell.tools.check.aspects import Verdict
from opshell.tools.check.repeatability import how_runs_differ, is_repeated
from opshell.tools.check.subject import Fault, Severity, Target
from opshell.tools.check.tolerance import is_close
from opshell.tools.check.trial import Trial, differing

_SEEDS = 10


class _SeededGenerator:
    """It stands for one in a printed call."""

    def __repr__(self) -> str:
        return "torch.Generator().manual_seed(0)"


def random_numbers(trial: Trial, target: Target) -> Iterator[Verdict]:
    subject, reference, kernel = trial.subject, trial.subject.reference, trial.subject.kernel_name(target)
    is_random = "nondeterministic_seeded" in subject.tags
    if trial.light or not is_repeated(trial, target) or ((subject.is_aten or trial.kind == "layout") and not is_random):
        return
    compared = reference if reference and subject.is_compared(target) and trial.accepted_by(reference) else None
    first = trial.on(target, marks=NAN_MARKS)
    if compared and not is_random and differing(trial.on(compared), trial.on(compared, 1)):
        is_random = compared.mode in ("stock", "shadowed") or _draws(trial, compared, range(3), only_numpy=True) == 1
    hint = "draw from the device's generator, or from the one given, and advance it"
    if text := how_runs_differ(trial, target, first, trial.runner.run(trial.sample, target, marks=NAN_MARKS)):
        trial.runner.unrepeatable.add(target)
        message = f"{kernel} gives other random numbers after the same seed{trial.cause.text}"
        yield Fault("ignores-seed", "", message, hint, target.key) if is_random else _unrepeatable(trial, target, text)
        return
    if not is_random and not differing(first, trial.on(target, 1, NAN_MARKS)):
        return
    severity: Severity = "error" if is_random else "warning"
    by_seed = _draws(trial, target, range(_SEEDS))
    if by_seed == 1 and (_draws(trial, compared, range(_SEEDS)) > _SEEDS // 2 if compared else trial.kind == "base"):
        message = f"{kernel} ignores the seed{trial.cause.text}: it gives the same numbers for {_SEEDS} different seeds"
        yield Fault("ignores-seed", "", message, hint, target.key, severity="error" if compared else "warning")
    elif by_seed > _SEEDS // 2 and _draws(trial, target, [0, *[None] * _SEEDS]) == 1:
        message = f"{kernel} does not advance the generator: each call after a seed gives the same random numbers"
        yield Fault("ignores-seed", "", message, hint, target.key, call="{call}; {call}")
    elif by_seed > _SEEDS // 2 and _draws(trial, target, range(3), only_numpy=True) > 1:
        message = f"{kernel} draws from numpy's or Python's generator, which manual_seed does not set"
        yield Fault("ignores-seed", "", message, hint, target.key, severity=severity)
    elif name := _ignored_generator(trial, target):
        message = f"{kernel} ignores its argument {name}: with equal generators it gives other random numbers"
        sample = trial.sample | {name: _SeededGenerator()}
        yield Fault("ignores-seed", "", message, hint, target.key, sample, call="{call}; {call}")


def _ignored_generator(trial: Trial, target: Target) -> str:
    for name in (each.name for each in trial.subject.schema.arguments if "Generator" in str(each.type)):
        with contextlib.suppress(RuntimeError, NotImplementedError):  # the device or the kernel takes none
            if (
                trial.runner.access.generator(0, target.backend.name)
                and _draws(trial, target, range(3), given=name) > 1
            ):
                return name
    return ""


def _unrepeatable(trial: Trial, target: Target, text: str) -> Fault:
    """For an op that is not known to be random. State gives the same first result in each new process."""
    kernel, twice = trial.subject.kernel_name(target), "{call}; {call}"
    first, second = (trial.runner.afresh([trial.sample], target) for _ in range(2))
    message = f"{kernel} gives other values when the call is repeated with the same seed: {text}"
    if first and second and not differing(first[0], second[0]):
        hint = "it keeps state from call to call, or draws from a generator of its own that ignores the seed"
        return Fault("call-order", "", message, hint, target.backend.key, call=twice)
    hint = "it draws random numbers that ignore the seed, or has a race"
    return Fault("ignores-seed", "", message, hint, target.backend.key, severity="warning", call=twice)


def _draws(
    trial: Trial, target: Target, seeds: Sequence[int | None], *, only_numpy: bool = False, given: str = ""
) -> int:
    """How many different outputs these seeds give. The argument named `given` gets the same generator each time."""
    runner, seen = trial.runner, set()
    if target.mode in ("stock", "shadowed"):
        return len({_content(trial.on(target, seed or 0).arrays) for seed in seeds})
    for seed in seeds:
        arguments = runner.realize(trial.sample, target)
        if given:
            arguments[given] = runner.access.generator(0, target.backend.name)
        if only_numpy:
            runner.seed(seed or 0, target)
            runner.access.seed(0, target.backend.name)
        results = runner.call(arguments, target, None if only_numpy else seed)
        tensors = runner.tensors_in(results | arguments)
        seen.add(_content({label: runner.access.values(tensor) for label, tensor in tensors.items()}))
    return len(seen)


def _content(arrays: dict[str, Array]) -> int:
    return hash(tuple(values.tobytes() for values in arrays.values()))


def wrong_distribution(trial: Trial, target: Target) -> Iterator[Verdict]:
    """Random results cannot be compared one by one, but many of them can."""
    subject, reference = trial.subject, trial.subject.reference
    if (subject.is_aten and "nondeterministic_seeded" not in subject.tags) or not is_repeated(trial, target):
        return
    if reference is None or not subject.is_compared(target) or not trial.accepted_by(reference):
        return
    for label, right in trial.on(reference).arrays.items():
        found = trial.on(target).arrays.get(label)
        if found is None or found.shape != right.shape or right.dtype.kind == "c":
            continue
        if not 1 << 12 <= right.size <= 1 << 16 or is_close(found, right, frozenset()):
            continue
        if label not in differing(*(trial.on(reference, seed, NAN_MARKS) for seed in (0, 1))):
            continue
        if (gap := _distance(found, right)) <= 6 / math.sqrt(right.size) + 0.01:
            continue
        usual = max(_distance(trial.on(reference, seed).arrays[label], right) for seed in range(1, 5))
        if min(gap, *(_distance(trial.on(target, seed).arrays[label], right) for seed in (1, 2))) > 5 * usual:
            means = [float(each.astype(np.float64).mean()) for each in (found, right)]
            message = (
                f"the random {label} of {subject.kernel_name(target)} has another distribution than "
                f"{subject.reference_name(target)}: {gap:.0%} of the values lie elsewhere, and the mean is "
                f"{means[0]:.3g}, not {means[1]:.3g}"
            )
            yield Fault("wrong-result", "random", message, "check the probability and the scale", target.key)


def _distance(first: Array, second: Array) -> float:
    """The largest gap between two samples' cumulative distributions, with some room for rounding."""
    one, other = (np.sort(each.astype(np.float64), axis=None) for each in (first, second))
    room = np.abs(one) * (2e-2 if first.itemsize < 4 else 1e-4)
    below = np.searchsorted(other, one - room, "left") - np.searchsorted(one, one, "left")
    above = np.searchsorted(one, one, "right") - np.searchsorted(other, one + room, "right")
    return float(max(below.max(), above.max(), 0) / one.size)
