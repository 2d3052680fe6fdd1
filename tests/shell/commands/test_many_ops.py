from support.both_engines import expect, on_both_engines

SETUP = """
define early::f(Tensor x) -> Tensor
define late::f(Tensor x) -> Tensor
"""


@on_both_engines
def test_changing_one_op_does_not_list_the_others(engine):
    expect(
        engine,
        SETUP + "engine.own_ops = engine.op_names = None",
        ("define late::f(Tensor x, int k) -> Tensor\nprint(ops.late.f.default._schema)", "late::f(Tensor x, int k) …"),
        ("impl gcd XLA fallthrough\nremove late::f\nremove f\nengine.own_ops_named('f')", "[]"),
        ("undo\nundo\nengine.own_ops_named('f')", "['early::f', 'late::f']"),
    )
