"""`torch.library.opcheck`, for whatever it fails that no other finding explains."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from opshell.tools.check.aspects import Check, Skipped, Verdict
from opshell.tools.check.gradient.backward import differentiable, requiring_grad, wanted
from opshell.tools.check.nearby import compact, elements, in_domain, is_finite
from opshell.tools.check.report import Aspect
from opshell.tools.check.samples import LARGE
from opshell.tools.check.subject import Fault, Target
from opshell.tools.check.transforms.compiling import root_cause, trainable, why_not_traced
from opshell.tools.check.transforms.fake import refusal_by_fake
from opshell.tools.check.trial import Trial

_REGISTRATION, _COMPILING = "test_autograd_registration", "test_aot_dispatch_dynamic"
_SCHEMA = {"undeclared-mutation", "undeclared-alias", "opcheck"}
_FAKE = {"meta-mismatch", "missing-fake", *_SCHEMA}
# Each test, its aspect, and the codes that say all that it would.
_TESTS: dict[str, tuple[Aspect, set[str]]] = {
    "test_schema": ("schema", _SCHEMA),
    _REGISTRATION: ("gradient", {"missing-autograd", *_SCHEMA}),
    "test_faketensor": ("fake", _FAKE),
    _COMPILING: ("compile", {"compile-failure", "compile-mismatch", *_FAKE}),
}
# Other warnings are about some variation, and do not explain a failure on the sample itself.
_ABSENCES = {"missing-autograd", "missing-fake", "compile-failure"}
_MOST_SAMPLES = 16
# opcheck itself cannot take every device and dtype.
_ITS_OWN_LIMITS = ("NYI", "not implemented for")


def _run(test: str, base: Trial, target: Target) -> Iterator[Verdict]:
    runner, transforms = base.runner, base.runner.access.transforms()
    if transforms is None or why_not_traced(base) or target.mode != "normal" or not base.accepted_by(target):
        return
    if (runner.errors | runner.found & _ABSENCES) & _TESTS[test][1]:
        return
    if _TESTS[test][0] in ("fake", "compile") and not transforms.has_fake_kernel(base.subject.op):
        return
    if not runner.has_turn((test, target), _MOST_SAMPLES):
        return
    trial = in_domain(base if elements(base.sample) <= LARGE else compact(base, target), target)
    if not base.given and refusal_by_fake(trial, target):  # that has a finding of its own
        return
    labels = trainable(trial, target)
    if test == _REGISTRATION and not trial.subject.schema.is_mutable:
        labels = differentiable(trial)
    elif not labels and not runner.errors & {"missing-autograd", "wrong-gradient", "backward-mutation"}:
        labels = trial.subject.only_read(wanted(trial))
    arguments = runner.realize(trial.sample, target)
    for label in labels:
        runner.tensors_in(arguments)[label].requires_grad_()
    try:
        with runner.access.grad_mode("enable_grad"):
            error = transforms.opcheck(trial.subject.op, *runner.split(arguments), [test]).get(test)
    except ImportError as missing:
        yield Skipped(f"torch.library.opcheck needs the package {missing.name}")
        return
    if error is not None and not any(words in str(error) for words in _ITS_OWN_LIMITS):
        message = f"torch.library.opcheck fails {test} for {trial.subject.op}: {root_cause(error)}"
        hint = f'for the whole report: torch.library.opcheck(op, args, test_utils="{test}")'
        fault = Fault("opcheck", test, message, hint, "", requiring_grad(trial.sample, labels))
        is_mild = transforms.needs_data(error) or isinstance(error, ImportError) or _asks_too_much(test, trial, target)
        yield fault._replace(severity="warning") if is_mild else fault


def _asks_too_much(test: str, trial: Trial, target: Target) -> bool:
    """Whether the op can fail this test and yet be right in eager mode."""
    subject = trial.subject
    if not subject.takes_tensors or (test == _REGISTRATION and not wanted(trial)):
        return True
    # The compiler takes no custom op that returns an alias or a plain value, and a NaN equals nothing.
    is_plain = all(str(result.type).startswith("Tensor") and not result.alias_info for result in subject.schema.returns)
    is_comparable = is_plain and is_finite(trial, target) and not trial.unsteady(target, reseeding=True)
    return test == _COMPILING and not is_comparable


CHECKS = tuple(
    Check(aspect, partial(_run, test), last=True, shrinks=False, needs_backward=test == _COMPILING)
    for test, (aspect, _) in _TESTS.items()
)
