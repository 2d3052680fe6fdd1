"""The entries of a `native_functions.yaml`, read as plain text with their lines."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import yaml

from opshell.core.errors import Place, UsageError
from opshell.core.files import read_text

MAX_NESTING = 8
_HINT = "give the file aten/src/ATen/native/native_functions.yaml of a PyTorch source tree"


class FunctionEntry(NamedTuple):
    """Each key of one `- func:` entry with its words: a scalar, a list's items, or a mapping's keys."""

    fields: dict[str, list[str]]
    place: Place

    def text(self, key: str) -> str:
        return ", ".join(self.fields.get(key, ()))

    def words(self, key: str) -> list[str]:
        return self.text(key).replace(",", " ").split()

    def flag(self, key: str, default: bool = False) -> bool:
        return self.text(key).lower() in ("true", "yes", "on") if key in self.fields else default


def read_entries(path: str) -> list[FunctionEntry]:
    # Events, not `yaml.load`: they are several times faster, and neither aliases nor nesting can grow unseen.
    events = yaml.parse(read_text(path).text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    try:
        entries = list(_Reader(events, path).entries())
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = Place(path, mark.line + 1, mark.column + 1) if mark else None
        raise UsageError(f"cannot read {path}: {error.problem}", place=place) from None
    except yaml.YAMLError:
        raise UsageError(f"cannot read {path}: it has characters that YAML does not allow") from None
    if not entries:
        raise UsageError(f"{path} has no `- func:` entries", hint=_HINT)
    return entries


class _Reader:
    def __init__(self, events: Iterator[yaml.Event], path: str) -> None:
        self._events = events
        self._path = path

    def entries(self) -> Iterator[FunctionEntry]:
        for event in self._events:
            if isinstance(event, yaml.SequenceStartEvent):
                yield from map(self._entry, self._children())
            elif isinstance(event, yaml.NodeEvent):
                raise self._refusal("it is not a list of `- func:` entries", event)

    def _entry(self, start: yaml.Event) -> FunctionEntry:
        if not isinstance(start, yaml.MappingStartEvent):
            raise self._refusal("this item is not a `- func:` entry", start)
        fields = {"".join(self._words(key)): self._words(next(self._events)) for key in self._children()}
        if "func" not in fields:
            raise self._refusal("this entry has no `func`", start)
        return FunctionEntry(fields, self._place(start))

    def _words(self, event: yaml.Event, depth: int = 0) -> list[str]:
        if isinstance(event, yaml.ScalarEvent):
            return [event.value]
        if isinstance(event, yaml.AliasEvent):
            raise self._refusal("it uses a YAML alias", event)
        if depth > MAX_NESTING:
            raise self._refusal(f"it is nested deeper than the limit of {MAX_NESTING} levels", event)
        children = [self._words(child, depth + 1) for child in self._children()]
        wanted = children[::2] if isinstance(event, yaml.MappingStartEvent) else children
        return [word for words in wanted for word in words]

    def _children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _place(self, event: yaml.Event) -> Place:
        return Place(self._path, event.start_mark.line + 1 if event.start_mark else 0)

    def _refusal(self, cause: str, event: yaml.Event) -> UsageError:
        return UsageError(f"cannot read {self._path}: {cause}", hint=_HINT, place=self._place(event))
