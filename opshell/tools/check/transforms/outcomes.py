"""Running a trial through a transform of its op, and comparing that with the eager run."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from opshell.engines.tensor_access import Array
from opshell.engines.transforms import OpFunction
from opshell.tools.check.samples import Sample
from opshell.tools.check.tolerance import Comparison
from opshell.tools.check.trial import Trial

NEEDS_PYTORCH = "it needs PyTorch: start opshell with --torch"


def through(function: OpFunction, trial: Trial, *, compiles: bool = False) -> Trial:
    """The same call, of this function in the op's place."""
    return Trial(trial.runner.calling(function, compiles=compiles), trial.sample, trial.kind)


def array_difference(
    sample: Sample,
    found: Mapping[str, Array],
    expected: Mapping[str, Array],
    by_chance: Collection[str] = (),
    *,
    in_any_dtype: bool = False,
) -> str:
    """The first difference beyond the rounding of the sample's dtypes. The values of `by_chance` do not count."""
    if found.keys() != expected.keys():
        return f"it gives {len(found)} tensors, not {len(expected)}"
    for label, right in expected.items():
        mine = found[label]
        if mine.dtype != right.dtype and not in_any_dtype:
            return f"{label} has the dtype {mine.dtype}, not {right.dtype}"
        if label in by_chance:
            continue
        if mine.shape != right.shape:
            return f"{label} has the shape {list(mine.shape)}, not {list(right.shape)}"
        if mismatch := Comparison(sample).mismatch(label, mine, right):
            return mismatch.text(label)
    return ""
