"""What the Meta kernel predicts, against what a real kernel gives."""

from __future__ import annotations

from collections.abc import Iterator

from opshell.engines.embedded.tensor.geometry import contiguous_strides, same_layout
from opshell.tools.check.results import same_dtype
from opshell.tools.check.running import Seen, error_text, is_refusal
from opshell.tools.check.samples import operands
from opshell.tools.check.spelling import circumstance
from opshell.tools.check.subject import META, Fault, Subject, Target
from opshell.tools.check.trial import Trial

ON_META = Target(META)
_SLIPS = (NameError, AttributeError, TypeError, IndexError)
_HINTS = {
    "shape": "compute the shape as the real kernel does, and raise for arguments that the op is not meant for",
    "dtype": "give both the same dtype, also for other inputs than float32",
    "strides": "make both contiguous (x.new_empty(shape), result.copy()), or both follow the input (empty_like)",
}


def has_prediction(subject: Subject, target: Target) -> bool:
    """Whether something other than the real kernel itself works out the shapes, and is the user's or opshell's."""
    entry = subject.entries["Meta"]
    if entry.served_from in (None, "fallback", subject.entries[target.backend.key].served_from):
        return False
    is_built_in = entry.source is not None and entry.source.origin == "builtin"
    return not subject.is_aten or (target == subject.reference and (is_built_in or subject.has_own_kernel("Meta")))


def meta_mismatches(trial: Trial, target: Target) -> Iterator[Fault]:
    subject = trial.subject
    if not has_prediction(subject, target) or not trial.accepted_by(target):
        return
    real, predicted = trial.on(target), trial.on(ON_META)
    if predicted.error is not None:
        if trial.kind == "base" and subject.entries["Meta"].served_from == "Meta" and _is_slip(predicted.error):
            message = f"the Meta kernel of {subject.op} fails on a call that works: {error_text(predicted.error)}"
            yield Fault("meta-mismatch", "fails", message, "it gets tensors without data, and returns such", "Meta")
        return
    for part, label, mine, theirs in _differences(trial, predicted.outputs, real.outputs):
        whose = subject.kernel_name(target).removesuffix(f" of {subject.op}").replace(subject.op, "the real kernel")
        message = (
            f"the Meta kernel of {subject.op} gives {label} the {part} {mine}{circumstance(trial.sample)}, "
            f"but {whose} gives {theirs}"
        )
        yield Fault("meta-mismatch", part, message, _HINTS.get(part, _HINTS["shape"]), "Meta")


def _is_slip(error: Exception) -> bool:
    """A Meta kernel may decline, as it must when shapes depend on data."""
    is_misfit = "the Meta kernel of" in str(error)
    return is_misfit or (isinstance(error, _SLIPS) and not is_refusal(error) and "meta" not in str(error).lower())


def _differences(
    trial: Trial, predicted: dict[str, object], real: dict[str, object]
) -> Iterator[tuple[str, str, object, object]]:
    if len(predicted) != len(real):
        yield "length", "the results", len(predicted), len(real)
        return
    for label, theirs in real.items():
        mine, name = predicted.get(label), "the result" if label == "result" else label
        if not isinstance(mine, Seen) or not isinstance(theirs, Seen):
            if isinstance(mine, Seen) != isinstance(theirs, Seen) and not trial.subject.is_aten:
                yield "type", name, _type_name(mine), _type_name(theirs)
        elif mine.shape != theirs.shape:
            yield "shape", name, list(mine.shape), list(theirs.shape)
        elif not same_dtype(trial, mine.dtype, theirs.dtype):
            yield "dtype", name, mine.dtype, theirs.dtype
        elif not same_layout(mine.shape, mine.strides, theirs.strides) and _strides_count(trial, theirs):
            yield "strides", name, list(mine.strides), list(theirs.strides)


def _type_name(value: object) -> str:
    return "Tensor" if isinstance(value, Seen) else type(value).__name__


def _strides_count(trial: Trial, real: Seen) -> bool:
    """Where inputs are expanded, or laid out differently, numpy and PyTorch break the tie in different ways."""
    if trial.subject.entries["Meta"].served_from != "Meta":
        return False
    layouts = {each.layout for each in operands(trial.sample).values() if each.values.ndim > 1}
    is_contiguous = same_layout(real.shape, real.strides, contiguous_strides(real.shape))
    is_tie = "expanded" in layouts or (len(layouts) > 1 and is_contiguous)
    return trial.kind == "base" or not is_tie
