"""Ending together under `torchrun`, which stops every rank as soon as one of them has failed."""

from __future__ import annotations

import os
import sys
from contextlib import suppress


class LocalRanks:
    """Each rank shares a lock on the folder that `torchrun` has made for this attempt, until it has reported."""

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
