"""`opshell stubs`: C++ for a backend yaml, with the flags of `python -m torchgen.gen_backend_stubs`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from opshell.cli.parser import Parser
from opshell.core.errors import OpshellError, UsageError
from opshell.core.files import read_text
from opshell.core.garbage import making_lasting_objects
from opshell.core.records import Problem
from opshell.tools.backend_yaml.reader import read_backend_yaml
from opshell.tools.stubs import output
from opshell.tools.stubs.generate import Request, plan_for, problems_of
from opshell.tools.stubs.plan import Plan

if TYPE_CHECKING:
    from opshell.cli.options import Options
    from opshell.render.streams import Streams


def _parser() -> Parser:
    parser = Parser("stubs", "Write the C++ declarations and registrations of a backend yaml's kernels.")
    add = parser.add_argument
    add("-s", "--source-yaml", "--source_yaml", required=True, metavar="YAML", help="the backend yaml")
    add("-o", "--output-dir", "--output_dir", required=True, metavar="DIR", help="the folder to write to")
    add("--dry-run", "--dry_run", nargs="?", const=True, type=_truth, metavar="BOOL", help="check, and write nothing")
    add("--impl-path", "--impl_path", metavar="FILE", help="fail unless this C++ file defines every kernel")
    add("--project", action="store_true", help="make a package that pip installs: a device, and kernels to fill in")
    add("--backend", default="", metavar="KEY", help="the dispatch key, for a vendor's file that names none")
    namespace = "the namespace of the kernels, for a vendor's file that names none"
    add("--cpp-namespace", "--cpp_namespace", "--namespace", default="", metavar="NAME", help=namespace)
    return parser


def _truth(text: str) -> bool:
    return text.lower() not in ("", "0", "false", "no", "off")


def main(argv: list[str], options: Options) -> int:
    with making_lasting_objects():
        return _generate(_parser().parse_args(argv), options)


def _generate(arguments: argparse.Namespace, options: Options) -> int:
    if not arguments.output_dir:
        raise UsageError("the output folder has no name", hint="write `-o .` for the working directory")
    catalogue = options.catalogue()
    doc = read_backend_yaml(arguments.source_yaml, catalogue)
    request = Request(arguments.output_dir, arguments.project, arguments.backend, arguments.cpp_namespace)
    if problems := problems_of(doc, catalogue, request):
        return _refuse(problems)
    plan, warnings = plan_for(doc, catalogue, request)
    if not arguments.project and not plan.backend.kernels:
        _streams().warning(
            "wrote nothing, as the yaml lists no ops under `supported`", "--project starts a backend with none"
        )
        return 0
    if arguments.impl_path is not None and (problems := _definition_problems(plan, arguments.impl_path)):
        return _refuse(problems)
    _say(catalogue.notice)
    _bring_up_to_date(plan, arguments, warnings)
    return 0


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _streams() -> Streams:
    """Only for faults: importing the drawing code is a twentieth of a run."""
    from opshell.render.streams import Streams

    return Streams()


def _refuse(problems: Sequence[Problem]) -> int:
    for problem in problems:
        _streams().error(OpshellError(problem.message, hint=problem.hint, place=problem.place))
    _say("wrote no stubs")
    return 1


def _definition_problems(plan: Plan, path: str) -> list[Problem]:
    from opshell.tools.stubs.definitions import definition_problems

    return list(definition_problems(plan, read_text(path).text, path))


def _bring_up_to_date(plan: Plan, arguments: argparse.Namespace, warnings: Sequence[output.Caution]) -> None:
    folder = arguments.output_dir
    prepared = output.prepare(plan, folder, as_project=arguments.project)
    if not arguments.dry_run:
        output.write(prepared, folder)
    for name in prepared.changed:
        _say(f"{'would write' if arguments.dry_run else 'wrote'} {os.path.join(folder, name)}")
    if prepared.unchanged:
        _say(f"left as they are: {', '.join(prepared.unchanged)}")
    for warning in (*warnings, *prepared.warnings):
        _streams().warning(*warning)
    if "setup.py" in prepared.changed and not arguments.dry_run:
        _say(output.how_to_install(folder, plan))
