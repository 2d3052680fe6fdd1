"""A tensor's data and geometry: the part of `Tensor` that needs no dispatcher."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, ClassVar, overload

from opshell.core.keys import ALL_BACKENDS, BACKEND_BIT, BITS, NEEDS_GRAD
from opshell.engines.embedded.tensor import geometry
from opshell.engines.embedded.tensor.dtypes import Array, DType, Layout, MemoryFormat, NumpyType, dtype_of, strided
from opshell.engines.embedded.tensor.geometry import Shape, Size
from opshell.engines.embedded.tensor.storage import Storage, address_of

if TYPE_CHECKING:
    from typing_extensions import Self

    from opshell.engines.embedded.tensor.devices import Device
    from opshell.engines.embedded.tensor.runtime import Runtime


class TensorMemory:
    """A fresh result is just an array and its keys. Its storage and strides are worked out when first needed."""

    _runtime: ClassVar[Runtime]

    _array: Array
    _keys: int
    _storage: Storage | None = None
    _strides: Shape | None = None
    _offset = 0

    is_sparse = is_quantized = is_nested = False

    @property
    def shape(self) -> Shape:
        return Size(self._array.shape)

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def dtype(self) -> DType:
        return dtype_of(self._array.dtype)

    @property
    def device(self) -> Device:
        return self._runtime.devices[(self._keys & ALL_BACKENDS).bit_length() - 1]

    @property
    def layout(self) -> Layout:
        return strided

    @property
    def is_cpu(self) -> bool:
        return bool(self._keys & BACKEND_BIT["CPU"])

    @property
    def is_cuda(self) -> bool:
        return bool(self._keys & BACKEND_BIT["CUDA"])

    @property
    def is_meta(self) -> bool:
        return bool(self._keys & BACKEND_BIT["Meta"])

    @property
    def itemsize(self) -> int:
        return self._array.itemsize

    @property
    def nbytes(self) -> int:
        return self._array.nbytes

    def element_size(self) -> int:
        return self._array.itemsize

    def dim(self) -> int:
        return self._array.ndim

    def numel(self) -> int:
        return self._array.size

    ndimension = dim
    nelement = numel

    def get_device(self) -> int:
        return -1 if self.device.index is None else self.device.index

    def is_signed(self) -> bool:
        return self.dtype.is_signed

    def is_set_to(self, other: TensorMemory) -> bool:
        return self.untyped_storage() is other.untyped_storage() and self._placement() == other._placement()

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self.dtype.is_complex

    def is_inference(self) -> bool:
        return not self._keys & BITS["ADInplaceOrView"]

    @overload
    def size(self) -> Shape: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Shape | int:
        return self.shape if dim is None else (self._array.shape or (1,))[geometry.wrap_dim(dim, self.ndim)]

    @overload
    def stride(self) -> Shape: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> Shape | int:
        if self._strides is None:
            self._strides = strides_of(self._array)
        return self._strides if dim is None else (self._strides or (1,))[geometry.wrap_dim(dim, self.ndim)]

    def storage_offset(self) -> int:
        return self._offset

    def is_contiguous(self, memory_format: MemoryFormat | None = None) -> bool:
        if memory_format is None and self._strides is None:
            return self._array.flags.c_contiguous
        rank = {"channels_last": 4, "channels_last_3d": 5}.get(memory_format.name if memory_format else "")
        if rank not in (None, self.ndim):
            return False
        return geometry.same_layout(self.shape, self.stride(), geometry.contiguous_strides(self.shape, memory_format))

    def data_ptr(self) -> int:
        return 0 if self.is_meta or not self._array.size else address_of(self._array)

    def untyped_storage(self) -> Storage:
        if self._storage is None:
            self._storage = Storage.under(self._array, self.stride())
            self._storage.tensors[id(self)] = self
        return self._storage

    def _placement(self) -> geometry.Placement:
        return geometry.Placement(self._array.shape, self.stride(), self._offset)

    def _place(
        self, storage: Storage, size: Sequence[int], stride: Sequence[int], offset: int, dtype: NumpyType | None = None
    ) -> Self:
        """Make this tensor show other memory."""
        self._array = storage.array(size, stride, offset, self._array.dtype if dtype is None else dtype)
        self._strides, self._offset = tuple(stride), offset
        if storage is not self._storage:
            if self._storage is not None:
                del self._storage.tensors[id(self)]
            self._storage = storage
            storage.tensors[id(self)] = self
        return self

    def _view(
        self, size: Sequence[int], stride: Sequence[int], offset: int | None = None, dtype: NumpyType | None = None
    ) -> Self:
        """A new tensor on the same storage, of which autograd knows nothing yet."""
        view = object.__new__(self._runtime.Tensor)
        view._array, view._keys = self._array, self._keys & ~NEEDS_GRAD
        view._place(self.untyped_storage(), size, stride, self._offset if offset is None else offset, dtype)
        return view  # type: ignore[return-value]

    def _alias(self, keys: int) -> Self:
        """The same elements under other keys: on another device, or outside a layer."""
        alias = object.__new__(self._runtime.Tensor)
        alias._array, alias._keys = self._array.view(), keys
        alias._strides, alias._offset = self.stride(), self._offset
        alias._storage = storage = self.untyped_storage()
        storage.tensors[id(alias)] = alias
        return alias  # type: ignore[return-value]


_contiguous_strides = lru_cache(256)(geometry.contiguous_strides)


def strides_of(array: Array) -> Shape:
    if array.flags.c_contiguous:  # numpy's strides for empty arrays and dimensions of size 1 are arbitrary
        return _contiguous_strides(array.shape)
    return tuple(abs(step) // array.itemsize for step in array.strides)


def can_share(array: Array) -> bool:
    """Whether a tensor can have this array's strides."""
    steps = (step for length, step in zip(array.shape, array.strides, strict=True) if length > 1)
    return array.flags.c_contiguous or all(step >= 0 and step % array.itemsize == 0 for step in steps)
