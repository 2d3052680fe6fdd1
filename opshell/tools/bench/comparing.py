"""A kernel beside a reference: on one call, or on each recorded shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opshell.core.errors import CommandError
from opshell.core.tensor_spec import StoredCall
from opshell.core.trees import leaves
from opshell.engines.intercept import InterceptedCall
from opshell.engines.protocol import Backend
from opshell.engines.stored_calls import make_arguments, split_arguments
from opshell.engines.tensor_access import Array, TensorAccess
from opshell.tools.bench.report import Against, Row, SampledBench
from opshell.tools.bench.timing import Stopwatch, silenced
from opshell.tools.check.against import arguments_for
from opshell.tools.check.outcomes import error_text
from opshell.tools.check.running import keeping_random_state
from opshell.tools.record.describing import argument_summaries
from opshell.tools.verify.references import ReferenceFinder, Skip

_ALL_ROWS_SECONDS = 4.0
_ROW_SECONDS = (0.01, 0.3)  # the least and the most, for each side


class Rival(NamedTuple):
    """The reference that --against names. Without a function, it is the op's own, as `verify` chooses it."""

    name: str = "reference"
    function: Callable[..., Any] | None = None


class _Outputs(NamedTuple):
    """What one side computed."""

    results: list[Array]
    is_list: bool  # whether the results are the members of one list, as for `Tensor[]`
    written: list[Array]  # the arguments that the kernel writes to, as this side left them
    has_written: bool  # whether this side changed any of those


def against_function(
    stopwatch: Stopwatch, call: Callable[[], Any], rival: Callable[[], Any], name: str, arguments: object
) -> Against:
    """Both are bound to the same `arguments`, which they may write to."""
    access = stopwatch.engine.tensor_access()
    tensors = leaves(arguments, access.tensor_type)

    def outputs(function: Callable[[], Any], written: list[Any]) -> _Outputs:
        with ExitStack() as restoring, silenced(), keeping_random_state(access):
            for tensor in tensors:
                restoring.callback(access.preserve(tensor))
            return _outputs(stopwatch, function, written)

    declared: list[Any] = []

    def note_writes(hop: InterceptedCall) -> Any:
        declared.extend(_written(stopwatch, hop.site.op, hop.arguments))
        return hop.run(unwatched=True)

    def watched_call() -> Any:
        with stopwatch.engine.intercept(note_writes, locate=False):
            return call()

    has_results = bool(outputs(watched_call, []).results)
    written = [tensor for tensor in tensors if any(tensor is each for each in declared)]
    if not written and not has_results:  # it may write through views of its arguments
        written = tensors
    error = _error(outputs(call, written), outputs(rival, written))
    return Against(stopwatch.measure(rival, name), error)


def on_samples(
    stopwatch: Stopwatch,
    subject: str,
    calls: Sequence[StoredCall],
    backend: Backend,
    rival: Rival | None = None,
    progress: Callable[[int], None] | None = None,
) -> SampledBench:
    """Without a rival, an op that has a reference is compared with that."""
    rows, notes = [], dict[str, None]()
    seconds = min(max(_ALL_ROWS_SECONDS / 2 / len(calls), _ROW_SECONDS[0]), _ROW_SECONDS[1])
    failure: Exception | None = None
    with keeping_random_state(stopwatch.engine.tensor_access()), silenced():
        for done, call in enumerate(calls, 1):
            try:
                rows.append(_Comparison(stopwatch, call, backend, seconds, notes).row(rival))
            except Exception as error:
                failure = failure or error
                notes[f"left out ({', '.join(argument_summaries(call))}), which raises {error_text(error)}"] = None
            if progress:
                progress(done)
    if not rows and failure:
        raise failure
    if rival and not any(row.against for row in rows):
        raise CommandError(next(iter(notes)))
    rows.sort(key=lambda row: -row.timing.median_ns * row.calls)
    return SampledBench(subject, backend.name, tuple(rows), tuple(notes))


class _Comparison(NamedTuple):
    """The kernel and the reference on one recorded call. Each side gets tensors of its own."""

    stopwatch: Stopwatch
    call: StoredCall
    backend: Backend
    seconds: float
    notes: dict[str, None]

    def row(self, rival: Rival | None) -> Row:
        engine, op = self.stopwatch.engine, self.call.op
        arguments = self._arguments(self.backend.name)
        args, kwargs = split_arguments(engine.schema(op), arguments)
        kernel = partial(engine.handle(op), *args, **kwargs)
        found = _outputs(self.stopwatch, kernel, _written(self.stopwatch, op, arguments))
        timing = self.stopwatch.measure(kernel, seconds=self.seconds)
        return Row(op, argument_summaries(self.call), self.call.count, timing, self._against(rival, found))

    def _against(self, rival: Rival | None, found: _Outputs) -> Against | None:
        engine, op, key = self.stopwatch.engine, self.call.op, self.backend.key
        name, function = rival or Rival()
        is_given = function is not None
        if function is None:
            tested = engine.table(op).entries[key].source
            reference = ReferenceFinder(engine).find(op, key, tested)
            if not isinstance(reference, Skip) and reference.is_remote:
                reference = Skip("its built-in kernel was covered where opshell could not see it")
            if isinstance(reference, Skip):
                self.notes[f"{op} is timed alone, as {reference.why}; name a function with --against"] = None
                return None
            function = reference.reference
        # A function runs beside the kernel if it can. It may use numpy, or ops that the device lacks.
        devices = dict.fromkeys([self.backend.name, "cpu"] if is_given else ["cpu"])
        for device in devices:
            arguments = self._arguments(device)
            args, kwargs = arguments_for(function, engine.schema(op), arguments) if is_given else ([arguments], {})
            bound = partial(function, *args, **kwargs)
            try:
                error = _error(found, _outputs(self.stopwatch, bound, _written(self.stopwatch, op, arguments)))
            except Exception as failure:
                if device == "cpu":
                    shown = ", ".join(argument_summaries(self.call))
                    self.notes[f"{name} fails on ({shown}): {error_text(failure)}"] = None
                continue
            if device != self.backend.name:
                self.notes[f"{name} ran on the CPU"] = None
            return Against(self.stopwatch.measure(bound, name, seconds=self.seconds), error)
        return None

    def _arguments(self, device: str) -> dict[str, Any]:
        access = self.stopwatch.engine.tensor_access()
        return make_arguments(access, self.call.arguments, device, home=self.call.device)


def _written(stopwatch: Stopwatch, op: str, arguments: dict[str, Any]) -> list[Any]:
    """The tensors that the op's schema marks as written."""
    return leaves([arguments.get(each.name) for each in stopwatch.engine.schema(op).arguments if each.is_write])


def _outputs(stopwatch: Stopwatch, function: Callable[[], Any], written: list[Any]) -> _Outputs:
    access = stopwatch.engine.tensor_access()
    before = _arrays(access, written)
    result = function()
    stopwatch.wait()
    after = _arrays(access, written)
    has_written = bool(written) and _max_error(before, after) > 0
    return _Outputs(_arrays(access, result), isinstance(result, list), after, has_written)


def _arrays(access: TensorAccess, result: Any) -> list[Array]:
    found = leaves(list(result) if isinstance(result, tuple) else result)
    return [
        access.values(each) if isinstance(each, access.tensor_type) else np.array(each)
        for each in found
        if isinstance(each, access.tensor_type | np.ndarray | np.generic | int | float | complex)
    ]


def _error(found: _Outputs, expected: _Outputs) -> float:
    """A reference may give only the first of an op's results, and may return what the kernel writes to an argument."""
    if found.is_list and expected.results and len(found.results) != len(expected.results):
        return math.inf
    error = _max_error(found.results or found.written, expected.results or expected.written)
    return max(error, _max_error(found.written, expected.written)) if expected.has_written else error


def _max_error(found: Sequence[Array], expected: Sequence[Array]) -> float:
    worst = 0.0 if found and expected else math.inf
    for mine, theirs in zip(found, expected, strict=False):
        if mine.shape != theirs.shape:
            return math.inf
        if mine.dtype.kind in "iu" and theirs.dtype.kind in "iu":  # float64 would lose the low bits of large integers
            differing = mine != theirs
            differences = mine[differing].astype(object) - theirs[differing].astype(object)
            worst = max(worst, float(np.abs(differences).max(initial=0)))
            continue
        wide = np.complex128 if "c" in (mine.dtype.kind, theirs.dtype.kind) else np.float64
        mine, theirs = mine.astype(wide), theirs.astype(wide)
        with np.errstate(all="ignore"):
            errors = np.where((mine == theirs) | (np.isnan(mine) & np.isnan(theirs)), 0, np.abs(mine - theirs))
        worst = max(worst, float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0)))
    return worst
