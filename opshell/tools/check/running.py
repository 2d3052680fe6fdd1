"""Making a sample's call on fresh tensors, and noting all that it did."""

from __future__ import annotations

import contextlib
import copy
import random
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from opshell.core import trees
from opshell.core.schema import holds_tensors
from opshell.core.tensor_spec import TensorSpec
from opshell.engines.protocol import CPU
from opshell.engines.stored_calls import GAP, Padding, make_arguments, split_arguments, storage_bytes
from opshell.engines.tensor_access import TensorAccess
from opshell.tools.check.against import arguments_for
from opshell.tools.check.allocations import GUARD_BYTES, Marks, marked_allocations
from opshell.tools.check.isolation import Crash, Server, Watch
from opshell.tools.check.outcomes import Outcome, Seen, changes_to
from opshell.tools.check.samples import Sample, fingerprint, labelled, largest_size, operands
from opshell.tools.check.subject import ON_THE_CPU, Subject, Target, is_own

# Seconds of CPU time. A kernel's first call may compile it, and the others are judged by the slowest so far.
_FIRST_CALL_LIMIT, _CALL_LIMIT, ASPECT_LIMIT = 20, 3, 120
_SLOWER = 30
_LARGE_STORAGE = 8 << 20  # bytes


class Runner:
    """Its public attributes tell the checks how the check of the op stands."""

    def __init__(self, subject: Subject, watch: Watch | None = None) -> None:
        self.subject, self.watch = subject, watch or Watch(subject.engine)
        self.access = subject.engine.tensor_access()
        self.quick = self.opinfo = False
        self.found: set[str] = set()  # the codes of the findings so far
        self.errors: set[str] = set()  # those of them that are errors
        # What the checks remember from one trial to the next. A crash empties these.
        self.unrepeatable: set[Target] = set()  # they give other results when a call is repeated
        self.symmetric: set[str] = set()  # the arguments that are symmetric matrices in a base sample
        self.quantized: set[str] = set()  # the arguments that the op rounds to steps in an ordinary call
        self.is_real_only = False  # its gradient is wrong for complex numbers, which it takes by accident
        self.slicing: dict[object, bool] = {}  # whether small calls treat the slices of a dimension alike
        self._turns: Counter[object] = Counter()
        self.examine: Callable[[Sample], bool | None] = lambda sample: None
        self.remark: Callable[[str], None] = lambda text: None  # for the report: what was left out
        self.base: Sample | None = None  # the one that is being varied
        self.base_is_given = False
        self.base_is_guess = False  # a library's op refused the usual made-up calls, and may need more than it checks
        self.keep_structure: Callable[[Sample], Sample] | None = None  # applied to each variation of a real call
        self.history: list[tuple[str, Sample, dict[Target, Outcome]]] = []  # the small calls so far, each with its kind
        self._handle = subject.engine.handle(subject.op)
        self._on_cpu = subject.engine.handle(ON_THE_CPU.get(subject.op, subject.op))
        self._slowest: dict[Target, float] = {}
        self._role = ""
        # A kernel that uses `torch.compile` inside would compile for seconds on each of hundreds of variations.
        transforms = self.access.transforms()
        self._around_kernel = transforms.without_compiling if transforms else contextlib.nullcontext
        self._deferring: dict[str, bool] = {}
        self._stock: Server | None = None

    def has_turn(self, work: object, most: int = 1) -> bool:
        """Whether this work has been asked for at most `most` times, this time included."""
        self._turns[work] += 1
        return self._turns[work] <= most

    def for_op(self, op: str) -> Runner:
        return Runner(Subject(self.subject.engine, op), self.watch)

    def calling(self, function: Callable[..., Any], *, compiles: bool = False) -> Runner:
        """A runner that calls a function in the op's place. `torch.compile` stays off unless it `compiles`."""
        other = copy.copy(self)
        other._handle = other._on_cpu = function
        other._around_kernel = contextlib.nullcontext if compiles else self._around_kernel
        other._slowest, other._role = {}, getattr(function, "__qualname__", type(function).__name__)
        return other

    def guard(self, key: object, seconds: float = ASPECT_LIMIT) -> AbstractContextManager[None]:
        """Around work that may crash or hang. If it did so in an earlier process, this raises Crash instead."""
        return self.watch.guard(fingerprint(self.subject.op, self._role, key), seconds)

    def run(self, sample: Sample, target: Target, seed: int = 0, marks: Marks | None = None) -> Outcome:
        if target.mode == "stock":
            return self._in_stock_process(sample, seed)
        limit: float = _FIRST_CALL_LIMIT + largest_size(sample) / 1e5
        if target in self._slowest:
            limit += _CALL_LIMIT - _FIRST_CALL_LIMIT + _SLOWER * self._slowest[target]
        try:
            with self.guard((sample, target.backend.key, target.mode), limit), self._mode(target):
                outcome = self._observe(sample, target, seed, marks)
        except Exception as error:
            return Outcome(error)
        self._slowest[target] = max(self._slowest.get(target, 0), outcome.seconds)
        return outcome

    def _in_stock_process(self, sample: Sample, seed: int) -> Outcome:
        try:
            with self.guard((sample, "stock")):
                self._stock = self._stock or Server(self.access.stock_engine())
                return self._stock.call(run_each, self.subject.op, [sample], Target(CPU), seed)[0]  # type: ignore[no-any-return]
        except Crash as crash:
            self._stock = None
            return Outcome(crash)

    def afresh(self, samples: Sequence[Sample], target: Target) -> list[Outcome] | None:
        """The outcomes of these calls in a new process that makes no others. None where there can be none."""
        try:
            return self.watch.afresh(run_each, self.subject.op, list(samples), target)  # type: ignore[no-any-return]
        except Crash as crash:
            return [Outcome(crash)] * len(samples)

    def realize(self, sample: Sample, target: Target, padding: Padding | None = None) -> dict[str, Any]:
        """The arguments by name, with tensors that require no gradient."""
        return make_arguments(self.access, sample, target.backend.name, padding=padding or Padding(GUARD_BYTES))

    def tensor(self, spec: TensorSpec, device: str) -> Any:
        return self.realize({"": spec._replace(device=device)}, Target(CPU))[""]

    def tensors_in(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return labelled(arguments, self.access.tensor_type)

    def split(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        return split_arguments(self.subject.schema, arguments)

    def call(self, arguments: dict[str, Any], target: Target, seed: int | None = 0) -> dict[str, Any]:
        """The results by label. Without a seed, the random numbers go on from the last call."""
        if seed is not None:
            self.seed(seed, target)
        with self._around_kernel():
            if target.mode == "against":
                result = self._call_reference_function(arguments)
            else:
                args, kwargs = self.split(arguments)
                result = self._kernel(target)(*args, **kwargs)
        if isinstance(result, tuple):  # such as torch.Size, which is a leaf to `trees`
            result = tuple(result)
        results = dict(trees.labelled("result", result)) if self.subject.schema.returns else {}
        if target.backend != CPU and self._may_defer(target.backend.key):
            for tensor in trees.leaves([arguments, results], self.access.tensor_type):
                settle(tensor)
        return results

    def _may_defer(self, key: str) -> bool:
        """A backend can put off its work only if it has a copy kernel of its own, in which to catch up."""
        if key not in self._deferring:
            tables = (self.subject.engine.table(op) for op in ("aten::_copy_from", "aten::copy_", "aten::_to_copy"))
            entries = (table.entries[key] for table in tables)
            self._deferring[key] = any(each.served_from == key and is_own(each.source) for each in entries)
        return self._deferring[key]

    def seed(self, seed: int, target: Target) -> None:
        self.access.seed(seed, target.backend.name)
        np.random.seed(seed)
        random.seed(seed)

    def _kernel(self, target: Target) -> Any:
        subject = self.subject
        if target.mode == "shadowed" and not self.access.can_uncover(subject.op, "CPU"):
            return self.access.kernel_at(subject.op, subject.beneath or "CPU")
        return self._on_cpu if target.backend == CPU else self._handle

    def _call_reference_function(self, arguments: dict[str, Any]) -> Any:
        """It may leave out the op's output buffers, and return the values that belong in them."""
        function, schema = self.subject.against, self.subject.schema
        assert function is not None
        written = [each.name for each in schema.arguments if each.is_write and each.name in arguments]
        args, kwargs = arguments_for(function, schema, arguments)
        result = function(*args, **kwargs)
        are_tensors = all(holds_tensors(each.type) for each in schema.returns)
        for kind in (np.ndarray, np.generic)[: 1 + are_tensors]:  # numpy makes a scalar of a result without dimensions
            result = trees.map_leaves(lambda array: self.access.from_numpy(np.array(array)), result, kind)
        if not written or not all(each.alias_info for each in schema.returns):
            return result
        buffers = trees.leaves([arguments[name] for name in written], self.access.tensor_type)
        values = trees.leaves(result, self.access.tensor_type)
        passed = set(map(id, trees.leaves((args, kwargs), self.access.tensor_type)))
        left_out = [buffer for buffer in buffers if id(buffer) not in passed]
        unwritten = buffers if len(buffers) == len(values) else left_out
        if len(unwritten) != len(values):
            return result
        for buffer, value in zip(unwritten, values, strict=True):
            buffer.copy_(value)
        return buffers[0] if len(buffers) == 1 else tuple(buffers)

    def _mode(self, target: Target) -> AbstractContextManager[Any]:
        if target.mode == "shadowed":
            return self.access.without_own_kernels(self.subject.op, "CPU")
        return self.access.grad_mode("inference_mode") if target.mode == "inference" else contextlib.nullcontext()

    def _observe(self, sample: Sample, target: Target, seed: int, marks: Marks | None) -> Outcome:
        padding = Padding(GUARD_BYTES, marks.padding if marks else GAP)
        arguments = self.realize(sample, target, padding)
        tensors, specs = self.tensors_in(arguments), operands(sample)
        written = tuple(filter(self.subject.is_written, tensors))
        if target.mode == "training":
            for label, tensor in tensors.items():
                tensor.requires_grad_(tensor.is_floating_point() and label not in written)
        before = {label: (self._see(tensor, False), self._snapshot(tensor)) for label, tensor in tensors.items()}
        with marked_allocations(self.subject, self.access, target, marks) as overruns:
            start = time.process_time()
            results = self.call(arguments, target, seed)
            seconds = time.process_time() - start
        returned = self.tensors_in(results)
        after, changes, strays = {}, {}, overruns(returned)
        for label, tensor in tensors.items():
            spec = specs[label]
            sharing = [each for each in specs.values() if spec.storage is not None and each.storage == spec.storage]
            (then, old), now, new = before.pop(label), self._see(tensor, False), self.access.memory(tensor)
            if isinstance(old, int):
                old = new if zlib.crc32(new) == old else storage_bytes(sharing or [spec], padding).tobytes()
            change, stray = changes_to(then, old, now, new, spec, sharing or [spec])
            del old, new
            after[label] = self._see(tensor, True) if change or label in written else now
            changes[label], strays[label] = change, stray
        seen = results | {label: self._see(tensor, True) for label, tensor in returned.items()}
        changes, strays = ({label: what for label, what in each.items() if what} for each in (changes, strays))
        return Outcome(None, seen, after, changes, written, strays, seconds)

    def _snapshot(self, tensor: Any) -> bytes | int:
        """Of a large storage only a checksum is kept. If that changes, the sample says what the storage held."""
        memory = self.access.memory(tensor)
        return memory if len(memory) < _LARGE_STORAGE else zlib.crc32(memory)

    def _see(self, tensor: Any, with_values: bool) -> Seen:
        spec, start = self.access.spec(tensor), self.access.address(tensor)
        return Seen(
            id(tensor),
            spec.shape,
            spec.strides,
            spec.offset,
            self.access.numpy_dtype(tensor.dtype),
            spec.device,
            range(start, start + tensor.untyped_storage().nbytes() if start else 0),
            self.access.values(tensor) if with_values and spec.device != "meta" else None,
        )


def run_each(watch: Watch, op: str, samples: list[Sample], target: Target, seed: int = 0) -> list[Outcome]:
    runner = Runner(Subject(watch.engine, op), watch)
    return [runner.run(sample, target, seed).portable() for sample in samples]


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
