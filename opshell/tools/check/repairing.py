"""Finding a valid call of a custom op by following its error messages.

A kernel's checks say what it wants: `A must be int8`, `boxes should have 4 elements in dimension 1`. Each refused call
is changed in the ways that its message suggests, and in a few that suit many ops. A change that meets a new complaint
has most likely passed the old one, so the search goes on from there.
"""

from __future__ import annotations

import itertools
import re
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from opshell.core.tensor_spec import Constant, Shape, TensorSpec, numpy_dtype
from opshell.tools.check import numbers
from opshell.tools.check.resizing import sizes_in, with_size
from opshell.tools.check.samples import Sample, changed, fingerprint, largest_size, name_in, operands, with_floats
from opshell.tools.check.subject import Subject, Target
from opshell.tools.check.transforms.fake import refusal_by_fake
from opshell.tools.check.trial import Trial
from opshell.tools.check.validity import leaves_its_tensors

_IN_CPP = {"Byte": "uint8", "Char": "int8", "Int": "int32", "Long": "int64", "Half": "float16", "BFloat16": "bfloat16"}
_DTYPE = re.compile(rf"\b(?:u?int8|int(?:16|32|64)|b?float16|float32|bool|{'|'.join(_IN_CPP)})\b")
_PLACE = re.compile(r"\S*/\S+")  # a path, with its line number
_USUAL_SIZES = (64, 1, 128, 256)
_MOST_SIZE, _MOST_ELEMENTS = 4096, 1 << 16
_FEWEST_ATTEMPTS = 24  # even if the guesses before have taken all the time
_MOST_ALIKE = 2  # calls with the same complaint that the search goes on from


class Outside(Exception):
    """A kernel that checks nothing complains by leaving its tensors."""


def complaint(trial: Trial, judge: Target) -> Exception | None:
    """Why a made-up call is probably not valid. The fake kernel often has the checks that the real one lacks."""
    if refusal := refusal_by_fake(trial, judge):
        return refusal
    if not trial.is_valid_for(judge):
        return trial.on(judge).error
    if leaves_its_tensors(trial, judge):
        return Outside("the kernel reads or writes outside its tensors")
    return None


def repaired(starts: Iterable[Trial], judge: Target, has_time: Callable[[], bool]) -> Trial | None:
    """A call that draws no complaint."""
    met: Counter[object] = Counter()
    tried: set[int] = set()
    # The changes that wait to be tried, with those of the latest complaint last.
    pending: list[Iterator[Trial]] = [map(_within_0_and_1, starts)]
    while pending and (len(tried) < _FEWEST_ATTEMPTS or has_time()):
        trial = next(pending[-1], None)
        if trial is None:
            pending.pop()
        elif (key := fingerprint(trial.sample)) not in tried and largest_size(trial.sample) <= _MOST_ELEMENTS:
            tried.add(key)
            if (error := complaint(trial, judge)) is None:
                return trial
            met[check := _check_that_raised(error)] += 1
            changes = map(trial.with_sample, _changes(trial.subject, trial.sample, _PLACE.sub("", str(error))))
            if met[check] == 1:
                pending.append(changes)
            elif met[check] <= _MOST_ALIKE:
                pending.insert(0, changes)
    return None


def _within_0_and_1(trial: Trial) -> Trial:
    """Such values are in most domains, and are safe where a kernel takes a float for an index."""
    return trial.with_sample(with_floats(trial.sample, numbers.DOMAINS[1]))


def _check_that_raised(error: Exception) -> object:
    """The same for one check, whatever values its message quotes."""
    text = str(error).partition("\n")[0]
    lines = [line for _, line in traceback.walk_tb(error.__traceback__)]
    words = re.sub(r"[\W\d]+", " ", _DTYPE.sub("", _PLACE.sub("", text))).split()
    return *lines, *_PLACE.findall(text), *words[:4]


def _changes(subject: Subject, sample: Sample, message: str) -> Iterator[Sample]:
    message = message.partition("\n")[0]
    words = set(re.findall(r"\w+", message))
    tensors = sorted(operands(sample), key=lambda label: name_in(label) not in words)
    named = [label for label in tensors if name_in(label) in words]
    options = sorted((name for name in sample if name not in tensors), key=lambda name: name not in words)
    quoted = [size for size in dict.fromkeys(map(int, re.findall(r"\d+", _DTYPE.sub("", message)))) if size]
    quoted = [size for size in quoted if size <= _MOST_SIZE]
    dtypes = [_IN_CPP.get(name, name) for name in dict.fromkeys(_DTYPE.findall(message))]

    def of_type(*types: str) -> list[str]:
        return [name for name in options if str(subject.arguments[name].type).rstrip("?") in types]

    integers = [name for name in of_type("int", "SymInt") if sample[name] is not None]
    for name in of_type("str"):
        yield from (sample | {name: word} for word in re.findall(r"""['"](\w+)['"]""", message))
    for name in words.intersection(integers):
        yield from (sample | {name: size} for size in (*_USUAL_SIZES, *quoted))
    for dtype in dtypes:
        for group in (*([label] for label in named), named, *([label] for label in tensors), tensors):
            yield _in_dtype(sample, group, dtype)
    for name in of_type("ScalarType"):
        yield from (sample | {name: Constant("dtype", dtype)} for dtype in (*dtypes, "float32", "int8", "uint8"))
    for label in (*named, *tensors):
        yield from (_in_shape(sample, label, shape) for shape in _shapes(sample, label, quoted))
    yield sample | dict.fromkeys(integers, 1)
    yield from (with_size(sample, old, new) for new in (*quoted, *_USUAL_SIZES) for old in sizes_in(sample)[::-1])
    yield from (sample | {name: None} for name in sample if subject.arguments[name].type.kind == "Optional")
    for name in of_type("int[]", "SymInt[]"):
        yield from (sample | {name: list(each.shape)} for each in operands(sample).values())
    yield from (sample | {name: size} for size in (*quoted, 1) for name in integers)
    for dtype, label in itertools.product(("int64", "int32", "uint8", "float32"), tensors):
        yield _in_dtype(sample, [label], dtype)
    yield from (_in_shape(sample, label, (256,)) for label in tensors)  # a table with an entry for each byte


def _shapes(sample: Sample, label: str, quoted: list[int]) -> Iterator[Shape]:
    shape = operands(sample)[label].shape
    yield from ((*shape[:-1], size) for size in quoted)
    yield from ((*shape, *(4, 5, 6, 3, 2))[:rank] for rank in (*(size for size in quoted if size <= 5), 4, 1, 2, 3))
    yield from ((size, *shape[1:]) for size in quoted)
    yield from ((shape[0], size, *shape[2:]) for size in quoted if len(shape) > 2)
    yield from (each.shape for each in operands(sample).values())
    yield from ((size,) for size in (*quoted, *sizes_in(sample)))


def _in_shape(sample: Sample, label: str, shape: Shape) -> Sample:
    return changed(sample, lambda tensor: numbers.resized(tensor, shape), [label])


def _in_dtype(sample: Sample, labels: list[str], dtype: str) -> Sample:
    seeds = itertools.count()

    def change(tensor: TensorSpec) -> TensorSpec:
        if dtype in ("int32", "int64"):  # they may be indices
            return tensor.holding(numbers.indices(tensor.shape).values.astype(dtype))
        made = numbers.made_up(tensor.shape, numpy_dtype(dtype), next(seeds))
        return made.holding(numbers.DOMAINS[1](made.values).astype(made.values.dtype)) if made.is_float else made

    return changed(sample, change, labels)
