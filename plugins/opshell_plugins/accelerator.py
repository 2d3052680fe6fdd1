"""A simulated accelerator that counts transfers and CPU fallbacks."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from opshell_plugins.accelerator_kernels import add, mm, mul, relu
from opshell_plugins.calls import Call, tensors_in

if TYPE_CHECKING:
    from opshell import Session

DEVICE = "accel"  # PyTorch has `torch.accelerator`, so it lets no device have that name


@dataclass
class Transfers:
    count: int = 0
    bytes: int = 0

    def add(self, nbytes: int) -> None:
        self.count += 1
        self.bytes += nbytes


class Accelerator:
    """The device's counts: `to_device`, `from_device`, and `fallbacks` and `fallback_bytes` by op."""

    device = DEVICE

    def __init__(self, session: Session) -> None:
        self._session = session
        self.reset()

    def reset(self) -> None:
        self.to_device = Transfers()
        self.from_device = Transfers()
        self.fallbacks: Counter[str] = Counter()
        self.fallback_bytes: Counter[str] = Counter()

    def copy(self, source: Any, target: Any, non_blocking: bool) -> Any:
        if not _is_on_device(source):
            source = source.cpu()  # another device's memory is for that device to read
        self._session.cpu_fallback(self._session.names.aten.copy_.default, target, source)
        if not _is_on_device(source):
            self.to_device.add(_bytes_in(target))
        elif not _is_on_device(target):
            self.from_device.add(_bytes_in(source))
        return target

    def item(self, tensor: Any) -> Any:
        number = self._session.cpu_fallback(self._session.names.aten._local_scalar_dense.default, tensor)
        self.from_device.add(tensor.element_size())
        return number

    def counting_fallback(self, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = self._session.cpu_fallback(op, *args, **kwargs)
        # Real hardware would send the arguments to the CPU, and get back all that the op wrote or made.
        call = Call(op, args, kwargs)
        sent = [value for argument, value in call.arguments() if not argument.is_out]
        received = {id(tensor): tensor for tensor in [*call.written(), *tensors_in(result)]}
        self.fallbacks[op.name()] += 1
        self.fallback_bytes[op.name()] += _bytes_in([sent, list(received.values())])
        return result

    def __repr__(self) -> str:
        rows = [
            (f"copies to {DEVICE}", self.to_device.count, self.to_device.bytes),
            (f"copies from {DEVICE}", self.from_device.count, self.from_device.bytes),
            ("CPU fallbacks", self.fallbacks.total(), self.fallback_bytes.total()),
            *((f"  {op}", calls, self.fallback_bytes[op]) for op, calls in self.fallbacks.most_common()),
        ]
        width = max(len(title) for title, _, _ in rows)
        return "\n".join(f"{title:{width}} {count:6,} {nbytes:11,} bytes" for title, count, nbytes in rows)


def _is_on_device(tensor: Any) -> bool:
    return bool(tensor.device.type == DEVICE)


def _bytes_in(value: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(value) if _is_on_device(tensor))


def setup(session: Session) -> None:
    session.run(f"backend {DEVICE}")
    session.impl("aten::add.Tensor", DEVICE, add)
    session.impl("aten::mul.Tensor", DEVICE, mul)
    session.impl("aten::mm", DEVICE, mm)
    session.impl("aten::relu", DEVICE, relu)
    accelerator = session.namespace["accelerator"] = Accelerator(session)
    session.impl("aten::_copy_from", DEVICE, accelerator.copy, tensors=True)
    session.impl("aten::_local_scalar_dense", DEVICE, accelerator.item, tensors=True)
    session.fallback(DEVICE, accelerator.counting_fallback)
    session.notice(
        f'device="{DEVICE}" runs add, mul, mm and relu itself, and all else on the CPU; '
        "`accelerator` shows its transfers and fallbacks, and accelerator.reset() clears them"
    )
