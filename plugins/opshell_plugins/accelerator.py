"""A simulated accelerator that counts transfers and CPU fallbacks."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from opshell import OpshellError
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


# The native kernels. They get numpy arrays on the device's memory, and a Python number for the 1 in `x + 1`.


class OperandError(OpshellError, RuntimeError):
    pass


@np.errstate(all="ignore")
def add(self: Any, other: Any, *, alpha: Any) -> Any:
    dtype, self, other = _promoted(self, other)
    return (self + other if alpha == 1 else self + other * other.dtype.type(alpha)).astype(dtype)


@np.errstate(all="ignore")
def mul(self: Any, other: Any) -> Any:
    dtype, self, other = _promoted(self, other)
    return (self * other).astype(dtype)


@np.errstate(all="ignore")
def mm(self: Any, mat2: Any) -> Any:
    if self.ndim != 2 or mat2.ndim != 2 or self.shape[1] != len(mat2) or self.dtype != mat2.dtype:
        raise OperandError(f"mm cannot multiply {self.dtype}{list(self.shape)} by {mat2.dtype}{list(mat2.shape)}")
    return (_widened(self, self.dtype) @ _widened(mat2, self.dtype)).astype(self.dtype)


@np.errstate(all="ignore")
def relu(self: Any) -> Any:
    return np.maximum(self, self.dtype.type(0))


_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2, "V": 2, "c": 3}  # V is bfloat16
_NUMBER_DTYPES = {bool: "bool", int: "int64", float: "float32", complex: "complex64"}


def _promoted(left: Any, right: Any) -> tuple[Any, Any, Any]:
    """The result's dtype by PyTorch's rules, which are not numpy's, and both operands ready to compute with."""
    try:
        np.broadcast_shapes(np.shape(left), np.shape(right))
    except ValueError:
        raise OperandError(f"the shapes {list(left.shape)} and {list(right.shape)} do not broadcast") from None
    (low_rank, low), (high_rank, high) = sorted(map(_ranked, (left, right)), key=lambda ranked: ranked[0])
    if low_rank == high_rank and {low.name, high.name} == {"float16", "bfloat16"}:
        dtype = np.dtype("float32")
    elif low_rank == high_rank or (low.kind, high.kind) == ("f", "c"):
        dtype = np.promote_types(low, high)
    else:
        dtype = high
    return dtype, _widened(left, dtype), _widened(right, dtype)


def _ranked(operand: Any) -> tuple[tuple[int, int], Any]:
    """Within a category of dtypes, a tensor with dimensions outranks one without, and that one a number."""
    if isinstance(operand, np.ndarray):
        return (_CATEGORIES[operand.dtype.kind], 2 if operand.ndim else 1), operand.dtype
    dtype = np.dtype(_NUMBER_DTYPES[type(operand)])
    return (_CATEGORIES[dtype.kind], 0), dtype


def _widened(operand: Any, dtype: Any) -> Any:
    return np.asarray(operand).astype("float32" if dtype.name in ("float16", "bfloat16") else dtype, copy=False)


def setup(session: Session) -> None:
    session.run(f"backend {DEVICE}")
    for op, kernel in {"add.Tensor": add, "mul.Tensor": mul, "mm": mm, "relu": relu}.items():
        session.impl(f"aten::{op}", DEVICE, kernel)
    accelerator = session.namespace["accelerator"] = Accelerator(session)
    session.impl("aten::_copy_from", DEVICE, accelerator.copy, tensors=True)
    session.impl("aten::_local_scalar_dense", DEVICE, accelerator.item, tensors=True)
    session.fallback(DEVICE, accelerator.counting_fallback)
    session.notice(
        f'device="{DEVICE}" runs add, mul, mm and relu itself, and all else on the CPU; '
        "`accelerator` shows its transfers and fallbacks, and accelerator.reset() clears them"
    )
