"""The catalogue itself: rows of text by op name, each decoded when it is first asked for."""

from __future__ import annotations

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cache

from opshell.catalogue.facts import OpFacts, decode, encode
from opshell.errors import UnknownOpError

BUNDLED_PATH = os.path.join(os.path.dirname(__file__), "data", "aten.tsv")


class Catalogue:
    """The ATen ops of one PyTorch version, by full name (`aten::add.Tensor`). It never changes."""

    def __init__(self, version: str, rows: dict[str, str]) -> None:
        """The rows are sorted by name without overload; overloads stand in the order that a call tries them."""
        self.version = version
        self._rows = rows
        self._names = tuple(rows)
        self._decoded: dict[str, OpFacts] = {}

    @classmethod
    def of(cls, version: str, ops: Iterable[OpFacts]) -> Catalogue:
        return cls(version, {op.name: encode(op) for op in sorted(ops, key=lambda op: _packet(op.name))})

    @classmethod
    def from_text(cls, text: str) -> Catalogue:
        _credit, version, *lines = text.rstrip("\n").split("\n")
        return cls(version, dict([line.split("\t", 1) for line in lines]))

    def to_text(self, credit: str) -> str:
        lines = [f"# {credit}", self.version, *(f"{name}\t{row}" for name, row in self._rows.items())]
        return "\n".join(lines) + "\n"

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __getitem__(self, name: str) -> OpFacts:
        if facts := self.get(name):
            return facts
        from opshell.suggest import did_you_mean, nearest_ops

        raise UnknownOpError(f"ATen has no op {name}", hint=did_you_mean(nearest_ops(name, self._names)))

    def get(self, name: str) -> OpFacts | None:
        facts = self._decoded.get(name)
        if facts is None and name in self._rows:
            facts = self._decoded[name] = decode(name, self._rows[name])
        return facts

    def names(self) -> tuple[str, ...]:
        return self._names

    def native_names(self) -> tuple[str, ...]:
        """The ops that torchgen knows, and so a backend yaml may list."""
        return tuple(name for name, row in self._rows.items() if "not_native" not in row or self[name].native)

    def overloads(self, packet: str) -> tuple[str, ...]:
        """The full names of `aten::add`'s overloads, in the order that `torch.ops.aten.add` tries them."""
        names = self._names
        return names[bisect_left(names, packet, key=_packet) : bisect_right(names, packet, key=_packet)]

    def with_key(self, key: str) -> tuple[str, ...]:
        """The ops that PyTorch has a kernel for at a key, in `keys` or in `runtime_keys`."""
        return tuple(op.name for op in self._mentioning(key) if key in op.keys or key in op.runtime_keys)

    def with_tag(self, tag: str) -> tuple[str, ...]:
        return tuple(op.name for op in self._mentioning(tag) if tag in op.tags)

    def _mentioning(self, word: str) -> Iterator[OpFacts]:
        return (self[name] for name, row in self._rows.items() if word in row)


@cache
def bundled() -> Catalogue:
    """The catalogue of the PyTorch version whose rules opshell follows."""
    with open(BUNDLED_PATH, encoding="utf-8") as file:
        return Catalogue.from_text(file.read())


def _packet(name: str) -> str:
    return name.partition(".")[0]
