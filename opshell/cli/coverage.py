"""`opshell coverage`: what a backend yaml covers, of ATen or of what a PyTorch program calls."""

from __future__ import annotations

import argparse
from functools import cache
from typing import TYPE_CHECKING

from opshell.cli import INTERRUPTED
from opshell.cli.parser import Parser
from opshell.cli.program import Program
from opshell.cli.torch_import import once_torch_is_imported
from opshell.core.errors import OpshellError
from opshell.render.streams import Streams
from opshell.tools.backend_yaml.listing import claims_in
from opshell.tools.backend_yaml.reader import read_backend_yaml
from opshell.tools.backend_yaml.wording import op_list
from opshell.tools.coverage.report import BackendOps, CoverageReport, Tally, against_aten

if TYPE_CHECKING:
    from opshell.cli.options import Options
    from opshell.core.catalogue import Catalogue
    from opshell.engines.pytorch.engine import PyTorchEngine
    from opshell.engines.pytorch.replay import CallLog


def _parser() -> Parser:
    parser = Parser(
        "coverage",
        "Sort ops into those that a backend has, those that decompose, and those that it lacks: all of ATen, or those "
        "that an unchanged PyTorch program would need if all its tensors were the backend's.",
        usage="%(prog)s [--json] YAML [PROGRAM.py [ARG…]]",
    )
    parser.add_argument("--json", action="store_true", help="print one line of JSON")
    parser.add_argument("yaml", metavar="YAML")
    parser.add_argument("program", metavar="PROGRAM.py", nargs=argparse.REMAINDER, help="all after it is the program's")
    return parser


def main(argv: list[str], options: Options) -> int:
    arguments = _parser().parse_args(argv)
    if arguments.program[:1] == ["--json"]:
        arguments.json, arguments.program = True, arguments.program[1:]
    ops, notes = _read_ops(arguments.yaml, options.catalogue())
    out = Streams()
    if arguments.program:
        report, status = _against_program(ops, Program(arguments.program), out)
    else:
        report, status = against_aten(ops), 0
    out.record(report._replace(notes=(*notes, *report.notes)), json=arguments.json)
    return status


def _read_ops(path: str, catalogue: Catalogue) -> tuple[BackendOps, list[str]]:
    doc = read_backend_yaml(path)
    claims = dict.fromkeys(claim for claim, _ in claims_in(doc))
    if not claims and not doc.backend:
        raise OpshellError(f"{path} is no backend yaml: it names no backend, and lists no ops")
    supported = {claim.op for claim in claims if not claim.autograd}
    autograd = {claim.op for claim in claims if claim.autograd}
    unknown = dict.fromkeys(op for op, _ in claims if op.startswith("aten::") and op not in catalogue)
    notes = [f"{path} lists ops that ATen lacks: {op_list(unknown, 5)}; `opshell lint` tells more"] if unknown else []
    return BackendOps(doc.backend or path, catalogue, supported, autograd), notes


def _against_program(ops: BackendOps, program: Program, out: Streams) -> tuple[CoverageReport, int]:
    from opshell.engines.recorder import Recorder
    from opshell.shell.commands.coverage import serving_missing_ops

    @cache
    def engine_and_log() -> tuple[PyTorchEngine, CallLog]:
        from opshell.engines.pytorch.engine import PyTorchEngine
        from opshell.engines.pytorch.replay import CallLog

        return PyTorchEngine(ops.catalogue), CallLog()

    with out.progress("running, hops") as advance:
        recorder = Recorder(0, advance)
        with once_torch_is_imported(lambda: engine_and_log()[1].recording(recorder)):
            status = program.run()
    tally = Tally(ops, "PrivateUse1", "AutogradPrivateUse1", has_builtins=False)
    notes = list(recorder.finish().notes)
    if recorder.count:
        engine, log = engine_and_log()
        # The device comes only now, or the program might find an accelerator and behave otherwise.
        backend, _ = engine.add_backend("PrivateUse1")
        with serving_missing_ops(engine, backend), out.progress("replaying on a device, hops") as advance:
            for hops, times in log.replay(backend.name, advance):
                tally.add(hops, times)
        notes += log.notes
    if status:
        ending = "was interrupted" if status == INTERRUPTED else f"ended with exit code {status}"
        notes.append(f"the program {ending}, so it may need more ops")
    return tally.report(program.name, notes), status
