"""The user's own functions, behind the kernels that `register_autograd`, `register_fake` and `custom_op` make."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from opshell.records import Registration, Via

_MODULES = ("torch.library", "torch._library.")


def as_written(registration: Registration) -> Registration:
    """Worked out when asked for, since a custom op gets its backward and fake functions after its kernels."""
    function = registration.source.function
    try:
        made_by = _made_by(function)
    except (AttributeError, LookupError, ValueError):
        made_by = None  # another PyTorch builds them differently; `export` then names the kernel as one it cannot carry
    if made_by is None:
        return registration
    written, via = made_by
    return registration._replace(source=registration.source._replace(function=written, via=via))


def _made_by(function: Any) -> tuple[Callable[..., Any] | None, Via] | None:
    if isinstance(function, FunctionType) and isinstance(via := vars(function).get("via"), Via):
        return None, via  # one of opshell's own, from `register_functional_op`
    name = _name_in_pytorch(function)
    if name == "autograd_impl":
        info = _variable(_forward_of(function), "info")
        if info._backward_fn is None:
            return None, Via("custom_op")
        return info._backward_fn, Via("register_autograd", setup_context=info._setup_context_fn)
    if name == "meta_kernel":
        fake = _variable(function, "fake_impl_holder").kernel.func
        if _name_in_pytorch(fake) == "inner":
            fake = _variable(fake, "func")
        if _name_in_pytorch(fake) == "fake_impl":
            fake = _variable(fake, "self")._abstract_fn
        return fake, Via("register_fake" if fake else "custom_op")
    if name == "backend_impl":
        wrapped = _variable(function, "self")._backend_fns[_variable(function, "device_type")]
        return _variable(inspect.unwrap(wrapped), "fn"), Via("custom_op")
    if name in ("adinplaceorview_impl", "backend_select"):
        return None, Via("custom_op")
    return None


def _name_in_pytorch(function: Any) -> str:
    """What a function of `torch.library` is called there, whatever name it has taken over."""
    is_pytorchs = isinstance(function, FunctionType) and function.__globals__.get("__name__", "").startswith(_MODULES)
    return function.__code__.co_name if is_pytorchs else ""


def _variable(function: Any, name: str) -> Any:
    return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents


def _forward_of(autograd_impl: Any) -> Any:
    """The `forward` that PyTorch generated. For an op with lists of tensors, it wraps that once more."""
    forward = _variable(autograd_impl, "Generated").forward
    return _variable(forward, "orig_forward") if "orig_forward" in forward.__code__.co_freevars else forward
