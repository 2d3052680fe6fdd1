"""`Tensor`. Each session has a subclass of its own, which also has ATen's methods (see `methods.py`)."""

from __future__ import annotations

import builtins
import numbers
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from opshell.core.errors import OpRuntimeError, OpTypeError, OpValueError, UnsupportedError
from opshell.core.keys import NEEDS_GRAD
from opshell.engines.embedded.tensor import copying, dtypes, indexing
from opshell.engines.embedded.tensor.dtypes import Array, DType, MemoryFormat
from opshell.engines.embedded.tensor.geometry import Size
from opshell.engines.embedded.tensor.gradients import TensorGradients

if TYPE_CHECKING:
    from typing_extensions import Self


def _conversion(dtype: DType) -> Callable[[Tensor], Tensor]:
    return lambda self: self.to(dtype)


def _reflected(op: str) -> Callable[[Tensor, Any], Any]:
    """An operator with a number on its left."""

    def operator(self: Tensor, other: Any) -> Any:
        return self._runtime.operator(op)(other, self) if isinstance(other, numbers.Number) else NotImplemented

    return operator


class Tensor(TensorGradients):
    __array_priority__ = 1000  # so that `np.float32(2) * x` asks the tensor
    __hash__ = object.__hash__

    def __init__(self, *data_or_size: Any) -> None:
        """The old way to a float32 tensor: `Tensor([1, 2])` holds the data, and `Tensor(2, 3)` has the size."""
        vars(self).update(vars(self._runtime.tensor(0.0).new(*data_or_size)))
        self.untyped_storage().tensors[id(self)] = self

    def new(self, *data_or_size: Any) -> Any:
        if len(data_or_size) == 1 and isinstance(data_or_size[0], Tensor):
            return self._runtime.aten.alias.default(data_or_size[0])
        if len(data_or_size) == 1 and not isinstance(data_or_size[0], numbers.Integral | Size):
            return self.new_tensor(data_or_size[0])
        return self.new_empty(*data_or_size or (0,))

    def new_tensor(
        self, data: Any, *, dtype: DType | None = None, device: Any = None, requires_grad: builtins.bool = False
    ) -> Tensor:
        dtype, device = dtype or self.dtype, device or self.device
        return self._runtime.tensor(data, dtype=dtype, device=device, requires_grad=requires_grad)

    def _values(self) -> Array:
        """The data, for Python to read. A device's data is copied through the dispatcher, so its copy kernel runs."""
        if self.is_meta:
            raise UnsupportedError("a meta tensor has no data")
        if self.is_cpu:
            return self._array
        with self._runtime.no_grad():
            return self.cpu()._array

    def tolist(self) -> Any:
        values = self._values()
        return (values.astype(np.float32) if self.dtype is dtypes.bfloat16 else values).tolist()

    def numpy(self, *, force: builtins.bool = False) -> Array:
        if not force and not self.is_cpu:
            raise OpTypeError(f"numpy cannot see the memory of the {self.device.type} device", hint="call .cpu() first")
        if not force and self._keys & self._runtime.local.allowed & NEEDS_GRAD:
            raise OpRuntimeError("numpy() would hide this tensor from autograd", hint="call .detach() first")
        return self._values().view()

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __array_wrap__(self, array: Array, context: object = None, return_scalar: builtins.bool = False) -> Tensor:
        """`np.exp(x)` is a tensor."""
        return self._runtime.from_numpy(np.asarray(array))

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def to(self, *args: Any, **named: Any) -> Tensor:
        """`to(dtype)`, `to(device)`, `to(device, dtype)` or `to(other)`, with the keywords of `aten::to`."""
        for value in args:
            if isinstance(value, Tensor):
                named |= {"dtype": value.dtype, "device": value.device}
            elif isinstance(value, builtins.bool):
                named["copy" if "non_blocking" in named else "non_blocking"] = value
            else:
                named["dtype" if isinstance(value, DType | builtins.type) else "device"] = value
        to = self._runtime.aten.to
        overload = to.dtype if named.get("dtype") is not None and "device" not in named else to.dtype_layout
        result: Tensor = overload(self, **named)
        return result

    def type(self, dtype: DType | None = None, non_blocking: builtins.bool = False) -> Any:
        """`to(dtype)`; with no argument, the dtype's name."""
        return self.dtype.name if dtype is None else self.to(dtype=dtype, non_blocking=non_blocking)

    def cpu(self) -> Tensor:
        return self if self.is_cpu else self.to("cpu")

    def cuda(self) -> Tensor:
        return self.to("cuda")

    def contiguous(self, memory_format: MemoryFormat = dtypes.contiguous_format) -> Any:
        if self.is_contiguous(memory_format):
            return self
        return self._runtime.aten.contiguous.default(self, memory_format=memory_format)

    def split(self, split_size: Any, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        aten = self._runtime.aten
        op = aten.split_with_sizes.default if isinstance(split_size, list | tuple) else aten.split.Tensor
        return tuple(op(self, split_size, dim))

    def where(self, condition: Tensor, other: Any) -> Any:
        return self._runtime.aten.where(condition, self, other)

    def nonzero(self, *, as_tuple: builtins.bool = False) -> Any:
        aten = self._runtime.aten
        if not as_tuple:
            return aten.nonzero.default(self)
        return aten.nonzero.default(self if self.ndim else self.unsqueeze(0)).unbind(1)

    @property
    def H(self) -> Any:
        if self.ndim > 2:
            raise OpRuntimeError(f"H is for matrices, and this tensor has {self.ndim} dimensions", hint="use mH")
        return self.mH if self.ndim else self.conj()

    @property
    def T(self) -> Any:
        return self._runtime.aten.numpy_T.default(self)

    @property
    def mT(self) -> Any:
        return self._runtime.aten.mT.default(self)

    @property
    def mH(self) -> Any:
        return self._runtime.aten.mH.default(self)

    @property
    def real(self) -> Any:
        return self._runtime.aten.real.default(self)

    @property
    def imag(self) -> Any:
        return self._runtime.aten.imag.default(self)

    def norm(self, p: Any = "fro", dim: Any = None, keepdim: builtins.bool = False, dtype: DType | None = None) -> Any:
        if p == "nuc":
            raise UnsupportedError("the embedded engine has no nuclear norm", hint="use `opshell --torch`")
        return self._runtime.aten.linalg_vector_norm(self, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)

    def unique(
        self, sorted: builtins.bool = True, return_inverse: builtins.bool = False, return_counts: builtins.bool = False
    ) -> Any:
        values, *more = self._runtime.aten._unique2.default(self, sorted, return_inverse, return_counts)
        wanted = [each for each, is_wanted in zip(more, (return_inverse, return_counts), strict=True) if is_wanted]
        return (values, *wanted) if wanted else values

    def __getitem__(self, index: Any) -> Any:
        return indexing.get_item(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        indexing.set_item(self, index, value)

    def __len__(self) -> builtins.int:
        if not self.ndim:
            raise OpTypeError("a zero-dimensional tensor has no length", hint=".item() gives its value")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._runtime.aten.unbind.int(self) if len(self) else ())

    def __reversed__(self) -> Any:
        return self.flip(0) if self.ndim else self

    def __contains__(self, value: Any) -> builtins.bool:
        if not isinstance(value, Tensor | numbers.Number | np.generic):
            raise OpRuntimeError(f"`in` looks for a number or a tensor, not {type(value).__name__}")
        return builtins.bool((self == value).any())

    def __bool__(self) -> builtins.bool:
        return builtins.bool(self._runtime.aten.is_nonzero.default(self))

    def _only_value(self) -> Any:
        if self.numel() != 1:
            raise OpValueError(f"a tensor of {self.numel()} elements is not one number", hint="tolist() gives them all")
        return self.item()

    def __int__(self) -> builtins.int:
        return builtins.int(self._only_value())

    def __float__(self) -> builtins.float:
        return builtins.float(self._only_value())

    def __complex__(self) -> complex:
        return complex(self._only_value())

    def __index__(self) -> builtins.int:
        if self.dtype.category > dtypes.INTEGRAL or self.numel() != 1:
            raise OpTypeError("only an integer tensor with one element can be an index")
        return builtins.int(self.item())

    def __rtruediv__(self, other: Any) -> Any:
        return self.reciprocal() * other

    __rpow__ = _reflected("aten::pow.Scalar")
    __rmod__ = _reflected("aten::remainder.Scalar_Tensor")
    __rfloordiv__ = _reflected("aten::floor_divide")
    __rlshift__ = _reflected("aten::bitwise_left_shift.Scalar_Tensor")
    __rrshift__ = _reflected("aten::bitwise_right_shift.Scalar_Tensor")

    def __copy__(self) -> Tensor:
        return self.data.requires_grad_(self.requires_grad)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Tensor:
        return copying.deep_copy(self, memo)

    def __reduce__(self) -> tuple[Any, ...]:
        return copying.pickled(self)

    def _is_plain(self) -> builtins.bool:
        """Whether its own array holds its values, as it does not inside `functionalize`."""
        return builtins.type(self) is self._runtime.Tensor

    def __repr__(self) -> str:
        from opshell.engines.embedded.tensor.printing import tensor_text

        return tensor_text(self)

    def __format__(self, specification: str) -> str:
        if self.ndim or self.is_meta:
            return super().__format__(specification)
        return format(self.tolist(), specification)

    half = _conversion(dtypes.float16)
    bfloat16 = _conversion(dtypes.bfloat16)
    float = _conversion(dtypes.float32)
    double = _conversion(dtypes.float64)
    byte = _conversion(dtypes.uint8)
    char = _conversion(dtypes.int8)
    cfloat = _conversion(dtypes.complex64)
    cdouble = _conversion(dtypes.complex128)
    short = _conversion(dtypes.int16)
    int = _conversion(dtypes.int32)
    long = _conversion(dtypes.int64)
    bool = _conversion(dtypes.bool_)

    if TYPE_CHECKING:
        # What `methods.py` adds.
        def __getattr__(self, name: str) -> Any: ...
        def __eq__(self, other: object) -> Any: ...
        def __ne__(self, other: object) -> Any: ...
        def __neg__(self) -> Self: ...
        def __invert__(self) -> Self: ...
        def __add__(self, other: Any) -> Tensor: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __floordiv__ = __mod__ = __add__
        __pow__ = __matmul__ = __and__ = __or__ = __xor__ = __lt__ = __le__ = __gt__ = __ge__ = __add__
