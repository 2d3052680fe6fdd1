"""`torch.library.opcheck`, without its complaints that are no fault of the op or only repeat a finding."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from opshell.tools.check.meta import ON_META
from opshell.tools.check.running import Seen, error_text
from opshell.tools.check.samples import is_float, operands
from opshell.tools.check.subject import Fault, Target
from opshell.tools.check.trial import Trial

_COMPILING = "test_aot_dispatch_dynamic"
_MEMORY = {"undeclared-mutation", "undeclared-alias"}
_GRADIENT = {"missing-autograd", "wrong-gradient"}
# Each test, and the codes that say all that it would.
_TESTS = {
    "test_schema": _MEMORY,
    "test_autograd_registration": _GRADIENT,
    "test_faketensor": {"meta-mismatch", *_MEMORY},
    _COMPILING: {"meta-mismatch", "wrong-result", *_MEMORY, *_GRADIENT},
}
# Code that reads its tensors' data cannot be traced, but it is right. Nor can opcheck take every device, dtype, or NaN.
_EXCUSES = (
    *("numpy", "data pointer", "data_ptr", "DataDependent", "data-dependent", "DynamicOutputShape"),
    *("UnsupportedOperator", "NYI", "not implemented for", "tolist", "Meta storage", "difference: nan"),
)


def opcheck_faults(trial: Trial, target: Target, found: Collection[str]) -> Iterator[Fault]:
    subject, runner = trial.subject, trial.runner
    tests = [test for test, codes in _TESTS.items() if not codes.intersection(found) and _applies(test, trial, target)]
    arguments = runner.realize(trial.sample, target)
    if _is_differentiable(trial, target):
        for label, tensor in runner.tensors_in(arguments).items():
            tensor.requires_grad_(operands(trial.sample)[label].is_float)
    failures = runner.access.opcheck(subject.op, *runner.split(arguments), tests) if tests else {}
    for test, error in failures.items():
        text = f"{type(error).__name__} {error} {error.__cause__}"
        if not any(excuse in text for excuse in _EXCUSES):
            message = f"torch.library.opcheck fails {test} for {subject.op}: {error_text(error)}"
            hint = f'for the whole report: torch.library.opcheck(op, args, test_utils="{test}")'
            yield Fault("opcheck", test, message, hint)
            return  # the later tests build on this one


def _applies(test: str, trial: Trial, target: Target) -> bool:
    subject, results = trial.subject, trial.on(target).outputs.values()
    if test == "test_autograd_registration":
        return _is_differentiable(trial, target)
    if test == "test_schema":
        return True
    if not subject.takes_tensors:  # fake tensors would pass it a device
        return False
    has_shapes = subject.entries["Meta"].served_from != "fallback" and trial.accepted_by(ON_META)
    if test != _COMPILING or not has_shapes:
        return has_shapes
    # The compiler takes no custom op that returns an alias or a plain value, and results are compared without a seed.
    is_plain = all(str(result.type).startswith("Tensor") and not result.alias_info for result in subject.schema.returns)
    return is_plain and bool(results) and not trial.unsteady(target, reseeding=True)


def _is_differentiable(trial: Trial, target: Target) -> bool:
    subject, key = trial.subject, target.backend.autograd_key
    has_gradient = subject.has_own_kernel(key) and subject.made_by(key) != "register_functional_op"
    gives_floats = any(isinstance(seen, Seen) and is_float(seen.dtype) for seen in trial.on(target).results.values())
    return has_gradient and gives_floats and not subject.schema.is_mutable
