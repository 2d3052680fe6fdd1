"""Arguments and results as trees: lists, tuples, named tuples and dicts, nested at will."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any


def branches(tree: Any) -> Sequence[Any] | None:
    """What a container holds, or None for a leaf."""
    kind = type(tree)
    if kind is list or kind is tuple or (isinstance(tree, tuple) and hasattr(tree, "_make")):
        return tree  # type: ignore[no-any-return]
    return list(tree.values()) if kind is dict or kind is OrderedDict else None


def rebuilt(model: Any, items: list[Any]) -> Any:
    """A container like the model, with other items."""
    if isinstance(model, dict):
        return type(model)(zip(model, items, strict=True))
    return model._make(items) if hasattr(model, "_make") else type(model)(items)


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    items = branches(tree)
    return change(tree) if items is None else rebuilt(tree, [map_leaves(change, item) for item in items])


def leaves(tree: Any, kind: type = object) -> list[Any]:
    items = branches(tree)
    if items is None:
        return [tree] if isinstance(tree, kind) else []
    return [leaf for item in items for leaf in leaves(item, kind)]


def outline(describe: Callable[[Any], Hashable], tree: Any) -> Hashable:
    """Equal for trees of the same form whose leaves are described alike."""
    items = branches(tree)
    if items is None:
        return describe(tree)
    kind: object = type(tree)
    names = tuple(tree) if isinstance(tree, dict) else ()
    return (kind, names, *[outline(describe, item) for item in items])
