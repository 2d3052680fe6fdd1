"""ATen calls as plain data, harvested from PyTorch's OpInfo samples, and ready to be made on either engine."""

import contextlib
import functools
import os
import warnings
from typing import Any, NamedTuple

import numpy as np
import pytest

from opshell.core.catalogue import bundled
from opshell.core.kernel_source import KernelSource
from opshell.engines.embedded.engine import EmbeddedEngine
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.geometry import strides_in_order
from opshell.engines.protocol import Kernel

if os.environ.get("CI"):
    import torch
else:
    torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode


class NotComparableError(Exception):
    """The embedded engine has no such value: a sparse tensor, say."""


class Stored(NamedTuple):
    """A tensor with all of its storage, which `as_strided` samples reach into.

    It is not opshell's TensorSpec, so that the reference's inputs do not pass through the code under test.
    """

    memory: np.ndarray
    dtype: str
    shape: tuple
    stride: tuple
    offset: int
    requires_grad: bool = False

    @classmethod
    def of(cls, tensor):
        if tensor.layout != torch.strided or tensor.is_conj() or name_of(tensor.dtype) not in dtypes.BY_NAME:
            raise NotComparableError
        memory = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy().copy()
        geometry = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        return cls(memory, name_of(tensor.dtype), *geometry, tensor.requires_grad)

    def for_pytorch(self):
        storage = torch.from_numpy(self.memory).clone().untyped_storage()  # an out= form must be able to resize it
        return torch.empty(0, dtype=getattr(torch, self.dtype)).set_(storage, self.offset, self.shape, self.stride)

    def for_opshell(self, device="cpu"):
        runtime = session()["Tensor"]._runtime
        if device == "meta":
            memory = runtime.allocate(self.memory.shape, [1], self.memory.dtype, runtime.meta)
        else:
            memory = runtime.wrap(self.memory.copy(), runtime.device(device))
        return memory._view(self.shape, self.stride, self.offset, dtypes.BY_NAME[self.dtype].dtype)

    def scattered(self):
        """The same values with gaps between them, and with the order of the dimensions reversed in memory."""
        stride = [2 * step for step in strides_in_order(self.shape, reversed(range(len(self.shape))))]
        values = self.for_pytorch()
        spread = values.new_zeros(2 * values.numel() + 1).as_strided(self.shape, stride, 1).copy_(values)
        return Stored.of(spread)._replace(requires_grad=self.requires_grad)

    def widened(self):
        if "float" not in self.dtype:
            return self
        return Stored.of(self.for_pytorch().double())._replace(requires_grad=self.requires_grad)

    def __repr__(self):
        return f"{self.dtype}{list(self.shape)}"


class Call(NamedTuple):
    name: str  # without the namespace: add.Tensor
    args: tuple
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, name, args, kwargs):
        return cls(name, args, kwargs).mapped(Stored.of, torch.Tensor)

    @property
    def facts(self):
        return bundled()[f"aten::{self.name}"]

    def mapped(self, change, kind=Stored):
        def walk(value):
            if isinstance(value, kind):
                return change(value)
            return (
                [walk(item) for item in value]
                if isinstance(value, list | tuple) and type(value) is not Stored
                else value
            )

        return Call(self.name, tuple(map(walk, self.args)), {key: walk(value) for key, value in self.kwargs.items()})

    def for_pytorch(self):
        return self.mapped(Stored.for_pytorch)

    def for_opshell(self, device="cpu"):
        def convert(value):
            if isinstance(value, Stored):
                return value.for_opshell(device)
            if isinstance(value, torch.dtype):
                return dtypes.BY_NAME[name_of(value)]
            return device if isinstance(value, torch.device) else getattr(dtypes, name_of(value))

        return self.mapped(convert, (Stored, torch.dtype, torch.device, torch.layout, torch.memory_format))

    def members(self, kind):
        return members([*self.args, *self.kwargs.values()], kind)

    def run(self, aten):
        name, _, overload = self.name.partition(".")
        return getattr(getattr(aten, name), overload or "default")(*self.args, **self.kwargs)

    def __str__(self):
        arguments = [*map(repr, self.args), *(f"{key}={value!r}" for key, value in self.kwargs.items())]
        return f"{self.name}({', '.join(arguments)})"


@functools.cache
def session():
    """An embedded engine's names. Its device `xla` runs on the CPU fallback."""
    engine = EmbeddedEngine(bundled())
    engine.fallback("XLA", Kernel(engine.cpu_fallback, "boxed", KernelSource("user")))
    return engine.names()


def name_of(value):
    return str(value).removeprefix("torch.")


def members(value, kind=object):
    """What is of this kind in a result or a list of arguments, at any depth."""
    if isinstance(value, list | tuple) and type(value) is not Stored:
        return [member for item in value for member in members(item, kind)]
    return [value] if isinstance(value, kind) else []


class Harvester(TorchDispatchMode):
    def __init__(self, wanted):
        super().__init__()
        self.wanted = wanted
        self.calls = []

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled here, and the wrapper that hides a mode from Dynamo is slow

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.name().removeprefix("aten::")
        if op.namespace == "aten" and self.wanted(name):
            with contextlib.suppress(NotComparableError):
                self.calls.append(Call.of(name, args, kwargs or {}))
        return op(*args, **(kwargs or {}))


@functools.cache
def op_infos():
    """PyTorch's OpInfos by their full names: `max.binary`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal.common_methods_invocations import op_db
    return {info.full_name: info for info in op_db}


def infos_named(name):
    """An OpInfo and its variants, or one variant."""
    found = [info for full_name, info in op_infos().items() if name in (full_name, info.name)]
    assert found, f"PyTorch has no OpInfo named {name}"
    return found


def samples_of(info, dtype_name):
    dtype = getattr(torch, dtype_name)
    if dtype not in info.supported_dtypes("cpu"):
        return []
    torch.default_generator.manual_seed(0)
    is_inexact = dtype.is_floating_point or dtype.is_complex
    has_gradient = is_inexact and info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    # `info.sample_inputs` would inspect the stack and seed every device, which costs more than the comparisons do.
    return list(info.sample_inputs_func(info, "cpu", dtype, has_gradient))


def outer_calls(function, sample):
    """In inference mode, composite ops reach the harvester before they are taken apart."""
    with torch.inference_mode(), Harvester(lambda name: True) as harvester:
        function(sample.input, *sample.args, **sample.kwargs)
    return harvester.calls


def inner_calls(function, sample, wanted):
    """The calls that the composite ops come down to, and those of the backward pass."""
    with Harvester(wanted) as harvester:
        results = members(function(sample.input, *sample.args, **sample.kwargs), torch.Tensor)
        results = [result for result in results if result.requires_grad]
        inputs = members([sample.input, *sample.args, *sample.kwargs.values()], torch.Tensor)
        inputs = [tensor for tensor in inputs if tensor.requires_grad]
        if results and inputs:
            with contextlib.suppress(RuntimeError):  # not every sample has a derivative
                torch.autograd.grad(results, inputs, [torch.randn_like(each) for each in results], allow_unused=True)
    return harvester.calls


def refused_calls(info):
    """The calls that PyTorch's own tests expect an error from, where the error comes from the ATen op."""
    for error_input in info.error_inputs_func(info, "cpu") if info.error_inputs_func else ():
        sample, harvester = error_input.sample_input, Harvester(lambda name: True)
        with contextlib.suppress(Exception), torch.inference_mode(), harvester:
            info.op(sample.input, *sample.args, **sample.kwargs)
        yield from harvester.calls[-1:]
