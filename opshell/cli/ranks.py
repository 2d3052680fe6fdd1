"""Under `torchrun`, each rank has its own file, and must get to its report although another rank has failed."""

from __future__ import annotations

import os
import sys
from contextlib import suppress


def for_this_rank(name: str) -> str:
    """All ranks get the same command line, and would replace each other's file."""
    has_several = "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    if not has_several or "{rank}" in name or "{pid}" in name:
        return name
    stem, extension = os.path.splitext(name)
    return f"{stem}-{{rank}}{extension}"


class LocalRanks:
    """`torchrun` stops all ranks once one has failed. Until it has reported, each shares a lock on their folder."""

    def __init__(self) -> None:
        self._folder: int | None = None
        error_file = os.environ.get("TORCHELASTIC_ERROR_FILE", "")  # ATTEMPT/RANK/error.json
        if error_file.endswith(".json"):
            with suppress(OSError, ImportError):
                import fcntl

                self._folder = os.open(os.path.dirname(os.path.dirname(error_file)), os.O_RDONLY)
                fcntl.flock(self._folder, fcntl.LOCK_SH)

    def finish(self, *, wait: bool) -> None:
        """A rank whose findings will fail it waits, so that the others can end their programs and report too."""
        if self._folder is not None:
            import fcntl

            sys.stdout.flush()
            with suppress(OSError):
                fcntl.flock(self._folder, fcntl.LOCK_EX if wait else fcntl.LOCK_UN)
                fcntl.flock(self._folder, fcntl.LOCK_UN)
