# Written by opshell (format 1).
"""Importing this module registers its ops and kernels with PyTorch."""

import ctypes

import numpy as np
import torch


user_library = torch.library.Library("user", "FRAGMENT")
fallback_library = torch.library.Library("_", "IMPL")
aten_library = torch.library.Library("aten", "IMPL")
user_library.define("axpy(Tensor x, Tensor y, *, float alpha=1.0) -> Tensor")


def axpy_cpu(x, y, alpha):
    return alpha * x + y


def axpy_meta(x, y, alpha):
    return x.new_empty(x.shape)


def relu_privateuse1(self):
    return np.maximum(self, 0)


def axpy_privateuse1(x, y, alpha):
    return alpha * x + y


# Schemas give these defaults as numbers.
_ENUMS = {
    "ScalarType": dict(enumerate("uint8 int8 short int long half float double chalf cfloat cdouble bool".split())),
    "Layout": {0: "strided"},
    "MemoryFormat": dict(enumerate(["contiguous_format", "preserve_format", "channels_last", "channels_last_3d"])),
}


def _default(argument):
    kind = str(argument.real_type).removeprefix("Optional[").removesuffix("]")
    if kind in _ENUMS and argument.default_value is not None:
        return getattr(torch, _ENUMS[kind].get(argument.default_value, "bfloat16"))
    return argument.default_value


def _all_arguments(op, args, kwargs):
    """PyTorch leaves out the arguments that equal their defaults. The kernels here get all of them."""
    arguments = op._schema.arguments
    positional = [argument for argument in arguments if not argument.kwarg_only]
    keywords = {argument.name: _default(argument) for argument in arguments if argument.kwarg_only}
    return (*args, *map(_default, positional[len(args) :])), keywords | kwargs


def _with_defaults(op, kernel, skip=0):
    def run(*args, **kwargs):
        rest, kwargs = _all_arguments(op, args[skip:], kwargs)
        return kernel(*args[:skip], *rest, **kwargs)

    return run


def _map(convert, value):
    if isinstance(value, (list, tuple)):
        members = [_map(convert, member) for member in value]
        return members if isinstance(value, list) else tuple(members)
    if isinstance(value, dict):
        return {key: _map(convert, member) for key, member in value.items()}
    return convert(value)


def _written(op, args, kwargs):
    """The tensors that a call writes to."""
    given = dict(zip((argument.name for argument in op._schema.arguments), args)) | kwargs
    values = [given.get(argument.name) for argument in op._schema.arguments if argument.is_write]
    tensors = [member for value in values for member in (value if isinstance(value, (list, tuple)) else [value])]
    return [tensor for tensor in tensors if tensor is not None]


def _device_of(args, kwargs, otherwise):
    devices = []
    _map(lambda value: devices.append(getattr(value, "device", value)), [args, kwargs])
    return next((found for found in devices if isinstance(found, torch.device) and found.type != "cpu"), otherwise)


def _numpy_dtype(dtype):
    name = str(dtype).removeprefix("torch.")
    if name not in np.sctypeDict:
        import ml_dtypes  # numpy itself has no bfloat16

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


def _array_of(tensor):
    """An array on a CPU tensor's memory. `Tensor.numpy()` would refuse bfloat16, and forbid resizing the tensor."""
    dtype, storage = _numpy_dtype(tensor.dtype), tensor.untyped_storage()
    if tensor.numel() == 0:
        return np.empty(tensor.shape, dtype)
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    memory.keeps_alive = storage
    strides = [stride * dtype.itemsize for stride in tensor.stride()]
    return np.ndarray(tensor.shape, dtype, memory, tensor.storage_offset() * dtype.itemsize, strides)


def _tensor_of(array, arguments, device):
    """The argument that this array is, or a view of the one that it lies in, or else a copy."""
    dtype, size = getattr(torch, array.dtype.name), array.itemsize
    for tensor, host, given in arguments:
        if array is given and array.shape == tensor.shape:
            return tensor
    for tensor, host, given in arguments:
        inside = array.size and 0 <= array.ctypes.data - host.untyped_storage().data_ptr() < host.untyped_storage().nbytes()
        start = array.ctypes.data - host.data_ptr() + tensor.storage_offset() * tensor.itemsize
        if inside and host.stride() == tensor.stride() and all(n >= 0 and n % size == 0 for n in (start, *array.strides)):
            view = torch.empty(0, dtype=dtype, device=tensor.device)
            return view.set_(tensor.untyped_storage(), start // size, array.shape, [n // size for n in array.strides])
    copy = torch.empty(array.shape, dtype=dtype, device="cpu")
    _array_of(copy)[...] = array
    return copy.to(device)


def _on_arrays(op, kernel, device="cpu"):
    """Run a kernel that takes and returns numpy arrays. Those of CPU tensors share their memory."""
    gives_tensors = ["Tensor" in str(result.type) for result in op._schema.returns]

    def run(*args, **kwargs):
        args, kwargs = _all_arguments(op, args, kwargs)
        arguments = []  # each tensor, the same on the CPU, and its array

        def to_numpy(value):
            if not isinstance(value, torch.Tensor):
                return _numpy_dtype(value) if isinstance(value, torch.dtype) else value
            host = value if value.is_cpu else value.detach().cpu()
            arguments.append((value, host, _array_of(host)))
            return arguments[-1][2]

        def to_torch(value, is_tensor):
            if not isinstance(value, (np.ndarray, np.generic)):
                return value
            return _tensor_of(np.asarray(value), arguments, _device_of(args, kwargs, device)) if is_tensor else value.item()

        result = kernel(*_map(to_numpy, args), **_map(to_numpy, kwargs))
        for written in _written(op, args, kwargs):
            if not written.is_cpu:
                written.copy_(next(host for tensor, host, _ in arguments if tensor is written))
        if not gives_tensors:
            return None
        results = zip(result if len(gives_tensors) > 1 else [result], gives_tensors, strict=True)
        results = [_map(lambda value: to_torch(value, is_tensor), each) for each, is_tensor in results]
        return tuple(results) if len(results) > 1 else results[0]

    return run


def _store(target, result):
    if isinstance(target, (list, tuple)):
        for one_target, one_result in zip(target, result, strict=True):
            _store(one_target, one_result)
    else:
        (target if target.shape == result.shape else target.resize_(result.shape)).copy_(result)


def _cpu_fallback(op, /, *args, **kwargs):
    """Run an op of another device on the CPU. The device's own memory and view ops must be there."""
    if any(result.alias_info and not result.alias_info.is_write for result in op._schema.returns):
        raise NotImplementedError(f"{op} is a view, and a copy on the CPU would lose writes: the device needs a kernel")
    copies, device = {}, _device_of(args, kwargs, "cpu")

    def to_cpu(value):
        if isinstance(value, torch.Tensor):
            return copies.setdefault(id(value), value.cpu())
        return torch.device("cpu") if isinstance(value, torch.device) else value

    result = op(*_map(to_cpu, args), **_map(to_cpu, kwargs))
    originals = {}
    for tensor in _written(op, args, kwargs):
        _store(tensor, copies[id(tensor)])
        originals[id(copies[id(tensor)])] = tensor

    def to_device(value):
        if id(value) in originals:
            return originals[id(value)]
        return value.to(device) if isinstance(value, torch.Tensor) else value

    return _map(to_device, result)


def _through_functional(op, functional):
    """The in-place or out= form of an op, from its functional form."""
    outs = [argument.name for argument in op._schema.arguments if argument.is_out]

    def run(*args, **kwargs):
        targets = tuple(kwargs.pop(name) for name in outs) or args[:1]
        target = targets if len(targets) > 1 else targets[0]
        with torch.no_grad():
            _store(target, functional(*args, **kwargs))
        return target if op._schema.returns else None

    return run


user_library.impl("axpy", _on_arrays(torch.ops.user.axpy.default, axpy_cpu), "CPU")
user_library.impl("axpy", _with_defaults(torch.ops.user.axpy.default, axpy_meta), "Meta")
user_library.impl("axpy", _on_arrays(torch.ops.user.axpy.default, axpy_privateuse1, "privateuseone"), "PrivateUse1")

fallback_library.fallback(_cpu_fallback, "PrivateUse1")

aten_library.impl("relu", _on_arrays(torch.ops.aten.relu.default, relu_privateuse1, "privateuseone"), "PrivateUse1")

aten_library.impl(
    "relu_",
    _through_functional(torch.ops.aten.relu_.default, torch.ops.aten.relu.default),
    "PrivateUse1",
)

aten_library.impl("relu.out", _through_functional(torch.ops.aten.relu.out, torch.ops.aten.relu.default), "PrivateUse1")
