"""Keys, key sets and computed tables, against the installed PyTorch's."""

import random

import pytest

from opshell.core import keys
from opshell.core.catalogue import bundled
from opshell.engines.embedded.dispatch.keyset import DispatchKey, DispatchKeySet, keys_below
from opshell.engines.embedded.engine import EmbeddedEngine

DUMP_LABELS = {
    "default backend kernel": ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"),
    "math kernel": ("CompositeImplicitAutograd",),
    "nested kernel": ("CompositeImplicitAutogradNestedTensor",),
    "autograd kernel": ("Autograd",),
    "batched kernel": ("FuncTorchBatchedDecomposition",),
    "backend fallback": ("fallback",),
    "ambiguous autogradother": ("ambiguous",),
}


def real_key(torch, name):
    return torch._C.DispatchKey(DispatchKey.__members__[name].value)


def can_parse(torch, name):
    try:
        torch._C._dispatch_key_parse(name)
    except RuntimeError:
        return False
    return True


def test_every_key_has_pytorchs_number_and_bits(torch):
    for name in DispatchKey.__members__:
        assert torch._C._dispatch_key_name(real_key(torch, name)) == name
    for name in keys.RUNTIME_KEYS[:-1]:
        assert DispatchKeySet(name).raw_repr() == torch._C.DispatchKeySet(real_key(torch, name)).raw_repr()
        if name != "PythonDispatcher":
            assert keys_below(name).raw_repr() == torch._C._dispatch_keyset_full_after(real_key(torch, name)).raw_repr()
    assert torch._C._dispatch_keyset_full().raw_repr() == keys.ALL_KEYS


def test_key_set_arithmetic(torch):
    rng = random.Random(0)
    for _ in range(300):
        ours, theirs = DispatchKeySet("CPU"), torch._C.DispatchKeySet(real_key(torch, "CPU"))
        for name in rng.sample(keys.RUNTIME_KEYS[:-1], 6):
            method = rng.choice(["add", "add", "remove"])
            ours, theirs = getattr(ours, method)(name), getattr(theirs, method)(real_key(torch, name))
        assert repr(ours) == repr(theirs)
        assert ours.highestPriorityTypeId().name == torch._C._dispatch_key_name(theirs.highestPriorityTypeId())


@pytest.mark.filterwarnings("ignore:Warning only once")
@pytest.mark.parametrize("seed", range(40))
def test_random_registrations_give_pytorchs_table(torch, seed):
    rng = random.Random(seed)
    engine = EmbeddedEngine(bundled())
    names = engine.names()
    sides = [(names["Library"], names["fallthrough_kernel"]), (torch.library.Library, torch.library.fallthrough_kernel)]
    pool = [key for key in keys.RUNTIME_KEYS[:-1] if can_parse(torch, key)]
    backends = [key for key in pool if key in keys.BACKENDS]
    owners = [library(f"tables{seed}", "DEF") for library, _ in sides]
    for owner in owners:
        owner.define("f(Tensor x) -> Tensor")
    op, live = f"tables{seed}::f", []
    for _ in range(25):
        if live and rng.random() < 0.3:
            for library in live.pop(rng.randrange(len(live))):
                library._destroy()
        else:
            key, skips = rng.choice(rng.choice([keys.ALIAS_KEYS, backends, pool])), rng.random() < 0.2
            if key == "Meta" and torch._C._dispatch_has_kernel_for_dispatch_key(op, "CompositeImplicitAutograd"):
                continue  # Library refuses it
            live.append([library(f"tables{seed}", "IMPL") for library, _ in sides])
            for library, (_, fallthrough) in zip(live[-1], sides, strict=True):
                library.impl("f", fallthrough if skips else (lambda x: x), key)
        assert_same_table(torch, engine, op)


def assert_same_table(torch, engine, op):
    lines = dict(line.split(": ", 1) for line in torch._C._dispatch_dump_table(op).splitlines())
    assert set(lines) <= set(keys.RUNTIME_KEYS)
    for key, entry in engine.table(op).entries.items():
        label = lines[key].rpartition("[")[2].rstrip("]") if key in lines else None
        assert entry.served_from in DUMP_LABELS.get(label, (key if label else None,)), (key, lines.get(key))
        assert entry.fallthrough == lines.get(key, "").startswith("fallthrough"), key
