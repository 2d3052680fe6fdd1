"""The user's function inside the kernels that `torch.library` makes of it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from opshell.core.kernel_source import Via


def behind_kernel(kernel: Any) -> tuple[Callable[..., Any] | None, Via] | None:
    """The user's function in such a kernel, if it has one, and the call that made it. None for any other kernel."""
    try:
        return _behind_kernel(kernel)
    except (AttributeError, LookupError, ValueError):
        return None  # another PyTorch builds them differently; `export` then names the kernel as one it cannot carry


def _behind_kernel(kernel: Any) -> tuple[Callable[..., Any] | None, Via] | None:
    name = _name_in_library(kernel)
    if name == "autograd_impl":
        forward = _variable(kernel, "Generated").forward
        if "orig_forward" in forward.__code__.co_freevars:  # wrapped once more, for an op with lists of tensors
            forward = _variable(forward, "orig_forward")
        info = _variable(forward, "info")
        if info._backward_fn is None:
            return None, Via("custom_op")
        return info._backward_fn, Via("register_autograd", setup_context=info._setup_context_fn)
    if name == "meta_kernel":
        fake = _variable(kernel, "fake_impl_holder").kernel.func
        if _name_in_library(fake) == "inner":
            fake = _variable(fake, "func")
        if _name_in_library(fake) == "fake_impl":
            fake = _variable(fake, "self")._abstract_fn
        return fake, Via("register_fake" if fake else "custom_op")
    if name == "backend_impl":
        wrapped = _variable(kernel, "self")._backend_fns[_variable(kernel, "device_type")]
        return _variable(inspect.unwrap(wrapped), "fn"), Via("custom_op")
    return (None, Via("custom_op")) if name in ("adinplaceorview_impl", "backend_select") else None


def _name_in_library(function: Any) -> str:
    """What a function of `torch.library` is called there, whatever name it has taken over."""
    module = function.__globals__.get("__name__", "") if isinstance(function, FunctionType) else ""
    return function.__code__.co_name if module.startswith(("torch.library", "torch._library.")) else ""


def _variable(function: Any, name: str) -> Any:
    return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents


def unwrapped(kernel: Any) -> Any:
    """A kernel without the wrapper that only keeps the compiler out of it, as `register_kernel` adds."""
    inner = inspect.unwrap(kernel) if isinstance(kernel, FunctionType) else kernel
    return _variable(inner, "func") if _name_in_library(inner) == "func_no_dynamo" else kernel


def vmap_rule(kernel: Any) -> Any:
    """The rule behind the kernel that `register_vmap` makes, or None."""
    if _name_in_library(kernel) != "wrapped_func":
        return None
    variables = inspect.getclosurevars(kernel).nonlocals
    return variables.get("func") or getattr(variables.get("self"), "_vmap_fn", None)


def is_wrapper(kernel: Any) -> bool:
    """Whether `torch.library` wrote this function."""
    return bool(_name_in_library(kernel))
