"""The kernels that the numpy device has from the start: creating, copying, viewing and resizing tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opshell.core.errors import OpRuntimeError
from opshell.core.strides import span
from opshell.engines.pytorch import calls, memory, private
from opshell.engines.pytorch.cpu_fallback import run_on_cpu

# Their CPU kernels touch no memory, so they serve any device.
_VIEWS = ("view", "as_strided", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "is_set_to")

# Behind zeros, ones, full, arange, eye, randn and the like, and behind item().
_ON_CPU = (
    *("fill_.Scalar", "fill_.Tensor", "zero_", "arange.start_out", "linspace.out", "eye.out", "eye.m_out"),
    *("normal_", "uniform_", "random_", "random_.from", "random_.to", "randperm.generator_out", "_local_scalar_dense"),
)

_META_KEYS = private.DispatchKeySet(private.DispatchKey.Meta)
# A meta tensor is made first, so that PyTorch itself judges sizes, strides and memory formats.
_meta_empty = memory.stock_kernel("empty.memory_format", "Meta")
_meta_empty_strided = memory.stock_kernel("empty_strided", "Meta")


def _like(template: Any, options: dict[str, Any]) -> Any:
    device = options.get("device")
    if device is not None and device.index not in (None, 0):
        raise OpRuntimeError(f"there is no {device}: the only device of that type is {memory.device}")
    if options.get("pin_memory"):
        raise OpRuntimeError(f"only a CPU tensor can be pinned, and this one would be on {memory.device}")
    return memory.allocate(template.shape, template.stride(), template.dtype, on_cpu=False)


def _empty(size: Sequence[int], *, dtype: Any = None, memory_format: Any = None, **options: Any) -> Any:
    return _like(_meta_empty(_META_KEYS, size, dtype=dtype, device="meta", memory_format=memory_format), options)


def _empty_strided(size: Sequence[int], stride: Sequence[int], *, dtype: Any = None, **options: Any) -> Any:
    return _like(_meta_empty_strided(_META_KEYS, size, stride, dtype=dtype, device="meta"), options)


def _copy_from(source: Any, target: Any, non_blocking: bool = False) -> Any:
    _copy(target, source)
    return target


def _copy_from_and_resize(source: Any, target: Any) -> Any:
    return _copy_from(source, target.resize_(source.shape))


def _resize(tensor: Any, size: Sequence[int], *, memory_format: Any = None) -> Any:
    if tuple(size) == tensor.shape and memory_format is None:
        return tensor
    strides = _meta_empty(_META_KEYS, size, device="meta", memory_format=memory_format).stride()
    return _set_storage(tensor, tensor.untyped_storage(), tensor.storage_offset(), size, strides)


def _set_storage(tensor: Any, storage: Any, offset: int, size: Sequence[int], stride: Sequence[int] = ()) -> Any:
    if storage.device != tensor.device:
        raise OpRuntimeError(f"a tensor on {tensor.device} cannot be set to a storage on {storage.device}")
    if offset < 0 or min(stride, default=0) < 0:
        raise OpRuntimeError("a tensor cannot have a negative offset or stride")
    if stride:
        stride = _meta_empty_strided(_META_KEYS, size, stride, device="meta").stride()
    else:
        stride = _meta_empty(_META_KEYS, size, device="meta").stride()
    if elements := span(size, stride):
        storage = memory.grow(storage, (offset + elements) * tensor.itemsize)
    return memory.place(tensor, storage, offset, size, stride)


def _set_whole_storage(tensor: Any, storage: Any) -> Any:
    return _set_storage(tensor, storage, 0, [storage.nbytes() // tensor.itemsize])


def _set_tensor(tensor: Any, source: Any) -> Any:
    return _set_storage(tensor, source.untyped_storage(), source.storage_offset(), source.shape, source.stride())


def _set_empty(tensor: Any) -> Any:
    return _set_whole_storage(tensor, memory.device_storage(0))


def _viewing(name: str) -> Callable[..., Any]:
    kernel = memory.stock_kernel(name)
    return lambda *args, **kwargs: kernel(memory.CPU_KEYS, *args, **kwargs)


def _on_cpu(name: str) -> Callable[..., Any]:
    kernel = memory.stock_kernel(name)

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return calls.call_boxed(f"aten::{name}", kernel, memory.CPU_KEYS, args, kwargs)

    return lambda *args, **kwargs: run_on_cpu(f"aten::{name}", call, args, kwargs)


_copy = _on_cpu("copy_")

KERNELS: dict[str, Callable[..., Any]] = {
    "empty.memory_format": _empty,
    "empty_strided": _empty_strided,
    "_copy_from": _copy_from,
    "_copy_from_and_resize": _copy_from_and_resize,
    "resize_": _resize,
    "set_": _set_empty,
    "set_.source_Storage": _set_whole_storage,
    "set_.source_Storage_storage_offset": _set_storage,
    "set_.source_Tensor": _set_tensor,
    "record_stream": lambda tensor, stream: None,  # no kernel outlasts its call, so memory is never freed too early
    # Where this is true, nn.TransformerEncoder evaluates on nested tensors, which the device lacks.
    "_nested_tensor_from_mask_left_aligned": lambda tensor, mask: False,
    **{name: _viewing(name) for name in _VIEWS},
    **{name: _on_cpu(name) for name in _ON_CPU},
}
