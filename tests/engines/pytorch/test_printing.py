"""A tensor prints the same whatever kernels the session has attached."""

import pytest
from support.torch_sessions import after

pytestmark = pytest.mark.usefixtures("torch")


@pytest.mark.parametrize(
    "change",
    [
        "impl abs CPU lambda self: print('called') or self * 0",
        "impl ceil CPU lambda self: self\nimpl ceil CPU lambda self: self\nundo",
        "impl sum CPU lambda self, dtype: np.int64(1)",  # masked_select sizes its result by this, and would overrun it
        "impl mul.Tensor CPU lambda self, other: 1 / 0",
        "lib = Library('aten', 'IMPL')\nlib.impl('ceil', lambda x: x, 'CPU')",
    ],
)
def test_a_replaced_kernel_does_not_reach_the_text(change):
    before, _, afterwards = after("x = arange(200.0) / 8", "x", change, "x")
    assert "0.1250" in before and afterwards == before


def test_a_kernel_may_print_its_argument():
    setup = "impl --tensors abs CPU lambda self: print(self) or self"
    assert after(setup, "y = tensor([-1.5]).abs()") == ["tensor([-1.5000])"]
