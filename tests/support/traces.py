"""Hand-made traces, for tests of what is done with them."""

import random

import numpy as np

from opshell.core.records import Hop, Site, Source, Total, Trace
from opshell.tools.values import stats_of
from support.real_hops import walk

BUILTIN = Source("builtin")


def hop(name, *children, key="CPU", self_ns=1000, served_from=None, source=BUILTIN, arguments=("f32[2]",), **fields):
    site = Site(name if "::" in name else f"aten::{name}", key, (key,), served_from or key, source)
    return Hop(site, arguments, 0, self_ns + sum(child.total_ns for child in children), self_ns, children, **fields)


def trace_of(*roots, notes=()):
    sums = {}
    pending = list(roots)
    for each in pending:
        pending += each.children
        row = sums.setdefault((each.site.op, each.site.key, each.site.served_from), [0, 0, 0])
        row[0] += 1
        row[1] += each.total_ns
        row[2] += each.self_ns
    totals = sorted((Total(*name, *row) for name, row in sums.items()), key=lambda total: -total.self_ns)
    return Trace(roots, totals, len(pending), notes)


def stats(*values):
    return (stats_of([np.array(values, float)]),)


def random_trace(seed, modules=(None, "", "a", "a.0", "a.0.x", "a.1", "a.1.x", "b")):
    """Short runs of calls that often repeat, in modules and phases."""
    choose = random.Random(seed)

    def tree(depth, **where):
        children = [tree(depth + 1, **where) for _ in range(choose.randrange(max(3 - depth, 1)))]
        values = stats(choose.choice([1, 1, 1, 1, np.nan, np.inf]))
        return hop(choose.choice("fgh"), *children, self_ns=choose.randrange(1, 99), stats=values, **where)

    roots = []
    for _ in range(12):
        where = {"module": choose.choice(modules), "phase": choose.choice(["forward", "backward"])}
        roots += [tree(0, **where) for _ in range(choose.randint(1, 3))] * choose.randint(1, 4)
    return trace_of(*roots * choose.randint(1, 2))


def every_hop(hops):
    return list(walk(hops))


FOUR_BLOCKS = """\
import sys
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear, self.scale = nn.LayerNorm(4), nn.Linear(4, 4), 1.0
    def forward(self, x):
        return x + (self.linear(self.norm(x)).abs() * self.scale).sqrt()

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(*(Block() for _ in range(4)))
    def forward(self, x):
        return self.blocks(x)

def step(scale=1.0):
    \"\"\"The third block makes a NaN: in the forward if its scale is -1, and in the backward if it is 0.\"\"\"
    torch.manual_seed(0)
    model = Model()
    model.blocks[2].scale = scale
    model(torch.randn(2, 4)).sum().backward()
"""
