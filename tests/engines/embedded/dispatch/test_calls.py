"""Binding arguments, choosing overloads, checking results and redispatching."""

import threading

import numpy as np
import pytest
from support.shell import start
from support.twinned import assert_same_as_torch, embedded_names

from opshell import OpshellError

ECHO = """
lib = Library("NS", "DEF")
lib.define("f(Tensor x, {type} value) -> str")
lib.impl("f", lambda x, value: repr(value), "CPU")
ops.NS.f(ones(1), {value})
"""
VALUES = ["1", "True", "2.5", "'a'", "[1, 2]", "(1.5,)", "[]", "np.int64(2)", "tensor(3)", "tensor([1, 2])"]


@pytest.mark.parametrize("type_", ["int", "float", "bool", "str", "int[]", "int[2]", "float[]", "int?"])
def test_values_are_converted_as_torch_ops_does(torch, type_):
    for value in VALUES:
        assert_same_as_torch(torch, ECHO.format(type=type_, value=value))


@pytest.mark.parametrize("type_", ["Tensor[]", "Tensor?[]", "Tensor[]?"])
def test_which_lists_give_keys(torch, type_):
    assert_same_as_torch(
        torch,
        f"""
        lib = Library("NS", "DEF")
        lib.define("f({type_} xs) -> int")
        lib.impl("f", lambda xs: len(xs), "CPU")
        ops.NS.f([ones(1)])
        """,
    )


@pytest.fixture
def names():
    names = embedded_names()
    names["lib"] = names["Library"]("t", "DEF")
    return names


def test_arguments_may_be_named_like_python_keywords(names):
    names["lib"].define("f(Tensor self, int from=1, *, int lambda=2) -> int[]")
    names["lib"].impl("f", lambda self, start, **named: [start, named["lambda"]], "CPU")
    f, x = names["ops"].t.f, names["ones"](1)
    assert f(x) == [1, 2]
    assert f(**{"self": x, "from": 3, "lambda": 4}) == [3, 4]


def test_a_kernel_cannot_change_a_default_for_later_calls(names):
    names["lib"].define("f(Tensor x, int[] sizes=[1, 2]) -> int")
    names["lib"].impl("f", lambda x, sizes: sizes.pop(), "CPU")
    assert [names["ops"].t.f(names["ones"](1)) for _ in range(3)] == [2, 2, 2]


def test_the_choice_of_overload_follows_values_as_well_as_types(names):
    lib, tensor = names["lib"], names["tensor"]
    lib.define("f.number(Tensor x, int n) -> str")
    lib.define("f.tensor(Tensor x, Tensor n) -> str")
    lib.impl("f.number", lambda x, n: "number", "CPU")
    lib.impl("f.tensor", lambda x, n: "tensor", "CPU")
    calls = [names["ops"].t.f(tensor(0), tensor(n)) for n in ([1, 2], 1, [1, 2])]
    assert calls == ["tensor", "number", "tensor"]


@pytest.mark.parametrize(("depth", "make"), [("[]", np.array), ("[][]", lambda numbers: [numbers])])
def test_the_choice_of_overload_looks_into_arrays_and_nested_lists_every_time(names, depth, make):
    for kind in ("int", "float"):
        names["lib"].define(f"f.{kind}s(Tensor x, {kind}{depth} values) -> str")
        names["lib"].impl(f"f.{kind}s", lambda x, values, kind=kind: kind, "CPU")
    calls = [names["ops"].t.f(names["ones"](1), make(numbers)) for numbers in ([1], [1.5], [1])]
    assert calls == ["int", "float", "int"]


@pytest.mark.parametrize(("type_", "number"), [("int", float("nan")), ("float", 1j)])
def test_a_tensor_whose_number_does_not_convert_is_refused_by_name(names, type_, number):
    names["lib"].define(f"f(Tensor x, {type_} value) -> ()")
    with pytest.raises(OpshellError, match=f"wants {type_} for 'value', not Tensor: it holds {number}"):
        names["ops"].t.f(names["ones"](1), names["tensor"](number))


@pytest.mark.parametrize(
    ("returns", "result"), [("Tensor", None), ("Tensor", 1.0), ("()", 1), ("(int, int)", (1,)), ("int[]", [0.5])]
)
def test_a_wrong_result_names_the_op_and_the_kernel(names, returns, result):
    names["lib"].define(f"f(Tensor x) -> {returns}")
    names["lib"].impl("f", lambda x: result, "CPU")
    with pytest.raises(RuntimeError, match=r"CPU kernel of t::f \(at .*test_calls.py:\d+\)") as caught:
        names["ops"].t.f(names["ones"](1))
    assert isinstance(caught.value, OpshellError)


def test_a_boxed_call_replaces_its_arguments_on_the_stack(names):
    stack = ["below", names["ones"](2), names["ones"](2), 3]
    names["aten"].add.Tensor.call_boxed(stack)
    assert [stack[0], stack[1].tolist()] == ["below", [4.0, 4.0]]
    assert len(stack) == 2


def test_redispatch_goes_on_with_the_innermost_running_kernel(names):
    lib, redispatch, ops = names["lib"], names["redispatch"], names["ops"]
    for name in ("inner", "outer"):
        lib.define(f"{name}(Tensor x) -> str")
        lib.impl(name, lambda x, name=name: name, "CPU")
    lib.impl("inner", lambda x: redispatch(x).upper(), "Autograd")
    lib.impl("outer", lambda x: ops.t.inner(x) + redispatch(x), "Autograd")
    assert ops.t.outer(names["ones"](1)) == "INNERouter"
    with pytest.raises(RuntimeError, match="no kernel is running"):
        redispatch(names["ones"](1))


def test_guards_belong_to_one_thread(names):
    names["lib"].define("f(Tensor x) -> str")
    names["lib"].impl("f", lambda x: "autograd", "Autograd")
    names["lib"].impl("f", lambda x: "cpu", "CPU")
    x, seen = names["ones"](1), []
    with names["inference_mode"]():
        thread = threading.Thread(target=lambda: seen.append(names["ops"].t.f(x)))
        thread.start()
        thread.join()
        seen.append(names["ops"].t.f(x))
    assert seen == ["autograd", "cpu"]


def test_a_tensor_of_another_session_is_refused(names):
    with pytest.raises(RuntimeError, match="another session"):
        names["ones"](1) + embedded_names()["ones"](1)


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        ("ones('a')", TypeError),
        ("ones(2).relu(3)", TypeError),
        ("ones(2).sum('a')", TypeError),
        ("aten.relu(3)", RuntimeError),
        ("aten.add('a')", RuntimeError),
        ("Library('aten', 'IMPL').impl('relu.default', abs, 'CPU')", RuntimeError),
    ],
)
def test_a_call_that_does_not_fit_raises_what_pytorch_does(call, kind):
    with pytest.raises(kind):
        start(call)


def test_a_deep_copy_shares_its_ops():
    assert start("import copy\nheld = [aten.relu, aten.relu.default]").run("copy.deepcopy(held) == held")


def test_a_new_tensor_has_not_been_written_to():
    assert start().run("[t._version for t in (zeros(1), ones(1), rand(1), arange(2), full([1], 2))]") == [0] * 5
