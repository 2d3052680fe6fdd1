"""What a comparison with PyTorch's samples cannot show: random draws, long sums and other devices."""

import numpy as np
import pytest

from opshell.core.catalogue import bundled
from opshell.core.errors import NoKernelError
from opshell.engines.embedded.engine import EmbeddedEngine


@pytest.fixture(scope="module")
def run():
    names = EmbeddedEngine(bundled()).names()
    names["manual_seed"](0)
    return lambda expression: eval(expression, names)


def test_long_sums_do_not_drift(run):
    assert run("full([2**17, 2], 0.1).sum(0)").tolist() == pytest.approx([2**17 / 10] * 2, rel=1e-6)
    assert run("full([2**17], 0.1).cumsum(0)[-1]").item() == pytest.approx(2**17 / 10, rel=1e-6)
    assert run("ones(4096, 2, dtype=bfloat16).sum(0)").tolist() == [4096, 4096]
    assert run("full([4096], 60000.0, dtype=float16).mean()").item() == 60000


@pytest.mark.parametrize("device", ["cpu", "xla"])
def test_factories_need_no_kernel_on_a_new_device(run, device):
    assert run(f"aten.eye(2, device='{device}')").tolist() == [[1, 0], [0, 1]]
    assert run(f"aten.linspace(0, 1, 3, device='{device}')").tolist() == [0, 0.5, 1]
    assert set(run(f"aten.randint(-1, 2, [200], device='{device}')").tolist()) == {-1, 0, 1}
    order = run(f"aten.randperm(50, device='{device}')").tolist()
    assert sorted(order) == list(range(50)) != order


@pytest.mark.parametrize(
    ("call", "missing"),
    [
        ("x.sum()", "sum.dim_IntList"),
        ("x % 2", "remainder.Tensor"),
        ("1 - x", "sub.Tensor"),
        ("x.abs()", "abs.out"),
        ("x.masked_fill(x.bool(), 0)", "masked_fill_.Scalar"),
        ("x.index_put([x.long()], x)", "_index_put_impl_"),
        ("aten.stack([x, x])", "cat"),
        ("x.sort()", "sort.stable"),
    ],
)
def test_a_new_device_misses_the_op_that_a_composite_comes_down_to(run, call, missing):
    with pytest.raises(NoKernelError, match=f"aten::{missing} has no kernel"):
        run(f"(lambda x: {call})(zeros(2, device='xla'))")


def test_draws_follow_their_distributions(run):
    draws = np.array(run("tensor([[1.0, 0, 3], [0, 5, 0]]).multinomial(4000, True)").tolist())
    assert np.bincount(draws[0]) / 4000 == pytest.approx([0.25, 0, 0.75], abs=0.03)
    assert set(draws[1]) == {1}
    draws = np.array(run("tensor([1.0, 0, 3]).expand(4000, 3).multinomial(2)").tolist())
    assert set(draws.sum(1)) == {2}
    assert draws[:, 0].mean() == pytest.approx(1.5, abs=0.06)
    assert list(map(float, run("aten.std_mean(aten.normal(full([4000], 5.0), 2.0))"))) == pytest.approx(
        (2, 5), abs=0.12
    )
    assert run("empty(4000).exponential_(4).mean()").item() == pytest.approx(0.25, abs=0.02)


def test_a_random_integer_is_not_rounded_up_to_its_bound(run):
    assert set(run("aten.randint(256, 260, [200], dtype=bfloat16)").tolist()) == {256, 258}


def test_a_write_may_read_what_it_overwrites(run):
    assert run("(lambda x: x.index_put_([tensor([1, 2, 3])], x[:3]))(arange(4))").tolist() == [0, 0, 1, 2]
    assert run("(lambda x: x[1:].add_(x[:3]))(arange(4))").tolist() == [1, 3, 5]


@pytest.mark.parametrize(("source", "target"), [("xla", "mps"), ("mps", "xla")])
def test_a_copy_between_two_devices_asks_each_of_them(source, target):
    names, seen = EmbeddedEngine(bundled()).names(), []
    x = names["ones"](2, device=source)

    def copy(self, dst, non_blocking):
        seen.append((self.device.type, dst.device.type))
        dst._array[...] = self._array
        return dst

    library = names["Library"]("aten", "IMPL")
    for key in ("XLA", "MPS"):
        library.impl("_copy_from", copy, key)
    moved = x.to(target)
    assert seen == [(source, "cpu"), ("cpu", target)]
    assert moved.tolist() == [1, 1]
