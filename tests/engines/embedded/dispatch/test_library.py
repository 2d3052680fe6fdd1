"""Registrations that come and go, and who hears of them."""

import itertools

import pytest
from support.listening import Listener
from support.twinned import assert_same_as_torch, embedded_names


@pytest.mark.parametrize(
    "action",
    [
        'Library("NS", "IMPL").define("g() -> ()")',
        'Library("NS", "SOMETHING")',
        'Library("NS", "DEF")',
        'Library("aten", "DEF")',
        'lib.define("other::g() -> ()")',
        'lib.define("g.default() -> ()")',
        'lib.define("g.two(int a) -> ()")',
        'lib.impl("f", 3, "CPU")',
        'lib.impl("not_yet_defined", print, "CPU")',
        'lib.fallback(print, "XLA")',
        'Library("_", "IMPL").fallback(print, "AutogradCPU")',
        "ops.NS.f(ones(1))",
        'ops.NS.f(ones(1, device="meta"))',
        'lib.impl("f", print) or lib.impl("f", print, "Meta")',
    ],
)
def test_library_accepts_and_refuses_as_pytorchs_does(torch, action):
    assert_same_as_torch(torch, f'lib = Library("NS", "DEF")\nlib.define("f(Tensor x) -> Tensor")\n{action}')


def test_an_op_that_was_never_defined_is_no_attribute(torch):
    assert_same_as_torch(torch, "ops.NS.g", raises=AttributeError)


def test_a_library_that_nobody_holds_unregisters(torch):
    assert_same_as_torch(torch, 'lib = Library("NS", "DEF")\nlib.define("f() -> ()")\ndel lib\nhasattr(ops.NS, "f")')


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_stacked_kernels_unwind_in_any_order(order):
    names = embedded_names()
    owner = names["Library"]("t", "DEF")
    owner.define("f(Tensor x) -> int")
    owner.impl("f", lambda x: -1, "CompositeExplicitAutograd")
    libraries = {number: names["Library"]("t", "IMPL") for number in range(3)}
    for number, library in libraries.items():
        library.impl("f", lambda x, number=number: number, "CPU")
    for number in order:
        libraries.pop(number)._destroy()
        assert names["ops"].t.f(names["ones"](1)) == max(libraries, default=-1)


def test_a_handle_to_a_removed_op_raises_even_when_the_name_is_reused():
    names = embedded_names()
    old = names["Library"]("t", "FRAGMENT")
    old.define("f(Tensor x) -> int")
    old.impl("f", lambda x: 1, "CPU")
    handle = names["ops"].t.f.default
    assert handle(names["ones"](1)) == 1
    old._destroy()
    new = names["Library"]("t", "FRAGMENT")
    new.define("f(Tensor x) -> int")
    new.impl("f", lambda x: 2, "CPU")
    with pytest.raises(RuntimeError, match="removed"):
        handle(names["ones"](1))


class Faulty:
    def on_registered(self, op):
        if op.namespace != "aten":
            raise KeyError("boom")

    on_deregistered = on_registered


def test_a_listener_hears_of_every_op_despite_a_faulty_one():
    names, log = embedded_names(), Listener()
    names["add_listener"](Faulty())
    handle = names["add_listener"](log)
    assert ("+", "aten::add.Tensor") in log.heard
    log.heard.clear()
    library = names["Library"]("t", "DEF")
    with pytest.warns(RuntimeWarning, match="boom"):
        library.define("f() -> ()")
    assert hasattr(names["ops"].t, "f")
    with pytest.warns(RuntimeWarning, match="boom"):
        library._destroy()
    assert not hasattr(names["ops"].t, "f")
    handle.remove()
    with pytest.warns(RuntimeWarning, match="boom"):
        names["Library"]("t", "DEF").define("g() -> ()")
    assert log.heard == [("+", "t::f"), ("-", "t::f")]
