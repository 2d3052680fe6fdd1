"""All that the check of one op has found so far. It is plain data, so it outlives the process that found it."""

from __future__ import annotations

from dataclasses import dataclass, field

from opshell.core.errors import Place
from opshell.core.records import Problem
from opshell.tools.check.report import ASPECTS, Aspect, OpReport, Status
from opshell.tools.check.samples import Sample, changed
from opshell.tools.check.spelling import call_text
from opshell.tools.check.subject import Fault, Subject, Target

# Each kernel gets a finding of its own for these. The others are about the op.
_PER_KERNEL = (
    *("undeclared-mutation", "undeclared-alias", "wrong-result", "wrong-dtype", "refused-dtype", "refused-call"),
    *("crash", "out-of-bounds", "uninitialised", "reused-result", "call-order", "ignores-seed", "imprecise"),
)
_MOST_CAUSES = 3  # of wrong results, for one kernel

Identity = tuple[str, str, str]  # the code, the kernel, and what it is about


@dataclass
class Findings:
    problems: dict[Identity, Problem] = field(default_factory=dict)
    tested: set[Aspect] = field(default_factory=set)
    failed: set[Aspect] = field(default_factory=set)
    skipped: dict[Aspect, str] = field(default_factory=dict)
    skipped_on_base: dict[tuple[Aspect, str], None] = field(default_factory=dict)  # each with its reason
    devices: dict[str, None] = field(default_factory=dict)
    calls: int = 0
    compared: dict[tuple[str, str], None] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    details: list[object] = field(default_factory=list)

    def remark(self, text: str) -> None:
        """Note for the report that something was left out."""
        self.notes[text] = None

    def is_new(self, subject: Subject, fault: Fault, target: Target) -> bool:
        """Whether it says more than the findings so far. An error says more than a warning of the same fault."""
        identity = _identity(subject, fault, target)
        alike = {key[2]: each for key, each in self.problems.items() if key[:2] == identity[:2]}
        errors = [about for about, each in alike.items() if each.severity == "error"]
        if fault.severity == "warning" and any(each.message == fault.message for each in alike.values()):
            return False
        if fault.code == "out-of-bounds" and fault.about.startswith("read"):
            result = self.problems.get(("wrong-result", identity[1], fault.about.removeprefix("read ")))
            is_known = result is not None and (result.severity == "error" or fault.severity == "warning")
            reads = [each for about, each in alike.items() if about.startswith("read")]
            return not is_known and all(each.severity != "error" and fault.severity == "error" for each in reads)
        if fault.code == "wrong-result":
            # A kernel that is wrong on a plain call is wrong on the unusual ones for the same reason.
            others = [self.problems.get((code, identity[1], "")) for code in ("call-order", "uninitialised")]
            if "" in errors or len(errors) >= _MOST_CAUSES or any(each and each.severity == "error" for each in others):
                return False
        return fault.about not in alike or (fault.severity == "error" and fault.about not in errors)

    @property
    def is_plainly_wrong(self) -> bool:
        """Whether a kernel is wrong on an ordinary call, so that harder ones would show nothing new."""
        found = ((key, each) for key, each in self.problems.items() if each.severity == "error")
        return any(code == "wrong-result" and not about for (code, _, about), _ in found)

    def add(self, subject: Subject, fault: Fault, sample: Sample | None, target: Target, callee: str) -> None:
        """It replaces an earlier finding of the same fault."""
        call = _call(subject, fault, fault.sample or sample, target, callee)
        problem = Problem(
            fault.code, fault.severity, fault.message, fault.hint, subject.op, _place(subject, fault), call
        )
        self.problems[_identity(subject, fault, target)] = problem

    def report(self, op: str, otherwise: str) -> OpReport:
        """`otherwise` is why an aspect was skipped that no check has spoken about."""
        aspects: dict[Aspect, Status] = {
            each: "failed" if each in self.failed else "passed" if each in self.tested else "skipped"
            for each in ASPECTS
        }
        skipped = {each: self.skipped.get(each, otherwise) for each in ASPECTS if aspects[each] == "skipped"}
        gaps = [f"{each} was tested in part: {why}" for each, why in self.skipped_on_base if aspects[each] == "passed"]
        lists = list(self.compared), [*gaps, *self.notes], self.details
        return OpReport(op, list(self.devices), self.calls, aspects, skipped, *lists)


def _identity(subject: Subject, fault: Fault, target: Target) -> Identity:
    is_own = subject.entries[target.backend.key].served_from == target.backend.key
    kernel = target.backend.key if is_own else "CPU"  # a fallback or a composite repeats the CPU's faults
    return fault.code, kernel if fault.code in _PER_KERNEL else "", fault.about


def _call(subject: Subject, fault: Fault, sample: Sample | None, target: Target, callee: str) -> str:
    if sample is None:
        return ""
    if target.mode == "training":
        sample = changed(sample, lambda tensor: tensor._replace(requires_grad=tensor.is_float))
    callee = f"inference_mode()({callee})" if target.mode == "inference" else callee

    def spelled(each: Sample) -> str:
        return call_text(callee, subject.schema, each, target.backend.name, with_room=fault.code == "out-of-bounds")

    parts = (fault.call or "{call}").split("{other}")
    return (spelled(fault.other or sample) if len(parts) > 1 else "").join(
        part.replace("{call}", spelled(sample)) for part in parts
    )


def _place(subject: Subject, fault: Fault) -> Place | None:
    if fault.key not in subject.entries or not subject.has_own_kernel(fault.key):
        return None
    source = subject.entries[fault.key].source
    return Place(source.file, source.line) if source and source.file else None
