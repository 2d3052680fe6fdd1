"""The sample in a call that the user typed. The call runs, and all that it did to its tensors is taken back."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from opshell.core.errors import CommandError
from opshell.engines.protocol import Engine
from opshell.tools.check import numbers
from opshell.tools.check.running import keeping_random_state, settle
from opshell.tools.check.samples import DeviceUnderTest, Operand, Sample, leaves, map_leaves, operand_like

_LARGEST_OFFSET = 64


class SampleCall(NamedTuple):
    op: str
    sample: Sample
    device: str
    error: Exception | None = None  # what the call raised


def capture(engine: Engine, code: Callable[[], Any]) -> SampleCall:
    """The last call of a custom op that the code makes, or failing that, its last call."""
    watcher = _Watcher(engine)
    with keeping_random_state(watcher.access), watcher.restoring, watcher.names["no_grad"]():
        try:
            with watcher.access.around_calls(watcher.around):
                code()
        except Exception as error:
            if watcher.chosen is None or watcher.chosen.error is not error:
                raise
    if watcher.chosen is None:
        raise CommandError(
            "this calls no op", hint="give it a call or an op, as in `check ones(2) + 1` or `check relu`"
        )
    return watcher.chosen


class _Watcher:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.access, self.names = engine, engine.tensor_access(), engine.names()
        self.restoring = contextlib.ExitStack()
        self.chosen: SampleCall | None = None
        self._preserved: dict[int, Any] = {}

    def around(self, op: str, arguments: dict[str, Any], run: Callable[[], Any]) -> Any:
        found = (leaf for name, value in arguments.items() for _, leaf in leaves(name, value))
        tensors = [leaf for leaf in found if isinstance(leaf, self.names["Tensor"])]
        for tensor in tensors:
            settle(tensor)
            if id(tensor) not in self._preserved:
                self._preserved[id(tensor)] = tensor
                self.restoring.callback(self.access.preserve(tensor))
                self.restoring.callback(settle, tensor)
        catalogue = self.engine.catalogue
        if self.chosen is not None and op in catalogue and self.chosen.op not in catalogue:
            return run()
        self.chosen = call = self._sample_call(op, arguments, tensors)
        try:
            return run()
        except Exception as error:
            self.chosen = call._replace(error=error)
            raise

    def _sample_call(self, op: str, arguments: dict[str, Any], tensors: list[Any]) -> SampleCall:
        schema = {argument.name: argument for argument in self.engine.schema(op).arguments}
        asked = [value for name, value in arguments.items() if "Device" in str(schema[name].type) and value is not None]
        places = [getattr(place, "type", place) for place in ([tensor.device for tensor in tensors] or asked)]
        device = next((place for place in places if place != "cpu"), "cpu")

        def plain(label: str, leaf: Any) -> Any:
            if isinstance(leaf, self.names["Tensor"]):
                is_apart = leaf.device.type == "cpu" != device
                return self._operand(leaf)._replace(stays_on_cpu=is_apart, requires_grad=leaf.requires_grad)
            if isinstance(leaf, type(self.names["float32"])):
                return self.access.numpy_dtype(leaf)
            if any(leaf is place for place in asked):
                return DeviceUnderTest if leaf.type == device else leaf.type
            return None if type(leaf).__name__ == "Generator" else leaf

        given = {
            name: value for name, value in arguments.items() if value is not None or schema[name].default_text != "None"
        }
        return SampleCall(op, {name: map_leaves(plain, name, value) for name, value in given.items()}, device)

    def _operand(self, tensor: Any) -> Operand:
        if tensor.is_meta:
            return numbers.made_up(tuple(tensor.shape), self.access.numpy_dtype(tensor.dtype))
        return operand_like(self.access.values(tensor), tensor.stride(), min(tensor.storage_offset(), _LARGEST_OFFSET))
