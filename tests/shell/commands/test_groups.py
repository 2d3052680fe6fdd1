import pytest
from support.shell import failure, served, start

from opshell import OpshellError

TOY = "backend toy\nt = tensor([1.0, 2.0], device='toy')\n"
ADD = "impl add.Tensor toy lambda self, other, alpha: self + alpha * other\n"


def origin(session, op):
    source = served(session, op, "PrivateUse1").source
    return source and source.origin


def test_a_functional_kernel_serves_the_inplace_and_out_ops():
    session = start(TOY + ADD + "view = t[1:]\nview.add_(10, alpha=2)\nout = empty(0, device='toy')")
    assert session.run("t.tolist()") == [1.0, 22.0]
    assert session.run("aten.add.out(t, t, out=out) is out, out.tolist()") == (True, [2.0, 44.0])


def test_a_derived_sum_adds_in_the_dtype_of_out():
    session = start(TOY + "impl sum.dim_IntList toy lambda x, dim, keepdim, dtype: x.sum(tuple(dim), dtype)")
    session.run("halves = full([2], 6e4, dtype=float16, device='toy')")
    assert session.run("aten.sum.IntList_out(halves, [0], out=t[0]).item()") == 12e4


@pytest.mark.parametrize("call", ["t.add_(ones(2, 2, device='toy'))", "ones(2, dtype=int64, device='toy').add_(t)"])
def test_a_result_that_does_not_fit_in_place_is_refused(call):
    with pytest.raises(OpshellError, match=r"aten::add_\.Tensor"):
        start(TOY + ADD + call)


def test_derived_kernels_come_and_go_with_their_source():
    session = start(TOY + ADD + ADD)
    assert "remove add.Tensor" in failure(session, "remove add_.Tensor toy").hint
    session.run("remove add.Tensor toy")
    assert origin(session, "add_.Tensor") == "derived"
    session.run("remove add.Tensor toy")
    assert origin(session, "add_.Tensor") != "derived"
    session.run("undo")
    assert origin(session, "add.out") == "derived"


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_the_users_own_kernel_is_never_hidden(order):
    lines = [ADD, "impl add_.Tensor toy:\n    self[...] = 7\n    return self\n"]
    session = start(TOY + "".join(lines[index] for index in order))
    assert session.run("t.add_(1).tolist()") == [7.0, 7.0]
    assert session.run("remove add_.Tensor toy\nt.add_(1).tolist()") == [8.0, 8.0]


def test_an_out_kernel_serves_a_structured_group():
    session = start(TOY + "impl mul.out toy lambda self, other, out: np.multiply(self, other, out=out)")
    assert session.run("(t * t).tolist(), t.mul_(3).tolist()") == ([1.0, 4.0], [3.0, 6.0])


def test_built_in_kernels_are_not_replaced_by_derived_ones():
    session = start("impl add.Tensor CPU lambda self, other, alpha: self * 0")
    assert session.run("ones(1).add_(1).tolist()") == [2.0]


@pytest.mark.parametrize("op", ["copy", "resize", "resize_as", "set.source_Tensor", "fill.Scalar", "zero", "clone"])
def test_a_twin_of_a_memory_op_leaves_that_op_alone(op):
    session = start(TOY + ADD + f"impl {op} toy lambda self, *args, **named: self.copy()\nout = empty(0, device='toy')")
    assert session.run("aten.add.out(t, t, out=out).tolist()") == [2.0, 4.0]
    assert session.run("t.copy_(out).tolist(), t.zero_().tolist()") == ([2.0, 4.0], [0.0, 0.0])
