"""The check of one op, as a list of steps: find its samples, vary them, and run the checks that come last.

It runs in a child process, and saves its state after each step (see Note [surviving a crash]).
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Literal, NamedTuple

from opshell.core import trees
from opshell.core.errors import NoKernelError
from opshell.core.tensor_spec import TensorSpec
from opshell.tools.check import hard_inputs, reach, sizes, variations
from opshell.tools.check.allocations import keep_freed_memory
from opshell.tools.check.aspects import Check
from opshell.tools.check.checks import BASIC_CHECKS, CHECKS
from opshell.tools.check.examiner import Examiner
from opshell.tools.check.findings import Findings
from opshell.tools.check.isolation import Crash, Watch
from opshell.tools.check.opinfo import opinfo_bases
from opshell.tools.check.outcomes import error_text
from opshell.tools.check.request import Request
from opshell.tools.check.results import is_declined
from opshell.tools.check.running import Runner
from opshell.tools.check.samples import LARGE, Sample, fingerprint, largest_size, operands, sample_of
from opshell.tools.check.search import NoSample, Search, plain_guess
from opshell.tools.check.shrinking import shrunk
from opshell.tools.check.spelling import qualified
from opshell.tools.check.structure import keeping_structure
from opshell.tools.check.subject import CPU, Fault, Severity, Subject, Target, is_own
from opshell.tools.check.targets import Unforkable, plan
from opshell.tools.check.trial import ORDINARY, Trial

Family = Callable[[Trial, Target], Iterator[Trial]]

# The variations that are least likely to damage memory come first.
_ORDINARY: tuple[Family, ...] = (variations.layouts_and_dtypes, variations.values_and_options, variations.shapes)
_HARD: tuple[Family, ...] = (
    *(hard_inputs.hard_values, hard_inputs.aliased_arguments, hard_inputs.other_dtypes),
    *(hard_inputs.other_indices, hard_inputs.hard_options),
)
_SIZES: tuple[Family, ...] = (sizes.powers_of_two, sizes.all_large)
_SEARCH_SECONDS = 2.0
_MOST_VARIED = 4  # of an op's real calls
_MOST_CRASHES = 4  # in one step
_MOST_HANGS = 2


class Job(NamedTuple):
    op: str
    request: Request  # with this op's samples alone, and the user's own call first among them
    checks: Literal["all", "forward", "backward"] = "all"
    is_careful: bool = False  # a crash would end the user's process, so calls that may cause one are left out
    only_search: bool = False  # once it has found a sample, a process with more imports goes on
    registrations: object = None  # what a process that was not forked must find


@dataclass
class State:
    stage: Literal["running", "done", "unforkable", "no backward"] = "running"
    step: int = 0
    findings: Findings = field(default_factory=Findings)
    crashes: dict[int, str] = field(default_factory=dict)
    tried: set[tuple[int, bool]] = field(default_factory=set)
    working: set[Target] = field(default_factory=set)
    deadline: float = 0  # of the search
    bases: list[tuple[int | Sample, Target]] = field(default_factory=list)  # a real call's position, or a found one
    base_is_guess: bool = False
    was_damaged: bool = False
    why_not: str = "no call with right results could test it"


def check_op(watch: Watch, job: Job, state: State) -> State:
    watch.crashes = state.crashes
    if watch.parent:
        keep_freed_memory()
    try:
        if job.registrations is not None and job.registrations != registrations_of(watch, job.op):
            state.stage = "unforkable"
        elif job.checks == "all" and watch.parent and not watch.engine.tensor_access().can_run_backward():
            state.stage = "no backward"
        else:
            _Checker(watch, job, state).run()
    except Unforkable:
        state.stage = "unforkable"
    return state


def registrations_of(watch: Watch, op: str) -> object:
    """With the names of their devices, which a new process lacks unless it imports what sets them up."""
    found = watch.engine.describe(op).registrations if op in watch.engine.op_names() else ()
    kernels = (each for each in found if is_own(each.source))
    return [(each.key, each.source.file, each.source.line, watch.engine.find_backend(each.key)) for each in kernels]


class _Checker:
    def __init__(self, watch: Watch, job: Job, state: State) -> None:
        self.job, self.request, self.state, self.watch = job, job.request, state, watch
        self.subject = Subject(watch.engine, job.op, self.request.against)
        self.runner = runner = Runner(self.subject, watch)
        self.plan = plan(runner, self.request)
        self.callee = self.request.callees.get(job.op) or qualified(job.op)
        self.examiner = examiner = Examiner(runner, state.findings, self.plan.targets, self.callee)
        examiner.working, examiner.for_backend = state.working, self.request.device not in (None, CPU)
        examiner.checks = [
            each for each in CHECKS if job.checks in ("all", "backward" if each.needs_backward else "forward")
        ]
        runner.quick, runner.opinfo = self.request.quick, self.request.opinfo
        runner.found = {problem.code for problem in state.findings.problems.values()}
        runner.errors = {each.code for each in state.findings.problems.values() if each.severity == "error"}
        runner.remark = state.findings.remark
        runner.examine = lambda sample: examiner.examine(Trial(runner, sample, "base"), BASIC_CHECKS)
        self.given = [sample_of(call) for call in self.request.samples]

    def run(self) -> None:
        state = self.state
        if not state.step:
            self._find_bases()
            state.step = 1
            if self.job.only_search and state.bases:
                return
        for step in list(self._steps())[state.step - 1 :]:
            self.watch.save(state)
            self.watch.met.clear()
            step()
            state.step += 1
            if self.examiner.is_damaged and self.watch.parent:
                state.was_damaged = True
                return  # the next steps get a new process
        self._explain_values()
        state.stage = "done"

    def _steps(self) -> Iterator[Callable[[], None]]:
        is_thorough = not self.request.quick and self.job.checks != "backward"
        bases = [(self._base(place), judge) for place, judge in self.state.bases]
        for start in range(0, len(bases), 16):
            yield partial(self._examine_bases, bases[start : start + 16])
        varied = _most_different(bases) if self.given else bases
        small_form = (lambda base, judge: base) if self.state.base_is_guess else variations.small_form
        smalls = [cache(partial(small_form, base, judge)) for base, judge in varied]
        for position, ((base, judge), small) in enumerate(zip(varied, smalls, strict=True)):
            if self.state.base_is_guess:
                self.runner.remark(
                    "only layouts and dtypes were varied, because its sample is a guess: give a real call"
                )
                yield partial(self._vary, variations.layouts_and_dtypes, small, base, judge)
                continue
            yield partial(self._vary, variations.at_own_size, lambda base=base: base, base, judge)  # type: ignore[misc]
            yield partial(self._examine_small_form, small, base, judge)
            for family in _ORDINARY + (_HARD + _SIZES * (position < 2 - self.subject.is_aten)) * is_thorough:
                yield partial(self._vary, family, small, base, judge)
            if is_thorough:
                yield partial(self._vary, sizes.near_own_sizes, lambda base=base: base, base, judge)  # type: ignore[misc]
        for base, judge in varied[:1] if self.job.checks != "backward" else ():
            yield partial(self._report_idle_kernels, base, judge)
        for check in (each for each in self.examiner.checks if each.last):
            for (base, _), small in zip(varied, smalls, strict=True):
                yield partial(self._run_last, check, base, small)

    def _base(self, place: int | Sample) -> Trial:
        is_given = isinstance(place, int)
        return Trial(self.runner, self.given[place] if isinstance(place, int) else place, "base", given=is_given)

    def _start_from(self, base: Trial) -> None:
        self.runner.base, self.runner.base_is_given = base.sample, base.given
        self.runner.base_is_guess = self.state.base_is_guess
        self.runner.keep_structure = (
            keeping_structure(base.sample) if base.given and self.subject.is_in_library else None
        )

    def _examine_bases(self, bases: Sequence[tuple[Trial, Target]]) -> None:
        for base, judge in bases:
            self._start_from(base)
            self._examine(base)
            if base.given and self.job.checks != "backward":
                self._report_refusals(base, judge)
            if largest_size(base.sample) > LARGE // 16:
                base.forget()

    def _examine_small_form(self, small: Callable[[], Trial], base: Trial, judge: Target) -> None:
        """It stands in for the base, in the checks that a large one is too much for."""
        self._start_from(base)
        if largest_size(base.sample) > LARGE >= largest_size(small().sample):
            self._examine(Trial(self.runner, small().sample, "base"))
        base.forget()

    def _vary(self, family: Family, start: Callable[[], Trial], base: Trial, judge: Target) -> None:
        self._start_from(base)
        if family in (*_HARD, *_SIZES) and self.state.findings.is_plainly_wrong:
            self.runner.remark("harder calls were left out, because it is wrong on ordinary ones")
            return
        if family in (*_ORDINARY, *_HARD, *_SIZES) and largest_size(start().sample) > LARGE:
            self.runner.remark("only its layouts were varied, because it takes no smaller call")
            return
        for trial in family(start(), judge) if self._may_go_on() else ():
            if not self.job.is_careful or trial.keeps_relations:
                self._examine(trial)
            if largest_size(trial.sample) > LARGE:
                trial.forget()
            if not self._may_go_on():
                return

    def _may_go_on(self) -> bool:
        hangs = [key for key, text in self.state.crashes.items() if Crash(text).is_hang]
        if len(self.watch.met) < _MOST_CRASHES and len(hangs) < _MOST_HANGS + 1 and self.watch.met.isdisjoint(hangs):
            return True
        self.runner.remark("some variations were left out, after others like them crashed or hung")
        return False

    def _examine(self, trial: Trial) -> None:
        # The values of an extreme call are not judged, so the same call must run again when it comes as another kind.
        key = fingerprint(trial.sample), trial.kind == "extreme"
        is_wanted = trial.kind in (*ORDINARY, "extreme") or not self.request.quick
        if key not in self.state.tried and is_wanted:
            self.state.tried.add(key)
            self.examiner.examine(trial)

    def _run_last(self, check: Check, base: Trial, small: Callable[[], Trial]) -> None:
        self._start_from(base)
        if largest_size(base.sample) > LARGE:
            base = Trial(self.runner, small().sample, "base")
        if largest_size(base.sample) > LARGE:
            self.state.findings.skipped.setdefault(check.aspect, "the sample is too large, and no smaller one is taken")
            return
        for target in self.plan.targets:
            if target.mode != "training":
                self.examiner.run(check, base, target, fingerprint(base.sample))

    # Where to start

    def _find_bases(self) -> None:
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
            self._accept_given() if self.given else self._search()
        for place, _ in state.bases[:1]:
            self._show_in_inference_mode(self._base(place))

    def _judges(self) -> list[Target]:
        """Who may say that a call is valid."""
        return list(dict.fromkeys([self.subject.reference or self.plan.targets[0], *self.plan.targets]))

    def _accept_given(self) -> None:
        if self.request.crash:
            self._report_crash_of_call(self._base(0))
            return
        refused = []
        for position in range(len(self.given)):
            base = self._base(position)
            if judge := next(filter(base.is_valid_for, self._judges()), None):
                self.state.bases.append((position, judge))
            elif not any([self.examiner.report_crash(base, target) for target in self.plan.targets]):  # noqa: C419
                refused.append(base)
        problems = self.state.findings.problems.values()
        if refused and self._must_work(refused[0]) and all(each.severity != "error" for each in problems):
            self._give_up("the call fails", "give a call that the op takes", refused[0], "error")
        elif refused and self.state.bases:
            self.runner.remark(f"{len(refused)} of its {len(self.given)} real calls fail on copies of their tensors")
        elif refused and not problems:
            self._give_up("the call fails on copies of its tensors", "", refused[0])

    def _must_work(self, base: Trial) -> bool:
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
        self.watch.save(state)
        start = time.process_time()

        def has_time(share: float) -> bool:
            """CPU time is the same on a busy machine. It starts anew after a crash, so then the clock counts."""
            if state.crashes:
                return time.monotonic() < state.deadline - (1 - share) * _SEARCH_SECONDS
            return time.process_time() < start + share * _SEARCH_SECONDS

        for judge in self._judges()[: 1 if subject.is_aten and not subject.against else None]:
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
            self._give_up(str(failures[0]), f"give it a sample: check {self.callee}(…)", failures[0].attempt)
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
        error = attempt.on(self._judges()[0]).error if attempt else None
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

    # What is left to say

    def _report_refusals(self, base: Trial, judge: Target) -> None:
        """The kernels that fail on a real call which the judge takes."""
        subject, reference = self.subject, self.subject.reference
        error = base.on(reference).error if reference and judge != reference else None
        if error and self.runner.has_turn("uncompared"):
            self.runner.remark(f"a real call was not compared, because the reference fails on it ({error_text(error)})")
        for target in self.plan.targets:
            if self._must_work(base) and self.request.samples[0].device == target.backend.name:
                self._report_failure(base, target, judge, "this call", may_decline=False)
            elif judge == reference and subject.has_own_kernel(target.backend.key):
                self._report_failure(base, target, judge, "a real call", may_decline=True)

    def _report_failure(self, base: Trial, target: Target, judge: Target, which: str, *, may_decline: bool) -> None:
        subject, error = self.subject, None if target.mode == "training" else base.on(target).error
        if error is None or isinstance(error, Crash) or base.is_valid_for(target):
            return
        other = subject.reference_name(target) if judge.mode == "against" else subject.kernel_name(judge)
        message = f"{subject.kernel_name(target)} fails on {which}, and {other} does not: {error_text(error)}"
        code = "no-backend-kernel" if isinstance(error, NoKernelError) else "wrong-result"
        fault = Fault(code, "", message, "paste the call to see the traceback", target.backend.key)
        if may_decline and is_declined(subject, target, error):
            self.examiner.report(fault._replace(code="refused-call", severity="warning"), base.sample, target)
        else:
            self.examiner.report(fault, base.sample, target, "values")

    def _report_idle_kernels(self, base: Trial, judge: Target) -> None:
        """A kernel may decline some calls, but not all. Nor may the reference function."""
        subject = self.subject
        for target in self.plan.targets:
            if target not in self.state.working and target.backend.key in subject.own_keys:
                self._report_failure(base, target, judge, "every call that was tried", may_decline=False)
        if subject.against and "values" not in self.state.findings.tested | self.state.findings.failed:
            error = base.on(self._judges()[0]).error
            why = f"the reference function fails ({error_text(error)})" if error else "no call suits both"
            self._report_uncompared(why, "it gets the op's arguments in their order, as tensors on the CPU", base)

    def _explain_values(self) -> None:
        subject, findings = self.subject, self.state.findings
        if not self.state.bases or "values" in findings.tested | findings.failed:
            return
        if subject.is_aten and not subject.own_keys:
            findings.skipped["values"] = "it has only built-in kernels, which are the reference"
        elif subject.is_aten and not any(map(subject.is_compared, self.plan.targets)):
            self._report_uncompared("there is no other kernel to compare with", "give a function with --against", None)
        elif not subject.against:
            findings.skipped["values"] = "there is no reference to compare with: give a function with --against"

    def _report_uncompared(self, why: str, hint: str, base: Trial | None) -> None:
        if self.runner.access.transforms() is None and not self.subject.against:
            hint = "`opshell --torch` has PyTorch's own"
        fault = Fault(
            "unchecked", "", f"the results of {self.subject.op} were not compared: {why}", hint, severity="warning"
        )
        self.examiner.report(fault, base.sample if base else None, self.plan.targets[0])
        self.state.findings.skipped["values"] = why


def _most_different(bases: Sequence[tuple[Trial, Target]]) -> list[tuple[Trial, Target]]:
    """One real call for each way of calling the op, as far as dtypes, ranks and options tell them apart."""

    def coarse(leaf: object) -> object:
        if isinstance(leaf, TensorSpec):
            return leaf.dtype, len(leaf.shape), not leaf.size
        return type(leaf) if type(leaf) in (int, float) else leaf

    kinds: dict[object, tuple[Trial, Target]] = {}
    for pair in sorted(bases, key=lambda pair: not largest_size(pair[0].sample)):
        kinds.setdefault(trees.outline(coarse, pair[0].sample), pair)
    return list(kinds.values())[:_MOST_VARIED]
