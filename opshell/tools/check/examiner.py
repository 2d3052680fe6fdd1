"""One trial through every check on every target. A fault is confirmed, shrunk and reported here."""

from __future__ import annotations

import os
import traceback
from collections.abc import Sequence

from opshell.tools.check import repeatability, results
from opshell.tools.check.aspects import Check, Detail, Skipped, Tested, Verdict
from opshell.tools.check.causes import cause_of
from opshell.tools.check.checks import BASIC_CHECKS, CHECKS, CORE_CHECKS
from opshell.tools.check.findings import Findings
from opshell.tools.check.isolation import Crash
from opshell.tools.check.outcomes import error_text
from opshell.tools.check.report import Aspect
from opshell.tools.check.running import ASPECT_LIMIT, Runner
from opshell.tools.check.samples import LARGE, Sample, fingerprint, largest_size, operands, shapes_in
from opshell.tools.check.shrinking import shrunk
from opshell.tools.check.subject import Fault, Target
from opshell.tools.check.trial import Trial
from opshell.tools.check.validity import by_validity, leaves_its_tensors

_HUGE = 1 << 22  # elements; a larger sample gets only the basic checks, which hold few copies of it
_MOST_SHRINKS = 2  # for each code, target and kind of trial
_REMEMBERED = 512  # elements


class Examiner:
    def __init__(self, runner: Runner, findings: Findings, targets: Sequence[Target], callee: str) -> None:
        self.runner, self.subject, self.findings, self.targets = runner, runner.subject, findings, targets
        self.checks: Sequence[Check] = CHECKS
        self.working: set[Target] = set()  # they have accepted an ordinary call
        self.for_backend = False  # a device's kernels are being checked, and its author did not define the ops
        self.is_damaged = False  # a kernel wrote outside its tensors, maybe beyond the guard zone
        self.callee = callee  # how a printed call names the op
        self._shrinks: dict[object, int] = {}

    def examine(self, trial: Trial, checks: Sequence[Check] | None = None) -> bool | None:
        """Whether it passed, or None if the kernels under test refused it."""
        subject, reference = self.subject, self.subject.reference
        if subject.is_aten and reference and not trial.given and not trial.accepted_by(reference):
            if reference in self.targets and not subject.own_keys:
                self.report_crash(trial, reference)
            return None
        size, key, is_sound = largest_size(trial.sample), fingerprint(trial.sample), True
        targets = [each for each in self.targets if each.mode != "training" or not (trial.light or size > _HUGE)]
        accepting = [target for target in targets if trial.accepted_by(target)]
        self.findings.calls += bool(accepting)
        if trial.kind == "base" or (
            trial.kind != "extreme" and all(each.size for each in operands(trial.sample).values())
        ):
            self.working.update(accepting)
            self.findings.devices |= dict.fromkeys(target.backend.name for target in accepting)
        checks = [each for each in checks or self.checks if not each.last and trial.kind in each.kinds]
        if trial.light or size > LARGE:
            checks = [each for each in checks if each in (BASIC_CHECKS if size > _HUGE else CORE_CHECKS)]
        for target in targets:
            is_sound &= not self.report_crash(trial, target)
            self.is_damaged |= bool(trial.on(target).strays)
            for check in checks:
                if check.aspect == "schema" or target.mode != "training":
                    errors = self.run(check, trial, target, key)
                    is_sound &= not errors
                    if errors and check.aspect in ("values", "memory"):
                        if trial.kind == "base" and any(each.is_float for each in operands(trial.sample).values()):
                            self.findings.skipped.setdefault("gradient", "its forward pass is wrong")
                        break  # its other aspects would only say the same again
        if size <= _REMEMBERED and accepting and not any(trial.on(each).strays for each in accepting):
            self.runner.history.append((trial.kind, trial.sample, {each: trial.on(each) for each in accepting}))
        tested = [each for each in targets if subject.has_own_kernel(each.backend.key)] or targets
        return is_sound and (all(each in accepting for each in tested) or None)

    def run(self, check: Check, trial: Trial, target: Target, key: int) -> bool:
        """Whether the check found an error."""
        verdicts, findings = self.verdicts(check, trial, target, key), self.findings
        faults = [self._weighed(each, trial, target) for each in verdicts if isinstance(each, Fault)]
        # An error that became a warning still shows that the aspect did not pass.
        is_wrong = any(isinstance(each, Fault) and each.severity == "error" for each in verdicts)
        is_excused = any((isinstance(each, Tested) and not is_wrong) or isinstance(each, Skipped) for each in verdicts)
        for verdict in verdicts:
            if isinstance(verdict, Tested):
                findings.tested.add(check.aspect)
                if check.run is results.wrong_results:
                    findings.compared[self.subject.kernel_name(target), self.subject.reference_name(target)] = None
            elif isinstance(verdict, Skipped):
                findings.skipped.setdefault(check.aspect, verdict.why)
                if trial.kind == "base" and not faults and not self.subject.is_aten:
                    findings.skipped_on_base[check.aspect, verdict.why] = None
            elif isinstance(verdict, Detail):
                findings.details.append(verdict.record)
        for fault in faults:
            if fault.severity == "error" or not (is_excused or fault.code.startswith("refused-")):
                findings.failed.add(check.aspect)
            if findings.is_new(self.subject, fault, target):
                self._shrink_and_report(fault, check, trial, target)
        return any(fault.severity == "error" for fault in faults)

    def verdicts(self, check: Check, trial: Trial, target: Target, key: int) -> list[Verdict]:
        try:
            with self.runner.watch.guard(hash((key, CHECKS.index(check), self.targets.index(target))), ASPECT_LIMIT):
                return list(check.run(trial, target))
        except Crash as crash:
            message = f"{self.subject.kernel_name(target)} {crash} while its {check.aspect} aspect is checked"
            is_real = trial.given and check.needs_backward and not check.last and not self.is_damaged
            hint = "that check calls it on values and sizes near this call's"
            return [Fault("crash", check.aspect, message, hint, target.key, severity="error" if is_real else "warning")]
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            why = f"{error_text(error)} ({os.path.basename(frame.filename)}:{frame.lineno})"
            message = f"the {check.aspect} aspect of {self.subject.op} was not checked on every call: {why}"
            fault = Fault("unchecked", check.aspect, message, "the check itself could not go on", severity="warning")
            return [fault, Skipped(f"the check failed: {why}")]

    def _weighed(self, fault: Fault, trial: Trial, target: Target) -> Fault:
        # A backend is not to blame for an op that never had a gradient, and may be for inference only.
        # Nor for a kernel of a core op, since those are the ops that PyTorch asks backends to implement.
        is_not_the_backends = "core" in self.subject.tags if self.subject.has_composite else self.for_backend
        if fault.code == "missing-autograd" and is_not_the_backends:
            return fault._replace(severity="warning")
        return by_validity(fault, trial, target)

    def _shrink_and_report(self, fault: Fault, check: Check, trial: Trial, target: Target) -> None:
        subject, shown = self.subject, (fault, trial.sample)
        effort = fault.code, fault.severity, target, trial.kind
        self._shrinks[effort] = self._shrinks.get(effort, 0) + 1
        if fault.code == "wrong-result":
            if self._shrinks[effort] > _MOST_SHRINKS:
                return
            if cause := repeatability.explained_by_order(trial, target):
                self.report(cause, trial.sample, target, "values")
                return

        # A library's kernel may check nothing, so a smaller call whose sizes no longer fit would "fail" too.
        is_unchecked = check.shrinks and subject.is_in_library and largest_size(trial.sample) <= LARGE
        stays_inside = is_unchecked and not leaves_its_tensors(trial.contiguous, target)

        keeps_shapes = trial.has_tied_sizes and fault.severity == "error" and check.aspect in ("values", "memory")

        def shows_fault(sample: Sample) -> bool:
            nonlocal shown
            if keeps_shapes and shapes_in(sample) != shapes_in(trial.sample):
                return False
            smaller = trial.with_sample(sample).fitted(subject.reference or target)
            if subject.is_aten and not smaller.accepted_by(subject.reference or target):
                return False
            if stays_inside and leaves_its_tensors(smaller.contiguous, target):
                return False
            for again in self.verdicts(check, smaller, target, fingerprint(smaller.sample)):
                if isinstance(again, Fault) and _is_same(again := self._weighed(again, smaller, target), fault):
                    shown = again, smaller.sample
                    return True
            return False

        if check.shrinks and fault.code not in ("crash", "unchecked"):
            shrunk(subject, trial.sample, shows_fault, self.runner.base)
        self.report(*shown, target)

    def report_crash(self, trial: Trial, target: Target) -> bool:
        """Whether the call crashed."""
        crash, kernel = trial.on(target).error, self.subject.kernel_name(target)
        if not isinstance(crash, Crash):
            return False
        is_valid = trial.is_known_valid(target)
        message = f"{kernel} {crash}{cause_of(trial.sample, self.runner.base or trial.sample, is_shrunk=False).text}"
        hint = "the call is valid, so mend the kernel"
        if not is_valid:
            hint = "the call is made up; if the op is not meant for it, refuse it with a check of the arguments"
        fault = Fault(
            "crash", "hang" * crash.is_hang, message, hint, target.key, severity="error" if is_valid else "warning"
        )
        fault = by_validity(fault, trial, target)
        if self.findings.is_new(self.subject, fault, target):
            alone = None if crash.is_hang else self.runner.afresh([trial.sample], target)
            if alone and not isinstance(alone[0].error, Crash):
                message = f"{kernel} {crash}, but only after other calls, so one of those damaged memory"
                fault = fault._replace(about="later", message=message, hint="look for a write outside a tensor")
                fault = fault._replace(severity="warning")
            self.report(fault, trial.sample, target, "memory")
        return True

    def report(self, fault: Fault, sample: Sample | None, target: Target, failing: Aspect | None = None) -> None:
        if failing:
            self.findings.failed.add(failing)
        if self.findings.is_new(self.subject, fault, target):
            self.replace(fault, sample, target)

    def replace(self, fault: Fault, sample: Sample | None, target: Target) -> None:
        self.findings.add(self.subject, fault, sample, target, self.callee)
        self.runner.found.add(fault.code)
        if fault.severity == "error":
            self.runner.errors.add(fault.code)


def _is_same(again: Fault, fault: Fault) -> bool:
    """A wrong result is about its cause, which becomes plain as the call shrinks."""
    is_alike = again.code == fault.code and again.severity == fault.severity
    return is_alike and (again.about == fault.about or fault.code == "wrong-result" or fault.about.startswith("read"))
