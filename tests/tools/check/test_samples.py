"""Which variations are surely as valid as the call that they vary."""

import pytest

from opshell.tools.check.numbers import made_up
from opshell.tools.check.samples import keeps_relations

CALL = {"x": made_up((2, 3)), "w": made_up((4, 3)), "bias": None, "limit": None, "transposed": False, "scale": 1.0}


@pytest.mark.parametrize("change", [{"scale": 2.0}, {"w": made_up((4, 3), seed=1).laid_out("transposed")}])
def test_other_values_and_layouts_keep_the_relations(change):
    assert keeps_relations(CALL, CALL | change)


@pytest.mark.parametrize(
    "change", [{"bias": made_up((2,))}, {"limit": 3}, {"transposed": True}, {"w": made_up((4, 2))}]
)
def test_what_may_change_the_sizes_that_must_match_does_not(change):
    assert not keeps_relations(CALL, CALL | change)
