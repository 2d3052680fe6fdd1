"""The statements that succeeded, kept so that they can be run again."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

from opshell.core.errors import Place


class HistoryEntry(NamedTuple):
    text: str
    replayed: bool = True  # a statement that only writes files is not run again
    loaded_file: str = ""  # the absolute path of the file that a `load` read
    lost: bool = False  # it changed the session, but has no text that would do so again
    loaded_text: int = 0  # the hash of what that file held
    folder: str = ""  # the working directory in which it started
    bound: frozenset[str] = frozenset()  # the names that it bound, if it is not replayed
    place: Place = Place()  # where it was typed; empty for one that opshell made up
    redefined: frozenset[str] = frozenset()  # the ops whose schemas a `reload` changed or removed
    random_state: str = ""  # the generator's before it, if it drew random numbers
    has_failed: bool = False  # it succeeded once, but not in the last replay

    @property
    def step(self) -> Replayable:
        return Replayable(self.replay_text(), self.folder, self.random_state, self.place.file, self.place.line or 1)

    def replay_text(self, folder: str | None = None) -> str:
        """The statement as a script in that folder needs it. With no folder, it runs from anywhere."""
        if not self.replayed:
            return "\n".join(f"# {line}" for line in self.text.split("\n"))
        if not self.loaded_file:
            return self.text
        nearby = folder is not None and self.loaded_file.startswith(os.path.join(folder, ""))
        path = os.path.relpath(self.loaded_file, folder) if nearby else self.loaded_file
        if not os.path.dirname(path) and os.path.isdir(self.loaded_file):
            path = os.path.join(path, "")  # a bare word would be a module's name
        return f"load {quoted(path.replace(os.sep, '/'))}"


class Replayable(NamedTuple):
    text: str
    folder: str = ""
    random_state: str = ""
    file: str = ""  # with `line`, where it was typed, if it is to keep that place
    line: int = 1


def replayable(history: Iterable[HistoryEntry]) -> list[Replayable]:
    return [entry.step for entry in history if entry.replayed]


def lost_changes(history: Iterable[HistoryEntry]) -> str:
    """A warning, if some changes have no statement that would make them again."""
    lost = sum(entry.lost for entry in history)
    return f"{lost} of the changes were made by calling the Session from Python, and are not saved" if lost else ""


def first_line(statement: str) -> str:
    first, more, _ = statement.strip().partition("\n")
    return first + " …" * bool(more)


class LoadedScript:
    """A script as it was when it was loaded, for a `save` that replaces it."""

    def __init__(self, path: str, text: str) -> None:
        self.real_path = os.path.realpath(path)
        self.text = text
        self.undone = False


def quoted(word: str) -> str:
    """The word as a command's argument."""
    if word and word[0] not in "#-=" and not any(letter.isspace() or letter in "'\"" for letter in word):
        return word
    return "'" + word.replace("'", "'\"'\"'") + "'"
