"""The statements that succeeded, kept so that they can be run again."""

from __future__ import annotations

import os
from typing import NamedTuple


class HistoryEntry(NamedTuple):
    text: str
    replayed: bool = True  # a statement that only writes files is not run again
    loaded_file: str = ""  # the absolute path of the file that a `load` read
    lost: bool = False  # it changed the session, but has no text that would do so again

    def replay_text(self, folder: str | None = None) -> str:
        """The statement as a script in that folder needs it. With no folder, it runs from anywhere."""
        if not self.replayed:
            return "\n".join(f"# {line}" for line in self.text.split("\n"))
        if not self.loaded_file:
            return self.text
        nearby = folder is not None and self.loaded_file.startswith(os.path.join(folder, ""))
        return f"load {quoted(os.path.relpath(self.loaded_file, folder) if nearby else self.loaded_file)}"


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
