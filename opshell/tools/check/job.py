"""What a child process is given to check one op, and how far it has got. Both can be pickled."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from opshell.tools.check.findings import Findings
from opshell.tools.check.request import Request
from opshell.tools.check.samples import Sample
from opshell.tools.check.subject import Target


class Job(NamedTuple):
    op: str
    request: Request  # with this op's samples alone, and the user's own call first among them
    checks: Literal["all", "forward", "backward"] = "all"
    is_careful: bool = False  # a crash would end the user's process, so calls that may cause one are left out
    only_search: bool = False  # stop once a sample is found, so that the parent can import the compiler for the rest
    registrations: object = None  # the parent's kernels of the op; a child that is no fork must have the same


@dataclass
class State:
    stage: Literal["running", "done", "unforkable", "no backward"] = "running"
    step: int = 0
    findings: Findings = field(default_factory=Findings)
    crashes: dict[int, str] = field(default_factory=dict)  # see Note [surviving a crash]
    tried: set[tuple[int, bool]] = field(default_factory=set)  # each call's fingerprint, and whether it was `extreme`
    working: set[Target] = field(default_factory=set)  # those that have accepted an ordinary call
    deadline: float = 0  # of the search
    bases: list[tuple[int | Sample, Target]] = field(default_factory=list)  # a real call's position, or a found one
    base_is_guess: bool = False  # see Runner
    was_damaged: bool = False  # some kernel wrote outside its tensors
    why_not: str = "no call with right results could test it"  # the reason for an aspect that no check spoke of
