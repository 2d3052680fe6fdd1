"""The check of one op, as a list of steps: find its samples, vary them, and run the checks that come last.

It runs in a child process, and saves its state after each step (see Note [surviving a crash]).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from opshell.core import trees
from opshell.core.errors import NoKernelError
from opshell.core.tensor_spec import TensorSpec
from opshell.engines.protocol import CPU
from opshell.tools.check import hard_inputs, sizes, variations
from opshell.tools.check.allocations import keep_freed_memory
from opshell.tools.check.aspects import Check
from opshell.tools.check.bases import Bases
from opshell.tools.check.checks import BASIC_CHECKS, CHECKS
from opshell.tools.check.examiner import Examiner
from opshell.tools.check.isolation import Crash, Watch
from opshell.tools.check.job import Job, State
from opshell.tools.check.outcomes import error_text
from opshell.tools.check.results import is_declined
from opshell.tools.check.running import Runner
from opshell.tools.check.samples import LARGE, fingerprint, largest_size
from opshell.tools.check.spelling import qualified
from opshell.tools.check.structure import keeping_structure
from opshell.tools.check.subject import Fault, Subject, Target, is_own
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
_MOST_VARIED = 4  # of an op's real calls
_MOST_CRASHES = 4  # in one step
_MOST_HANGS = 2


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
        callee = self.request.callees.get(job.op) or qualified(job.op)
        self.examiner = examiner = Examiner(runner, state.findings, self.plan.targets, callee)
        examiner.working, examiner.for_backend = state.working, self.request.device not in (None, CPU)
        examiner.checks = [
            each for each in CHECKS if job.checks in ("all", "backward" if each.needs_backward else "forward")
        ]
        runner.quick, runner.opinfo = self.request.quick, self.request.opinfo
        runner.found = {problem.code for problem in state.findings.problems.values()}
        runner.errors = {each.code for each in state.findings.problems.values() if each.severity == "error"}
        runner.remark = state.findings.remark
        runner.examine = lambda sample: examiner.examine(Trial(runner, sample, "base"), BASIC_CHECKS)
        self.bases = Bases(examiner, self.plan, self.request, state)

    def run(self) -> None:
        state = self.state
        if not state.step:
            self.bases.find()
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
        bases = [(self.bases.trial(place), judge) for place, judge in self.state.bases]
        for start in range(0, len(bases), 16):
            yield partial(self._examine_bases, bases[start : start + 16])
        varied = _most_different(bases) if self.request.samples else bases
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
            gets_sizes = position < (1 if self.subject.is_aten else 2)  # they take most of the time
            harder = _HARD + _SIZES if gets_sizes else _HARD
            for family in _ORDINARY + harder if is_thorough else _ORDINARY:
                yield partial(self._vary, family, small, base, judge)
            if is_thorough:
                yield partial(self._vary, sizes.near_own_sizes, lambda base=base: base, base, judge)  # type: ignore[misc]
        for base, judge in varied[:1] if self.job.checks != "backward" else ():
            yield partial(self._report_idle_kernels, base, judge)
        for check in (each for each in self.examiner.checks if each.last):
            for (base, _), small in zip(varied, smalls, strict=True):
                yield partial(self._run_last, check, base, small)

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
        """A large base gets only the core checks, so its small form gets the others."""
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
        if len(self.watch.met) < _MOST_CRASHES and len(hangs) <= _MOST_HANGS and self.watch.met.isdisjoint(hangs):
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

    def _report_refusals(self, base: Trial, judge: Target) -> None:
        """The kernels that fail on a real call which the judge takes."""
        subject, reference = self.subject, self.subject.reference
        error = base.on(reference).error if reference and judge != reference else None
        if error and self.runner.has_turn("uncompared"):
            self.runner.remark(f"a real call was not compared, because the reference fails on it ({error_text(error)})")
        for target in self.plan.targets:
            if self.bases.must_work(base) and self.request.samples[0].device == target.backend.name:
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
            error = base.on(self.plan.judges[0]).error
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
