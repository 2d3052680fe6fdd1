"""How much memory the device's tensors take, in the form of `torch.accelerator.memory_stats`."""

from __future__ import annotations

from typing import Any


class Counter:
    def __init__(self) -> None:
        self.current = self.peak = self.allocated = self.freed = 0

    def add(self, amount: int) -> None:
        self.current += amount
        self.allocated += amount
        self.peak = max(self.peak, self.current)

    def remove(self, amount: int) -> None:
        self.current -= amount
        self.freed += amount


blocks, sizes = Counter(), Counter()


def device_stats() -> dict[str, Any]:
    """Nothing is cached, so what is reserved is what is allocated."""
    counters = dict.fromkeys(("allocation", "segment", "active"), blocks)
    counters |= dict.fromkeys(("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes"), sizes)
    stats: dict[str, Any] = {name: {"all": dict(vars(counter))} for name, counter in counters.items()}
    return stats | {"num_alloc_retries": 0, "num_ooms": 0}


def reset_peaks() -> None:
    for counter in (blocks, sizes):
        counter.peak = counter.current


def reset_totals() -> None:
    for counter in (blocks, sizes):
        counter.allocated = counter.freed = 0
