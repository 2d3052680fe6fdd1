"""Faults as the problems that users read: each once, with its severity, its place and its call."""

from __future__ import annotations

from typing import Literal

from opshell.core.errors import Place
from opshell.core.records import Problem
from opshell.tools.check.samples import Sample, changed
from opshell.tools.check.spelling import call_text
from opshell.tools.check.subject import Fault, Subject, Target

_PER_KERNEL = ("undeclared-mutation", "undeclared-alias", "wrong-result")


class Findings:
    def __init__(self, subject: Subject, callee: str, *, backend_only: bool) -> None:
        self._subject, self._callee, self._backend_only = subject, callee, backend_only
        self._problems: dict[tuple[str, ...], Problem] = {}

    @property
    def problems(self) -> list[Problem]:
        return list(self._problems.values())

    def is_new(self, fault: Fault, target: Target) -> bool:
        return self._identity(fault, target) not in self._problems

    def add(self, fault: Fault, sample: Sample | None, target: Target) -> None:
        """It replaces an earlier finding of the same fault."""
        call, place = self._call(fault.sample or sample, target), self._place(fault.key)
        problem = Problem(fault.code, self._severity(fault), fault.message, fault.hint, self._subject.op, place, call)
        self._problems[self._identity(fault, target)] = problem

    def _identity(self, fault: Fault, target: Target) -> tuple[str, ...]:
        is_own = self._subject.entries[target.backend.key].served_from == target.backend.key
        kernel = target.backend.key if is_own else "CPU"  # a fallback or a composite repeats the CPU's faults
        return fault.code, fault.about, kernel if fault.code in _PER_KERNEL else ""

    def _call(self, sample: Sample | None, target: Target) -> str:
        if sample is None:
            return ""
        if target.mode == "training":
            sample = changed(sample, lambda operand: operand._replace(requires_grad=operand.is_float))
        callee = f"inference_mode()({self._callee})" if target.mode == "inference" else self._callee
        return call_text(callee, self._subject.schema, sample, target.backend.name)

    def _place(self, key: str) -> Place | None:
        if key not in self._subject.entries or not self._subject.has_own_kernel(key):
            return None
        source = self._subject.entries[key].source
        return Place(source.file, source.line) if source and source.file else None

    def _severity(self, fault: Fault) -> Literal["error", "warning"]:
        # A backend is not to blame for an op that never had a gradient, and may be for inference only.
        is_not_the_backends = self._backend_only and not self._subject.has_composite
        is_mild = fault.code == "unchecked" or (fault.code == "missing-autograd" and is_not_the_backends)
        return "warning" if is_mild else "error"
