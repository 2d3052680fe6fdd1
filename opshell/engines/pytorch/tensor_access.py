"""The PyTorch engine's `TensorAccess`. Only a real device's memory is reached through its own copy kernels."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from opshell.core.errors import UnsupportedError
from opshell.core.tensor_spec import Constant, TensorSpec
from opshell.engines.protocol import Engine, Undo
from opshell.engines.pytorch import fresh, memory, private, registry, tables
from opshell.engines.pytorch.private import torch
from opshell.engines.pytorch.references import PyTorchReferences
from opshell.engines.pytorch.replay import PyTorchReplay
from opshell.engines.tensor_access import Array, GradMode
from opshell.engines.transforms import Transforms

_STOCK = ("pytorch", "builtin")


class PyTorchTensorAccess:
    tensor_type: type = torch.Tensor
    has_pending_bits = True

    def spec(self, tensor: torch.Tensor) -> TensorSpec:
        _require_dense(tensor)
        geometry = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        flags = tensor.requires_grad, tensor.is_conj(), tensor.is_neg()
        return TensorSpec(memory.name_of(tensor.dtype), *geometry, tensor.device.type, *flags)

    def address(self, tensor: torch.Tensor) -> int:
        return 0 if tensor.is_meta or _is_zero(tensor) else int(tensor.untyped_storage().data_ptr())

    def array(self, tensor: torch.Tensor) -> Array:
        _require_dense(tensor)
        if _is_zero(tensor):
            return np.zeros(tensor.shape, self.numpy_dtype(tensor.dtype))
        return memory.array_of(tensor if _is_reachable(tensor) else tensor.detach().cpu())

    def views(self, memory_bytes: Array | None, specs: Sequence[TensorSpec], device: str, /) -> list[Any]:
        dtypes = [self.named(Constant("dtype", spec.dtype)) for spec in specs]
        if memory_bytes is None:
            return [_on_meta(spec, dtype) for spec, dtype in zip(specs, dtypes, strict=True)]
        is_simulated = device != "cpu" and self.is_in_host_memory(device)
        storage = memory.allocate(memory_bytes.shape, (1,), torch.uint8, on_cpu=not is_simulated).untyped_storage()
        memory.bytes_of(storage)[...] = memory_bytes
        if is_simulated or device == "cpu":
            tensors = [
                memory.view_of(storage, dtype, spec.offset, spec.shape, spec.strides)
                for spec, dtype in zip(specs, dtypes, strict=True)
            ]
        else:
            flat = memory.view_of(storage, dtypes[0], 0, (storage.nbytes() // dtypes[0].itemsize,), (1,)).to(device)
            tensors = [
                (flat if dtype == flat.dtype else flat.view(dtype)).as_strided(spec.shape, spec.strides, spec.offset)
                for spec, dtype in zip(specs, dtypes, strict=True)
            ]
            tensors = [tensor.detach() for tensor in tensors]
        for tensor, spec in zip(tensors, specs, strict=True):
            memory.with_pending_bits(tensor, spec.conj, spec.neg)
        return tensors

    def constant(self, value: object) -> Constant | None:
        if isinstance(value, torch.device):
            return Constant("device", value.type)
        kind: Any = type(value).__name__
        is_named = isinstance(value, (torch.dtype, torch.layout, torch.memory_format))
        return Constant(kind, memory.name_of(value)) if is_named else None

    def named(self, constant: Constant) -> Any:
        if constant.kind == "device":
            return constant.name
        found = vars(torch).get(constant.name)
        if not isinstance(found, getattr(torch, constant.kind)):
            raise UnsupportedError(f"PyTorch {torch.__version__} has no {constant.kind} {constant.name}")
        return found

    def values(self, tensor: Any) -> Array:
        return np.array(self.array(tensor), order="C")

    def memory(self, tensor: Any) -> bytes:
        storage = tensor.untyped_storage()
        return b"" if tensor.is_meta else memory.bytes_of(storage if _is_reachable(tensor) else storage.cpu()).tobytes()

    def dtype(self, numpy_dtype: np.dtype[Any]) -> Any:
        return memory.torch_dtype(numpy_dtype)

    def numpy_dtype(self, dtype: Any) -> np.dtype[Any]:
        return memory.numpy_dtype(dtype)

    def preserve(self, tensor: Any) -> Undo:
        _require_dense(tensor)
        storage, geometry = tensor.untyped_storage(), memory.geometry(tensor)
        saved, restore_version = np.frombuffer(self.memory(tensor), np.uint8), private.keep_version(tensor)

        def restore() -> None:
            if memory.geometry(tensor) != geometry or tensor.untyped_storage() is not storage:
                memory.place(tensor, storage, *geometry)
            if not _is_reachable(tensor):
                if saved.size:
                    storage[: saved.size].copy_(torch.tensor(saved).untyped_storage())
            elif not np.array_equal(now := memory.bytes_of(storage)[: saved.size], saved):  # it may be read-only
                now[...] = saved
            restore_version()

        return restore

    def from_numpy(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array)

    def grad_mode(self, mode: GradMode) -> Any:
        return getattr(torch, mode)()

    def autocast(self, device: str, dtype: str) -> Any:
        return torch.autocast(device, dtype=getattr(torch, dtype))

    def seed(self, seed: int, device: str = "cpu") -> None:
        torch.default_generator.manual_seed(seed)
        if device != "cpu" and (seed_device := getattr(getattr(torch, device, None), "manual_seed", None)):
            seed_device(seed)

    def generator(self, seed: int, device: str) -> Any:
        return torch.Generator("cpu" if self.is_in_host_memory(device) else device).manual_seed(seed)

    @contextlib.contextmanager
    def keeping_random_state(self) -> Iterator[None]:
        accelerator = torch.accelerator.current_accelerator()
        module: Any = getattr(torch, accelerator.type, None) if accelerator else None
        is_in_use = hasattr(module, "get_rng_state") and getattr(module, "is_initialized", lambda: True)()
        with contextlib.ExitStack() as restore:
            # The CPU's state goes back first, or a device that shares its generator would get one of its own.
            for owner in (module, torch) if is_in_use else (torch,):
                restore.callback(owner.set_rng_state, owner.get_rng_state())
            yield

    def with_python_warnings(self, work: Callable[[], Any]) -> Any:
        # Under `torch.ops`, C++ warns straight to the terminal. Tensor methods turn that into Python's warnings for as
        # long as they run, and this one calls back.
        results = []

        def once(element: float) -> float:
            results.append(work())
            return element

        memory.allocate((), (), torch.float32, on_cpu=True).apply_(once)
        return results[0]

    def transforms(self) -> Transforms:
        from opshell.engines.pytorch.transforms import PyTorchTransforms

        return PyTorchTransforms()

    def before_fork(self) -> None:
        self.transforms()
        import_module("torch.fx.experimental.symbolic_shapes")  # the first backward pass does, and with it sympy

    def enter_child(self) -> None:
        # OpenMP's threads do not survive a fork, and its first parallel op would wait for them.
        torch.set_num_threads(1)

    def can_run_backward(self) -> bool:
        return private.can_run_backward()

    def recipe(self, op: str, imports: Sequence[str], function: object) -> Callable[[], Engine] | None:
        return fresh.recipe(op, imports, function)

    def stock_engine(self) -> Callable[[], Engine]:
        return fresh.engine_with

    def is_in_host_memory(self, device: str) -> bool:
        return device == "cpu" or (memory.device is not None and device == memory.device.type)

    def can_uncover(self, op: str, key: str) -> bool:
        theirs = [each for each in tables.registrations(op) if each.key == key and each.source.origin not in _STOCK]
        return len(theirs) == sum(each.source.origin not in _STOCK for each in registry.attachments(op).get(key, ()))

    def kernel_at(self, op: str, key: str) -> Callable[..., Any]:
        return private.kernel_at(op, key)

    @contextlib.contextmanager
    def without_own_kernels(self, op: str, key: str) -> Iterator[None]:
        with contextlib.ExitStack() as put_back:
            for attachment in reversed(list(registry.attachments(op).get(key, ()))):
                if attachment.source.origin not in _STOCK:
                    attachment.drop()
                    put_back.callback(attachment.add)
            yield

    def references(self) -> PyTorchReferences:
        return PyTorchReferences()

    def replay(self) -> PyTorchReplay:
        return PyTorchReplay()


def _is_reachable(tensor: Any) -> bool:
    return bool(tensor.is_cpu or memory.is_on_device(tensor))


def _require_dense(tensor: Any) -> None:
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise UnsupportedError("check takes only dense tensors, not sparse, nested or quantized ones")


def _is_zero(tensor: torch.Tensor) -> bool:
    """A gradient of zero may have no memory."""
    return bool(private.tensor_keys(tensor).has(private.KEYS["ZeroTensor"]))


def _on_meta(spec: TensorSpec, dtype: torch.dtype) -> torch.Tensor:
    flat = torch.empty(spec.offset + spec.span, dtype=dtype, device="meta")
    return flat.as_strided(spec.shape, spec.strides, spec.offset).detach()
