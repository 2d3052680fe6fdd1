"""Two variations at once, since a kernel often has a separate path for each size, dtype or layout."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from opshell.tools.check.hard_inputs import made_up_as, with_element
from opshell.tools.check.samples import Sample, floats_as, laid_out, operands, with_floats
from opshell.tools.check.trial import Kind, Trial
from opshell.tools.check.variations import options

_MOST_OPTIONS = 8


def combinations(small: Trial, longer: Sample) -> Iterator[Trial]:
    """`longer` is the small sample in sizes that fill a few vector registers and leave a tail."""
    subject, sample = small.subject, small.sample
    if not subject.has_reference:
        return
    start = Trial(small.runner, sample, "option", light=True)
    floats = [label for label, tensor in operands(sample).items() if tensor.is_float]
    tied = with_floats(longer, np.round)
    others: list[tuple[Kind, Sample]] = [
        ("size", longer),
        ("ties", tied),
        ("option", laid_out(sample, "transposed")),
        ("mixed", made_up_as(sample, "int64", floats)),
    ]
    safe = (each for kind, each in options(subject, sample) if kind == "option")
    for varied in itertools.islice(safe, _MOST_OPTIONS):
        change = {name: value for name, value in varied.items() if name not in sample or value is not sample[name]}
        yield from (start.varied(kind, each | change) for kind, each in others if not operands(change))
    yield start.varied("ties", tied)
    for label in floats[:1]:
        size = operands(longer)[label].size
        for value, position in itertools.product((np.nan, -np.inf), (0, size // 2, -1)):
            yield start.varied("hard", with_floats(longer, with_element(position, value), [label]))
    for dtype in ("int64", "int8", "uint8", "bool", "complex64") if floats else ():
        yield start.varied("mixed", made_up_as(longer, dtype, floats))
    for dtype in ("float64", "float16", "bfloat16") if floats else ():
        yield from (start.varied("size", floats_as(each, dtype)) for each in (longer, laid_out(sample, "transposed")))
