"""Handlers on both engines: what they get, what they may do, and how they stack."""

import time
from types import SimpleNamespace

import pytest
from support.real_hops import choose_hook, keys_taken, outermost, walk

from opshell.core.catalogue import bundled
from opshell.engines.embedded.engine import EmbeddedEngine
from opshell.engines.recorder import Recorder


@pytest.fixture(params=["embedded", "native", "python"])
def rig(request, monkeypatch):
    """An engine, its tensors, and a library for an op `watched::f` that negates."""
    if request.param == "embedded":
        engine = EmbeddedEngine(bundled())
        names = SimpleNamespace(**engine.names())
    else:
        torch = request.getfixturevalue("torch")
        choose_hook(request.param, monkeypatch)
        from opshell.engines.pytorch import tracing as engine

        names = SimpleNamespace(Library=torch.library.Library, tensor=torch.tensor, ops=torch.ops)
    library = names.Library("watched", "FRAGMENT")
    library.define("f(Tensor x) -> Tensor")
    library.impl("f", lambda x: x.neg(), "CompositeExplicitAutograd")
    yield SimpleNamespace(engine=engine, tensor=names.tensor, library=library, f=names.ops.watched.f)
    library._destroy()


def noting(seen, what=lambda call: call.site.op):
    def handler(call):
        seen.append(what(call))
        return call.run()

    return handler


def test_a_handler_gets_only_outermost_calls(rig):
    x, seen = rig.tensor([1.0]), []
    with rig.engine.intercept(noting(seen)):
        result = rig.f(x)
    assert (seen, result.tolist()) == (["watched::f"], [-1])


def test_every_hop_can_be_narrowed_to_keys(rig):
    x, seen = rig.tensor([1.0]), []
    with rig.engine.intercept(noting(seen, lambda call: (call.site.op, call.depth)), every_hop=True, keys="CPU".__eq__):
        rig.f(x)
    assert seen == [("watched::f", 0), ("aten::neg", 1)]


@pytest.mark.parametrize("locate", [True, False])
def test_a_chosen_op_is_found_inside_others(rig, locate):
    x, seen = rig.tensor([1.0]), []
    with rig.engine.intercept(noting(seen), ops="aten::neg".__eq__, locate=locate):
        rig.f(x).exp()
    assert seen == ["aten::neg"]


def test_refused_ops_run_as_they_would(rig):
    x = rig.tensor([[1.0]])
    with rig.engine.intercept(pytest.fail, ops="watched::f".__eq__, locate=False):
        result = (x + 1).t()[0].double()
    assert result.tolist() == [2]


def test_hops_can_be_chosen_by_their_kernel(rig):
    x, seen = rig.tensor([1.0]), []
    with rig.engine.intercept(noting(seen), every_hop=True, sites=lambda site: "Explicit" in site.served_from):
        rig.f(x)
    assert seen == ["watched::f"]


def test_an_unwatched_run_hides_the_hops_inside(rig):
    x, seen = rig.tensor([1.0]), []

    def handler(call):
        seen.append(call.site.op)
        return call.run(unwatched=True)

    with rig.engine.intercept(handler, every_hop=True, keys="CPU".__eq__):
        rig.f(x)
    assert seen == ["watched::f"]


def test_a_handler_can_replace_the_result(rig):
    x = rig.tensor([1.0])
    with rig.engine.intercept(lambda call: call.arguments["x"] + 5):
        result = rig.f(x)
    assert result.tolist() == [6]


def test_a_handler_can_run_again_with_other_arguments_and_numbers(rig):
    x = rig.tensor([1.0])
    with rig.engine.intercept(lambda call: call.run() * call.run(call.arguments | {"other": 4, "alpha": 2})):
        result = x + 1
    assert (result.tolist(), result.dtype) == ([18], x.dtype)


def test_the_newest_handler_comes_first_and_its_own_ops_are_unseen(rig):
    x, seen, recorder = rig.tensor([1.0]), [], Recorder()

    def newer(call):
        seen.append("newer")
        x.cos()
        return call.run()

    with rig.engine.tracing(recorder), rig.engine.intercept(noting(seen)), rig.engine.intercept(newer):
        rig.f(x)
    trace = recorder.finish()
    assert seen == ["newer", "watched::f"]
    assert {hop.site.op for hop in walk(trace.hops)} == {"watched::f", "aten::neg"}


def test_traces_nest(rig):
    x, outer, inner = rig.tensor([1.0]), Recorder(), Recorder()
    with rig.engine.tracing(outer):
        x.sin()
        with rig.engine.tracing(inner):
            x.cos()
        x.exp()
    outer, inner = outer.finish(), inner.finish()
    assert (outermost(outer), outermost(inner)) == (["aten::sin", "aten::cos", "aten::exp"], ["aten::cos"])
    assert keys_taken(outer, "aten::cos") == keys_taken(inner, "aten::cos") == keys_taken(outer, "aten::sin")


def test_a_handler_can_trace_on_its_own(rig):
    x, outer, inner = rig.tensor([1.0]), Recorder(), Recorder()

    def handler(call):
        with rig.engine.tracing(inner):
            x.cos()
        x.exp()
        return call.run()

    with rig.engine.tracing(outer), rig.engine.intercept(handler, ops="watched::f".__eq__, locate=False):
        rig.f(x)
    assert (outermost(outer.finish()), outermost(inner.finish())) == (["watched::f"], ["aten::cos"])


def test_a_trace_inside_a_narrow_handler_sees_every_op(rig):
    x, recorder = rig.tensor([1.0]), Recorder()
    with rig.engine.intercept(pytest.fail, ops="watched::f".__eq__, locate=False), rig.engine.tracing(recorder):
        x.cos()
    assert outermost(recorder.finish()) == ["aten::cos"]


@pytest.mark.parametrize("keys", [None, "CPU".__eq__])
def test_run_takes_a_kernel_that_the_handler_has_registered(rig, keys):
    x = rig.tensor([1.0])

    def handler(call):
        rig.library.impl("f", lambda x: x * 7, "CPU")
        return call.run()

    with rig.engine.intercept(handler, keys=keys):
        result = rig.f(x)
    assert result.tolist() == [7]


def test_a_handlers_time_is_no_kernels(rig):
    x, recorder = rig.tensor([1.0]), Recorder()

    def handler(call):
        time.sleep(0.3)
        return call.run()

    with rig.engine.tracing(recorder), rig.engine.intercept(handler, ops="aten::neg".__eq__):
        rig.f(x)
    assert recorder.finish().hops[0].total_ns < 0.3e9


def test_a_backward_call_has_its_forward_calls_line(rig):
    x, seen = rig.tensor([1.0], requires_grad=True), []
    with rig.engine.intercept(noting(seen, lambda call: call.location()), ops="aten::cos".__eq__):
        y = x.sin()
        y.sum().backward()
    assert [(location.phase, location.place.text) for location in seen] == [("backward", "y = x.sin()")]
