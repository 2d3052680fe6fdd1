"""The smallest call that still shows a fault."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from opshell.tools.check.samples import REGULAR_LAYOUTS, Sample, fingerprint, floats_as, laid_out, operands
from opshell.tools.check.subject import Subject
from opshell.tools.check.variations import reshaped, sizes_in, with_size

_MOST_ATTEMPTS = 120


def shrunk(subject: Subject, sample: Sample, shows_fault: Callable[[Sample], bool]) -> Sample:
    tried = {fingerprint(sample)}

    def is_better(candidate: Sample) -> bool:
        if len(tried) > _MOST_ATTEMPTS or fingerprint(candidate) in tried:
            return False
        tried.add(fingerprint(candidate))
        return shows_fault(candidate)

    while (smaller := next(filter(is_better, _simpler(subject, sample)), None)) is not None:
        sample = smaller
    return sample


def _simpler(subject: Subject, sample: Sample) -> Iterator[Sample]:
    """The boldest steps come first. None makes a tensor empty or takes its last dimension."""
    tensors = operands(sample)
    yield laid_out(sample, "contiguous")
    for label, operand in tensors.items():
        layouts = REGULAR_LAYOUTS if operand.layout == "irregular" else REGULAR_LAYOUTS[:1]
        yield from (laid_out(sample, layout, [label]) for layout in layouts)
    yield floats_as(sample, "float32")
    if subject.trusts_its_caller:
        return
    for name, value in sample.items():
        if subject.arguments[name].has_default_value() and name != "device":
            yield {other: kept for other, kept in sample.items() if other != name}
        elif isinstance(value, list) and len(value) > 1 and f"{name}[0]" in tensors:
            yield sample | {name: value[:-1]}
    yield reshaped(sample, lambda shape: tuple(min(size, 2) for size in shape))
    yield reshaped(sample, lambda shape: shape[1:] or shape)
    for size in reversed(sizes_in(sample)):
        yield from (with_size(sample, size, new) for new in (1, 2, size // 2, size - 1) if 0 < new < size)
    yield reshaped(sample, lambda shape: (min(shape[0], 1), *shape[1:]) if shape else ())
    yield reshaped(sample, lambda shape: (*shape[:-1], _one_less(shape[-1])) if shape else ())


def _one_less(size: int) -> int:
    return size - 1 if size > 1 else size
