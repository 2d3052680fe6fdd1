"""The device's random numbers. They are the CPU's algorithms, so that a seed gives the CPU's values.

After `torch.manual_seed` the device draws from the CPU's own generator. A program then gets the same numbers whichever
of its tensors are on the device. Seeding the device alone, or setting its state, gives it a generator of its own.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from opshell.engines.pytorch import memory, private
from opshell.engines.pytorch.device_runtime.classes import check_device
from opshell.engines.pytorch.private import torch

_Generator: Any = torch.Generator
_own: Any = None  # None while the device draws from the CPU's generator


class Generator(_Generator):  # type: ignore[misc]
    """A generator of the numpy device. To PyTorch's C++ it is one of the CPU, whose kernels use it."""

    def __new__(cls, device: Any = None) -> Any:
        check_device(device)
        return super().__new__(cls)

    def __init__(self, device: Any = None) -> None:
        pass

    @property
    def device(self) -> Any:
        return memory.device

    def clone_state(self) -> Any:
        return type(self)().set_state(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), super().__reduce__()[2]


def default_generator() -> Any:
    return torch.default_generator if _own is None else _own


def has_own_generator() -> bool:
    return _own is not None


@contextlib.contextmanager
def lent_to_the_cpu() -> Iterator[None]:
    """Make the CPU's kernels draw from the device's generator. Some, such as dropout's, cannot be passed one."""
    own, cpu = default_generator(), torch.default_generator
    with private.unobserved():
        saved = cpu.get_state()
        cpu.set_state(own.get_state())
    try:
        yield
    finally:
        with private.unobserved():
            own.set_state(cpu.get_state())
            cpu.set_state(saved)


def manual_seed(seed: int) -> None:
    global _own
    _own = Generator().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    global _own
    # `torch.manual_seed` and `torch.seed` call this, and seed the CPU's generator alike.
    is_for_all_devices = sys._getframe(1).f_globals.get("__name__") == "torch.random"
    _own = None if is_for_all_devices else Generator().manual_seed(int(seed))


def seed() -> None:
    manual_seed(Generator().seed())


def initial_seed() -> int:
    return int(default_generator().initial_seed())


def get_rng_state(device: Any = None) -> Any:
    check_device(device)
    return default_generator().get_state()


def set_rng_state(new_state: Any, device: Any = None) -> None:
    global _own
    check_device(device)
    # `fork_rng` and checkpointing restore the CPU's state and then the device's, which must not part the two.
    with private.unobserved():
        is_the_cpus = torch.equal(new_state, torch.default_generator.get_state())
    if _own is not None or not is_the_cpus:
        _own = Generator().set_state(new_state)


def get_rng_state_all() -> list[Any]:
    return [get_rng_state()]


def set_rng_state_all(new_states: Any) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
