"""Running one function eagerly, interpreted and statically, and comparing all that can be seen of the three."""

import itertools

import numpy as np

from opshell import Session
from opshell.core.trees import leaves, outline
from opshell.engines.embedded.graph.layouts import scratch_copy
from support.shell import Collected


class Shell:
    """A session whose names are attributes."""

    def __init__(self, script=""):
        self.session = Session(output=Collected())
        self.run = self.session.run
        self.runtime = self.session.workspace.engine.runtime
        self.manual_seed(0)
        self.run(script)

    def __getattr__(self, name):
        return self.session.namespace[name]

    def static_of(self, function, *args, **named):
        return self.static(self.capture(function, *args, **named))


def steps_of(fast, *args, **named):
    planner = fast.plan_for(args, named)[0].planner
    return [*planner.steps, *planner.rest]


def hows(fast, *args):
    return [step.how for step in steps_of(fast, *args)]


def copies_of(tensors):
    """Copies that share memory with each other as the originals do."""
    firsts, copies = {}, {}
    for tensor in tensors:
        first = firsts.setdefault(tensor.untyped_storage(), scratch_copy(tensor))
        copies.setdefault(id(tensor), first._view(*tensor._placement()))
    return [copies[id(tensor)] for tensor in tensors]


def observed(shell, function, inputs):
    """The result's form, the tensors in it and among the arguments afterwards, and which of them are aliases."""
    inputs = copies_of(inputs)
    shell.manual_seed(7)
    result = function(*inputs)
    tensors = [*leaves(result, shell.Tensor), *inputs]
    pairs = itertools.combinations(tensors, 2)
    aliases = [(a is b, bool(a.numel() and b.numel()) and np.shares_memory(a._array, b._array)) for a, b in pairs]
    return outline(lambda leaf: None if isinstance(leaf, shell.Tensor) else leaf, result), tensors, aliases


def assert_same(found, expected, label):
    assert found[0] == expected[0], label
    assert found[2] == expected[2], f"{label}: other aliases"
    for tensor, wanted in zip(found[1], expected[1], strict=True):
        assert (tensor.shape, tensor.dtype, tensor.device) == (wanted.shape, wanted.dtype, wanted.device), label
        assert tensor.is_contiguous() == wanted.is_contiguous(), label
        np.testing.assert_allclose(tensor._array, wanted._array, rtol=2e-5, atol=2e-6, err_msg=label)


def compare_three_ways(shell, function, *examples):
    """Capture on the first set of inputs, and run each set thrice: a call may capture anew, plan, or run the plan.

    Results are compared only at the end, so one that a later call overwrote would show.
    """
    graph = shell.capture(function, *examples[0])
    fast = shell.static(graph)
    runs = []
    for number, inputs in enumerate([*examples, examples[0]]):
        expected = observed(shell, function, inputs)
        for label, callee in (("static", fast), ("static", fast), ("static", fast), ("interpreted", graph)):
            runs.append((observed(shell, callee, inputs), expected, f"{label} on inputs {number} of\n{graph}"))
    for run in runs:
        assert_same(*run)
    return fast
