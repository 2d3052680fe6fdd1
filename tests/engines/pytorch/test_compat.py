"""What differs between PyTorch versions."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from opshell.core.errors import UnsupportedError
from opshell.core.keys import RUNTIME_KEYS


def test_the_autograd_mask_follows_the_installed_pytorch(torch):
    from opshell.engines.pytorch import compat, private

    matched = {name for name in private.KEYS if name.startswith(("Auto", "AD", "Tracer", "CPU", "Zero"))}
    matched = {name for name in matched if "Undefined" not in name and name != "Autograd"}
    masked = {name for name in matched if compat.key_bits(name) & compat.AUTOGRAD}
    assert masked == {name for name in matched if name.startswith("Autograd")}


@pytest.mark.parametrize("use", [lambda x: x(), lambda x: x.name, list, lambda x: isinstance(1, x)])
def test_a_missing_name_is_false_and_raises_where_it_is_used(torch, use):
    from opshell.engines.pytorch.private import need

    missing = need("_C._no_such_name", "the tracer")
    assert not missing
    with pytest.raises(UnsupportedError, match=r"has no torch\._C\._no_such_name, which the tracer needs"):
        use(missing)


def test_the_keys_are_the_installed_ones_in_their_order(torch):
    from opshell.engines.pytorch import compat

    assert set(compat.KEYS.runtime) - {"Named"} == set(RUNTIME_KEYS)
    assert compat.VERSION != (2, 13) or compat.KEYS.runtime == RUNTIME_KEYS
    assert ("Named" in compat.KEYS.runtime) == ("\nNamed: " in torch._C._dispatch_dump_table("aten::relu"))


def test_two_threads_may_read_the_fallbacks_at_once(torch, monkeypatch):
    from opshell.engines.pytorch import private, tables

    both_inside, dump = threading.Barrier(2, timeout=30), private.dump_table
    monkeypatch.setattr(private, "dump_table", lambda op: (both_inside.wait(), dump(op))[1])
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: tables.fallbacks.__wrapped__(), range(2))
    assert first and first == second
