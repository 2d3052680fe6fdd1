"""`python -m benchmarks.planted_faults [SEED]`: each planted fault, and who finds it."""

import argparse

from benchmarks.planted_faults import TESTERS, run
from benchmarks.planted_faults.faults import KINDS

parser = argparse.ArgumentParser(prog="python -m benchmarks.planted_faults")
parser.add_argument("seed", type=int, nargs="?", default=0)
parser.add_argument("--only", default="", metavar="WORDS", help="only the faults with these words in their names")
parser.add_argument("--no-peers", action="store_true", help="run only check")
arguments = parser.parse_args()
results = run(arguments.seed, TESTERS[:1] if arguments.no_peers else TESTERS, arguments.only)
for planting in [*results.found, *results.false_alarms]:
    name = (
        "no fault" if planting.kind is None else KINDS[planting.kind].name + f" ({planting.size})" * bool(planting.size)
    )
    by = results.found.get(planting, [])
    print(f"{name:50}{planting.op:18}{'device' if planting.on_device else 'custom op':11}{', '.join(by)}")
    if "check" not in by:
        for (code, severity), message in results.complaints[planting].items():
            print(f"    {severity}[{code}] {message}")
