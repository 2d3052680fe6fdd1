"""The handler that counts a run's calls, and keeps the first of each kind."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from opshell.core.errors import OpshellError
from opshell.core.keys import BACKENDS
from opshell.core.op_names import op_matcher
from opshell.core.precedence import ALIASES, EXPLICIT, IMPLICIT
from opshell.core.records import Site, Source
from opshell.core.tensor_spec import StoredCall, TensorSpec, numpy_dtype
from opshell.core.trees import map_leaves
from opshell.engines.intercept import InterceptedCall
from opshell.engines.protocol import Engine
from opshell.engines.stored_calls import small_or_integer, take_call
from opshell.tools.check.outcomes import error_text
from opshell.tools.record.file import MAX_BYTES
from opshell.tools.record.samples import Samples, Use

# Past this many kinds of call of one op, those that differ only in their sizes count as one.
MAX_KINDS = 1000
# A step size or a storage offset may change at every step. Calls that differ only in those keep this many variants.
MAX_VARIANTS = 8
MAX_VALUE_BYTES = MAX_BYTES * 3 // 4

# These keys turn a call into other calls, and it is those that a kernel gets.
_REWRITING = ("Autocast", "Python", "PreDispatch", "Functionalize", "Batched", "FuncTorch", "Meta")
_NOT_DENSE = ("Sparse", "Quantized", "NestedTensor", "Mkldnn")
_KEYS = (ALIASES[EXPLICIT] | ALIASES["Autograd"]) - {"Meta", "AutogradMeta"}
_PLAIN = frozenset((bool, int, str, type(None)))


@dataclass(slots=True)
class _Kind:
    call: StoredCall
    count: int = 0
    direct: int = 0
    differentiated: int = 0

    def count_backward(self) -> None:
        self.differentiated += 1


class _Role(NamedTuple):
    """What the hops of one site are to a recording."""

    is_call: bool  # as opposed to a hop that is yet to be rewritten, or that cannot be stored
    is_opaque: bool  # the ops that it calls are the built-in kernel's own business
    has_autograd: bool


class _Thread(threading.local):
    within: Site | None = None  # the innermost call that is running


class CallRecorder:
    """With `globs`, it keeps only those ops. With `values`, large floating point tensors keep their values too."""

    def __init__(self, engine: Engine, globs: Sequence[str] = (), *, values: bool = False) -> None:
        self._engine, self._globs, self._all_values = engine, tuple(globs), values
        self._matchers = list(map(op_matcher, globs))
        self._access = engine.tensor_access()
        self._replay = self._access.replay()
        self._roles: dict[Site, _Role] = {}
        self._variants: dict[Hashable, dict[Hashable, _Kind]] = {}
        self._kinds: list[_Kind] = []
        self._kinds_of_op: dict[str, int] = {}
        self._without_sizes: dict[Hashable, _Kind] = {}
        self._room = MAX_VALUE_BYTES
        self._notes: dict[str, None] = {}
        self._thread = _Thread()
        self.progress: Callable[[int], None] | None = None

    @contextmanager
    def watching(self) -> Iterator[CallRecorder]:
        calls = self._engine.intercept(
            self._handle,
            every_hop=True,
            ops=self._is_wanted,
            keys=_KEYS.__contains__,
            locate=bool(self._globs),
            note=self._note,
        )
        with self._replay.watching(), calls:
            yield self

    def samples(self, subject: str = "", *, ending: str = "") -> Samples:
        """`ending` says how the run failed, if it did."""
        calls = tuple(kind.call._replace(count=kind.count) for kind in self._kinds)
        uses = tuple(Use(kind.direct, kind.differentiated) for kind in self._kinds)
        notes = [*self._notes, *([f"{ending}, so later calls may be missing"] if ending else [])]
        return Samples(calls, uses, subject, self._globs, tuple(notes))

    def _note(self, line: str) -> None:
        self._notes[line] = None

    def _is_wanted(self, op: str) -> bool:
        if op.startswith(("profiler::", "aten::set_.source_Storage")):  # no kernel's work, and a storage cannot move
            return False
        return not self._globs or any(matches(op) for matches in self._matchers)

    def _role(self, site: Site) -> _Role:
        keys = (site.key, *site.keys)
        is_call = not any(key.startswith(_REWRITING) and key != "PythonDispatcher" for key in keys)
        if is_call and any(part in key for key in keys for part in _NOT_DENSE):
            self._note("left out: calls with sparse, quantized or nested tensors, which have keys of their own")
            return _Role(False, not self._globs, False)
        backend = next((key for key in keys if key in BACKENDS), None)
        is_opaque = is_call and not self._globs and backend is not None and _is_stock(site.source)
        if is_opaque and backend is not None:
            entry = site if site.key == backend else self._engine.table(site.op).entries[backend]
            is_leaf = entry.served_from in (backend, "fallback") or (backend == "CPU" and entry.served_from != IMPLICIT)
            is_opaque = is_leaf and _is_stock(entry.source)
        return _Role(is_call, is_opaque, site.key.startswith("Autograd"))

    def _handle(self, call: InterceptedCall) -> Any:
        thread, site, replay = self._thread, call.site, self._replay
        outer = thread.within
        role = self._roles.get(site) or self._roles.setdefault(site, self._role(site))
        if not role.is_call:
            return call.run(unwatched=role.is_opaque)
        is_redispatch = outer is not None and outer.op == site.op and outer.key != site.key
        if is_redispatch and role.is_opaque:
            return call.run(unwatched=True)
        if replay.is_formatting():
            self._note("left out: the ops that format a tensor, since a device can print a copy on the CPU")
            return call.run(unwatched=True)
        is_differentiable = role.has_autograd and replay.is_grad_enabled()
        try:
            kind = None if is_redispatch else self._kind_of(site.op, call.arguments, is_differentiable)
        except Exception as error:  # the program must go on as it would have
            cause = error.message if isinstance(error, OpshellError) else f"{site.op}: {error_text(error)}"
            kind = self._notes[f"left out: {cause}"] = None
        is_direct = outer is None and not replay.is_in_formula()
        try:
            thread.within = site
            if kind is not None and is_direct and is_differentiable and not self._globs:
                result = replay.run_watched(partial(call.run, unwatched=role.is_opaque), kind.count_backward)
            else:
                result = call.run(unwatched=role.is_opaque)
        finally:
            thread.within = outer
        if kind is not None:  # only now, since a call that raised is no sample of what the op takes
            if not kind.count:
                self._kinds.append(kind)
                if self.progress:
                    self.progress(len(self._kinds))
            kind.count += 1
            kind.direct += is_direct
        return result

    def _kind_of(self, op: str, arguments: dict[str, Any], is_differentiable: bool) -> _Kind:
        details: list[Hashable] = []
        signature = op, tuple(arguments), self._signature(arguments.values(), is_differentiable, details, [])
        variants = self._variants.get(signature)
        if variants is not None:
            kind = variants.get(tuple(details))
            if kind is not None and kind.count:
                return kind
            if kind is None and len(variants) >= MAX_VARIANTS:
                return max(variants.values(), key=lambda kind: kind.count)
        if self._kinds_of_op.get(op, 0) >= MAX_KINDS:
            return self._kind_without_sizes(op, arguments, is_differentiable)
        kind = _Kind(self._taken(op, arguments, is_differentiable))
        self._variants.setdefault(signature, {})[tuple(details)] = kind
        self._kinds_of_op[op] = self._kinds_of_op.get(op, 0) + 1
        return kind

    def _kind_without_sizes(self, op: str, arguments: dict[str, Any], is_differentiable: bool) -> _Kind:
        self._note(f"{op} had over {MAX_KINDS:,} kinds of call; later ones that differ only in size count as one")
        signature = is_differentiable, _without_sizes(take_call(self._access, op, arguments, None))
        if signature not in self._without_sizes:
            self._without_sizes[signature] = _Kind(self._taken(op, arguments, is_differentiable))
        return self._without_sizes[signature]

    def _signature(
        self, values: Iterable[Any], is_differentiable: bool, details: list[Hashable], storages: list[int]
    ) -> Hashable:
        """Equal for calls of one kind. What may change at every step goes into `details`."""
        parts: list[Any] = []
        for value in values:
            kind = type(value)
            if kind in _PLAIN:
                parts += (kind, value)  # True equals 1
            elif isinstance(value, self._access.tensor_type):
                tensor: Any = value
                storage, offset, dtype = id(tensor.untyped_storage()), tensor.storage_offset(), tensor.dtype
                storages.append(storage)
                details.append(offset)
                flags = is_differentiable and tensor.requires_grad, dtype.is_complex and tensor.is_conj(), not offset
                parts.append((dtype, tensor.shape, tensor.stride(), tensor.device, storages.index(storage), flags))
            elif kind is list or kind is tuple:
                is_flat = not value or type(value[0]) is type(value[-1]) is int
                parts.append(tuple(value) if is_flat else self._signature(value, is_differentiable, details, storages))
            elif kind is float or kind is complex:
                details.append(value if value == value else "nan")
                parts += (kind, value if value in (0, 1) else None)  # a rate of 0 takes another way
            else:
                parts.append(self._access.constant(value) or kind)
        return tuple(parts)

    def _taken(self, op: str, arguments: dict[str, Any], is_differentiable: bool) -> StoredCall:
        call = take_call(self._access, op, arguments, self._keeps_values)
        if is_differentiable:
            return call
        without_grad = map_leaves(lambda spec: spec._replace(requires_grad=False), call.arguments, TensorSpec)
        return call._replace(arguments=without_grad)

    def _keeps_values(self, spec: TensorSpec) -> bool:
        if not (self._all_values or small_or_integer(spec)):
            return False
        size = math.prod(spec.own_shape) * numpy_dtype(spec.dtype).itemsize
        if size > self._room:
            self._note(f"past {MAX_VALUE_BYTES >> 20} MB of values, tensors kept only their range and mean")
            return False
        self._room -= size
        return True


def _is_stock(source: Source | None) -> bool:
    return source is not None and (source.origin in ("pytorch", "builtin") or source.label == "cpu fallback")


def _without_sizes(call: StoredCall) -> Hashable:
    def coarse(leaf: Any) -> Any:
        if isinstance(leaf, TensorSpec):
            return leaf.dtype, len(leaf.shape), leaf.layout, leaf.device, leaf.requires_grad
        return type(leaf).__name__ if type(leaf) in (int, float) else leaf

    return call.op, repr(map_leaves(coarse, call.arguments))
