"""The same random commands on both engines must leave the same tables.

docs/differences.md lists the exception: when an explicit composite comes or goes, PyTorch leaves the autograd keys as
they were. So those keys are not compared for an op that has had both kinds of composite.
"""

import subprocess
import sys
from pathlib import Path

import pytest
from support.both_engines import expect

WALK = """
import collections, random
from opshell import Session
from support.shell import Collected

KEYS = '''CPU XLA Meta SparseCPU NestedTensorCPU AutogradCPU AutogradOther ADInplaceOrView Autograd
CompositeImplicitAutograd CompositeExplicitAutograd CompositeExplicitAutogradNonFunctional'''.split()

composites = collections.defaultdict(set)

def may_be_stale(op, key):
    return key.startswith("Autograd") and len(composites[op.removeprefix("user::")]) == 2

def tables(session):
    engine = session.workspace.engine
    return {
        (str(engine.schema(op)), key): (entry.served_from, entry.fallthrough)
        for op in engine.own_ops()
        for key, entry in engine.table(op).entries.items()
        if not may_be_stale(op, key)
    }

rng = random.Random(0)
embedded, real = Session(output=Collected()), Session(torch=True, output=Collected())
succeeded = 0
for step in range(500):
    if step % 50 == 0:  # new ops, whose autograd keys are compared again
        for op in embedded.workspace.engine.own_ops():
            embedded.run(f"remove {op}")
            real.run(f"remove {op}")
        OPS = {f"f{step}": "Tensor x", f"f{step}.other": "Tensor[] x", f"walk::g{step}": "Tensor x"}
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
    if command.startswith("impl") and key.startswith("Composite"):
        composites[op].add("Implicit" in key)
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


@pytest.mark.parametrize(
    ("engine", "served_from"), [("embedded", "fallback"), ("pytorch", "CompositeImplicitAutograd")]
)
def test_an_explicit_composite_over_an_implicit_one_differs_as_the_manual_says(engine, served_from):
    setup = """
define f(Tensor x) -> Tensor
impl f CompositeImplicitAutograd lambda x: x
impl f CompositeExplicitAutograd lambda x: x
"""
    expect(engine, setup, ("print(engine.table('user::f').entries['AutogradCPU'].served_from)", served_from))
