"""Which findings count: `--strict` and `--ignore`, and the same in `[tool.opshell]` of pyproject.toml."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opshell.core.errors import CommandError, Place, UsageError
from opshell.core.op_names import op_matcher
from opshell.core.records import Problem
from opshell.core.suggest import did_you_mean, nearest
from opshell.tools.check.codes import CODES


class Settings(NamedTuple):
    strict: bool = False
    ignore: Sequence[str] = ()

    def ignores(self, problem: Problem) -> bool:
        rules = (rule.partition(":") for rule in self.ignore)
        return any(code == problem.code and op_matcher(glob or "*")(problem.op or "") for code, _, glob in rules)


def settings(strict: bool, ignore: Sequence[str]) -> Settings:
    """Those given, together with those of the nearest pyproject.toml in or above the working directory."""
    _check_codes(ignore, None)
    path = next(
        (each for folder in (Path.cwd(), *Path.cwd().parents) if (each := folder / "pyproject.toml").is_file()), None
    )
    project = _read(path) if path else Settings()
    return Settings(strict or project.strict, (*ignore, *project.ignore))


def _read(path: Path) -> Settings:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    place = Place(str(path))
    try:
        tools = tomllib.loads(path.read_text(encoding="utf-8")).get("tool")
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    table = tools.get("opshell", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise UsageError("tool.opshell must be a table", place=place)
    for name in table.keys() - set(Settings._fields):
        raise UsageError(f"[tool.opshell] has no setting {name}", hint="it takes strict and ignore", place=place)
    strict, ignore = table.get("strict", False), table.get("ignore", [])
    if not isinstance(strict, bool):
        raise UsageError("strict in [tool.opshell] must be true or false", place=place)
    if not isinstance(ignore, list) or not all(isinstance(rule, str) for rule in ignore):
        raise UsageError('ignore in [tool.opshell] must be a list such as ["missing-fake:myext::*"]', place=place)
    _check_codes(ignore, place)
    return Settings(strict, ignore)


def _check_codes(rules: Sequence[str], place: Place | None) -> None:
    for code in (rule.partition(":")[0] for rule in rules):
        if code not in CODES:
            hint = did_you_mean(nearest(code, CODES)) or f"the codes are {', '.join(CODES)}"
            raise (UsageError if place else CommandError)(f"check has no code {code}", hint=hint, place=place)
