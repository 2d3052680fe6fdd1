"""Keeps `torch.ops` handles safe while ops come and go.

A handle holds bare pointers into the dispatcher, so after its op is removed it calls whatever took that memory. The
dispatcher in turn holds a bare pointer to the handle. So handles are disarmed in place, and then kept for good.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn
from weakref import WeakSet

from opshell.core.errors import OpRuntimeError
from opshell.core.op_names import op_name
from opshell.engines.pytorch import private

_packets: dict[str, list[Any]] = {}  # by `ns::name`: the armed ones, which `torch.ops` may have dropped meanwhile
_disarmed: list[Any] = []


def remember(op: str) -> list[Any]:
    """The packets of an op's name. Call it before `torch.ops` drops one, or that one could never be disarmed."""
    name = op_name(op).packet
    packets = _packets.setdefault(name, [])
    current = private.cached_packet(name)
    if current is not None and not any(current is packet for packet in packets):
        packets.append(current)
    return packets


class _KeptKernel:
    def __init__(self, kernel: Any, refuse: Callable[[], NoReturn]) -> None:
        self.kernel, self._refuse = kernel, refuse

    def __getattr__(self, name: str) -> Any:
        return getattr(self.kernel, name) if self.kernel is not None else self._refuse()

    def __repr__(self) -> str:
        return "<a kernel of a removed op>" if self.kernel is None else repr(self.kernel)


class Handles:
    """The handles to one definition. They raise while it is away, and work again if that is undone."""

    def __init__(self, op: str) -> None:
        self.op = op
        self.name, self.overload_name = op_name(op).packet, op_name(op).overload or "default"
        self._overloads: list[Any] = []
        self._packets: list[Any] = []
        self._kernels: WeakSet[_KeptKernel] = WeakSet()

    def guard(self, kernel: Any) -> Any:
        """Stand in for what `torch.library.get_kernel` gives, which points into the dispatcher too."""
        kept = _KeptKernel(kernel, self._refuse)
        self._kernels.add(kept)
        return kept

    def arm(self) -> None:
        """Call once the dispatcher has the schema."""
        packets = remember(self.op)
        packets += self._packets
        self._packets = []
        for packet in packets:
            private.refresh_packet(packet)
        if packets and private.cached_packet(self.name) is None:
            private.cache_packet(self.name, packets[0])
        for overload in self._overloads:
            private.rearm_overload(overload)

    def disarm(self) -> None:
        """Call as soon as the dispatcher has dropped the schema."""
        for kept in self._kernels:
            kept.kernel = None
        packets = remember(self.op)
        for overload in self._overloads:
            private.disarm_overload(overload, self._refuse)
        for packet in list(packets):
            overload = private.take_overload(packet, self.overload_name)
            if overload is not None:
                private.disarm_overload(overload, self._refuse)
                self._overloads.append(overload)
                _disarmed.append(overload)
            if not private.refresh_packet(packet):
                private.disarm_packet(packet, self._refuse)
                private.cache_packet(self.name, None)
                packets.remove(packet)
                self._packets.append(packet)
        if not packets:
            del _packets[self.name]

    def _refuse(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise OpRuntimeError(
            f"{self.op} was removed after this handle to it was taken",
            hint="if it has been defined again, look it up again",
        )
