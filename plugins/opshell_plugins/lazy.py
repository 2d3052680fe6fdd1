"""A backend that records ops, and computes them when a value is needed."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from opshell_plugins.calls import Call, map_tensors
from opshell_plugins.lazy_queue import Pending, Queue

if TYPE_CHECKING:
    from opshell import Session

# They overwrite a tensor without reading it. Doing that to a new tensor is creating it, which need not wait.
FILLS = (
    *("copy_", "fill_.Scalar", "fill_.Tensor", "zero_", "eye.out", "eye.m_out"),
    *("arange.start_out", "linspace.out", "logspace.out"),
)
_CREATING = {f"aten::{op}" for op in FILLS}

# Every device starts with kernels for these, which would touch its memory out of turn.
TAKEN_OVER = (
    *FILLS,
    *("normal_", "uniform_", "random_", "random_.from", "random_.to", "randperm.generator_out", "_local_scalar_dense"),
)

# Ops with such names write running statistics that their schemas do not mention, or have results whose shapes
# differ between Meta and the CPU.
_UNPREDICTABLE = ("batch_norm", "embedding_bag", "_thnn_fused")


class LazyDevice:
    """Prints as the ops that are pending. `pending` has their names, `sync()` runs them, `device` is the device."""

    def __init__(self, session: Session, name: str) -> None:
        self.device = name
        self._session = session
        self._names = names = session.names
        self._queue = Queue(session)
        self._lock = threading.RLock()
        self._layers = names.DispatchKeySet(names.parse_key("ADInplaceOrView"))
        for key in ("AutogradCPU", "AutocastCPU"):
            self._layers = self._layers.add(names.parse_key(key))

    @property
    def pending(self) -> list[str]:
        return [pending.call.op.name() for pending in self._queue.pending]

    def sync(self) -> None:
        """Run all that is pending. Raises the first error, once the ops that do not depend on that one have run."""
        with self._working():
            errors = self._queue.run()
        if errors:
            raise errors[0]

    def close(self) -> None:
        """Run what is pending, since the device's tensors outlive the plugin and must have their values."""
        with self._working():
            self._queue.run()

    def record(self, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = Call(op, args, kwargs)
        with self._working():
            predicted = self._on_meta(call) if self._can_wait(call) else None
            return self._run_now(call) if predicted is None else self._defer(call, *predicted)

    def copy(self, source: Any, target: Any, non_blocking: bool = False) -> Any:
        self.record(self._names.aten.copy_.default, target, source)
        return target

    def resize_and_copy(self, source: Any, target: Any) -> Any:
        return self.copy(source, target.resize_(source.shape))

    def __repr__(self) -> str:
        return self._queue.listing()

    @contextmanager
    def _working(self) -> Iterator[None]:
        # Autograd and autocast have seen each op when it was called, and must not see it again.
        with self._lock, self._names.exclude_keys(self._layers):
            yield

    def _is_mine(self, tensor: Any) -> bool:
        return bool(tensor.device.type == self.device)

    def _can_wait(self, call: Call) -> bool:
        name, returns, written = call.op.name(), call.op._schema.returns, call.written()
        gives_values = any("Tensor" not in str(returned.type) for returned in returns)
        gives_views = any(returned.alias_info and not returned.alias_info.is_write for returned in returns)
        # A seed that is set later must not change what was drawn before.
        is_random = any("nondeterministic_seeded" in str(tag) for tag in call.op.tags)
        if gives_values or gives_views or is_random or _is_unpredictable(call):
            return False
        if not (returns or written) or not all(map(self._is_mine, written)):
            return False  # its effects lie outside the device
        mine = list(filter(self._is_mine, call.tensors()))
        is_creating = name in _CREATING and len(mine) == 1 and not self._queue.uses(mine[0])
        return not is_creating

    def _on_meta(self, call: Call) -> tuple[Call, Any] | None:
        """The call on meta tensors, and its result. None if the shapes cannot be known without the data."""
        on_meta = call.with_tensors(lambda tensor: self._empty_like(tensor, "meta"))
        if "device" in on_meta.kwargs:
            on_meta.kwargs["device"] = "meta"
        try:
            return on_meta, call.op(*on_meta.args, **on_meta.kwargs)
        except Exception:  # if the arguments are wrong, the CPU's kernel will say so better
            return None

    def _run_now(self, call: Call) -> Any:
        mine = list(filter(self._is_mine, call.tensors()))
        self._queue.settle(reads=mine, writes=mine if _is_unpredictable(call) else call.written())
        return self._session.cpu_fallback(call.op, *call.args, **call.kwargs)

    def _defer(self, call: Call, on_meta: Call, meta_result: Any) -> Any:
        targets = {}
        for meta, tensor in zip(on_meta.written(), call.written(), strict=True):
            targets[id(meta)] = tensor
            if tensor.shape != meta.shape:  # an out= argument gets its size now, and its values later
                tensor.resize_(meta.shape)

        def result_for(meta: Any) -> Any:
            return targets[id(meta)] if id(meta) in targets else self._empty_like(meta, self.device)

        result = map_tensors(result_for, meta_result)
        self._queue.add(Pending(call.with_tensors(self._frozen), map_tensors(self._frozen, result)))
        return result

    def _frozen(self, tensor: Any) -> Any:
        """A tensor that will not change before the op runs. The queue orders only this device's writes."""
        return self._names.aten.alias.default(tensor) if self._is_mine(tensor) else tensor.clone()

    def _empty_like(self, tensor: Any, device: str) -> Any:
        return self._names.aten.empty_strided.default(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)


def _is_unpredictable(call: Call) -> bool:
    return call.op.namespace == "aten" and any(part in call.op.name() for part in _UNPREDICTABLE)


def setup(session: Session) -> None:
    # PyTorch keeps the Lazy key and its name for a backend in C++, so there this one has to be PrivateUse1.
    name = "deferred" if session.torch else "lazy"
    session.run(f"backend {name}")
    lazy = session.namespace["lazy"] = LazyDevice(session, name)
    for op in TAKEN_OVER:
        packet, _, overload = op.partition(".")
        handle = getattr(getattr(session.names.aten, packet), overload or "default")
        session.impl(f"aten::{op}", name, partial(lazy.record, handle), tensors=True)
    session.impl("aten::_copy_from", name, lazy.copy, tensors=True)
    session.impl("aten::_copy_from_and_resize", name, lazy.resize_and_copy, tensors=True)
    session.fallback(name, lazy.record)
    session.before_arrays(name, lazy.sync)
    session.on_undo(lazy.close)
    session.notice(
        f'device="{name}" records ops, and computes them when a value is needed; '
        "`lazy` shows those that are pending, and lazy.sync() runs them"
    )
