"""`opshell coverage`: what a backend yaml covers, of ATen or of what PyTorch programs call."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING

from opshell.cli.parser import Parser
from opshell.render.streams import Streams
from opshell.shell.commands.registry import COMMANDS
from opshell.tools.backend_yaml.listing import claims_in
from opshell.tools.backend_yaml.reader import read_backend_yaml
from opshell.tools.backend_yaml.understanding import left_out, require_understood
from opshell.tools.backend_yaml.wording import op_list
from opshell.tools.coverage.report import BackendOps, CoverageReport, against_aten

if TYPE_CHECKING:
    from opshell.cli.options import Options
    from opshell.core.catalogue import Catalogue
    from opshell.engines.protocol import Engine
    from opshell.tools.record.samples import Samples


def _parser() -> Parser:
    parser = Parser(
        "coverage",
        "Sort ops into those that a backend has, those that decompose, and those that it lacks: all of ATen, or those "
        "that unchanged PyTorch programs would need if all their tensors were the backend's.",
        usage="%(prog)s [--json] [--shapes] [--samples FILE]… YAML [PROGRAM]",
    )
    parser.add_flags(COMMANDS["coverage"], repeated=("--samples",))
    parser.add_argument("yaml", metavar="YAML")
    return parser


def main(argv: list[str], options: Options) -> int:
    parser = _parser()
    arguments = parser.parse_with_program(argv)
    if arguments.shapes and not (arguments.samples or arguments.program):
        parser.error("--shapes needs a PROGRAM, or --samples FILE")
    catalogue, out = options.catalogue(), Streams()
    ops, notes = _read_ops(arguments.yaml, catalogue)
    out.notice(catalogue.notice)
    engine, programs, status = None, {}, 0
    if arguments.samples:
        from opshell.tools.record.file import read_samples

        programs = {name: read_samples(name) for name in arguments.samples}
    if arguments.program:
        from opshell.cli.record import record_program

        programs[arguments.program.name], engine, status = record_program(arguments.program, (), options)
    if programs:
        report = _against_programs(engine or _engine(options), ops, programs, shapes=arguments.shapes)
    else:
        report = against_aten(ops)
    out.record(report._replace(notes=(*notes, *report.notes)), json=arguments.json)
    return status


def _read_ops(path: str, catalogue: Catalogue) -> tuple[BackendOps, list[str]]:
    doc = read_backend_yaml(path, catalogue)
    require_understood(doc, catalogue)
    unknown = dict.fromkeys(entry.op for _, entry in claims_in(doc) if entry.is_aten and entry.op not in catalogue)
    notes = [f"{path} lists ops that ATen lacks: {op_list(unknown, 5)}; `opshell lint` tells more"] if unknown else []
    notes += left_out(doc, catalogue)
    return BackendOps.of_yaml(doc, catalogue), notes


def _engine(options: Options) -> Engine:
    """Samples open on both engines, but only PyTorch decomposes every op as a real backend would see it."""
    return options._replace(torch=options.torch or find_spec("torch") is not None).session().workspace.engine


def _against_programs(
    engine: Engine, ops: BackendOps, programs: Mapping[str, Samples], *, shapes: bool
) -> CoverageReport:
    from opshell.tools.coverage.tool import Request, of_samples

    # The device comes only now, or a program might find an accelerator and behave otherwise.
    backend, _ = engine.add_backend("PrivateUse1")
    with Streams().progress("replaying on a device, calls") as advance:
        return of_samples(engine, Request(ops, backend, has_builtins=False, shapes=shapes), programs, advance)
