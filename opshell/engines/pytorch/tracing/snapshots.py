"""What a trace keeps of a hop's arguments: enough to describe them later, and never a tensor."""

from __future__ import annotations

from typing import Any

from opshell.core.records import Stats
from opshell.core.summaries import tensor_summary
from opshell.engines.pytorch import private
from opshell.engines.pytorch.memory import name_of
from opshell.engines.pytorch.private import has_torch_function, torch
from opshell.engines.recorder import Recorder

MAX_ITEMS = 6
_MAX_TEXT = 40
_MAX_LABELS = 4096
_PLAIN_TENSORS = frozenset((torch.Tensor, torch.nn.Parameter))
_KEPT_AS_IS = frozenset(
    (bool, int, float, complex, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)
)


class Label(str):
    """A finished summary, as opposed to a string argument."""

    __slots__ = ()


class _TensorLabels(dict[tuple[Any, Any, Any], Label]):
    """Summaries by dtype, shape and device. A model has few, so a million hops share them."""

    def __missing__(self, traits: tuple[Any, Any, Any]) -> Label:
        if len(self) >= _MAX_LABELS:
            self.clear()
        label = self[traits] = _tensor_label(*traits)
        return label


_labels = _TensorLabels()


def take_snapshot(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The positional arguments, and then a dict if there are keyword arguments."""
    snapshot: tuple[Any, ...] = ()
    for value in args:
        kind = type(value)
        if kind in _PLAIN_TENSORS and not has_torch_function(value):
            try:
                value = _labels[value.dtype, value.shape, value.device]
            except (RuntimeError, TypeError):  # a nested tensor has no shape, and a symbolic shape no hash
                value = _keep(value)
        elif kind not in _KEPT_AS_IS:
            value = _keep(value)
        snapshot += (value,)
    if kwargs:
        snapshot += (dict(zip(kwargs, take_snapshot(tuple(kwargs.values()), {}), strict=True)),)
    return snapshot


def describe_snapshot(snapshot: tuple[Any, ...]) -> tuple[str, ...]:
    texts: list[str] = []
    for value in snapshot:
        if type(value) is Label:
            texts.append(value)
        elif type(value) is dict:
            texts += [f"{name}={_describe(item)}" for name, item in value.items()]
        else:
            texts.append(_describe(value))
    return tuple(texts)


class Snapshots:
    """The `Values` of an op with this many results."""

    describe = describe_results = staticmethod(describe_snapshot)

    def __init__(self, op: str, returns: int, recorder: Recorder) -> None:
        self._op = op
        self._returns = returns
        self._stats = recorder.stats

    def snapshot_results(self, result: Any) -> tuple[Any, ...]:
        return take_snapshot(self._each(result), {})

    def stats(self, result: Any) -> tuple[Stats | None, ...]:
        assert self._stats is not None
        with private.unobserved():
            return self._stats(self._op, self._each(result))

    def _each(self, result: Any) -> tuple[Any, ...]:
        return (result,) if self._returns == 1 else tuple(result or ())


def summarize(value: Any) -> str:
    return _describe(_keep(value))


def shortened(first_items: tuple[Any, ...], length: int) -> tuple[Any, ...]:
    return (*first_items, Label(f"… {length} in all"))


def _keep(value: Any) -> Any:
    kind = type(value)
    if kind in _KEPT_AS_IS:
        return value
    if kind is list or kind is tuple:
        if len(value) > MAX_ITEMS:
            return shortened(take_snapshot(tuple(value[: MAX_ITEMS - 1]), {}), len(value))
        return tuple(value) if _KEPT_AS_IS.issuperset(map(type, value)) else take_snapshot(tuple(value), {})
    if issubclass(kind, torch.Tensor):
        return _look_closely(value)
    return Label(kind.__name__)


def _look_closely(tensor: Any) -> Label:
    """Reading even a dtype is a call that `__torch_function__` would see."""
    with private.DisableTorchFunction(), private.DisablePythonDispatcher():
        try:
            shape = tensor.shape
        except (RuntimeError, TypeError):
            shape = ("…",)
        return _tensor_label(tensor.dtype, shape, tensor.device)


def _tensor_label(dtype: Any, shape: Any, device: Any) -> Label:
    place = str(device) if device.index else device.type
    return Label(tensor_summary(name_of(dtype), shape, place))


def _describe(value: Any) -> str:
    kind = type(value)
    if kind is int or kind is Label:
        return str(value)
    if kind is tuple:
        return f"[{', '.join(map(_describe, value))}]"
    if kind is str:
        return repr(value if len(value) <= _MAX_TEXT else value[:_MAX_TEXT] + "…")
    return name_of(value)
