"""`torch.NAME`, and the parts of `torch.accelerator` that PyTorch's C++ cannot serve for a device written in Python."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

from opshell.core.errors import UnsupportedError
from opshell.engines.pytorch import memory, private
from opshell.engines.pytorch.device_runtime import generators, pinning, statistics, streams
from opshell.engines.pytorch.device_runtime.classes import check_device, replace_class
from opshell.engines.pytorch.private import torch

_FROM_GENERATORS = (
    *("Generator", "manual_seed", "manual_seed_all", "seed", "initial_seed"),
    *("get_rng_state", "set_rng_state", "get_rng_state_all", "set_rng_state_all"),
)
_FROM_STREAMS = ("Stream", "Event", "stream", "current_stream", "default_stream", "set_stream", "synchronize")
_FROM_ACCELERATOR = (
    *("memory_stats", "memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"),
    *("reset_peak_memory_stats", "reset_accumulated_memory_stats", "empty_cache"),
)


def device_module(name: str) -> ModuleType:
    module = ModuleType(f"torch.{name}", "A device on numpy memory, made by opshell.")
    title = f"{name} (numpy memory)"
    for source, names in (
        (generators, _FROM_GENERATORS),
        (streams, _FROM_STREAMS),
        (torch.accelerator, _FROM_ACCELERATOR),
    ):
        vars(module).update({each: getattr(source, each) for each in names if hasattr(source, each)})

    def refuse(attribute: str) -> NoReturn:
        raise AttributeError(f"torch.{name} has no {attribute}: {name} is a device written in Python, on numpy memory")

    vars(module).update(
        __getattr__=refuse,
        init=lambda: None,
        is_available=lambda: True,
        is_initialized=lambda: True,
        is_bf16_supported=lambda including_emulation=True: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        set_device=check_device,
        device=lambda device: contextlib.nullcontext(check_device(device)),  # type: ignore[func-returns-value]
        get_device_name=_on_the_device(lambda: title),
        get_device_properties=_on_the_device(lambda: SimpleNamespace(name=title, total_memory=_memory_info()[1])),
        seed_all=generators.seed,
        mem_get_info=_on_the_device(_memory_info),
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
    )
    return module


def replace_entry_points() -> None:
    replace_class(generators.Generator, is_default=False)
    replace_class(streams.Stream, is_default=True)
    replace_class(streams.Event, is_default=True)
    pinning.allow_non_blocking_copies()
    private.replace_accelerator_functions(
        isAllocatorInitialized=lambda: True,
        emptyCache=lambda: None,
        emptyHostCache=lambda: None,
        getDeviceStats=_on_the_device(statistics.device_stats),
        resetPeakStats=_on_the_device(statistics.reset_peaks),
        resetAccumulatedStats=_on_the_device(statistics.reset_totals),
        getMemoryInfo=_on_the_device(_memory_info),
        getDefaultGenerator=_on_the_device(generators.default_generator),
        getDeviceCapability=_on_the_device(_no_capability),
        synchronizeDevice=streams.synchronize,
        getStream=streams.current_stream,
        setStream=streams.set_stream,
    )


def _on_the_device(function: Callable[[], Any]) -> Callable[..., Any]:
    def call(device: Any = None) -> Any:
        check_device(device)
        return function()

    return call


def _memory_info() -> tuple[int, int]:
    """What the device's tensors leave of the host's memory, and all of it."""
    if not hasattr(os, "sysconf"):
        raise UnsupportedError(f"on this system, opshell cannot tell how much memory {memory.device} has")
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return total - statistics.sizes.current, total


def _no_capability() -> NoReturn:
    raise UnsupportedError(f"{memory.device} has no fixed capability: its kernels decide which dtypes it takes")
