"""The distinct calls of a run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from opshell.core.files import short_path

if TYPE_CHECKING:
    from opshell.core.tensor_spec import StoredCall


class Use(NamedTuple):
    """How the program itself used a call. The rest of its count came from other ops, and depends on the device."""

    direct: int = 0
    differentiated: int = 0  # how many backward passes went through those calls


class Samples(NamedTuple):
    calls: tuple[StoredCall, ...]  # in the order in which they were first made
    uses: tuple[Use, ...]  # one for each call
    subject: str = ""  # the call or the program that was recorded
    only: tuple[str, ...] = ()  # the globs that the ops had to match
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, calls: Iterable[StoredCall], subject: str) -> Samples:
        """Calls that stand alone."""
        kept = tuple(calls)
        return cls(kept, tuple(Use(call.count) for call in kept), subject)


class OpCount(NamedTuple):
    distinct: int
    calls: int


class Recorded(NamedTuple):
    """What `record` shows."""

    subject: str
    ops: Mapping[str, OpCount]  # the most called first
    path: str = ""  # where the samples were written
    notes: tuple[str, ...] = ()


def summary(samples: Samples, path: str = "") -> Recorded:
    distinct = Counter(call.op for call in samples.calls)
    calls: Counter[str] = Counter()
    for call in samples.calls:
        calls[call.op] += call.count
    ops = {op: OpCount(distinct[op], total) for op, total in calls.most_common()}
    return Recorded(samples.subject, ops, short_path(path), samples.notes)


def merged(parts: Iterable[Samples], subject: str) -> Samples:
    """Calls that differ only in their tensors' values become one."""
    found: dict[Hashable, tuple[StoredCall, Use]] = {}
    only: dict[str, None] = {}
    notes: dict[str, None] = {}
    for part in parts:
        only |= dict.fromkeys(part.only)
        notes |= dict.fromkeys(part.notes)
        for call, use in zip(part.calls, part.uses, strict=True):
            first, before = found.get(call.signature) or (call._replace(count=0), Use())
            both = Use(before.direct + use.direct, before.differentiated + use.differentiated)
            found[call.signature] = first._replace(count=first.count + call.count), both
    calls, uses = tuple(call for call, _ in found.values()), tuple(use for _, use in found.values())
    return Samples(calls, uses, subject, tuple(only), tuple(notes))
