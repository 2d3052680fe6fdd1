"""An op in eager mode against the same op under `torch.compile` and `torch.export`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from opshell.core.schema import holds_tensors
from opshell.engines.transforms import OpFunction, Transforms
from opshell.tools.check.aspects import Skipped, Tested, Verdict
from opshell.tools.check.gradient.backward import gradient_difference, joint_backward, requiring_grad, run_backward
from opshell.tools.check.gradient.formula import has_own_gradient
from opshell.tools.check.nearby import compact, in_domain, jittered, resized
from opshell.tools.check.outcomes import error_text
from opshell.tools.check.subject import Fault, Target
from opshell.tools.check.transforms.fake import is_predicted
from opshell.tools.check.transforms.outcomes import NEEDS_PYTORCH, array_difference, through
from opshell.tools.check.trial import Trial

_MOST_SAMPLES = 3  # each takes about half a second
_COMPILE = 'torch.compile(op, backend="aot_eager", dynamic=True, fullgraph=True)'
_TRACING_HINT = "tracing runs it once, on tensors without data; put what needs the data into a custom op of its own"


def why_not_traced(trial: Trial) -> str:
    if trial.runner.access.transforms() is None:
        return NEEDS_PYTORCH
    if trial.subject.is_aten:
        return "the compiler traces ATen's ops with PyTorch's own rules"
    return "--quick leaves it out" if trial.runner.quick else ""


def trainable(trial: Trial, target: Target) -> Sequence[str]:
    """The arguments whose gradients work in eager mode."""
    if trial.subject.schema.is_mutable or "backward-mutation" in trial.runner.found:
        return ()
    if not has_own_gradient(trial, target):
        return ()
    backward = joint_backward(trial, target)
    return backward.labels if backward.works else ()


def compiled(base: Trial, target: Target) -> Iterator[Verdict]:
    transforms, runner = base.runner.access.transforms(), base.runner
    if target.mode != "normal" or not base.accepted_by(target):
        return
    if transforms is None or why_not_traced(base):
        yield Skipped(why_not_traced(base))
        return
    if not runner.has_turn(("compiled", target), _MOST_SAMPLES):
        return
    trial = in_domain(compact(base, target), target)
    if runner.found & {"undeclared-mutation", "undeclared-alias"}:
        yield Skipped("the compiler goes by its schema, which is wrong")
    elif not trial.subject.takes_tensors and not any(holds_tensors(each.type) for each in trial.subject.schema.returns):
        yield Skipped("it neither takes nor gives a tensor")
    elif not transforms.has_fake_kernel(trial.subject.op):
        yield Skipped("it has no fake kernel")
    elif trial.subject.takes_tensors and not is_predicted(trial, target):
        yield Skipped("its fake kernel fails or is wrong")
    else:
        yield next(_faults(transforms, trial, target), Tested())


def _faults(transforms: Transforms, trial: Trial, target: Target) -> Iterator[Fault]:
    # What tracing took for a constant shows in a later call, with other values or other sizes.
    later = [
        trial.with_sample(jittered(trial.sample, share=0.5)),
        *(each for _, each in itertools.islice(resized(trial, target), 2)),
    ]
    calls = [trial, *(each for each in later if each.accepted_by(target) and is_predicted(each, target))]
    function = transforms.compiled(trial.subject.op)
    yield from _forward(function, "torch.compile", calls, target)
    if labels := trainable(trial, target):
        for call in calls:
            yield from _backward(transforms, function, call, target, labels)
    try:
        program = transforms.exported(trial.subject.op, *trial.runner.split(trial.runner.realize(trial.sample, target)))
    except Exception as error:
        yield _failure(trial, f"torch.export fails on {trial.subject.op}", error)
        return
    yield from _forward(program, "torch.export", calls, target)


def _forward(function: OpFunction, how: str, calls: Sequence[Trial], target: Target) -> Iterator[Fault]:
    for call in calls:
        op, found, expected = call.subject.op, through(function, call, compiles=True).on(target), call.on(target).arrays
        if found.error is not None:
            if call is calls[0]:  # later calls may miss the guards of an exported program, or the fake kernel's checks
                yield _failure(call, f"{how} fails on {op}", found.error)
        elif array_difference(call.sample, found.arrays, expected):
            by_chance = call.unsteady(target, reseeding=True)
            if difference := array_difference(call.sample, found.arrays, expected, by_chance):
                when = "" if call is calls[0] else " on a call after the one that was traced"
                message = f"{op} gives other results under {how}{when} than in eager mode: {difference}"
                yield Fault("compile-mismatch", "", message, _TRACING_HINT, target.backend.key, call.sample)


def _backward(
    transforms: Transforms, function: OpFunction, call: Trial, target: Target, labels: Sequence[str]
) -> Iterator[Fault]:
    expected, op = run_backward(call, target, labels), call.subject.op
    if not expected.works:
        return
    with transforms.compiler_settings():
        found = run_backward(through(function, call, compiles=True), target, labels)
    key, sample = target.backend.autograd_key, requiring_grad(call.sample, labels)
    if not found.works:
        error = found.error or RuntimeError(found.missing)
        cause = ", because it reads the values of a tensor" if transforms.needs_data(error) else ""
        fault = _failure(call, f"torch.compile cannot trace the backward of {op}{cause}", error)
        yield fault._replace(key=key, sample=sample)
        return
    difference = gradient_difference(call, found.gradients, expected.gradients)
    if difference and not call.unsteady(target, reseeding=True):
        message = f"the backward of {op} gives other gradients under torch.compile than in eager mode: {difference}"
        yield Fault("compile-mismatch", "backward", message, _TRACING_HINT, key, sample)


def _failure(trial: Trial, what: str, error: Exception) -> Fault:
    hint = f"{_TRACING_HINT}. To see the whole error, call {_COMPILE}"
    return Fault("compile-failure", "", f"{what}: {root_cause(error)}", hint, "", trial.sample, "warning")


def root_cause(error: Exception) -> str:
    """The compiler wraps an error in several of its own."""
    while isinstance(inner := getattr(error, "inner_exception", None) or error.__cause__, Exception):
        error = inner
    return error_text(error)
