"""Arrays to another framework and back, on the same memory.

numpy's DLPack refuses bfloat16. So such an array travels as int16, and the type code in its capsule is rewritten on the
way: the other framework sees true bfloat16.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.dtypes import Array

_INT, _BFLOAT = 0, 4  # DLPack's type codes


class _Tensor(ctypes.Structure):
    """The start of DLPack's DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of DLManagedTensorVersioned. The older DLManagedTensor starts with its DLTensor."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Relabelled:
    """Exports what its source does, with one type code changed to another."""

    def __init__(self, source: Any, old_code: int, new_code: int) -> None:
        self._source = source
        self._old_code, self._new_code = old_code, new_code
        self.was_changed = False

    def __dlpack_device__(self) -> Any:
        return self._source.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        name = _capsule_name(capsule)
        address = _capsule_pointer(capsule, name)
        tensor = _Tensor.from_address(address) if name == b"dltensor" else _Versioned.from_address(address).tensor
        if tensor.type_code == self._old_code:
            tensor.type_code, self.was_changed = self._new_code, True
        return capsule


def send(array: Array, from_dlpack: Callable[[Any], Any]) -> Any:
    """The other framework's tensor on the array's memory."""
    if dtypes.dtype_of(array.dtype) is not dtypes.bfloat16:
        return from_dlpack(array)
    bits = array.view(np.int16)
    if from_dlpack is np.from_dlpack:
        return np.from_dlpack(bits).view(array.dtype)
    return from_dlpack(_Relabelled(bits, _INT, _BFLOAT))


def receive(tensor: Any) -> Array:
    """An array on the memory of the other framework's tensor."""
    if isinstance(tensor, np.ndarray | np.generic):
        return np.asarray(tensor)
    source: Any = _Relabelled(tensor, _BFLOAT, _INT)
    array = np.from_dlpack(source)
    return array.view(dtypes.bfloat16.dtype) if source.was_changed else array
