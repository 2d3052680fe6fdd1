"""The helpers that an exported module may need. It gets the text of those that it uses, and their imports.

opshell never imports this module. An exported module must not import opshell, so what is used of the two modules
that this one imports is copied into it too.
"""

from __future__ import annotations

import ctypes
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from opshell.core.trees import leaves, map_leaves
from opshell.engines.pytorch.private.device_check import mixed_devices

_Kernel = Callable[..., Any]

# Schemas give these defaults as numbers.
_ENUMS = {
    "ScalarType": "uint8 int8 short int long half float double chalf cfloat cdouble bool qint8 quint8 qint32 bfloat16",
    "Layout": "strided",
    "MemoryFormat": "contiguous_format preserve_format channels_last channels_last_3d",
}


def _default(argument: Any) -> Any:
    kind = str(argument.real_type).removeprefix("Optional[").removesuffix("]")
    if kind in _ENUMS and argument.default_value is not None:
        return getattr(torch, _ENUMS[kind].split()[argument.default_value])
    return argument.default_value


def _all_arguments(op: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """PyTorch leaves out the arguments that equal their defaults. The kernels here get all of them."""
    arguments = op._schema.arguments
    positional = [argument for argument in arguments if not argument.kwarg_only]
    keywords = {argument.name: _default(argument) for argument in arguments if argument.kwarg_only}
    return (*args, *map(_default, positional[len(args) :])), keywords | kwargs


def _by_name(op: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | kwargs


def _written(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that the schema marks as written."""
    given = _by_name(op, args, kwargs)
    return [given.get(argument.name) for argument in op._schema.arguments if argument.is_write]


def _with_defaults(op: Any, kernel: _Kernel, skip: int = 0) -> _Kernel:
    def run(*args: Any, **kwargs: Any) -> Any:
        rest, kwargs = _all_arguments(op, args[skip:], kwargs)
        return kernel(*args[:skip], *rest, **kwargs)

    return run


def _fallback_with_defaults(kernel: _Kernel) -> _Kernel:
    def run(op: Any, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = _all_arguments(op, args, kwargs)
        return kernel(op, *args, **kwargs)

    return run


def _with_python_names(kernel: _Kernel, *keywords: str) -> _Kernel:
    """An argument called `from` reaches the kernel as `from_`."""

    def run(*args: Any, **kwargs: Any) -> Any:
        return kernel(*args, **{name + "_" * (name in keywords): value for name, value in kwargs.items()})

    return run


def _is_defined(op: str, schema: str) -> bool:
    """Whether the device's C++ library has defined the op already."""
    name, _, overload = op.partition(".")
    found = [each for each in torch._C._jit_get_schemas_for_operator(name) if each.overload_name == overload]
    if found and found[0] != torch._C.parse_schema(op + schema):
        raise ImportError(f"this module's kernels are for {op}{schema}, but the op is defined as {found[0]}")
    return bool(found)


def _define(library: Any, schema: str, **options: Any) -> None:
    name, bracket, rest = schema.partition("(")
    if not _is_defined(f"{library.ns}::{name}", bracket + rest):
        library.define(schema, **options)


def _custom_op(op: str, function: _Kernel, *, schema: str, mutates_args: list[str], **options: Any) -> Any:
    """`torch.library.custom_op`, which cannot take an op that is defined already."""
    if not _is_defined(op, schema):
        return torch.library.custom_op(op, function, schema=schema, mutates_args=mutates_args, **options)
    namespace, _, name = op.partition("::")
    handle = getattr(getattr(torch.ops, namespace), name).default
    device = options.get("device_types")
    key = torch._C._dispatch_key_for_device(device) if device else "CompositeExplicitAutograd"
    library = torch.library.Library(namespace, "IMPL")
    _override(library, name, function, key)
    if mutates_args:
        _override(library, name, _counting_writes(handle), "ADInplaceOrView", with_keyset=True)
    if not handle._schema.returns:
        torch.library.register_fake(op, lambda *args, **kwargs: None, lib=library)
    return library


def _counting_writes(op: Any) -> _Kernel:
    """Tell autograd of the writes, as `custom_op` does, so that it notices a saved tensor that has changed."""
    go_on = _below("ADInplaceOrView")

    def run(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        torch.autograd.graph.increment_version(leaves(_written(op, args, kwargs), torch.Tensor))
        return go_on(op, keys, *args, **kwargs)

    return run


def _override(library: Any, name: str, kernel: _Kernel, key: str, with_keyset: bool = False) -> None:
    """Register a kernel on purpose over any that the device's C++ library has."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library.impl(name, kernel, key, with_keyset=with_keyset, allow_override=True)


def _fallback(library: Any, kernel: _Kernel, key: str, with_keyset: bool = False) -> None:
    """A key can have only one fallback, and a device's C++ library brings its own CPU fallback."""
    if not torch._C._dispatch_has_backend_fallback(torch._C._dispatch_key_parse(key)):
        library.fallback(kernel, key, with_keyset=with_keyset)
    elif getattr(kernel, "__name__", "") != "_cpu_fallback":
        warnings.warn(f"{key} has a fallback already, which serves in place of this module's", stacklevel=2)


def _device_of(args: Any, kwargs: dict[str, Any], otherwise: Any) -> Any:
    devices = (getattr(value, "device", value) for value in leaves([args, kwargs]))
    return next((found for found in devices if isinstance(found, torch.device) and found.type != "cpu"), otherwise)


def _check_devices(op: Any, args: Any, kwargs: dict[str, Any]) -> None:
    if error := mixed_devices(op, args, kwargs):
        raise RuntimeError(error)


def _all_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _view(model: torch.Tensor, storage: Any) -> torch.Tensor:
    """A tensor that lies in another storage as the model lies in its own."""
    view = torch.empty(0, dtype=model.dtype, device=storage.device)
    return view.set_(storage, model.storage_offset(), model.shape, model.stride())


class _HostCopies:
    """CPU tensors for one call's tensors. Whole storages are copied, so strides and overlaps are kept."""

    def __init__(self) -> None:
        self.pairs: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._memories: dict[Any, tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = {}

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        host = next((host for known, host in self.pairs if known is tensor), None)
        if host is not None:
            return host
        host = tensor.resolve_conj().resolve_neg()
        if not host.is_cpu:
            storage = host.untyped_storage()
            if storage not in self._memories:
                copy = _all_bytes(host).cpu()
                self._memories[storage] = (host, copy, copy.clone())
            host = _view(host, self._memories[storage][1].untyped_storage())
        self.pairs.append((tensor, host))
        return host

    def copy_back(self) -> None:
        """Whatever has changed, since a schema may not declare a write: batch norm's running statistics are one."""
        for tensor, host in self.pairs:
            if host.shape != tensor.shape:
                tensor.resize_(host.shape).as_strided_(host.shape, host.stride())
        for tensor, copy, before in self._memories.values():
            if not torch.equal(after := _all_bytes(copy), before):
                _all_bytes(tensor).copy_(after)


def _numpy_dtype(dtype: torch.dtype) -> Any:
    name = str(dtype).removeprefix("torch.")
    if name not in np.sctypeDict:
        import ml_dtypes  # numpy itself has no bfloat16

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


def _array_of(tensor: torch.Tensor) -> Any:
    """An array on a CPU tensor's memory. `Tensor.numpy()` would refuse bfloat16, and forbid resizing the tensor."""
    dtype, storage = _numpy_dtype(tensor.dtype), tensor.untyped_storage()
    if tensor.numel() == 0:
        return np.empty(tensor.shape, dtype)
    memory: Any = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    memory.keeps_alive = storage
    strides = [stride * dtype.itemsize for stride in tensor.stride()]
    return np.ndarray(tensor.shape, dtype, memory, tensor.storage_offset() * dtype.itemsize, strides)


def _tensor_of(array: Any, arguments: list[Any], device: Any) -> torch.Tensor:
    """The argument that this array is, or a view of the one that it lies in, or else a copy."""
    dtype, size = getattr(torch, array.dtype.name), array.itemsize
    for tensor, _, given in arguments:
        if array is given and array.shape == tensor.shape:
            return tensor
    for tensor, host, _ in arguments:
        start = array.ctypes.data - host.untyped_storage().data_ptr()
        is_inside = array.size and 0 <= start < host.untyped_storage().nbytes() and not tensor.is_conj()
        if is_inside and all(n >= 0 and n % size == 0 for n in (start, *array.strides)):
            view = torch.empty(0, dtype=dtype, device=tensor.device)
            return view.set_(tensor.untyped_storage(), start // size, array.shape, [n // size for n in array.strides])
    # As in the session, the copy has no gaps, and its axes lie in memory in the order of the array's.
    axes = list(range(array.ndim))
    if not array.flags.c_contiguous and all(array.strides):
        axes.sort(key=lambda axis: -abs(array.strides[axis]))
    copy = torch.empty_permuted(array.shape, axes, dtype=dtype, device="cpu")
    _array_of(copy)[...] = array
    return copy.to(device)


def _on_arrays(op: Any, kernel: _Kernel, device: str = "cpu") -> _Kernel:
    """Run a kernel that takes and returns numpy arrays. Those of CPU tensors share their memory."""
    gives_tensors = ["Tensor" in str(result.type) for result in op._schema.returns]

    def run(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = _all_arguments(op, args, kwargs)
        _check_devices(op, args, kwargs)
        copies = _HostCopies()
        arguments = []  # each tensor, the same on the CPU, and its array

        def to_numpy(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return _numpy_dtype(value) if isinstance(value, torch.dtype) else value
            host = copies.of(value)
            arguments.append((value, host, _array_of(host)))
            return arguments[-1][2]

        def to_torch(value: Any) -> torch.Tensor:
            return _tensor_of(np.asarray(value), arguments, _device_of(args, kwargs, device))

        def fitted(result: Any, is_tensor: bool) -> Any:
            convert = to_torch if is_tensor else lambda number: number.item()
            return map_leaves(lambda leaf: convert(leaf) if isinstance(leaf, np.ndarray | np.generic) else leaf, result)

        result = kernel(*map_leaves(to_numpy, args), **map_leaves(to_numpy, kwargs))
        copies.copy_back()
        if len(gives_tensors) > 1:
            return tuple(fitted(*each) for each in zip(result, gives_tensors, strict=True))
        return fitted(result, *gives_tensors) if gives_tensors else None

    return run


def _cpu_fallback(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run an op of another device on the CPU. The device's own memory and view ops must be there."""
    if any(result.alias_info and not result.alias_info.is_write for result in op._schema.returns):
        raise NotImplementedError(f"{op} is a view, and a copy on the CPU would lose writes: the device needs a kernel")
    _check_devices(op, args, kwargs)
    copies, device = _HostCopies(), _device_of(args, kwargs, "cpu")

    def to_cpu(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return copies.of(value)
        return torch.device("cpu") if isinstance(value, torch.device) else value

    def to_device(result: torch.Tensor) -> torch.Tensor:
        argument = next((tensor for tensor, host in copies.pairs if host is result), None)
        return result.to(device) if argument is None else argument

    result = op(*map_leaves(to_cpu, args), **map_leaves(to_cpu, kwargs))
    copies.copy_back()
    return map_leaves(to_device, tuple(result) if isinstance(result, tuple) else result, torch.Tensor)


_running = threading.local()


def _redispatching(op: Any, kernel: _Kernel, go_on: _Kernel, with_keyset: bool = False) -> _Kernel:
    """Note the current call while a kernel runs, for `redispatch`. A fallback's op is its first argument."""

    def run(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        outer = getattr(_running, "call", None)
        _running.call = (go_on, args[0] if op is None else op, keys, _device_of(args, kwargs, "cpu"))
        try:
            return kernel(keys, *args, **kwargs) if with_keyset else kernel(*args, **kwargs)
        finally:
            _running.call = outer

    return run


def _below(key: str) -> _Kernel:
    """The kernel's key need not be the highest of the call's: under torch.compile, PythonDispatcher stands above."""
    lower = torch._C._dispatch_keyset_full_after(torch._C._dispatch_key_parse(key))
    return lambda op, keys, /, *args, **kwargs: op.redispatch(keys & lower, *args, **kwargs)


def _shadowed(op: Any, key: str) -> _Kernel:
    """At a backend's key, go on with the kernel that is about to be replaced, or with the CPU's for a device."""
    if key == "PrivateUse1":
        return lambda op, keys, /, *args, **kwargs: _cpu_fallback(op, *args, **kwargs)
    kernel = torch.library.get_kernel(op, key)
    return lambda op, keys, /, *args, **kwargs: kernel.call_boxed(keys, *args, **kwargs)


def _from_arrays(go_on: _Kernel) -> _Kernel:
    """`redispatch` in a kernel on arrays takes and gives arrays too."""

    def run(op: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        pairs: list[tuple[Any, torch.Tensor]] = []

        def to_torch(value: Any) -> Any:
            if not isinstance(value, np.ndarray | np.generic):
                return getattr(torch, value.name) if isinstance(value, np.dtype) else value
            pairs.append((value, _tensor_of(np.asarray(value), [], _running.call[3])))
            return pairs[-1][1]

        def to_numpy(result: torch.Tensor) -> Any:
            argument = next((array for array, tensor in pairs if tensor is result), None)
            return _array_of(result.cpu()) if argument is None else argument

        result = go_on(op, keys, *map_leaves(to_torch, args), **map_leaves(to_torch, kwargs))
        for array, tensor in pairs:
            if (after := _array_of(tensor.cpu())).tobytes() != array.tobytes():
                array[...] = after
        return map_leaves(to_numpy, result, torch.Tensor)

    return run


def redispatch(*args: Any, **kwargs: Any) -> Any:
    """Go on with the current call, as if the kernel that is running were not there."""
    go_on, op, keys, _ = _running.call
    values = list(args)
    for position, (argument, value) in enumerate(zip(op._schema.arguments, args, strict=False)):
        if str(argument.type) == "Tensor" and isinstance(value, int | float | complex):  # the 1 in `x + 1`
            other: Any = next((found for found in args if hasattr(found, "dtype")), value)
            if hasattr(other, "flags"):  # an array, beside which only its dtype counts
                other = torch.empty(1, dtype=getattr(torch, other.dtype.name), device="cpu")
            values[position] = torch.tensor(value, dtype=torch.result_type(other, value))
    return go_on(op, keys, *values, **kwargs)


def _store(target: Any, result: Any) -> None:
    for tensor, value in zip(leaves(target), leaves(result), strict=True):
        if tensor is not None:
            (tensor if tensor.shape == value.shape else tensor.resize_(value.shape)).copy_(value)


def _check_target(target: torch.Tensor, result: torch.Tensor, inputs: list[torch.Tensor], is_out: bool) -> None:
    """What PyTorch's own in-place and out= kernels refuse."""
    if not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"result type {result.dtype} can't be cast to the desired output type {target.dtype}")
    if target.device != result.device:
        raise RuntimeError(f"Expected all tensors to be on the same device, but the output is on {target.device}")
    if not is_out and target.shape != result.shape:
        shapes = f"{list(target.shape)} doesn't match the broadcast shape {list(result.shape)}"
        raise RuntimeError(f"output with shape {shapes}")
    for other in inputs:
        if other.untyped_storage() is target.untyped_storage() and other.is_contiguous() and target.is_contiguous():
            first, second = ((each.data_ptr(), each.data_ptr() + each.nbytes) for each in (target, other))
            if first != second and max(first[0], second[0]) < min(first[1], second[1]):
                raise RuntimeError("unsupported operation: an input and the written-to tensor overlap in part")


def _through_functional(op: Any, functional: Any) -> _Kernel:
    """The in-place or out= form of an op, from its functional form."""
    outs = [argument.name for argument in op._schema.arguments if argument.is_out]
    # A factory's out= form takes these from `out`.
    options = {"dtype", "device"} & {argument.name for argument in functional._schema.arguments}
    options -= {argument.name for argument in op._schema.arguments}
    # A reduction that is given no dtype computes in that of `out`.
    is_reduction = len(outs) == 1 and any(each.name == "dtype" and each.kwarg_only for each in op._schema.arguments)

    def run(*args: Any, **kwargs: Any) -> Any:
        targets = tuple(kwargs.pop(name) for name in outs) or args[:1]
        target = targets if len(targets) > 1 else targets[0]
        if is_reduction and kwargs.get("dtype") is None and not args[0].is_complex():
            kwargs["dtype"] = targets[0].dtype
        with torch.no_grad():
            result = functional(*args, **kwargs, **{name: getattr(targets[0], name) for name in options})
            result = tuple(result) if isinstance(result, tuple) else result
            for pair in zip(leaves(target), leaves(result), strict=True):
                _check_target(pair[0], pair[1], leaves([args, kwargs], torch.Tensor), is_out=bool(outs))
            _store(target, result)
        return target if op._schema.returns else None

    return run


def _functional_twin(op: Any) -> _Kernel:
    """Run a mutating op on copies. The results are the op's, and then each argument that it writes to."""

    def run(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = _all_arguments(op, args, kwargs)
        tensors, copies = leaves([args, kwargs], torch.Tensor), {}
        for written in leaves(_written(op, args, kwargs), torch.Tensor):
            sharing = [each for each in tensors if each.untyped_storage() is written.untyped_storage()]
            if len(sharing) == 1:
                copies[id(written)] = written.clone()
            elif id(written) not in copies:  # the copies must overlap as the arguments do
                memory = _all_bytes(written).clone().untyped_storage()
                copies |= {id(each): _view(each, memory) for each in sharing}
        args, kwargs = map_leaves(lambda each: copies.get(id(each), each), (args, kwargs), torch.Tensor)
        result, count = op(*args, **kwargs), len(op._schema.returns)
        values = map_leaves(torch.clone, _written(op, args, kwargs), torch.Tensor)  # results may not share memory
        results = (*(result if count > 1 else [result][:count]), *values)
        return results if len(results) > 1 else results[0]

    return run


def _through_twin(op: Any, twin: Any) -> _Kernel:
    """What a mutating op does under `functionalize`: it calls its functional twin, and stores the new values."""

    def run(*args: Any, **kwargs: Any) -> Any:
        targets = _written(op, args, kwargs)
        results, count = twin(*args, **kwargs), len(op._schema.returns)
        results = results if count + len(targets) > 1 else (results,)
        _store(targets, results[count:])
        return results[0] if count == 1 else results[:count] or None

    return run


def _no_backward(ctx: Any, *gradients: Any) -> None:
    raise RuntimeError("this op was derived from a mutating op, and has no backward")
