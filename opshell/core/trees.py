"""Arguments and results as trees: lists, tuples, named tuples and dicts, nested at will."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any


def branches(tree: Any) -> Sequence[Any] | None:
    """What a container holds, or None for a leaf. Tuples with named fields count, such as `torch.max` returns."""
    kind = type(tree)
    if kind is list or kind is tuple or (isinstance(tree, tuple) and hasattr(kind, "__match_args__")):
        return tree  # type: ignore[no-any-return]
    return list(tree.values()) if kind is dict or kind is OrderedDict else None


def rebuilt(model: Any, items: list[Any]) -> Any:
    """A container like the model, with other items."""
    if isinstance(model, dict):
        return type(model)(zip(model, items, strict=True))
    return model._make(items) if hasattr(model, "_make") else type(model)(items)


def map_leaves(change: Callable[[Any], Any], tree: Any, kind: type = object) -> Any:
    """A copy of the tree, with each leaf of this kind changed."""
    items = branches(tree)
    if items is None:
        return change(tree) if isinstance(tree, kind) else tree
    return rebuilt(tree, [map_leaves(change, item, kind) for item in items])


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


def labelled(label: str, tree: Any) -> Iterator[tuple[str, Any]]:
    """Each leaf under a label such as `tensors[1]`."""
    items = branches(tree)
    if items is None:
        yield label, tree
        return
    for key, item in zip(tree if isinstance(tree, dict) else range(len(items)), items, strict=True):
        yield from labelled(f"{label}[{key!r}]", item)


def map_labelled(change: Callable[[str, Any], Any], label: str, tree: Any) -> Any:
    changed = iter([change(*pair) for pair in labelled(label, tree)])
    return map_leaves(lambda leaf: next(changed), tree)
