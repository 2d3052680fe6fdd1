"""An op under autocast, where the ops before it hand it some tensors in 16 bits and others in float32."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from opshell.engines.protocol import CPU
from opshell.engines.tensor_access import Array
from opshell.tools.check.aspects import Skipped, Tested, Verdict
from opshell.tools.check.gradient.backward import requiring_grad, run_backward
from opshell.tools.check.nearby import compact, in_domain
from opshell.tools.check.outcomes import error_text
from opshell.tools.check.samples import MOST_TENSORS, floats_as, operands
from opshell.tools.check.subject import Fault, Target
from opshell.tools.check.transforms.compiling import trainable
from opshell.tools.check.transforms.outcomes import array_difference, through
from opshell.tools.check.trial import Trial


def autocast(base: Trial, target: Target) -> Iterator[Verdict]:
    subject, key = base.subject, f"Autocast{target.backend.key}"
    if target.mode != "normal" or not base.accepted_by(target):
        return
    if subject.is_aten and key not in subject.own_keys:
        yield Skipped("its autocast rule is PyTorch's own")
    elif not any(each.is_float for each in operands(base.sample).values()):
        yield Skipped("no argument is a floating point tensor")
    elif key not in subject.keys and target.backend.key not in ("CPU", "CUDA"):
        yield Skipped(f"it has no autocast rule for {target.backend.name}")
    else:
        yield _Autocasting(in_domain(compact(base, target).contiguous, target), target, key).verdict()


class _Autocasting:
    def __init__(self, trial: Trial, target: Target, key: str) -> None:
        self.subject, self.target, self.key = trial.subject, target, key
        self.has_rule = key in trial.subject.keys
        self.low = "bfloat16" if target.backend == CPU else "float16"
        self.floats = [
            label for label, each in operands(trial.sample).items() if each.is_float and each.values.itemsize > 1
        ]
        # The values are exact in 16 bits, so that no cast changes them.
        self.narrow = Trial(trial.runner, floats_as(trial.sample, self.low, self.floats), "dtype")
        self.single = self.narrow.with_sample(floats_as(self.narrow.sample, "float32", self.floats))
        self.plain = self.single if self.single.accepted_by(target) else trial
        self.labels = trainable(self.plain, target)

    def verdict(self) -> Verdict:
        try:
            with self._mode():
                pass
        except Exception as error:
            return Skipped(f"autocast does not run on {self.target.backend.name}: {error_text(error)}")
        return next(filter(None, (self._fault(*call) for call in self._calls())), Tested())

    def _mode(self) -> AbstractContextManager[object]:
        return self.plain.runner.access.autocast(self.target.backend.name, self.low)

    def _calls(self) -> Iterator[tuple[Trial, str]]:
        yield self.plain, ""
        if self.plain is not self.single:
            return
        # A buffer that the op writes keeps its dtype, unless a rule has to cope with it.
        labels = self.floats if self.has_rule else self.subject.only_read(self.floats)
        for chosen in filter(None, dict.fromkeys([*((label,) for label in labels[:MOST_TENSORS]), tuple(labels)])):
            others = " and the others are float32" if len(chosen) < len(self.floats) else ""
            when = f" when {' and '.join(chosen)} {'is' if len(chosen) == 1 else 'are'} {self.low}{others}"
            yield self.single.with_sample(floats_as(self.single.sample, self.low, chosen)), when

    def _fault(self, call: Trial, when: str) -> Fault | None:
        handle, op, target = self.subject.engine.handle(self.subject.op), self.subject.op, self.target

        def under_autocast(*args: Any, **kwargs: Any) -> Any:
            with self._mode():
                return handle(*args, **kwargs)

        cast = through(under_autocast, call)
        outcome = cast.on(target)
        if outcome.error is not None:
            return self._found(call, f"{op} fails under autocast{when}: {error_text(outcome.error)}")
        backward = run_backward(cast, target, self.labels) if self.labels else None
        if backward is not None and not backward.works:
            fact = f"the backward of {op} fails after a forward under autocast{when}: {backward.failure}"
            return self._found(call.with_sample(requiring_grad(call.sample, self.labels)), fact)
        if not self.has_rule:
            return self._changed_dtype(call, outcome.arrays, when)
        # A rule only casts, so it gives what the op gives in one of these dtypes.
        peers = [each for each in (self.plain, self.narrow, call) if each.accepted_by(target)]
        if self.plain.unsteady(target, reseeding=True):
            return None
        if difference := self._difference(outcome.arrays, [each.on(target).arrays for each in peers]):
            return self._found(call, f"{op} gives other results under autocast{when} than without it: {difference}")
        if backward is not None:
            right = [
                _named(self.plain, run_backward(each, target, self.labels).gradients, self.labels) for each in peers
            ]
            if difference := self._difference(_named(self.plain, backward.gradients, self.labels), right):
                return self._found(
                    call, f"{op} gives other gradients under autocast{when} than without it: {difference}"
                )
        return None

    def _difference(self, found: Mapping[str, Array], peers: Sequence[Mapping[str, Array]]) -> str:
        differences = [array_difference(self.narrow.sample, found, peer, in_any_dtype=True) for peer in peers]
        return differences[0] if all(differences) else ""

    def _changed_dtype(self, call: Trial, found: Mapping[str, Array], when: str) -> Fault | None:
        """Autocast reaches into a kernel that calls other ops, but not into its fake kernel."""
        if self.subject.has_composite or not call.accepted_by(self.target):
            return None
        for label, values in call.on(self.target).arrays.items():
            if label in found and found[label].dtype != values.dtype:
                fact = f"autocast reaches the ops inside the kernel of {self.subject.op}{when}"
                return self._found(call, f"{fact}, so {label} is {found[label].dtype} and not {values.dtype}")
        return None

    def _found(self, call: Trial, fact: str) -> Fault:
        device = self.target.backend.name
        shown = f'autocast("{device}")(lambda: {{call}})()'
        if self.has_rule:
            hint = (
                "a rule casts the floating point arguments that the op only reads, and calls the op with autocast off"
            )
            return Fault("wrong-autocast", "", fact, hint, self.key, call.sample, call=shown)
        rule = f'torch.library.register_autocast("{self.subject.op}", "{device}", float32)'
        hint = f"it has no autocast rule; give it one: {rule}"
        if self.subject.schema.is_mutable:  # that rule would write to a copy
            hint = "it has no autocast rule; cast the arguments that it only reads, in the kernel or before the call"
        return Fault("missing-autocast", "", fact, hint, "", call.sample, "warning", shown)


def _named(trial: Trial, gradients: Mapping[str, Array], labels: Sequence[str]) -> dict[str, Array]:
    return {f"{label}.grad": gradients.get(label, np.zeros(operands(trial.sample)[label].shape)) for label in labels}
