"""What the functions of the Python API return."""

from __future__ import annotations

import json
from typing import Any

from opshell.render import json_text, plain


class Result:
    """Prints as its command does."""

    def __init__(self, record: object) -> None:
        self._kept = record

    @property
    def _record(self) -> object:
        return self._kept

    def to_json(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        document: dict[str, Any] = json.loads(json_text(self._record))
        return document

    def __repr__(self) -> str:
        return plain(self._record)
