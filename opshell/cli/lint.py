"""`opshell lint`: every problem of some backend yaml files."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from opshell.cli.parser import Parser
from opshell.core.errors import OpshellError, Place
from opshell.core.files import TextFile, write_atomically
from opshell.core.garbage import making_lasting_objects
from opshell.core.records import Problem
from opshell.core.views import Problems
from opshell.core.wording import count
from opshell.render.streams import Streams
from opshell.tools.backend_yaml.lint import as_problem, lint
from opshell.tools.backend_yaml.reader import read_backend_yaml
from opshell.tools.backend_yaml.tree import YamlError
from opshell.tools.backend_yaml.understanding import version_notes

if TYPE_CHECKING:
    from argparse import Namespace

    from opshell.cli.options import Options
    from opshell.core.catalogue import Catalogue


def _parser() -> Parser:
    parser = Parser("lint", "Report every problem of a backend yaml. `opshell -c 'help CODE'` explains a code.")
    parser.add_argument("files", nargs="+", metavar="YAML")
    parser.add_argument("--json", action="store_true", help="print the problems of all files as one JSON document")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too, and so on all torchgen refuses")
    parser.add_argument("--fix", action="store_true", help="make the safe changes, and report what is left")
    parser.add_argument("--diff", action="store_true", help="only show the changes that --fix would make")
    return parser


def main(argv: list[str], options: Options) -> int:
    arguments = _parser().parse_intermixed_args(argv)
    with making_lasting_objects():
        return _lint_files(arguments, options.catalogue(), Streams())


def _lint_files(arguments: Namespace, catalogue: Catalogue, out: Streams) -> int:
    found: list[Problem] = []
    status = 0
    out.notice(catalogue.notice)
    for path in arguments.files:
        try:
            problems = _lint_file(path, arguments, catalogue, out)
        except YamlError as error:
            problems = [as_problem(error)]
        except OpshellError as error:
            out.error(error)
            status = max(status, error.exit_code)
            # A reader of the JSON must not take the file for a clean one.
            found.append(
                Problem("file-error", "error", error.message, error.hint, place=error.place or Place(path, 1, 1))
            )
            continue
        found += problems
        if arguments.diff and not arguments.json:
            out.notice(_summary(path, problems))
        elif not arguments.json:
            out.show(Problems(problems, path))
    if arguments.json:
        out.show(Problems(found), json=True)
    failed = any(arguments.strict or problem.severity == "error" for problem in found)
    return max(status, int(failed))


def _summary(path: str, problems: list[Problem]) -> str:
    errors = sum(problem.severity == "error" for problem in problems)
    return f"{path} was not changed; errors: {errors}, warnings: {len(problems) - errors}"


def _lint_file(path: str, arguments: Namespace, catalogue: Catalogue, out: Streams) -> list[Problem]:
    doc = read_backend_yaml(path, catalogue)
    for note in version_notes(doc):
        out.notice(note)
    if arguments.diff or arguments.fix:
        from opshell.tools.backend_yaml.fix import fixed

        changed = fixed(doc, catalogue)
        if arguments.diff:
            stream = sys.stderr if arguments.json else sys.stdout  # with --json, standard output holds nothing else
            stream.write(_diff(doc.source, changed.source, path))
        elif changed is not doc:
            write_atomically(path, changed.source.encode(changed.source.text))
            lines = sum(doc.lines[line] != changed.lines[line] for line in range(len(doc.lines)))
            out.notice(f"fixed {path}: changed {count(lines, 'line')}")
            doc = changed
    return lint(doc, catalogue, strict=arguments.strict)


def _diff(before: TextFile, after: TextFile, path: str) -> str:
    import difflib

    old, new = before.text.splitlines(keepends=True), after.text.splitlines(keepends=True)
    lines = difflib.unified_diff(old, new, path, path)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
