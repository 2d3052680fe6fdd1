"""The CPU fallback, and kernels on arrays: both must keep aliasing."""

import pytest
from support.twinned import plain

from opshell import Session

PROGRAMS = [
    "x.t()[1].mul_(10)",
    "x[0].add_(x[1]); x[:, ::2].neg_()",
    "v = x[0]; aten.add(v, v, out=x[1]); x.relu_()",
    "x = x.new_empty(0); aten.mul(y, y, out=x)",
    "x = aten.cat([x, y.t().reshape(2, 3)]).max(0).values",
    "x[x > 2] = 0",
    "y.requires_grad_(); (y @ y.t()).sum().backward(); x = y.grad",
    "y.requires_grad_(); x.add_(y).sum().backward(inputs=[y]); x = y.grad",
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_device_gets_the_cpus_result(program):
    results = []
    for device in ("cpu", "toy"):
        session = Session()
        session.run("backend toy\nfallback toy cpu")
        session.run(f"x = arange(6., device='{device}').view(2, 3)\ny = x.clone()\n{program}")
        assert session.namespace["x"].device.type == device
        results.append(plain(session.namespace["x"]))
    assert results[0] == results[1]


@pytest.mark.parametrize("device", ["cpu", "xla"])
@pytest.mark.parametrize(("kernel", "after"), [("x", [9, 9, 9]), ("x[1:]", [0, 9, 9]), ("x[::-1]", [0, 1, 2])])
def test_a_returned_view_stays_one_wherever_a_tensor_can_have_its_strides(device, kernel, after):
    session = Session()
    session.run(f"define f(Tensor(a) x) -> Tensor(a)\nimpl f CPU lambda x: {kernel}\nfallback xla cpu")
    session.run(f"x = arange(3, device='{device}')\ny = f(x).fill_(9)")
    assert session.namespace["x"].tolist() == after


def test_an_in_place_kernel_that_returns_a_new_array_is_refused():
    session = Session()
    session.run("define f(Tensor(a!) x) -> Tensor(a!)\nimpl f CPU lambda x: x + 1")
    with pytest.raises(RuntimeError, match="written in place"):
        session.run("f(ones(2))")


def test_numpy_scalars_become_what_the_schema_says():
    session = Session()
    session.run("define f(Tensor x) -> (Tensor, int, float)\nimpl f CPU lambda x: (x.sum(), x.argmax(), x.max())")
    session.run("total, place, top = f(tensor([1., 3.]))")
    names = session.namespace
    assert (names["total"].shape, names["total"].item()) == ((), 4)
    assert (repr(names["place"]), repr(names["top"])) == ("1", "3.0")
