"""The catalogue itself: rows of text by op name, each decoded when it is first asked for."""

from __future__ import annotations

import copy
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cache

from opshell.core.catalogue.facts import NAMESPACE, OpFacts, decode, encode, words_in
from opshell.core.errors import UnknownOpError

BUNDLED_PATH = os.path.join(os.path.dirname(__file__), "data", "aten.tsv")


class Catalogue:
    """The ATen ops of one PyTorch version, by full name (`aten::add.Tensor`). It never changes."""

    def __init__(self, version: str, rows: dict[str, str], methods: Iterable[str]) -> None:
        """The rows are sorted by name without overload; overloads stand in the order that a call tries them."""
        # The checksum is that of the native_functions.yaml from which the bundled catalogue was written.
        self.version, _, self.checksum = version.partition(" ")
        self.origin = f"the bundled catalogue of PyTorch {self.version}"
        self._rows = rows
        self._names = tuple(rows)
        self._methods = frozenset(methods)
        self._decoded: dict[str, OpFacts] = {}

    @classmethod
    def of(cls, version: str, ops: Iterable[OpFacts]) -> Catalogue:
        ordered = sorted(ops, key=lambda op: _packet(op.name))
        methods = (_packet(op.name).removeprefix(NAMESPACE) for op in ordered if op.is_method)
        return cls(version, {op.name: encode(op) for op in ordered}, methods)

    @classmethod
    def from_lines(cls, lines: Iterator[str]) -> Catalogue:
        _credit, version, methods = next(lines), next(lines), next(lines)
        return cls(version.strip(), {row[: row.index("\t")]: row for row in lines}, methods.split())

    def to_text(self, credit: str) -> str:
        version = f"{self.version} {self.checksum}".rstrip()
        return "".join([f"# {credit}\n{version}\n", " ".join(sorted(self._methods)), "\n", *self._rows.values()])

    def labelled(self, version: str, origin: str) -> Catalogue:
        """The same ops, said to be from elsewhere. The version is empty if it is not known."""
        labelled = copy.copy(self)
        labelled.version, labelled.origin = version, origin
        return labelled

    @property
    def notice(self) -> str:
        """What a tool tells its user about where it took the ops from."""
        return f"ATen is taken from {self.origin}"

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __getitem__(self, name: str) -> OpFacts:
        if facts := self.get(name):
            return facts
        from opshell.core.suggest import did_you_mean, nearest_ops

        raise UnknownOpError(f"ATen has no op {name}", hint=did_you_mean(nearest_ops(name, self._names)))

    def get(self, name: str) -> OpFacts | None:
        facts = self._decoded.get(name)
        if facts is None and name in self._rows:
            facts = self._decoded[name] = decode(self._rows[name])
        return facts

    def names(self) -> tuple[str, ...]:
        return self._names

    def native_names(self) -> tuple[str, ...]:
        """The ops that torchgen knows, and so a backend yaml may list."""
        return tuple(name for name, row in self._rows.items() if "not_native" not in row or self[name].native)

    def method_names(self) -> frozenset[str]:
        """The names, such as `add_`, that tensors have as methods."""
        return self._methods

    def overloads(self, packet: str) -> tuple[str, ...]:
        """The full names of `aten::add`'s overloads, in the order that `torch.ops.aten.add` tries them."""
        names = self._names
        return names[bisect_left(names, packet, key=_packet) : bisect_right(names, packet, key=_packet)]

    def with_key(self, key: str) -> tuple[str, ...]:
        """The ops that PyTorch has a kernel for at a key, in `keys` or in `runtime_keys`."""
        return self._with_word(key, "keys", "runtime_keys")

    def with_tag(self, tag: str) -> tuple[str, ...]:
        return self._with_word(tag, "tags")

    def _with_word(self, word: str, *fields: str) -> tuple[str, ...]:
        return tuple(name for name, row in self._rows.items() if word in row and word in words_in(row, *fields))


@cache
def bundled() -> Catalogue:
    """The catalogue of the PyTorch version whose rules opshell follows."""
    with open(BUNDLED_PATH, encoding="utf-8") as file:
        return Catalogue.from_lines(file)


def _packet(name: str) -> str:
    return name.partition(".")[0]
