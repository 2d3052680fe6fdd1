"""Every problem of a backend yaml.

An error is a fault in any dialect, and torchgen refuses the file for it. A warning is either a vendor's trait, and then
says that torchgen would refuse it, or a doubt about a file that torchgen accepts.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from opshell.core.files import TextFile
from opshell.core.records import Problem
from opshell.tools.backend_yaml.codes import REFUSED_WARNINGS
from opshell.tools.backend_yaml.lint_form import encoding_problems, form_problems
from opshell.tools.backend_yaml.lint_ops import op_problems
from opshell.tools.backend_yaml.model import BackendYaml
from opshell.tools.backend_yaml.reader import parse_backend_yaml
from opshell.tools.backend_yaml.tree import YamlError

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue


def lint(doc: BackendYaml, catalogue: Catalogue, *, strict: bool = False) -> list[Problem]:
    """The problems in the order of the file. `strict` adds those that lie in how it is saved, not in what it says."""
    problems = [*form_problems(doc, catalogue), *op_problems(doc, catalogue)]
    if strict:
        problems += encoding_problems(doc)
    return _in_file_order(problems)


def lint_text(source: TextFile, path: str, catalogue: Catalogue, *, strict: bool = False) -> list[Problem]:
    try:
        doc = parse_backend_yaml(source, path, catalogue)
    except YamlError as error:
        return [as_problem(error)]
    return lint(doc, catalogue, strict=strict)


def as_problem(error: YamlError) -> Problem:
    return Problem(error.code, "error", error.message, error.hint, place=error.place)


def refusals(doc: BackendYaml, catalogue: Catalogue) -> list[Problem]:
    """The problems for which torchgen refuses the file."""
    problems = lint(doc, catalogue, strict=True)
    return [problem for problem in problems if problem.severity == "error" or problem.code in REFUSED_WARNINGS]


def _in_file_order(problems: Iterable[Problem]) -> list[Problem]:
    unique = dict.fromkeys(problems)  # an aliased list is checked once for each of its uses
    return sorted(unique, key=lambda problem: (problem.place.line, problem.place.column) if problem.place else (0, 0))
