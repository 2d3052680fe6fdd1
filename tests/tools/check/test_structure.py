"""Variations of a real call keep its tables sorted, and its columns of indices in range."""

import numpy as np

from opshell.core.tensor_spec import TensorSpec
from opshell.tools.check.resizing import with_size
from opshell.tools.check.samples import laid_out, plain, with_floats
from opshell.tools.check.structure import keeping_structure

BOXES = [[0, 0.5, 1.5, 2.5, 3.5], [1, 1.25, 0.5, 4.0, 2.5], [1, 0.5, 0.5, 1.5, 1.5]]
TABLE = np.linspace(-1, 1, 9)


def call(second):
    return {"x": TensorSpec.of(np.ones((2, 7), np.float32)), "y": TensorSpec.of(np.array(second, np.float32))}


def test_a_column_of_indices_keeps_its_values_while_the_others_change():
    varied = keeping_structure(call(BOXES))(with_floats(call(BOXES), np.negative))
    assert varied["y"].values[1].tolist() == [1, -1.25, -0.5, -4.0, -2.5]
    assert (varied["x"].values == -1).all()


def test_a_column_of_indices_stays_in_range_when_a_size_shrinks():
    assert keeping_structure(call(BOXES))(with_size(call(BOXES), 2, 1))["y"].values[:, 0].tolist() == [0, 0, 0]


def test_a_variation_and_its_contiguous_copy_hold_the_same_values():
    mended = keeping_structure(call(BOXES))
    varied = mended(laid_out(call(BOXES), "expanded"))
    assert varied["y"].values.tolist() == mended(plain(varied))["y"].values.tolist()


def test_a_table_keeps_its_values():
    assert keeping_structure(call(TABLE))(with_floats(call(TABLE), np.negative))["y"].values.tolist() == TABLE.tolist()


def test_a_table_keeps_a_size_that_is_its_own():
    assert keeping_structure(call(TABLE))(with_size(call(TABLE), 9, 3))["y"].shape == (9,)


def test_a_table_that_follows_another_tensors_size_stays_sorted():
    real = call(TABLE) | {"x": TensorSpec.of(np.ones((2, 9), np.float32))}
    assert keeping_structure(real)(with_size(real, 9, 3))["y"].values.tolist() == [-1, 0, 1]


def test_ordinary_numbers_have_no_structure():
    assert keeping_structure(call(np.random.default_rng(0).normal(size=(3, 5)))) is None
