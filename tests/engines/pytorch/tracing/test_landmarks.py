"""Each hop's results, phase and module, and the filters that use them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.real_hops import outermost, traced, walk

pytestmark = pytest.mark.usefixtures("hook")


@pytest.fixture
def model(torch):
    nn = torch.nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(2, 2)

        def forward(self, x):
            y = self.linear(x)
            return y.sin()

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList([Block(), Block()])
            self.call = lambda block, x: block(x)

        def forward(self, x):
            for block in self.blocks:
                x = self.call(block, x)
            return nn.Tanh()(x)

    return Model()


def places(trace, op):
    return [(hop.module, hop.phase, hop.caller.text) for hop in trace.hops if hop.site.op == op]


def test_results_are_written_as_arguments_are(torch):
    x = torch.ones(2, 3)
    _, trace = traced(lambda: (x.max(0), x.split(1), torch.equal(x, x), torch._foreach_neg_([x])))
    assert [hop.results for hop in trace.hops] == [("f32[3]", "i64[3]"), ("[f32[1,3], f32[1,3]]",), ("True",), ()]


def test_a_backward_hop_has_the_module_and_line_of_its_forward_call(torch, model):
    _, trace = traced(lambda: model(torch.ones(1, 2)).sum().backward())
    assert places(trace, "aten::sin") == [(f"blocks.{n}", "forward", "return y.sin()") for n in (0, 1)]
    assert places(trace, "aten::cos") == [(f"blocks.{n}", "backward", "return y.sin()") for n in (1, 0)]
    assert all((hop.module, hop.phase) == (root.module, root.phase) for root in trace.hops for hop in walk([root]))


def test_a_module_that_is_no_part_of_the_model_has_its_callers_path(torch, model):
    _, trace = traced(lambda: model(torch.ones(1, 2)))
    assert [(hop.site.op, hop.module) for hop in trace.hops if not hop.module] == [
        ("aten::ones", None),
        ("aten::tanh", ""),
    ]


def test_a_gradient_is_accumulated_in_its_parameters_module(torch, model):
    model(torch.ones(1, 2)).sum().backward()
    _, trace = traced(lambda: model(torch.ones(1, 2)).sum().backward())
    assert [place[0] for place in places(trace, "aten::add_.Tensor")] == ["blocks.1.linear"] * 2 + [
        "blocks.0.linear"
    ] * 2


def test_a_forward_call_from_before_the_trace_is_not_guessed(torch, model):
    loss = model(torch.ones(1, 2)).sum()
    _, trace = traced(lambda: loss.backward())
    assert set(places(trace, "aten::cos")) == {(None, "backward", "_, trace = traced(lambda: loss.backward())")}


def test_a_custom_functions_backward_belongs_to_the_module_that_applied_it(torch, model):
    class Odd(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.neg())
        backward = staticmethod(lambda context, grad: grad.abs())

    model.blocks[1].forward = Odd.apply
    _, trace = traced(lambda: model(torch.ones(1, 2)).sum().backward())
    assert [place[:2] for place in places(trace, "aten::abs")] == [("blocks.1", "backward")]


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_keeps_the_whole_path(torch, model, reentrant):
    from torch.utils.checkpoint import checkpoint

    model.call = lambda block, x: checkpoint(block, x, use_reentrant=reentrant)
    _, trace = traced(lambda: model(torch.ones(1, 2, requires_grad=True)).sum().backward())
    assert [place[0] for place in places(trace, "aten::cos")] == ["blocks.1", "blocks.0"]
    recomputed = [place[0] for place in places(trace, "aten::linear") if place[1] == "backward"]
    assert recomputed == ["blocks.1.linear", "blocks.0.linear"]


def test_threads_do_not_mix_up_their_nodes(torch):
    x, ready = torch.ones(1, requires_grad=True), threading.Barrier(2)

    def sine():
        torch.autograd.grad(x.neg(), x, x)
        y = x.sin()
        ready.wait()
        torch.autograd.grad(y, x, x)

    def cosine():
        torch.autograd.grad(x.neg(), x, x)
        y = x.cos()
        ready.wait()
        torch.autograd.grad(y, x, x)

    def work():
        threads = [threading.Thread(target=sine), threading.Thread(target=cosine)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]

    _, trace = traced(work)
    assert (None, "backward", "y = x.sin()") in places(trace, "aten::cos")
    assert (None, "backward", "y = x.cos()") in places(trace, "aten::sin")


def in_a_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def test_a_forward_call_of_another_thread_is_not_taken_for_one_of_this(torch, model, hook):
    def work():
        x = torch.ones(1, requires_grad=True)
        [x.exp() for _ in range(20)]  # nodes with the same numbers as the model's
        in_a_thread(lambda: model(torch.ones(1, 2)).sum()).backward()

    _, trace = traced(lambda: in_a_thread(work))
    found = [(module, "sin" in line, "backward" in line) for module, _, line in places(trace, "aten::cos")]
    known, unknown = [("blocks.1", True, False), ("blocks.0", True, False)], [(None, False, True)] * 2
    assert found == (known if hook == "native" else unknown)


def test_an_op_is_found_after_the_cap_would_have_been_reached(torch):
    x = torch.ones(2)
    _, trace = traced(lambda: ([x.sin() for _ in range(50)], x.tanh()), max_hops=10, op="aten::tanh".__eq__)
    assert (outermost(trace), trace.count, trace.notes) == (["aten::tanh"], 102, ())
    assert {total.op for total in trace.totals} == {"aten::tanh"}


def test_a_chosen_op_inside_another_has_the_outer_calls_location(torch, model):
    _, trace = traced(lambda: model(torch.ones(1, 2)), op="aten::addmm".__eq__, module="blocks.1.linear".__eq__)
    assert places(trace, "aten::addmm") == [("blocks.1.linear", "forward", "y = self.linear(x)")]
    assert len(trace.hops) == 1 and trace.hops[0].children


def test_a_depth_limits_the_totals_and_loses_no_time(torch, model):
    _, trace = traced(lambda: model(torch.ones(1, 2)), depth=1)
    assert not any(hop.children for hop in trace.hops)
    assert sum(total.calls for total in trace.totals) == len(trace.hops) == 6
    assert sum(total.self_ns for total in trace.totals) == sum(hop.total_ns for hop in trace.hops)


def test_totals_by_module_need_no_hops(torch, model):
    _, trace = traced(lambda: model(torch.ones(1, 2)).sum().backward(), max_hops=0, by_module=True)
    calls = {total.module: total.calls for total in trace.totals if (total.op, total.key) == ("aten::cos", "CPU")}
    assert calls == {"blocks.0": 1, "blocks.1": 1} and not trace.hops


def test_values_are_read_unseen(torch):
    x = torch.ones(2)
    _, trace = traced(lambda: x + x, stats=lambda op, results: ((op, results[0].sum().item()),))
    assert [(hop.site.op, hop.stats) for hop in walk(trace.hops)] == [
        ("aten::add.Tensor", (("aten::add.Tensor", 4),))
    ] * 2
