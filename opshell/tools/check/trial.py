"""One sample under test. Each run of it is made once, whichever checks ask for it."""

from __future__ import annotations

from functools import cached_property
from typing import Literal, get_args

import numpy as np

from opshell.engines.protocol import CPU
from opshell.engines.stored_calls import GAP
from opshell.engines.tensor_access import Array
from opshell.tools.check.allocations import NAN_MARKS, OTHER_MARKS, Marks
from opshell.tools.check.causes import Cause, cause_of
from opshell.tools.check.choices import is_dim
from opshell.tools.check.outcomes import Outcome, Seen
from opshell.tools.check.resizing import reshaped
from opshell.tools.check.running import Runner
from opshell.tools.check.samples import Sample, changed, counts_in, is_plain, keeps_relations, name_in, operands, plain
from opshell.tools.check.subject import Target
from opshell.tools.check.tolerance import Comparison, same_bits

# How a sample came about.
Kind = Literal[
    "base",  # it was given, or found by the search
    "layout",
    "broadcast",
    "shape",
    "dtype",  # another floating point type, or another width of integer
    "values",
    "ties",
    "option",
    "size",  # up to 2^17 in one dimension
    "hard",  # NaN, infinities, tiny and huge values, large offsets
    "mixed",  # integers for floats, complex numbers, dtypes that differ, a CPU scalar beside device tensors
    "index",  # repeated and negative indices, lengths of zero
    "edge",  # options and counts at the edge of what the op may be meant for
    "alias",  # the same tensor twice, and out= in another size
    "extreme",  # it may lie outside the op's domain, so only what it does to memory counts
]
ORDINARY: tuple[Kind, ...] = ("base", "layout", "broadcast", "shape", "dtype", "values", "ties", "option")
EVERY_KIND: tuple[Kind, ...] = get_args(Kind)

_UNINITIALISED = ("empty", "new_empty", "resize", "_resize")


class Trial:
    def __init__(
        self,
        runner: Runner,
        sample: Sample,
        kind: Kind,
        *,
        given: bool = False,
        mild: bool = False,
        light: bool = False,
    ) -> None:
        self.runner, self.subject = runner, runner.subject
        self.sample = runner.keep_structure(sample) if runner.keep_structure and not given else sample
        self.kind = kind
        self.given = given  # it is a real call, and so valid
        self.mild = mild  # sound kernels disagree about such a call, so other values are only a warning
        self.light = light  # it is much like another, so it runs once on each target, for the core checks
        self._outcomes: dict[tuple[Target, int, Marks | None], Outcome] = {}

    def on(self, target: Target, seed: int = 0, marks: Marks | None = None) -> Outcome:
        key = target, seed, marks
        if key not in self._outcomes:
            self._outcomes[key] = self.runner.run(self.sample, *key)
        return self._outcomes[key]

    def forget(self) -> None:
        """Let go of the results, which may be large."""
        self._outcomes.clear()
        vars(self).pop("contiguous", None)

    def accepted_by(self, target: Target) -> bool:
        return self.on(target).error is None

    def runs_cleanly_on(self, target: Target) -> bool:
        """Whether the kernel took the call, and wrote nothing outside its tensors."""
        return self.accepted_by(target) and not self.on(target).strays

    def is_valid_for(self, target: Target) -> bool:
        """Whether the kernel took the call, even if its result was then refused."""
        return self.accepted_by(target) or self.on(target).was_stopped_for_alias

    def is_known_valid(self, target: Target) -> bool:
        """Whether it is a real call, or one that a reference other than the target takes and stays in bounds for."""
        reference = self.subject.reference
        if self.given or reference is None or not self.subject.is_compared(target):
            return self.given
        return self.runs_cleanly_on(reference) and not self.reads_outside(reference)

    def with_sample(self, sample: Sample) -> Trial:
        return Trial(self.runner, sample, self.kind, mild=self.mild, light=self.light)

    def varied(self, kind: Kind, sample: Sample, *, mild: bool = False) -> Trial:
        return Trial(self.runner, sample, kind, mild=mild, light=self.light).fitted(
            self.subject.reference or Target(CPU)
        )

    def fitted(self, judge: Target) -> Trial:
        """With ATen's out= arguments as their results need them, since a kernel on arrays cannot resize them."""
        outs = self.subject.outs(operands(self.sample))
        if not outs or self.kind == "alias":
            return self
        emptied = self.with_sample(changed(self.sample, lambda out: out.holding(np.zeros(0, out.values.dtype)), outs))
        if not emptied.accepted_by(judge):
            return emptied
        shapes = iter([emptied.on(judge).arguments[label].shape for label in outs])
        return self.with_sample(
            changed(self.sample, lambda out: out.holding(np.full(next(shapes), GAP, out.values.dtype)), outs)
        )

    @cached_property
    def contiguous(self) -> Trial:
        """The same values in the plain layout."""
        return self if is_plain(self.sample) else self.with_sample(plain(self.sample))

    @cached_property
    def cause(self) -> Cause:
        return cause_of(self.sample, self.runner.base or self.sample, is_shrunk=not self.has_tied_sizes)

    @property
    def has_tied_sizes(self) -> bool:
        """Whether only the sizes of the real call are known to be valid, although the reference takes others.

        A block size or a packed shape ties sizes together in ways that a library's composite kernel may not check.
        """
        counts = counts_in(self.runner.base or {}).items()
        has_size = any(count > 1 and not is_dim(name_in(label)) for label, count in counts)
        return has_size and self.subject.shadows_its_default and self.runner.base_is_given

    @property
    def keeps_relations(self) -> bool:
        """Whether it is as valid as its base, and that is a real call or one with no relations to break."""
        base = self.runner.base
        if base is None or self.kind in ("edge", "extreme") or not keeps_relations(base, self.sample):
            return False
        return self.runner.base_is_given or keeps_relations(base, reshaped(base, lambda shape: (*shape[:-1], 101)))

    def comparison(self, reference: Target, *, exact: bool = True) -> Comparison:
        """Without `exact`, no run in float64 counts as a second right answer."""

        def rerun(sample: Sample) -> dict[str, Array] | None:
            outcome = self.runner.run(sample, reference)
            numbers = {
                label: np.array(each) for label, each in outcome.results.items() if isinstance(each, float | complex)
            }
            return outcome.arrays | numbers if outcome.error is None else None

        return Comparison(self.contiguous.sample, rerun if exact else None, is_custom=not self.subject.is_aten)

    def reads_outside(self, target: Target) -> set[str]:
        """The outputs that follow what lies around the arguments in memory."""
        if self.subject.is_view or (self.subject.is_aten and self.subject.name.startswith(_UNINITIALISED)):
            return set()
        first = self.on(target, marks=NAN_MARKS)
        suspects = differing(first, self.on(target, marks=Marks(NAN_MARKS.byte, OTHER_MARKS.padding)))
        return suspects and suspects - differing(first, self.runner.run(self.sample, target, marks=NAN_MARKS))

    def unsteady(self, target: Target, *, reseeding: bool) -> set[str]:
        """The outputs that differ from run to run: uninitialised memory, and random numbers."""
        first = self.on(target)
        is_random = reseeding and "nondeterministic_seeded" in self.subject.tags
        if self.subject.is_aten and (is_random or self.subject.name.startswith(_UNINITIALISED)):
            return set(first.outputs)
        others = [self.on(target, marks=marks) for marks in (NAN_MARKS, OTHER_MARKS)]
        others += [self.on(target, seed) for seed in (1, 2, 3)[: 3 * reseeding]]
        return {label for other in others for label in differing(first, other)}


def differing(first: Outcome, second: Outcome) -> set[str]:
    """The outputs that are not the same bit for bit, if both calls have any."""
    if first.error is not None or second.error is not None:
        return set()
    others = second.outputs
    return {label for label, output in first.outputs.items() if not _is_same(output, others.get(label))}


def _is_same(first: object, second: object) -> bool:
    if not isinstance(first, Seen) or not isinstance(second, Seen):
        return repr(first) == repr(second) or not isinstance(first, bool | int | float | complex | str | Seen)
    return first.values is None or second.values is None or same_bits(first.values, second.values)
