"""`--opinfo`: a kernel for an ATen op on the samples of PyTorch's own test suite, in each dtype."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from opshell.core.errors import UnsupportedError
from opshell.core.op_names import op_name
from opshell.core.schema import Schema
from opshell.core.tensor_spec import TensorSpec
from opshell.engines.protocol import CPU
from opshell.engines.stored_calls import take_call
from opshell.engines.transforms import Transforms
from opshell.tools.check.aspects import Detail, Verdict
from opshell.tools.check.opinfo_table import DTYPES, Cell, OpInfoRow
from opshell.tools.check.outcomes import Seen, error_text
from opshell.tools.check.running import Runner
from opshell.tools.check.samples import Sample, fingerprint, largest_size, sample_of
from opshell.tools.check.subject import Fault, Subject, Target
from opshell.tools.check.trial import Trial


def opinfo(base: Trial, target: Target) -> Iterator[Verdict]:
    runner, subject, reference = base.runner, base.subject, base.subject.reference
    transforms = runner.access.transforms()
    if not runner.opinfo or transforms is None:
        return
    if not subject.is_aten or reference is None:
        runner.remark("--opinfo was left out, because it is for ATen's ops that the CPU has a kernel for")
        return
    if target == reference or target.mode != "normal" or not runner.has_turn("opinfo"):
        return
    cells = {}
    for dtype in DTYPES:
        trials = (Trial(runner, sample, "base") for sample in _samples(transforms, runner, dtype))
        counts = Counter(runner.examine(trial.sample) for trial in trials if trial.accepted_by(reference))
        if counts:
            cells[dtype] = Cell(counts[True], counts[False], counts[None])
    trials = (Trial(runner, sample, "extreme") for sample in _samples(transforms, runner, None))
    invalid = [(trial, error) for trial in trials if (error := trial.on(reference).error) is not None]
    accepted = [(trial, error) for trial, error in invalid if trial.accepted_by(target)]
    for trial, error in accepted[:1]:
        message = f"{subject.kernel_name(target)} takes a call that the CPU's refuses with {error_text(error)}"
        hint = "raise an error for it too, or programs get a wrong result where they would get an explanation"
        yield Fault("accepts-invalid", "", message, hint, target.backend.key, trial.sample, "warning")
    yield Detail(OpInfoRow(cells, len(invalid), len(invalid) - len(accepted)))


def opinfo_bases(runner: Runner) -> list[Sample]:
    """Something to start from, for an op that the search finds no sample for."""
    transforms, reference = runner.access.transforms(), runner.subject.reference
    if transforms is None or reference is None or not runner.subject.is_aten:
        return []
    samples = (sample for dtype in ("float32", "int64", "bool") for sample in _samples(transforms, runner, dtype))
    telling = (sample for sample in samples if largest_size(sample) > 1 and runner.run(sample, reference).error is None)
    return list(itertools.islice(telling, 1))


def _samples(transforms: Transforms, runner: Runner, dtype: str | None) -> list[Sample]:
    """OpInfo calls the functional form of an op. Its calls serve the in-place and the out= form too."""
    subject = runner.subject
    functional = _functional_form(subject)

    def keep(arguments: dict[str, Any]) -> Sample | None:
        with contextlib.suppress(UnsupportedError):  # sparse tensors, and dtypes that numpy lacks
            return sample_of(take_call(runner.access, subject.op, arguments))
        return None

    samples = filter(None, transforms.opinfo_calls({subject.op, functional}, dtype, keep))
    if outs := _outs(subject.schema):
        on_functional = runner.for_op(functional)
        samples = filter(None, (_with_outs(on_functional, sample, outs) for sample in samples))
    return list({fingerprint(sample): sample for sample in samples}.values())


def _outs(schema: Schema) -> list[str]:
    return [argument.name for argument in schema.arguments if argument.is_write and argument.kwarg_only]


def _functional_form(subject: Subject) -> str:
    def inputs(schema: Schema) -> list[tuple[str, str]]:
        given = (each for each in schema.arguments if each.name not in _outs(schema))
        return [(each.name, str(each.type).replace("(a!)", "")) for each in given]

    engine, packet = subject.engine, op_name(subject.op).packet
    if subject.schema.is_mutable:
        for op in engine.overloads(packet.removesuffix("_")):
            if not engine.schema(op).is_mutable and inputs(engine.schema(op)) == inputs(subject.schema):
                return op
    return subject.op


def _with_outs(functional: Runner, sample: Sample, outs: list[str]) -> Sample | None:
    if all(name in sample for name in outs):
        return sample
    outcome = functional.run(sample, Target(CPU))
    results = [np.zeros(seen.shape, seen.dtype) for seen in outcome.results.values() if isinstance(seen, Seen)]
    if outcome.error is not None:  # the call is invalid, whatever `out` is
        results = [np.zeros(0, np.float32) for _ in outs]
    return sample | dict(zip(outs, map(TensorSpec.of, results), strict=True)) if len(results) == len(outs) else None
