"""Python statements that rebuild numpy arrays and CPU tensors, with their strides and the memory that they share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opshell.tools.export.draft import Draft
from opshell.tools.export.pytorch_names import literal
from opshell.tools.export.sources import CannotCarry

MAX_ELEMENTS = 100_000


class _Memory(NamedTuple):
    """A block of memory that the module holds, as a contiguous array or tensor."""

    name: str
    value: Any
    start: int
    end: int


class Arrays:
    def __init__(self, draft: Draft, write: Callable[[Any], str], tensor_type: type) -> None:
        self.warnings: list[str] = []
        self._draft = draft
        self._write = write
        self._tensor_type = tensor_type
        self._memories: list[_Memory] = []

    def takes(self, value: Any) -> bool:
        return type(value) is np.ndarray or isinstance(value, self._tensor_type)

    def define(self, value: Any, name: str) -> None:
        """Bind a claimed name to the value."""
        if isinstance(value, np.ndarray):
            self.dtype(value.dtype)
        elif value.device.type != "cpu":
            raise CannotCarry(f"a tensor on the device {value.device.type}")
        elif not str(value.layout).endswith("strided"):
            raise CannotCarry("a tensor that is not dense")
        memory = self._memory_of(value, name)
        if memory is None:
            self._draft.add(name, f"{name} = {self._copy(value)}")
        elif memory.name != name:
            if value.dtype != memory.value.dtype and bool((memory.value != memory.value).any()):
                self.warnings.append(f"{name} may get other values: it lies on NaNs, whose bits a module does not keep")
            self._draft.add(name, f"{name} = {self._view(value, memory)}")

    def dtype(self, dtype: np.dtype[Any]) -> str:
        if dtype.kind in "OMm" or dtype.names or dtype.char in "gG":
            raise CannotCarry(f"a numpy value of dtype {dtype}")
        # The scalar type would lose the byte order, and the width of a string.
        return self._write(dtype.type) if dtype.isnative and dtype.kind not in "SU" else literal(dtype.str)

    def _memory_of(self, value: Any, name: str) -> _Memory | None:
        """The block that the value lies in, which is written when it is first met. None for a value that is copied."""
        if 0 in value.shape:
            return None
        whole = self._all_memory(value)
        if whole is None:
            self.warnings.append(f"{name} is a view that the module cannot rebuild, and becomes a copy")
            return None
        start, end = _address(whole), _address(whole) + whole.nbytes
        for known in self._memories:
            if known.start <= start and end <= known.end:
                return known
            if known.start < end and start < known.end:
                raise CannotCarry(f"which shares a part of its memory with {known.name}")
        if len(whole) > MAX_ELEMENTS:
            self.warnings.append(f"{name} is a view of more memory than a module can hold, and becomes a copy")
            return None
        is_contiguous = value.flags.c_contiguous if isinstance(value, np.ndarray) else value.is_contiguous()
        if is_contiguous and value.nbytes == whole.nbytes:
            whole = value
        else:
            name = self._draft.claim(f"{name}_memory")
        self._draft.add(name, f"{name} = {self._copy(whole)}")
        self._memories.append(_Memory(name, whole, start, end))
        return self._memories[-1]

    def _all_memory(self, value: Any) -> Any:
        """The memory that an array or a tensor lies in, in one dimension. None if that cannot be had."""
        if not isinstance(value, np.ndarray):
            if any(getattr(value, bit, bool)() for bit in ("is_conj", "is_neg")):
                return None
            return value.detach().as_strided([value.untyped_storage().nbytes() // value.element_size()], [1], 0)
        owner = value
        base: Any = value
        while (base := getattr(base, "base", None)) is not None:  # `as_strided` puts an object between two arrays
            if isinstance(base, self._tensor_type):  # the array is from `Tensor.numpy()`
                return self._all_memory(base)
            owner = base if isinstance(base, np.ndarray) else owner
        flat = owner.ravel(order="K")
        return flat if _address(flat) == _address(owner) else None

    def _view(self, value: Any, memory: _Memory) -> str:
        offset, is_in_array = _address(value) - memory.start, isinstance(memory.value, np.ndarray)
        if isinstance(value, np.ndarray):
            buffer = memory.name if is_in_array else f"{memory.name}.detach().view(-1).view(torch.uint8).numpy()"
            layout = f"buffer={buffer}, offset={offset}, strides={value.strides}"
            return f"{self._draft.import_module('numpy')}.ndarray({value.shape}, {self.dtype(value.dtype)}, {layout})"
        owner = f'torch.from_numpy({memory.name}.reshape(-1).view("uint8"))' if is_in_array else memory.name
        layout = f"{offset // value.element_size()}, {tuple(value.shape)}, {tuple(value.stride())}"
        view = f"torch.empty(0, dtype={self._write(value.dtype)}).set_({owner}.untyped_storage(), {layout})"
        return f"{view}.requires_grad_()" if value.requires_grad else view

    def _copy(self, value: Any) -> str:
        if not isinstance(value, np.ndarray):
            check_size(value.numel(), "a tensor")
            options = f"dtype={self._write(value.dtype)}" + ", requires_grad=True" * value.requires_grad
            if value.numel() == 0:
                return f"torch.empty({tuple(value.shape)}, {options})"
            return f"torch.tensor({self._write(value.tolist())}, {options})"
        check_size(value.size, "an array")
        numpy, dtype = self._draft.import_module("numpy"), self.dtype(value.dtype)
        if value.size == 0 or (value.size > 4 and not any(value.tobytes())):
            return f"{numpy}.zeros({value.shape}, dtype={dtype})"
        return f"{numpy}.array({self._write(value.tolist())}, dtype={dtype})"


def _address(value: Any) -> int:
    return int(value.ctypes.data if isinstance(value, np.ndarray) else value.data_ptr())


def check_size(count: int, what: str) -> None:
    if count > MAX_ELEMENTS:
        raise CannotCarry(f"{what} of {count:,} elements, above the limit of {MAX_ELEMENTS:,}")
