"""Samples made from a schema: candidates are tried until a kernel accepts one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from opshell.core.schema import Argument, Type, holds_tensors
from opshell.core.tensor_spec import Shape, TensorSpec
from opshell.engines.protocol import CPU
from opshell.tools.check import numbers
from opshell.tools.check.aten_samples import known_arguments
from opshell.tools.check.choices import candidates
from opshell.tools.check.outcomes import Seen
from opshell.tools.check.repairing import complaint, repaired
from opshell.tools.check.running import Runner
from opshell.tools.check.samples import Sample, operands, with_floats
from opshell.tools.check.subject import Subject, Target
from opshell.tools.check.trial import Trial

_MOST_CHOICES = 24
_MOST_ALTERNATIVES = 14
_FOR_GUESSES = 0.4  # of the time for a custom op; the rest is for repairing one
_INDEX_NAMES = (
    "index",
    "indices",
    "idx",
    "ids",
    "labels",
    "offsets",
    "positions",
    "perm",
    "lengths",
    "mapping",
    "slots",
    "lens",
)
_MASK_NAMES = ("mask", "condition", "cond")

# The shapes of a call's tensors, in order. The last one repeats.
_SHAPES: tuple[tuple[Shape, ...], ...] = (
    ((2, 3),),
    ((2, 3), (3, 4), (4,)),
    ((2, 3), (3,)),
    ((2, 3), (2,)),
    ((3,),),
    ((2, 3), (4, 3), (4,)),
    ((2, 4), (2, 3), (3, 4)),
    ((3, 3),),
    ((2, 4),),
    ((2, 3, 4),),
    ((2, 3, 4), (2, 4, 3)),
    ((2, 2, 4, 4),),
    ((2, 3, 4, 4), (3,)),
    ((2, 3, 4, 4), (2, 3, 2, 2), (2,)),
    ((1, 2, 4, 4, 4),),
    ((2, 3), (2, 3), (3,)),
    ((2, 3), (2, 6)),
    ((2, 3), ()),
    ((),),
)


class _Theme(NamedTuple):
    shapes: tuple[Shape, ...]
    dtypes: tuple[str, ...] = ("float32",)  # like the shapes; `index` is small and not negative
    is_positive: bool = False


_THEMES = (
    *(_Theme(shapes) for shapes in _SHAPES),
    *(_Theme(shapes, is_positive=True) for shapes in _SHAPES[:5]),
    *(_Theme(shapes, ("float32", "index", "float32")) for shapes in _SHAPES[:5]),
    *(
        _Theme(shapes, (dtype,))
        for dtype in ("int64", "index", "float64", "float16", "int32", "uint8", "bool", "complex64")
        for shapes in (_SHAPES[0], _SHAPES[1], _SHAPES[4])
    ),
    _Theme(_SHAPES[0], ("float32", "bool", "float32")),
)


class NoSample(Exception):
    """Its text says why none was found."""

    def __init__(self, reason: str, attempt: Trial | None = None) -> None:
        super().__init__(reason)
        self.attempt = attempt  # the first call that was refused


class Search(NamedTuple):
    has_time: Callable[[float], bool]  # whether less than this share of the time is spent
    suits: Callable[[Trial, Target], bool] = lambda trial, judge: True  # whether the op's other kernels take it too

    def samples(self, runner: Runner, judge: Target) -> list[Trial]:
        """Valid calls: one for each entry in the table of ATen's samples, or else just one."""
        found, failures = [], []
        for known in known_arguments(runner, self._any_samples) or [{}]:
            try:
                found.append(self._search(runner, judge, known))
            except NoSample as failure:
                failures.append(failure)
        if not found:
            raise failures[0]
        return found

    def _any_samples(self, runner: Runner, judge: Target) -> list[Trial]:
        try:
            return self.samples(runner, judge)
        except NoSample:
            return []

    def _search(self, runner: Runner, judge: Target, known: Sample) -> Trial:
        samples = (_with_outs(runner, sample) for sample in _guesses(runner.subject, known))
        trials = (Trial(runner, sample, "base").fitted(judge) for sample in samples)
        first, share = next(trials), 1 if runner.subject.is_aten else _FOR_GUESSES
        in_time = itertools.chain([first], itertools.takewhile(lambda _: self.has_time(share), trials))
        accepted = (trial for trial in in_time if trial.is_valid_for(judge))
        found = next(accepted, None)
        if found and self._is_good(found, judge):
            return found
        # numpy, and a kernel that checks nothing, take more shapes than the op is meant for. A vector hides too much.
        others = (trial for trial in itertools.islice(accepted, _MOST_ALTERNATIVES) if _has_matrix(trial.sample))
        good = next((trial for trial in others if self._is_good(trial, judge)), None)
        if not (good or runner.subject.is_aten) and (found is None or complaint(found, judge)):
            good = repaired([first, *filter(None, [found])], judge, lambda: self.has_time(1))
            runner.base_is_guess = runner.subject.is_in_library
        if best := good or found:
            return best
        raise NoSample("no call made from its schema was accepted", first)

    def _is_good(self, trial: Trial, judge: Target) -> bool:
        if not trial.subject.is_aten:
            return complaint(trial, judge) is None and self.suits(trial, judge)
        return not (trial.on(judge).strays or (trial.subject.is_native(judge) and trial.reads_outside(judge)))


def plain_guess(subject: Subject) -> Sample | None:
    """A call that fits the schema, valid or not."""
    try:
        return next(_guesses(subject, {}))
    except NoSample:
        return None


def _has_matrix(sample: Sample) -> bool:
    return any(len(operand.shape) > 1 for operand in operands(sample).values())


def _guesses(subject: Subject, known: Sample) -> Iterator[Sample]:
    known = {name: value for name, value in known.items() if name in subject.arguments}
    rest = [each for each in subject.schema.arguments if each.name not in known and not _is_atens_out(subject, each)]
    tensors = [each for each in rest if holds_tensors(each.type) and _wants_tensor(subject, each)]
    choices = {each.name: _choices(subject, each) for each in rest if each not in tensors}
    choices = {name: values for name, values in choices.items() if values}
    for picks in itertools.islice(_nearest_first([len(values) for values in choices.values()]), _MOST_CHOICES):
        others = {name: values[pick] for (name, values), pick in zip(choices.items(), picks, strict=True)}
        for theme in _THEMES if tensors else _THEMES[:1]:
            positions = itertools.count()
            made = {each.name: _tensors(each.name, each.type, theme, positions) for each in tensors}
            yield known | others | (with_floats(made, numbers.DOMAINS[1]) if theme.is_positive else made)
        if optional := [each.name for each in tensors if each.type.kind == "Optional"]:
            yield from _guesses(subject, known | dict.fromkeys(optional))


def _is_atens_out(subject: Subject, argument: Argument) -> bool:
    return subject.is_aten and argument.is_out


def _wants_tensor(subject: Subject, argument: Argument) -> bool:
    return not subject.is_aten or argument.type.kind != "Optional"


def _choices(subject: Subject, argument: Argument) -> list[Any]:
    """None at all leaves the argument at its default."""
    if argument.has_default_value() and (argument.name != "device" or subject.takes_tensors):
        return []
    values = candidates(argument.name, argument.type)
    if argument.type.kind == "str" and not subject.is_aten:
        values = [*subject.words_in_kernels(), *values]
    if not values:
        raise NoSample(f"no value can be made up for its argument `{argument}`")
    return values


def _nearest_first(lengths: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Every way to pick from lists of these lengths, those that stay near their starts first."""

    def summing_to(total: int, rest: Sequence[int]) -> Iterator[tuple[int, ...]]:
        if not rest:
            yield from [()] if total == 0 else []
            return
        for pick in range(min(total + 1, rest[0])):
            yield from ((pick, *others) for others in summing_to(total - pick, rest[1:]))

    for total in range(sum(lengths) - len(lengths) + 1):
        yield from summing_to(total, lengths)


def _tensors(name: str, type_: Type, theme: _Theme, positions: Iterator[int]) -> Any:
    if type_.kind == "Optional":
        return _tensors(name, type_.elements[0], theme, positions)
    if type_.kind == "List":
        return [_tensors(name, type_.elements[0], theme, positions) for _ in range(type_.size or 2)]
    if type_.kind == "Tuple":
        return tuple(_tensors(name, element, theme, positions) for element in type_.elements)
    if type_.kind != "Tensor":
        raise NoSample(f"no value can be made up for its argument {name}")
    position = next(positions)
    shape = theme.shapes[min(position, len(theme.shapes) - 1)]
    dtype = theme.dtypes[min(position, len(theme.dtypes) - 1)]
    last_word = name.rpartition("_")[2]
    if dtype == "index" or last_word in _INDEX_NAMES:
        return numbers.indices(shape)
    return numbers.made_up(shape, "bool" if last_word in _MASK_NAMES else dtype, position)


def _with_outs(runner: Runner, sample: Sample) -> Sample:
    """The sample with tensors for ATen's out= arguments, in the dtypes that the functional form gives."""
    subject, engine = runner.subject, runner.subject.engine
    outs = [each for each in subject.schema.arguments if _is_atens_out(subject, each)]
    functional = engine.catalogue[subject.op].functional if outs else None
    results = runner.for_op(functional).run(sample, Target(CPU)).results if functional else {}
    dtypes = [seen.dtype for seen in results.values() if isinstance(seen, Seen)] or [np.dtype("float32")] * len(outs)
    made = [TensorSpec.of(np.zeros(0, dtype)) for dtype in dtypes]
    return sample | {out.name: made if out.type.kind == "List" else one for out, one in zip(outs, made, strict=False)}
