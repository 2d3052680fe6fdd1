"""The rows of `--summary`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opshell.core.hop_table import HopTable, numbered
from opshell.core.records import Total


class ModuleTotal(NamedTuple):
    module: str | None  # None for the calls outside all modules, and empty for the outermost module
    hops: int  # like `total_ns`, with those of the modules inside it
    total_ns: int
    self_ns: int  # of its own calls


def totals_of(table: HopTable, *, by_module: bool = False) -> list[Total]:
    """A hop's self time includes that of the hops which a filter has taken out of it."""
    import numpy as np

    if not len(table):
        return []
    kernel, kernels = numbered(((site.op, site.key, site.served_from) for site in table.sites), table.site)
    module, modules = numbered((location.module if by_module else None for location in table.locations), table.location)
    keys, inverse = np.unique(kernel.astype(np.int64) * len(modules) + module, return_inverse=True)
    own = np.where(table.end == np.arange(1, len(table) + 1), table.total_ns, table.self_ns)
    sums = np.stack([np.bincount(inverse, weights) for weights in (None, table.total_ns, own)], 1).astype(np.int64)
    totals = []
    for number, (calls, total_ns, self_ns) in zip(keys.tolist(), sums.tolist(), strict=True):
        op, key, served_from = kernels[number // len(modules)]
        totals.append(Total(op, key, served_from, calls, total_ns, self_ns, modules[number % len(modules)]))
    return sorted(totals, key=lambda total: -total.self_ns)


def by_op(totals: Iterable[Total]) -> list[Total]:
    """Add up the totals that were kept apart by module."""
    sums: dict[tuple[str, str, str | None], tuple[int, int, int]] = {}
    for op, key, served_from, calls, total_ns, self_ns, _ in totals:
        old = sums.get((op, key, served_from), (0, 0, 0))
        sums[op, key, served_from] = (old[0] + calls, old[1] + total_ns, old[2] + self_ns)
    return sorted((Total(*kernel, *numbers) for kernel, numbers in sums.items()), key=lambda total: -total.self_ns)


def by_module(totals: Sequence[Total]) -> list[ModuleTotal]:
    """The slowest module first."""
    own: dict[str | None, list[int]] = {}
    for total in totals:
        numbers = own.setdefault(total.module, [0, 0])
        numbers[0] += total.calls
        numbers[1] += total.self_ns
    sums: dict[str | None, list[int]] = {}
    for module, (hops, self_ns) in own.items():
        parts = module.split(".") if module else []
        for around in [None] if module is None else [".".join(parts[:length]) for length in range(len(parts) + 1)]:
            numbers = sums.setdefault(around, [0, 0])
            numbers[0] += hops
            numbers[1] += self_ns
    rows = [ModuleTotal(module, hops, ns, own.get(module, [0, 0])[1]) for module, (hops, ns) in sums.items()]
    return sorted(rows, key=lambda row: -row.total_ns)
