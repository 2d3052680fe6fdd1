"""The same random commands on both engines must leave the same tables."""

import subprocess
import sys
from pathlib import Path

import pytest

WALK = """
import random
from opshell import Session
from support.shell import Collected

OPS = {"f": "Tensor x", "f.other": "Tensor[] x", "walk::g": "Tensor x"}
KEYS = '''CPU XLA Meta SparseCPU NestedTensorCPU AutogradCPU AutogradOther ADInplaceOrView Autograd
CompositeImplicitAutograd CompositeExplicitAutograd CompositeExplicitAutogradNonFunctional'''.split()

def tables(session):
    engine = session.workspace.engine
    return {
        (str(engine.schema(op)), key): (entry.served_from, entry.fallthrough)
        for op in engine.own_ops()
        for key, entry in engine.table(op).entries.items()
    }

rng = random.Random(0)
embedded, real = Session(output=Collected()), Session(torch=True, output=Collected())
succeeded = 0
for step in range(400):
    op, key = rng.choice(list(OPS)), rng.choice(KEYS)
    [command] = rng.choices(
        [
            f"define {op}({OPS[op]}{rng.choice(['', ', int n'])}) -> Tensor",
            f"impl {op} {key} " + rng.choice(["lambda *args: args[0]", "lambda x: x", "fallthrough"]),
            f"remove {op} {key}",
            f"remove {op}",
            "undo",
        ],
        weights=[3, 10, 5, 1, 4],
    )
    outcome = embedded.interact(command)
    assert real.interact(command) == outcome, (step, command, real.output.errors[-1:], embedded.output.errors[-1:])
    ours, theirs = tables(embedded), tables(real)
    assert ours == theirs, (step, command, ours.items() ^ theirs.items())
    succeeded += outcome
assert succeeded > 200, succeeded
"""


@pytest.mark.usefixtures("torch")
def test_random_commands_leave_pytorchs_tables():
    result = subprocess.run([sys.executable, "-c", WALK], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
