"""`coverage` differentiates a recorded call again, and counts the calls that this makes."""

from support.both_engines import on_both_engines, play

SETUP = """
define pair(Tensor x) -> (Tensor, Tensor)
impl pair CPU lambda x: (x + 1, x + 2)
seen = []
register_autograd("user::pair", lambda ctx, first, second: seen.append((first.item(), second.item())) or first)
x = ones(1, requires_grad=True)
"""


@on_both_engines
def test_all_results_are_differentiated_in_one_pass_that_stores_no_gradient(engine):
    call = "engine.tensor_access().replay().differentiate(pair(x), [x], [full([1], 2.0), full([1], 3.0)])\nseen, x.grad"
    assert play(engine, SETUP, call)[1] == "([(2.0, 3.0)], None)"
