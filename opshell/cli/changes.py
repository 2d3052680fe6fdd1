"""`opshell changes`: which ATen ops differ between two PyTorch versions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import opshell.render.changes  # noqa: F401  (it spares the search for a drawing)
from opshell.cli.parser import Parser
from opshell.core.catalogue import load_catalogue
from opshell.core.garbage import making_lasting_objects
from opshell.render.streams import Streams
from opshell.tools.backend_yaml.reader import read_backend_yaml
from opshell.tools.backend_yaml.understanding import version_notes
from opshell.tools.changes import changes

if TYPE_CHECKING:
    from opshell.cli.options import Options


def _parser() -> Parser:
    parser = Parser("changes", "List the ATen ops that an upgrade of PyTorch adds, removes and changes.")
    parser.add_argument("--json", action="store_true", help="print one line of JSON")
    parser.add_argument("old", metavar="OLD", help="a native_functions.yaml, `bundled` or `installed`")
    parser.add_argument("new", metavar="NEW", help="likewise")
    parser.add_argument("yaml", metavar="YAML", nargs="?", help="report only on the ops of this backend yaml")
    return parser


def main(argv: list[str], options: Options) -> int:
    arguments = _parser().parse_intermixed_args(argv)
    out = Streams()
    with making_lasting_objects():
        old, new = load_catalogue(arguments.old), load_catalogue(arguments.new)
        doc = None if arguments.yaml is None else read_backend_yaml(arguments.yaml, new)
        for note in version_notes(doc) if doc else ():
            out.notice(note)
        out.record(changes(old, new, doc), json=arguments.json)
    return 0
