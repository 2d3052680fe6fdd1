"""What a fake kernel predicts, against what the real kernel gives.

A fake kernel works out the shapes, strides and dtypes of an op's results without data: it is the function given to
`register_fake`, or a kernel at the Meta key. Under PyTorch it runs on fake tensors, as the compiler runs it. On the
embedded engine, for ATen's ops and with `--quick`, it runs on the meta device.
"""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from typing import Any

from opshell.core.tensor_spec import geometry
from opshell.engines.embedded.tensor.geometry import same_layout
from opshell.engines.transforms import CannotFake, FakeResult, Prediction, Transforms
from opshell.tools.check.aspects import Skipped, Tested, Verdict
from opshell.tools.check.nearby import compact, resized
from opshell.tools.check.outcomes import Outcome, Seen, error_text, is_refusal
from opshell.tools.check.samples import operands
from opshell.tools.check.subject import META, Fault, Severity, Subject, Target
from opshell.tools.check.trial import Trial

_SLIPS = (NameError, AttributeError, TypeError, IndexError)
_HINTS = {
    "shape": "compute the shape as the real kernel does, and raise for arguments that the op is not meant for",
    "dtype": "give both the same dtype, also for other inputs than float32",
    "strides": "make both contiguous (x.new_empty(shape), result.copy()), or both follow the input (empty_like)",
    "device": "make it on the device of an argument, as x.new_empty(shape) does",
    "value": "the compiler uses it in place of the real one; if it depends on the data, use new_dynamic_size()",
    "memory": "return a new tensor, such as empty_like(x), where the real kernel does",
}
_DATA_HINT = "it gets no data; for a size that depends on the data, use torch.library.get_ctx().new_dynamic_size()"


def fake(trial: Trial, target: Target) -> Iterator[Verdict]:
    subject = trial.subject
    if target.mode == "training" or not trial.accepted_by(target):
        return
    transforms = trial.runner.access.transforms()
    if transforms and not subject.is_aten and not transforms.has_fake_kernel(subject.op):
        if trial.kind == "base":
            yield _missing(subject, f"{subject.op} has no fake kernel")
        yield Skipped("it has no fake kernel")
        return
    if not _has_prediction(subject, target) and not (trial.kind == "base" and _on_fake_tensors(trial)):
        yield Skipped("its fake kernel is PyTorch's own" if subject.is_aten else "it has no fake kernel of its own")
        return
    try:
        prediction = _predict(trial, target)
    except Exception as error:
        yield from _failure(trial, error)
        return
    faults = list(_mismatches(trial, target, prediction))
    yield from faults
    if not faults:
        yield Tested()
    elif all(fault.severity == "warning" for fault in faults):
        yield Skipped("its fake kernel is wrong for inputs that the op may not be meant for")


def symbolic_sizes(base: Trial, target: Target) -> Iterator[Verdict]:
    """With dynamic shapes, a fake kernel gets symbols for sizes."""
    subject, transforms = base.subject, _on_fake_tensors(base)
    if transforms is None or target.mode != "normal" or not _has_own_fake(subject) or not base.accepted_by(target):
        return
    trial = compact(base, target)
    if not is_predicted(trial, target):
        return
    hint = "compute with sizes as with numbers, and never pass one to int(), len(), range() or numpy"
    try:
        prediction = _predict(trial, target, symbolic=True)
    except Exception as error:
        message = f"the fake kernel of {subject.op} fails when sizes are symbolic: {error_text(error)}"
        severity: Severity = "warning" if transforms.needs_data(error) else "error"
        yield Fault("meta-mismatch", "symbolic", message, hint, "Meta", trial.sample, severity)
        return
    yield from (fault._replace(sample=trial.sample) for fault in _mismatches(trial, target, prediction))
    if not prediction.frozen:
        return
    # A size that the op requires, such as the 4 coordinates of a box, is rightly a constant.
    free = {size for size, other in resized(trial, target) if _takes(other, target)}
    tensors = list(operands(trial.sample).items())
    for position, dim in prediction.frozen:
        label, spec = tensors[position]
        if spec.shape[dim] in free:
            message = (
                f"the fake kernel of {subject.op} freezes the symbolic size {label}.shape[{dim}] at {spec.shape[dim]}, "
                "so torch.compile recompiles for each size and torch.export cannot make it dynamic"
            )
            yield Fault("specialized-size", "", message, hint, "Meta", trial.sample, "warning")
            return


def is_predicted(trial: Trial, target: Target) -> bool:
    """Whether the fake kernel is right about this call."""
    return any(isinstance(verdict, Tested) for verdict in fake(trial, target))


def refusal_by_fake(trial: Trial, target: Target) -> Exception | None:
    """The error with which the fake kernel declines this call on purpose, as `torch._check` does."""
    if not _has_own_fake(trial.subject):
        return None
    try:
        with trial.runner.guard(("fake", trial.sample)):
            _predict(trial, target)
    except Exception as error:
        transforms = trial.runner.access.transforms()
        is_unable = isinstance(error, (NotImplementedError, CannotFake, *_SLIPS)) or bool(
            transforms and transforms.needs_data(error)
        )
        return error if _is_a_check(error) and not is_unable else None
    return None


def _is_a_check(error: Exception) -> bool:
    """Whether the kernel's own code raised it, and not an op that the kernel calls, or PyTorch around the kernel."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not frames or not is_refusal(error):
        return False
    while len(frames) > 1 and frames[-1].f_code.co_name.startswith("_check"):
        frames.pop()
    return str(frames[-1].f_globals.get("__name__")).partition(".")[0] != "torch"


def _takes(trial: Trial, target: Target) -> bool:
    try:
        _predict(trial, target)
    except Exception:
        return False
    return True


def _on_fake_tensors(trial: Trial) -> Transforms | None:
    subject = trial.subject
    is_wanted = not (subject.is_aten or trial.runner.quick) and (subject.takes_tensors or _has_own_fake(subject))
    return trial.runner.access.transforms() if is_wanted else None


def _has_own_fake(subject: Subject) -> bool:
    return subject.entries["Meta"].served_from == "Meta"


def _has_prediction(subject: Subject, target: Target) -> bool:
    """Whether something other than the real kernel itself works out the shapes, and is the user's or opshell's."""
    entry = subject.entries["Meta"]
    if entry.served_from in (None, "fallback", subject.entries[target.backend.key].served_from):
        return False
    is_built_in = entry.source is not None and entry.source.origin == "builtin"
    return not subject.is_aten or (target == subject.reference and (is_built_in or subject.has_own_kernel("Meta")))


def _predict(trial: Trial, target: Target, *, symbolic: bool = False) -> Prediction:
    runner = trial.runner
    if transforms := _on_fake_tensors(trial):
        args, kwargs = runner.split(runner.realize(trial.sample, target))
        prediction = transforms.predict(trial.subject.op, args, kwargs, symbolic=symbolic)
        return prediction if trial.subject.schema.returns else prediction._replace(result=[])
    outcome = trial.on(Target(META))
    if outcome.error is not None:
        raise outcome.error

    def described(value: Any) -> Any:
        return FakeResult(value.shape, value.strides, value.dtype.name, "", None) if isinstance(value, Seen) else value

    return Prediction([(label, described(value)) for label, value in outcome.outputs.items()], ())


def _missing(subject: Subject, fact: str, hint: str = "") -> Fault:
    message = f"{fact}, so torch.compile and torch.export cannot trace it"
    hint = hint or f'give it one: register_fake("{subject.op}", lambda …: x.new_empty(shape))'
    return Fault("missing-fake", "", message, hint, "Meta", severity="warning")


def _failure(trial: Trial, error: Exception) -> Iterator[Verdict]:
    subject, transforms, text = trial.subject, _on_fake_tensors(trial), error_text(error)
    message = f"the fake kernel of {subject.op} fails on a call that works{trial.cause.text}: {text}"
    hint = "it gets every argument that the call gives, with tensors that have no data, and returns such tensors"
    fault = Fault("meta-mismatch", "fails", message, hint, "Meta")
    is_slip = "the Meta kernel of" in str(error) or (
        isinstance(error, _SLIPS) and not is_refusal(error) and "meta" not in str(error).lower()
    )
    if isinstance(error, CannotFake):
        yield Skipped(f"PyTorch cannot make fake tensors of its arguments: {text}")
    elif transforms is None:  # on the meta device it has no way to give a size that depends on the data
        is_wrong = is_slip and _has_own_fake(subject) and trial.kind in ("base", "option")
        yield fault if is_wrong else Skipped(f"its fake kernel does not run on the meta device: {text}")
    elif trial.kind == "base" and (transforms.needs_data(error) or not _has_own_fake(subject)):
        if _has_own_fake(subject):
            yield _missing(subject, f"the fake kernel of {subject.op} reads the values of a tensor", _DATA_HINT)
        else:
            yield _missing(subject, f"{subject.op} has no fake kernel, and its kernel fails on fake tensors ({text})")
        yield Skipped("it does not run on fake tensors")
    elif trial.kind == "base" or (trial.kind == "option" and is_slip):
        yield fault._replace(severity="warning") if isinstance(error, NotImplementedError) else fault
    elif not transforms.needs_data(error) and (trial.kind == "layout" or not is_refusal(error)):
        # The real kernel may take a variation only by accident, so there the fake kernel may decline it on purpose.
        is_said = trial.runner.found & {"meta-mismatch", "missing-fake"}
        if not is_said and trial.kind not in ("mixed", "index"):
            yield fault._replace(about="fails on a variation", severity="warning")


def _mismatches(trial: Trial, target: Target, prediction: Prediction) -> Iterator[Fault]:
    subject, real = trial.subject, trial.on(target)
    whose = subject.kernel_name(target).removesuffix(f" of {subject.op}").replace(subject.op, "the real kernel")
    outputs = real.results if _on_fake_tensors(trial) else real.outputs
    for part, label, mine, theirs in _differences(trial, dict(prediction.result), dict(outputs), real):
        message = (
            f"the {'fake' if _on_fake_tensors(trial) else 'Meta'} kernel of {subject.op} gives {label} the {part} "
            f"{mine}{trial.cause.text}, but {whose} gives {theirs}"
        )
        fault = Fault("meta-mismatch", part, message, _HINTS.get(part, _HINTS["shape"]), "Meta")
        # numpy widens bfloat16 at every turn, and integers for floats are a kind of input that few ops are meant for.
        is_widened = part == "dtype" and trial.kind in ("dtype", "size") and "bfloat16" in (mine, theirs)
        is_unmeant = trial.kind in ("mixed", "index") or is_widened
        yield fault._replace(about=f"{part} of a new input", severity="warning") if is_unmeant else fault


def _differences(
    trial: Trial, predicted: dict[str, object], outputs: dict[str, object], real: Outcome
) -> Iterator[tuple[str, str, object, object]]:
    if len(predicted) != len(outputs):
        yield "length", "the results", len(predicted), len(outputs)
        return
    for label, theirs in outputs.items():
        mine, name = predicted.get(label), "the result" if label == "result" else label
        if not isinstance(mine, FakeResult) or not isinstance(theirs, Seen):
            if isinstance(mine, FakeResult) != isinstance(theirs, Seen) and not trial.subject.is_aten:
                yield "type", name, _type_name(mine), _type_name(theirs)
            elif type(mine) in (int, bool) and mine != theirs:  # the compiler takes it for a constant
                yield "value", name, mine, theirs
        elif not _fits(theirs.shape, mine.shape):
            yield "shape", name, _shape_text(mine.shape), list(theirs.shape)
        elif mine.dtype != theirs.dtype.name:
            yield "dtype", name, mine.dtype, theirs.dtype.name
        elif mine.device not in ("", theirs.device):
            yield "device", name, mine.device, theirs.device
        elif mine.alias_of is not None and 0 not in theirs.shape:
            argument, seen = list(real.arguments.items())[mine.alias_of]
            if not theirs.shares_memory(seen):
                yield "memory", name, f"of {argument}", "new memory"
        elif (
            mine.strides
            and not same_layout(theirs.shape, mine.strides, theirs.strides)
            and _strides_count(trial, theirs)
        ):
            yield "strides", name, list(mine.strides), list(theirs.strides)


def _fits(shape: tuple[int, ...], predicted: tuple[int | range, ...]) -> bool:
    pairs = zip(shape, predicted, strict=False)
    return len(shape) == len(predicted) and all(
        size in each if isinstance(each, range) else size == each for size, each in pairs
    )


def _shape_text(shape: tuple[int | range, ...]) -> str:
    def text(size: int | range) -> str:
        if isinstance(size, int):
            return str(size)
        return f"{size.start} or more" if size.stop > 2**60 else f"{size.start} to {size.stop - 1}"

    return f"[{', '.join(map(text, shape))}]"


def _type_name(value: object) -> str:
    return "Tensor" if isinstance(value, Seen | FakeResult) else type(value).__name__


def _strides_count(trial: Trial, real: Seen) -> bool:
    """Where inputs are expanded, or laid out differently, numpy and PyTorch break the tie in different ways."""
    if not _has_own_fake(trial.subject):
        return False
    layouts = {each.layout for each in operands(trial.sample).values() if len(each.shape) > 1}
    is_contiguous = same_layout(real.shape, real.strides, geometry(real.shape, "contiguous")[0])
    is_tie = "expanded" in layouts or (len(layouts) > 1 and is_contiguous)
    return trial.kind == "base" or not is_tie
