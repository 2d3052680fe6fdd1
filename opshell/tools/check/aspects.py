"""How a check of one aspect of an op plugs in. Every check runs in the child process."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from opshell.tools.check.report import Aspect
from opshell.tools.check.subject import Fault, Target
from opshell.tools.check.trial import ORDINARY, Kind, Trial


class Tested(NamedTuple):
    """Something really was compared. An aspect passes only if a check says this."""


class Skipped(NamedTuple):
    why: str


class Detail(NamedTuple):
    """A plain record that goes into the op's report as it is."""

    record: object


# An error fails the aspect. So does a warning, unless the same run of the check also gives Tested or Skipped.
Verdict = Fault | Tested | Skipped | Detail


class Check(NamedTuple):
    aspect: Aspect
    run: Callable[[Trial, Target], Iterator[Verdict]]  # it gives nothing where it does not apply
    kinds: Sequence[Kind] = ORDINARY  # of the trials that it gets
    last: bool = False  # it runs after all variations, on the base trials only
    shrinks: bool = True  # it runs again on smaller calls, to find the smallest that shows a fault
    needs_backward: bool = False  # some forked processes cannot run one
