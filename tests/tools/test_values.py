import ml_dtypes
import numpy as np
import pytest
from support.shell import start

from opshell.tools.values import ValueStats, stats_of


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_nan_and_infinity_are_counted_and_left_out_of_the_rest(dtype):
    stats = stats_of([np.array([1, np.nan, -np.inf, 4, np.inf, 7], dtype)])
    assert stats[:5] == (1, 7, pytest.approx(4), 1, 2)


def test_the_mean_of_huge_numbers_does_not_overflow():
    assert stats_of([np.full(4, 1e308)]).mean == 1e308


def test_nothing_finite_has_no_range():
    assert stats_of([np.array([np.nan])])[:5] == (None, None, None, 1, 0)
    assert stats_of([np.zeros(0)])[:5] == (None, None, None, 0, 0)


def test_the_hash_sees_one_bit_and_no_layout():
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    nudged = array.copy()
    nudged[1, 2] = np.nextafter(nudged[1, 2], np.float32(9))
    hashes = [stats_of([each]).hash for each in (array, np.asfortranarray(array), nudged, array.reshape(3, 2))]
    assert hashes[0] == hashes[1] and len(set(hashes)) == 3


def test_memory_has_values_only_once_it_is_written():
    session = start("buffer = ones(4)\nhalf = buffer[:2]")
    buffer, half = session.namespace["buffer"], session.namespace["half"]
    stats = ValueStats(session.workspace.engine)
    steps = [("empty.memory_format", buffer), ("slice.Tensor", half), ("copy_", half), ("alias", buffer)]
    steps += [("zero_", buffer), ("slice.Tensor", half)]
    assert [stats(f"aten::{op}", [result]) != (None,) for op, result in steps] == [
        False,
        False,
        True,
        False,
        True,
        True,
    ]


def test_a_large_result_is_read_anew_once_it_has_changed():
    session = start("large = ones(300, 300).t()")
    large, stats = session.namespace["large"], ValueStats(session.workspace.engine)
    [before] = stats("aten::add_.Tensor", [large])
    large[7, 9] = 5
    [after] = stats("aten::add_.Tensor", [large])
    assert (before.max, after.max) == (1, 5)
    assert after == stats_of([np.ascontiguousarray(large.numpy())])
