"""What the functions of the Python API return."""

from __future__ import annotations

import json
from typing import Any

from opshell.core.views import TraceView
from opshell.render import json_text, plain


class Result:
    """Prints as its command does."""

    _kept: object = None  # a subclass may make its record anew each time instead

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

    def _repr_html_(self) -> str | None:
        """What a notebook shows of a trace. Every other result is shown as its text."""
        if not isinstance(self._kept, TraceView):
            return None
        from opshell.render.html import trace_html

        return trace_html(self._kept)
