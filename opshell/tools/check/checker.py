"""All checks of one op: find its samples, vary them, run each check on each device, and shrink what fails."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from opshell.core.errors import NoKernelError
from opshell.core.records import Problem
from opshell.engines.protocol import Backend, Engine
from opshell.tools.check import reach
from opshell.tools.check.capture import SampleCall
from opshell.tools.check.findings import Findings
from opshell.tools.check.gradients import gradient_faults
from opshell.tools.check.memory import aliases, mutations
from opshell.tools.check.meta import meta_mismatches
from opshell.tools.check.numbers import made_up
from opshell.tools.check.opcheck import opcheck_faults
from opshell.tools.check.results import wrong_results
from opshell.tools.check.running import Runner, error_text, keeping_random_state, quietly
from opshell.tools.check.samples import Sample, fingerprint, operands
from opshell.tools.check.search import NoSample, find_samples, fitted, plain_guess
from opshell.tools.check.shrinking import shrunk
from opshell.tools.check.spelling import qualified
from opshell.tools.check.subject import CPU, Fault, Subject, Target
from opshell.tools.check.trial import Trial
from opshell.tools.check.variations import variations

Check = Callable[[Trial, Target], Iterator[Fault]]

_MEMORY_CHECKS: tuple[Check, ...] = (mutations, aliases)
_ALL_CHECKS: tuple[Check, ...] = (*_MEMORY_CHECKS, wrong_results, meta_mismatches, gradient_faults)


class Request(NamedTuple):
    op: str
    callee: str = ""  # how calls of it are spelled at the prompt
    call: SampleCall | None = None
    backend: Backend | None = None  # the current one
    backend_only: bool = False  # judge that backend's kernels alone


class Verdict(NamedTuple):
    problems: list[Problem]
    calls: int  # the different ones that a kernel accepted
    devices: list[str]  # where one did


def check_op(engine: Engine, request: Request) -> Verdict:
    checker = _Checker(engine, request)
    with keeping_random_state(checker.runner.access), quietly():
        checker.runner.access.with_python_warnings(checker.run)
    devices = [target.backend.name for target in checker.working]
    return Verdict(checker.findings.problems, checker.calls, list(dict.fromkeys(devices)))


class _Checker:
    def __init__(self, engine: Engine, request: Request) -> None:
        self.request = request
        self.subject = Subject(engine, request.op)
        self.callee = request.callee or qualified(request.op)
        self.runner = Runner(self.subject, engine.tensor_access(), engine.names())
        self.findings = Findings(self.subject, self.callee, backend_only=request.backend_only)
        self.working: dict[Target, None] = {}
        self.calls = 0
        self._tried: set[object] = set()

    def run(self) -> None:
        subject, call = self.subject, self.request.call
        guess = call.sample if call else plain_guess(subject)
        has_tensors = bool(operands(call.sample)) if call else subject.takes_tensors
        if not has_tensors and (fault := reach.without_dispatch_argument(subject)):
            self._report_from_table(fault, guess, CPU)
            return
        targets = self._targets(guess)
        if not targets:
            return
        try:
            judge, bases = self._bases(targets)
        except NoSample as failure:
            if not self.findings.problems:
                self._report_no_sample(failure, targets[0])
            return
        self._show_in_inference_mode(bases[0], targets)
        for base in bases:
            self._examine(base, targets)
            for kind, sample in variations(base, judge):
                if fingerprint(sample) not in self._tried:
                    self._examine(fitted(Trial(self.runner, sample, kind), judge), targets)
        self._report_idle_kernels(bases[0], judge, targets)
        self._opcheck(bases[0], judge)

    def _backends(self) -> list[Backend]:
        """The devices where the op must work."""
        subject, request = self.subject, self.request
        if request.backend_only and request.backend is not None:
            return [request.backend]
        called = subject.engine.find_backend(request.call.device) if request.call else None
        backends = [backend for backend in subject.own_backends() if self._is_usable(backend)]
        if called is not None and called.key != "Meta":
            backends.append(called)
        return list(dict.fromkeys([CPU, *backends] if subject.serves("CPU") or not backends else backends))

    def _is_usable(self, backend: Backend) -> bool:
        try:
            self.runner.tensor(made_up(()), backend.name)
        except Exception:  # PyTorch takes kernels for devices that its build lacks
            return False
        return True

    def _targets(self, guess: Sample | None) -> list[Target]:
        subject, current, targets = self.subject, self.request.backend, []
        for backend in self._backends():
            if fault := reach.without_backend_kernel(subject, backend):
                self._report_from_table(fault, guess, backend)
            if subject.has_own_kernel(backend.autograd_key):
                # It may hide the backend's kernel, and may take another path when gradients are needed.
                hidden = [Target(backend, "inference")] if backend.key in subject.own_keys and not fault else []
                targets += [Target(backend), *hidden, Target(backend, "training")]
            elif fault is None:
                targets.append(Target(backend))
        # A composite runs the backend's kernels of other ops.
        is_composite = current is not None and "Composite" in (subject.entries[current.key].served_from or "")
        if current is not None and is_composite and current.key != "Meta" and targets and subject.takes_tensors:
            targets.append(Target(current))
        return list(dict.fromkeys(targets))

    def _bases(self, targets: Sequence[Target]) -> tuple[Target, list[Trial]]:
        """The samples to start from, and who has accepted them."""
        subject, call = self.subject, self.request.call
        judges = list(dict.fromkeys([subject.reference or targets[0], *targets]))
        if call is not None:
            base = Trial(self.runner, call.sample, "base")
            judge = next(filter(base.is_valid_for, judges), None)
            if judge is None:
                raise NoSample("the call fails on copies of its tensors", base)
            return judge, [base]
        failures = []
        for judge in judges[:1] if subject.is_aten else judges:
            try:
                return judge, find_samples(self.runner, judge)
            except NoSample as failure:
                failures.append(failure)
        raise failures[0]

    def _show_in_inference_mode(self, base: Trial, targets: Sequence[Target]) -> None:
        """Now that a valid call is known, give it to the findings about kernels that only autograd has."""
        for target in filter(base.accepted_by, targets):
            if target.mode == "normal" and (fault := reach.without_backend_kernel(self.subject, target.backend)):
                sample = shrunk(self.subject, base.sample, partial(self._accepts, target))
                self.findings.add(fault, sample, target._replace(mode="inference"))

    def _accepts(self, target: Target, sample: Sample) -> bool:
        return self.runner.run(sample, target).error is None

    def _examine(self, trial: Trial, targets: Sequence[Target]) -> None:
        self._tried.add(fingerprint(trial.sample))
        reference = self.subject.reference
        if self.subject.is_aten and reference and not trial.accepted_by(reference):
            return
        accepting = [target for target in targets if trial.accepted_by(target)]
        self.calls += bool(accepting)
        is_ordinary = trial.kind != "extreme" and all(each.values.size for each in operands(trial.sample).values())
        if is_ordinary or trial.kind == "base":
            self.working |= dict.fromkeys(accepting)
        for target in targets:
            for check in _MEMORY_CHECKS if trial.kind == "extreme" or target.mode == "training" else _ALL_CHECKS:
                faults = list(check(trial, target))
                for fault in faults:
                    if self.findings.is_new(fault, target):
                        self._shrink_and_report(fault, check, trial, target)
                if faults and check is wrong_results:
                    break  # its shapes and gradients would only say the same again

    def _shrink_and_report(self, fault: Fault, check: Check, trial: Trial, target: Target) -> None:
        shown, judge = (fault, trial.sample), self.subject.reference or target

        def shows_fault(sample: Sample) -> bool:
            nonlocal shown
            smaller = fitted(trial.with_sample(sample), judge)
            if self.subject.is_aten and not smaller.accepted_by(judge):
                return False
            for again in check(smaller, target):
                if (again.code, again.about) == (fault.code, fault.about):
                    shown = again, smaller.sample
                    return True
            return False

        shrunk(self.subject, trial.sample, shows_fault)
        self.findings.add(*shown, target)

    def _report_idle_kernels(self, base: Trial, judge: Target, targets: Sequence[Target]) -> None:
        """A kernel may decline some calls, but not all, and not the one that the user gave."""
        subject, call = self.subject, self.request.call
        for target in targets:
            error = base.on(target).error
            is_called = call is not None and call.error is not None and call.device == target.backend.name
            is_idle = target not in self.working and target.backend.key in subject.own_keys
            if error is None or base.is_valid_for(target) or target.mode == "training" or not (is_idle or is_called):
                continue
            which = "every call that was tried" if is_idle else "this call"
            message = f"{subject.kernel_name(target)} fails on {which}, and {subject.kernel_name(judge)} does not"
            hint = "paste the call to see the traceback"
            code = "no-backend-kernel" if isinstance(error, NoKernelError) else "wrong-result"
            fault = Fault(code, "", f"{message}: {error_text(error)}", hint, target.backend.key)
            if self.findings.is_new(fault, target):
                self.findings.add(fault, base.sample, target)
        if subject.is_aten and subject.reference is None and not self.findings.problems:
            message = f"the results of {subject.op} were not compared: there is no CPU kernel for it"
            self.findings.add(Fault("unchecked", "", message, "`opshell --torch` has PyTorch's own"), None, judge)

    def _opcheck(self, base: Trial, judge: Target) -> None:
        subject, target = self.subject, judge._replace(mode="normal")
        if subject.engine.name == "pytorch" and not subject.is_aten and base.accepted_by(target):
            for fault in opcheck_faults(base, target, {problem.code for problem in self.findings.problems}):
                self.findings.add(fault, base.sample, target)

    def _report_from_table(self, fault: Fault, guess: Sample | None, backend: Backend) -> None:
        """Every call shows such a fault, so the smallest will do."""
        smallest = None if guess is None else shrunk(self.subject, guess, lambda sample: True)
        self.findings.add(fault, smallest, Target(backend))

    def _report_no_sample(self, failure: NoSample, target: Target) -> None:
        subject, call = self.subject, self.request.call
        if call is not None and call.error is not None:
            raise call.error
        error = failure.attempt.on(subject.reference or target).error if failure.attempt else None
        message = f"{subject.op} was not checked: {failure}" + (f" ({error_text(error)})" if error else "")
        hint = f"give it a sample: check {self.callee}(…)"
        sample = failure.attempt.sample if failure.attempt else None
        self.findings.add(Fault("unchecked", "", message, hint, target.backend.key), sample, target)
