"""One sample under test. Each run of it is made once, whichever checks ask for it."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Literal, get_args

import numpy as np

from opshell.tools.check.running import Outcome, Runner, Seen
from opshell.tools.check.samples import Sample, laid_out
from opshell.tools.check.subject import Target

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
    "alias",  # the same tensor twice, and out= in another size
    "extreme",  # it may lie outside the op's domain, so only what it does to memory counts
]
ORDINARY: tuple[Kind, ...] = ("base", "layout", "broadcast", "shape", "dtype", "values", "ties", "option")
EVERY_KIND: tuple[Kind, ...] = get_args(Kind)

_UNINITIALISED = ("empty", "new_empty", "resize", "_resize")


class Trial:
    def __init__(self, runner: Runner, sample: Sample, kind: Kind) -> None:
        self.runner, self.subject = runner, runner.subject
        self.sample, self.kind = sample, kind
        self._outcomes: dict[Target, Outcome] = {}

    def on(self, target: Target) -> Outcome:
        if target not in self._outcomes:
            self._outcomes[target] = self.runner.run(self.sample, target)
        return self._outcomes[target]

    def accepted_by(self, target: Target) -> bool:
        return self.on(target).error is None

    def is_valid_for(self, target: Target) -> bool:
        """Whether the kernel took the call, even if its result was then refused."""
        return self.accepted_by(target) or self.on(target).was_stopped_for_alias

    def with_sample(self, sample: Sample) -> Trial:
        return Trial(self.runner, sample, self.kind)

    @cached_property
    def contiguous(self) -> Trial:
        """The same values in the plain layout."""
        return self.with_sample(laid_out(self.sample, "contiguous"))

    def unsteady(self, target: Target, *, reseeding: bool) -> set[str]:
        """The outputs that differ from run to run: uninitialised memory, and random numbers."""
        first = self.on(target).outputs
        is_random = reseeding and "nondeterministic_seeded" in self.subject.tags
        if self.subject.is_aten and (is_random or self.subject.name.startswith(_UNINITIALISED)):
            return set(first)
        found: set[str] = set()
        for attempt in range(1, 9):
            litter = partial(self._litter, first, attempt)
            again = self.runner.run(self.sample, target, attempt if reseeding else 0, litter).outputs
            found.update(label for label in first if _content(first[label]) != _content(again.get(label)))
        return found

    def _litter(self, outputs: dict[str, object], filler: int) -> None:
        """Leave a new pattern in freed memory of the results' sizes, which an `empty` would then hand out."""
        for output in outputs.values():
            if isinstance(output, Seen) and output.values is not None and output.values.size < 1 << 16:
                blocks = [np.full(output.values.nbytes, 0x30 + filler, np.uint8) for _ in range(16)]
                tensors = [self.runner.access.make(block, block.shape, (1,), 0, "cpu") for block in blocks[:8]]
                del tensors, blocks


def _content(output: object) -> object:
    if isinstance(output, Seen):
        return output.shape, None if output.values is None else output.values.tobytes()
    return repr(output)
