"""Finding the *bases* of a check: the valid calls, real or made up, of which all other calls are variations."""

from __future__ import annotations

import time
from functools import partial

from opshell.engines.protocol import CPU
from opshell.tools.check import reach
from opshell.tools.check.examiner import Examiner
from opshell.tools.check.job import State
from opshell.tools.check.opinfo import opinfo_bases
from opshell.tools.check.outcomes import error_text
from opshell.tools.check.request import Request
from opshell.tools.check.samples import Sample, fingerprint, operands, sample_of
from opshell.tools.check.search import NoSample, Search, plain_guess
from opshell.tools.check.shrinking import shrunk
from opshell.tools.check.subject import Fault, Severity, Target
from opshell.tools.check.targets import Plan
from opshell.tools.check.trial import Trial

_SEARCH_SECONDS = 2.0


class Bases:
    def __init__(self, examiner: Examiner, plan: Plan, request: Request, state: State) -> None:
        self.examiner, self.plan, self.request, self.state = examiner, plan, request, state
        self.runner, self.subject = examiner.runner, examiner.subject
        self.given = [sample_of(call) for call in request.samples]

    def trial(self, place: int | Sample) -> Trial:
        """Of the real call at this position, or of a sample that the search found."""
        if isinstance(place, int):
            return Trial(self.runner, self.given[place], "base", given=True)
        return Trial(self.runner, place, "base")

    def find(self) -> None:
        """Put the bases into the state, or report why there are none."""
        subject, state, targets = self.subject, self.state, self.plan.targets
        guess = self.given[0] if self.given else plain_guess(subject)
        has_tensors = bool(operands(self.given[0])) if self.given else subject.takes_tensors
        unreached = None if has_tensors else reach.without_dispatch_argument(subject)
        for fault, backend in [(unreached, CPU)] if unreached else self.plan.unserved:
            # Every call shows such a fault, so the smallest will do.
            smallest = None if guess is None else shrunk(subject, guess, lambda sample: True)
            self.examiner.report(fault, smallest, Target(backend), "schema" if fault.severity == "error" else None)
            state.why_not = "no call reaches a kernel"
        if absent := " or ".join(backend.name for backend in self.plan.absent):
            self.runner.remark(f"its kernel for {absent} was not tested, because there is no such device here")
            if not targets and not state.findings.problems:
                self._give_up(f"its only kernels are for {absent}, and there is no such device here", "", None)
        if targets and not unreached:
            if self.given:
                self._accept_given()
            else:
                self._search()
        for place, _ in state.bases[:1]:
            self._show_in_inference_mode(self.trial(place))

    def _accept_given(self) -> None:
        if self.request.crash:
            self._report_crash_of_call(self.trial(0))
            return
        refused = []
        for position in range(len(self.given)):
            base = self.trial(position)
            if judge := next(filter(base.is_valid_for, self.plan.judges), None):
                self.state.bases.append((position, judge))
            elif not any([self.examiner.report_crash(base, target) for target in self.plan.targets]):  # noqa: C419
                refused.append(base)
        problems = self.state.findings.problems.values()
        if refused and self.must_work(refused[0]) and all(each.severity != "error" for each in problems):
            self._give_up("the call fails", "give a call that the op takes", refused[0], "error")
        elif refused and self.state.bases:
            self.runner.remark(f"{len(refused)} of its {len(self.given)} real calls fail on copies of their tensors")
        elif refused and not problems:
            self._give_up("the call fails on copies of its tensors", "", refused[0])

    def must_work(self, base: Trial) -> bool:
        """Whether it is the user's own call. One that has worked may need more than copies of its tensors have."""
        return self.request.call is not None and base.sample is self.given[0] and not self.request.has_returned

    def _report_crash_of_call(self, base: Trial) -> None:
        target = Target(self.subject.engine.find_backend(self.request.samples[0].device) or CPU)
        message = f"{self.subject.kernel_name(target)} {self.request.crash} on the call that was given"
        self.examiner.report(Fault("crash", "", message, "mend the kernel", target.key), base.sample, target, "memory")
        self.state.why_not = "the call that was given does not return"

    def _search(self) -> None:
        subject, state, failures = self.subject, self.state, []
        state.deadline = state.deadline or time.monotonic() + _SEARCH_SECONDS
        self.runner.watch.save(state)
        start = time.process_time()

        def has_time(share: float) -> bool:
            """CPU time is the same on a busy machine. It starts anew after a crash, so then the clock counts."""
            if state.crashes:
                return time.monotonic() < state.deadline - (1 - share) * _SEARCH_SECONDS
            return time.process_time() < start + share * _SEARCH_SECONDS

        for judge in self.plan.judges[: 1 if subject.is_aten and not subject.against else None]:
            try:
                state.bases = [
                    (each.sample, judge) for each in Search(has_time, self._suits).samples(self.runner, judge)
                ]
                state.base_is_guess = self.runner.base_is_guess
                return
            except NoSample as failure:
                failures.append(failure)
        if self.request.opinfo and subject.reference:
            state.bases = [(sample, subject.reference) for sample in opinfo_bases(self.runner)]
        if not state.bases and not state.findings.problems:
            self._give_up(str(failures[0]), f"give it a sample: check {self.examiner.callee}(…)", failures[0].attempt)
            for attempt in (each.attempt for each in failures[:1] if each.attempt):
                self.examiner.report_crash(attempt, self.plan.targets[0])

    def _suits(self, trial: Trial, judge: Target) -> bool:
        """Whether the backward and the fake kernel can take the sample too."""
        checks = [
            each for each in self.examiner.checks if each.aspect in ("gradient", "fake") and "shape" in each.kinds
        ]
        target = judge if judge in self.plan.targets else self.plan.targets[0]
        verdicts = (
            each for check in checks for each in self.examiner.verdicts(check, trial, target, fingerprint(trial.sample))
        )
        return not any(isinstance(each, Fault) and each.about == "fails" for each in verdicts)

    def _give_up(self, why: str, hint: str, attempt: Trial | None, severity: Severity = "warning") -> None:
        target = self.plan.targets[0] if self.plan.targets else Target(CPU)
        error = attempt.on(self.plan.judges[0]).error if attempt else None
        message = f"{self.subject.op} was not checked: {why}" + (f" ({error_text(error)})" if error else "")
        fault = Fault("unchecked", "", message, hint, target.backend.key, severity=severity)
        self.examiner.report(fault, attempt.sample if attempt else None, target)
        self.state.why_not = why

    def _show_in_inference_mode(self, base: Trial) -> None:
        """Now that a valid call is known, give it to the findings about kernels that only autograd has."""
        for fault, backend in self.plan.unserved:
            target = Target(backend)
            if target in self.plan.targets and base.accepted_by(target):
                sample = shrunk(self.subject, base.sample, partial(self._accepts, target))
                self.examiner.replace(fault, sample, target._replace(mode="inference"))

    def _accepts(self, target: Target, sample: Sample) -> bool:
        return self.runner.run(sample, target).error is None
