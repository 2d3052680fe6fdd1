"""The names that an embedded session starts with."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError, OpTypeError
from opshell.core.keys import BITS
from opshell.core.schema import parse_schema
from opshell.engines.embedded.dispatch.kernels import fallthrough_kernel, redispatch
from opshell.engines.embedded.dispatch.keyset import (
    DispatchKey,
    DispatchKeySet,
    bits_in,
    keys_below,
    parse_key,
    runtime_name,
)
from opshell.engines.embedded.layers.grad_mode import Guard
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.python_calls import call_again
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor

# Functions `(runtime, …)` of the same name in these modules, which are imported at the first call.
_ON_DEMAND = {
    "no_grad": "opshell.engines.embedded.layers.grad_mode",
    "enable_grad": "opshell.engines.embedded.layers.grad_mode",
    "inference_mode": "opshell.engines.embedded.layers.grad_mode",
    "autocast": "opshell.engines.embedded.layers.autocast",
    "register_autograd": "opshell.engines.embedded.layers.custom_ops",
    "register_fake": "opshell.engines.embedded.layers.custom_ops",
    "custom_op": "opshell.engines.embedded.layers.custom_ops",
    "functionalize": "opshell.engines.embedded.layers.functionalize.transform",
    "register_functional_op": "opshell.engines.embedded.layers.functionalize.twins",
    "capture": "opshell.engines.embedded.graph.capture",
    "static": "opshell.engines.embedded.graph.static",
    "register_native": "opshell.engines.embedded.graph.native",
    "foreign": "opshell.engines.embedded.layers.foreign",
}
_DTYPES = "float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 bool_"


def session_names(runtime: Runtime) -> dict[str, Any]:
    def from_dlpack(source: Any) -> Tensor:
        """A CPU tensor on the memory of anything that speaks DLPack."""
        if not hasattr(source, "__dlpack__"):
            raise OpTypeError(f"from_dlpack takes an object with a __dlpack__ method, not {type(source).__name__}")
        return runtime.from_numpy(np.from_dlpack(source))

    def manual_seed(seed: int) -> None:
        """Make the session's random numbers repeatable."""
        runtime.seed(seed)

    def include_key(key: DispatchKey) -> Guard:
        """A guard that adds a key to every call of this thread."""
        return Guard(runtime, include=BITS[runtime_name(key)])

    def exclude_keys(keys: DispatchKeySet) -> Guard:
        """A guard that takes keys from every call of this thread, for all backends."""
        return Guard(runtime, exclude=bits_in(keys))

    functions = (runtime.tensor, runtime.from_numpy, runtime.add_listener, from_dlpack, manual_seed, parse_schema)
    about_keys = (DispatchKey, DispatchKeySet, parse_key, dispatch_keys, keys_below, include_key, exclude_keys)
    return {
        "np": np,
        "ops": runtime.ops,
        "aten": runtime.aten,
        "Tensor": runtime.Tensor,
        "Library": runtime.Library,
        **{value.__name__: value for value in (*functions, *about_keys, fallthrough_kernel, redispatch)},
        **{name: getattr(dtypes, name) for name in _DTYPES.split()},
        **{name: _factory(runtime, name, spreads_size=True) for name in ("zeros", "ones", "empty", "rand", "randn")},
        **{name: _factory(runtime, name, spreads_size=False) for name in ("full", "arange")},
        **{name: _OnDemand(runtime, name, module) for name, module in _ON_DEMAND.items()},
    }


def dispatch_keys(tensor: Tensor) -> DispatchKeySet:
    """The keys that a tensor brings to a call."""
    if not isinstance(tensor, Tensor):
        raise OpTypeError(f"dispatch_keys takes a tensor, not {type(tensor).__name__}")
    tensor.is_inference()  # a question that `capture` notices, so that its graph holds only for the same keys
    return DispatchKeySet.from_raw_repr(tensor._keys)


def _factory(runtime: Runtime, name: str, spreads_size: bool) -> Callable[..., Tensor]:
    def factory(*args: Any, requires_grad: bool = False, **options: Any) -> Tensor:
        if spreads_size and args and not isinstance(args[0], list | tuple):
            args = (list(args),)
        if options.get("out") is None:
            options.pop("out", None)
        try:
            result: Tensor = getattr(runtime.aten, name)(*args, **options)
        except OpRuntimeError as error:
            overloads = [runtime.operator(each) for each in runtime.overloads(f"aten::{name}")]
            result = call_again(error, overloads, args, options)
        if "out" not in options:
            result._counter = None  # as in PyTorch, filling a new tensor does not count as a write to it
        return result.requires_grad_() if requires_grad else result

    factory.__name__ = factory.__qualname__ = name
    factory.__doc__ = f"A new tensor from aten::{name}. Takes dtype, device and requires_grad."
    return factory


class _OnDemand:
    def __init__(self, runtime: Runtime, name: str, module: str) -> None:
        self.__name__ = self.__qualname__ = name
        self._runtime = runtime
        self._module = module

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return self._target(self._runtime, *args, **named)

    @cached_property
    def _target(self) -> Callable[..., Any]:
        with self._runtime.setting_up():
            target: Callable[..., Any] = getattr(importlib.import_module(self._module), self.__name__)
        return target

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self._target.__doc__

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(partial(self._target, self._runtime))

    def __repr__(self) -> str:
        return f"<function {self.__name__}>"
