"""Making a sample's call on fresh tensors, and noting all that it did."""

from __future__ import annotations

import contextlib
import dis
import os
import random
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from opshell.core.errors import OpshellError
from opshell.engines.tensor_access import Array, TensorAccess
from opshell.tools.check.samples import DeviceUnderTest, Operand, Sample, Shape, leaves, map_leaves, name_in
from opshell.tools.check.subject import CPU, Subject, Target

# The CPU has no kernel for these, but computes the same under another name.
_ON_THE_CPU = {"aten::convolution_overrideable": "aten::convolution"}
# How `custom_op` stops a kernel that returns an alias, on each engine.
_ALIAS_GUARDS = ("shares memory with an argument or another result", "may not alias any inputs to this custom operator")
NOTHING: Mapping[str, Any] = MappingProxyType({})


class Seen(NamedTuple):
    """A tensor as it was at some moment."""

    tensor: Any
    shape: Shape
    strides: Shape
    offset: int
    dtype: np.dtype[Any]
    device: str
    addresses: range  # of its storage
    values: Array | None  # None on the meta device

    def shares_memory(self, other: Seen) -> bool:
        mine, theirs = self.addresses, other.addresses
        return self.tensor is other.tensor or max(mine.start, theirs.start) < min(mine.stop, theirs.stop)


class Outcome(NamedTuple):
    error: Exception | None
    results: Mapping[str, Any] = NOTHING  # by label: `result`, `result[1]`. Tensors are Seen
    arguments: Mapping[str, Seen] = NOTHING  # the tensors, after the call
    changes: Mapping[str, str] = NOTHING  # by an argument's label, what the call changed of it
    written: tuple[str, ...] = ()  # the labels of the arguments that the schema marks as written

    @property
    def outputs(self) -> dict[str, Any]:
        return {**self.results, **{label: self.arguments[label] for label in self.written}}

    @property
    def was_stopped_for_alias(self) -> bool:
        return self.error is not None and any(words in str(self.error) for words in _ALIAS_GUARDS)


class Runner:
    def __init__(self, subject: Subject, access: TensorAccess, names: dict[str, Any]) -> None:
        self.subject, self.access, self.names = subject, access, names
        self._handle = subject.engine.handle(subject.op)
        self._on_cpu = subject.engine.handle(_ON_THE_CPU.get(subject.op, subject.op))

    def for_op(self, op: str) -> Runner:
        return Runner(Subject(self.subject.engine, op), self.access, self.names)

    def run(
        self, sample: Sample, target: Target, seed: int = 0, just_before: Callable[[], None] = lambda: None
    ) -> Outcome:
        try:
            with self._mode(target):
                return self._observe(sample, target, seed, just_before)
        except Exception as error:
            return Outcome(error)

    def realize(self, sample: Sample, target: Target) -> dict[str, Any]:
        """The arguments by name, with tensors that require no gradient."""

        def real(label: str, leaf: Any) -> Any:
            if isinstance(leaf, Operand):
                return self.tensor(leaf, "cpu" if leaf.stays_on_cpu else target.backend.name)
            if isinstance(leaf, np.dtype):
                return self.access.dtype(leaf)
            return target.backend.name if leaf is DeviceUnderTest else leaf

        return {name: map_leaves(real, name, value) for name, value in sample.items()}

    def tensor(self, operand: Operand, device: str) -> Any:
        return self.access.make(operand.storage(), operand.shape, *operand.geometry(), device)

    def tensors_in(self, arguments: dict[str, Any]) -> dict[str, Any]:
        found = (pair for name, value in arguments.items() for pair in leaves(name, value))
        return {label: leaf for label, leaf in found if isinstance(leaf, self.names["Tensor"])}

    def split(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments by position as far as they go, and the rest by keyword."""
        args, kwargs = [], dict(arguments)
        for argument in self.subject.schema.arguments:
            if argument.kwarg_only or argument.name not in kwargs:
                break
            args.append(kwargs.pop(argument.name))
        return args, kwargs

    def call(self, arguments: dict[str, Any], target: Target, seed: int = 0) -> dict[str, Any]:
        """The results by label."""
        self.access.seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        args, kwargs = self.split(arguments)
        result = (self._on_cpu if target.backend == CPU else self._handle)(*args, **kwargs)
        results = dict(leaves("result", result)) if self.subject.schema.returns else {}
        for tensor in self.tensors_in({"call": [arguments, results]}).values():
            settle(tensor)
        return results

    def _mode(self, target: Target) -> contextlib.AbstractContextManager[Any]:
        if target.mode == "shadowed":
            return self.access.without_own_kernels(self.subject.op, "CPU")
        return self.names["inference_mode"]() if target.mode == "inference" else contextlib.nullcontext()

    def _observe(self, sample: Sample, target: Target, seed: int, just_before: Callable[[], None]) -> Outcome:
        arguments = self.realize(sample, target)
        tensors = self.tensors_in(arguments)
        written = tuple(label for label in tensors if self.subject.arguments[name_in(label)].is_write)
        if target.mode == "training":
            for label, tensor in tensors.items():
                tensor.requires_grad_(tensor.is_floating_point() and label not in written)
        before = {label: (self._see(tensor, False), self.access.memory(tensor)) for label, tensor in tensors.items()}
        just_before()
        results = self.call(arguments, target, seed)
        after = {label: self._see(tensor, label in written) for label, tensor in tensors.items()}
        changes = {label: self._change(*before[label], after[label]) for label in tensors}
        seen = results | {label: self._see(tensor, True) for label, tensor in self.tensors_in(results).items()}
        return Outcome(None, seen, after, {label: what for label, what in changes.items() if what}, written)

    def _see(self, tensor: Any, with_values: bool) -> Seen:
        device, storage = tensor.device.type, tensor.untyped_storage()
        start = 0 if device == "meta" else storage.data_ptr()
        return Seen(
            tensor,
            tuple(tensor.shape),
            tuple(tensor.stride()),
            tensor.storage_offset(),
            self.access.numpy_dtype(tensor.dtype),
            device,
            range(start, start + storage.nbytes() if start else 0),
            self.access.values(tensor) if with_values and device != "meta" else None,
        )

    def _change(self, before: Seen, memory: bytes, after: Seen) -> str:
        for part in ("shape", "strides", "offset", "dtype"):
            if getattr(before, part) != getattr(after, part):
                return part
        if self.access.memory(after.tensor) != memory:
            return "values"
        return "storage" if before.addresses != after.addresses else ""


def settle(tensor: Any) -> None:
    """Make a backend that defers its work compute a tensor, before its memory is read."""
    if tensor.device.type not in ("cpu", "meta"):
        with contextlib.suppress(Exception):
            tensor.cpu()


@contextlib.contextmanager
def keeping_random_state(access: TensorAccess) -> Iterator[None]:
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        with access.keeping_random_state():
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Kernels run hundreds of times, so what they print and warn of is dropped."""
    with open(os.devnull, "w", encoding="utf-8") as nowhere, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        with contextlib.redirect_stdout(nowhere), contextlib.redirect_stderr(nowhere):
            yield


def is_refusal(error: Exception) -> bool:
    """Whether a kernel declined on purpose, by a `raise` or an `assert` of its own, or met a missing kernel."""
    if isinstance(error, NotImplementedError):
        return True
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or isinstance(error, OpshellError):
        return False
    frame = last.tb_frame
    is_library = frame.f_globals.get("__name__", "").partition(".")[0] in ("numpy", "opshell")
    return not is_library and dis.opname[frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def error_text(error: Exception) -> str:
    """One line."""
    if isinstance(error, OpshellError):
        return error.message.partition("\n")[0]
    line = traceback.format_exception_only(error)[0].strip().partition("\n")[0]
    return line if len(line) <= 240 else line[:239] + "…"
