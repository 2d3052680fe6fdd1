"""The files in templates/, with their `@NAME@` marks filled in."""

from __future__ import annotations

import os
import re

_FOLDER = os.path.join(os.path.dirname(__file__), "templates")


def fill(template: str, **values: str) -> str:
    with open(os.path.join(_FOLDER, f"{template}.in"), encoding="utf-8") as file:
        return re.sub(r"@([A-Z_]+)@", lambda mark: values[mark[1].lower()], file.read())
