"""Entries that hold only for some PyTorch versions, as in `op_api: [v2.5, newest]`.

The file names the versions that it serves under `all_version`. An entry gives its own under any key, as the word
`all_version`, as a closed range in brackets, or as single versions with commas between them.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from opshell.tools.backend_yaml.tree import Node

ALL = "all_version"
_NUMBER = re.compile(r"v?(\d{1,4})\.(\d{1,4})")
_OLDEST, _NEWEST = (0, 0), (10_000, 0)

Version = tuple[int, int]
Range = tuple[Version, Version]


class Target(NamedTuple):
    """The PyTorch version for which a file is read."""

    version: Version
    is_served: bool  # False if `all_version` lacks the user's version, so that another one is taken

    def __str__(self) -> str:
        return "its newest version" if self.version == _NEWEST else "v{}.{}".format(*self.version)


def target_of(root: Node, pytorch_version: str) -> Target:
    listed = root.get(ALL)
    served = [_version(word) for word in _words(listed)] if listed and ranges_in(listed) else []
    number = _NUMBER.match(pytorch_version)
    wanted = _version(number[0]) if number else _NEWEST
    if not served or wanted in served:
        return Target(wanted, is_served=True)
    return Target(max((version for version in served if version < wanted), default=min(served)), is_served=False)


def ranges_of(item: Node) -> tuple[Range, ...]:
    """All the ranges that a list item names. An item that names none holds for every version."""
    return tuple(span for _, value in item.pairs() for span in ranges_in(value)) if item.kind == "map" else ()


def ranges_in(value: Node) -> list[Range]:
    words = _words(value)
    if words == [ALL]:
        return [(_OLDEST, _NEWEST)]
    # Without its `v`, a number is more likely a vendor's own version, or a tolerance.
    if not all(word == "newest" or (word.startswith("v") and _NUMBER.fullmatch(word)) for word in words):
        return []
    versions = list(map(_version, words))
    if value.kind == "list" and len(versions) == 2:
        return [(versions[0], versions[1])]
    return [(version, version) for version in versions]


def holds_for(ranges: tuple[Range, ...], target: Target) -> bool:
    return not ranges or any(first <= target.version <= last for first, last in ranges)


def _words(value: Node) -> list[str]:
    texts = [child.text for child in value.children] if value.kind == "list" else value.text.split(",")
    return [text.strip() for text in texts]


def _version(word: str) -> Version:
    number = _NUMBER.match(word)
    return (int(number[1]), int(number[2])) if number else _NEWEST
