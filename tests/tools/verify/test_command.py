"""The `verify` command, on both engines."""

import json

import pytest
from support.both_engines import on_both_engines, play

from opshell.tools.record.file import read_samples

DEVICE = """
backend toy
fallback toy cpu
x = tensor([[1.0, -2.0, 3.0], [-4.0, 5.0, 5.0]], device="toy")
"""
BAD_RELU = "impl relu toy lambda x: np.abs(x)\n"


def verified(engine, setup, call, *after):
    """The report, then the error that the command ended in, then what the later steps print."""
    ready, output, *rest = play(engine, f"{setup}\nprint('ready')", f"verify --json {call}", *after)
    assert ready.endswith("ready"), ready
    document, _, error = output.partition("\n")
    return json.loads(document), error, *rest


def blamed(report):
    return [(problem["op"], problem["code"]) for problem in report["problems"]]


@on_both_engines
def test_an_error_is_blamed_on_the_op_that_makes_it(engine):
    setup = DEVICE + BAD_RELU + "impl neg toy lambda x: -x"
    report, error = verified(engine, setup, "(-(x.relu()), x.abs().relu(), (x * 3).relu())")
    [problem] = report["problems"]
    assert (problem["op"], problem["calls"], problem["compared"], problem["elements"]) == ("aten::relu", 2, 3, 4)
    assert "result[1, 0] is 4, not 0" in problem["message"] and "is 12, not 0" in problem["worst"]
    assert report["compared"] == 4 and error.startswith("CommandError: verify found 1 faulty op, first aten::relu")


@on_both_engines
def test_faulty_ops_stand_in_the_order_of_their_first_faults(engine):
    report, _ = verified(engine, DEVICE + BAD_RELU + "impl neg toy lambda x: x + 0", "(x.abs().relu(), -x, x.relu())")
    assert [op for op, _ in blamed(report)] == ["aten::neg", "aten::relu"]


@on_both_engines
def test_a_kernel_that_calls_a_faulty_one_is_not_blamed(engine):
    report, _ = verified(
        engine, DEVICE + BAD_RELU + "impl --tensors abs toy lambda x: x.relu() + (-x).relu()", "x.abs()"
    )
    assert blamed(report) == [("aten::relu", "wrong-result")]
    assert "calls aten::relu" in report["skipped"]["aten::abs"]


@on_both_engines
def test_a_kernel_that_calls_a_faulty_one_only_for_some_shapes_is_not_blamed(engine):
    kernel = "impl --tensors abs toy lambda x: x.relu() + (-x).relu() if x.dim() == 1 else x * x.sign()"
    report, _ = verified(engine, DEVICE + BAD_RELU + kernel, "x.abs(), x.abs(), x[0].abs()")
    assert blamed(report) == [("aten::relu", "wrong-result")]


@on_both_engines
def test_a_backward_kernel_is_found_with_the_line_of_its_forward_call(engine):
    setup = DEVICE + "impl tanh_backward toy lambda grad, y: grad * (1 - y)\n\ndef f(x):\n    return x.tanh()\n"
    report, _ = verified(engine, setup, "f(x.requires_grad_()).sum().backward()")
    [problem] = report["problems"]
    assert (problem["op"], problem["phase"], problem["line"]) == ("aten::tanh_backward", "backward", 8)


@pytest.mark.parametrize(
    ("kernel", "phase"),
    [
        ("tanh_backward toy lambda grad, y: grad * (1 - y)", "backward"),
        ("add.Tensor toy lambda a, *_, **__: -a", "forward"),
    ],
    ids=["backward", "a call with a number"],
)
def test_kernels_are_compared_under_func_grad(kernel, phase):
    report, _ = verified("pytorch", f"{DEVICE}impl {kernel}", "torch.func.grad(lambda t: (t.tanh() + 1).sum())(x)")
    assert [(each["op"], each["phase"]) for each in report["problems"]] == [(f"aten::{kernel.split()[0]}", phase)]


@on_both_engines
def test_a_replaced_cpu_kernel_is_compared_with_the_built_in_one(engine):
    report, _, after = verified(
        engine, "impl relu CPU lambda x: np.abs(x)", "(-ones(1)).relu()", "(-ones(1)).relu().item()"
    )
    assert (blamed(report), after) == ([("aten::relu", "wrong-result")], "1.0")


@on_both_engines
def test_a_kernel_at_the_cpus_autograd_key_is_compared_too(engine):
    report, _ = verified(engine, "impl relu AutogradCPU lambda x: x.abs()", "(-ones(1, requires_grad=True)).relu()")
    assert blamed(report) == [("aten::relu", "wrong-result")]


@on_both_engines
def test_a_reference_is_not_misled_by_a_faulty_cpu_kernel_that_it_calls(engine):
    setup = """
define f(Tensor x) -> Tensor
impl f CompositeExplicitAutograd lambda x: x.relu()
impl f CPU lambda x: np.maximum(x, 0)
impl relu CPU lambda x: np.abs(x)
"""
    report, _ = verified(engine, setup, "f(-ones(2))")
    assert (report["problems"], report["ops"]) == ([], {"user::f": 1})


@on_both_engines
def test_a_custom_op_is_compared_with_its_composite_kernel(engine):
    setup = "define f(Tensor x) -> Tensor\nimpl f CompositeExplicitAutograd lambda x: x * 2\nimpl f CPU lambda x: x * x"
    report, _ = verified(engine, setup, "f(ones(2))")
    assert "differs from its composite kernel" in report["problems"][0]["message"]


@on_both_engines
@pytest.mark.parametrize(
    ("kernel", "code", "words"),
    [
        ("lambda out, x: np.copyto(out, x)", "wrong-result", "out[1, 1] is 5, not 10"),
        ("lambda out, x: (np.add(out, x, out), np.copyto(x, 0))[1]", "undeclared-mutation", "x[0, 0] is 0, not 1"),
    ],
)
def test_written_arguments_count(engine, kernel, code, words):
    setup = f"{DEVICE}define f(Tensor(a!) out, Tensor x) -> ()\nimpl f CPU lambda out, x: np.copyto(out, out + x)\n"
    report, _ = verified(engine, f"{setup}impl f toy {kernel}", "f(x.clone(), x)")
    assert blamed(report) == [("user::f", code)] and words in report["problems"][0]["message"]


@on_both_engines
def test_the_reference_gets_the_same_strides_and_aliasing(engine):
    setup = """
define f(Tensor(a!) a, Tensor(b!) b) -> int
impl --tensors f CPU,toy lambda a, b: (a.add_(1), b.mul_(2), a.stride(0))[2]
"""
    report, _ = verified(engine, DEVICE + setup, "f(x[:, 1], x[1])")
    assert (report["problems"], report["ops"]) == ([], {"user::f": 1})


@on_both_engines
@pytest.mark.parametrize(
    ("kernel", "call", "label"),
    [
        ("relu toy lambda x: x.cpu().relu()", "x.relu()", "result"),
        ("max.dim toy lambda x, *a: (x.amax(*a), x.cpu().argmax(*a))", "x.max(0)", "result[1]"),
        ("f toy lambda x: x.cpu() + 1", "f(x)", "result"),
    ],
)
def test_a_result_that_is_left_on_the_cpu(engine, kernel, call, label):
    setup = f"{DEVICE}define f(Tensor x) -> Tensor\nimpl f CPU lambda x: x + 1\nimpl --tensors {kernel}"
    report, _ = verified(engine, setup, call)
    assert [f"{label} is on the CPU" in each["message"] for each in report["problems"]] == [True]


@on_both_engines
def test_a_result_that_is_asked_for_on_the_cpu(engine):
    setup = f"""{DEVICE}
define f(Tensor x, Device device) -> Tensor
impl --tensors f CPU,toy lambda x, device: x.to(device) + 1
"""
    report, _ = verified(engine, setup, "f(x, ones(1).device)")
    assert (report["problems"], report["ops"]) == ([], {"user::f": 1})


@on_both_engines
def test_an_in_place_kernel_that_returns_a_changed_copy(engine):
    report, _ = verified(engine, DEVICE + "impl --tensors relu_ toy lambda x: x.clamp(min=0)", "x.relu_()")
    assert "after the call, self[1, 0] is -4, not 0" in report["problems"][0]["message"]


@on_both_engines
@pytest.mark.parametrize(("view", "elements"), [("x[:, :2]", 1), ("x[0, 1:]", 1), ("x", 0)])
def test_a_kernel_that_writes_around_its_argument(engine, view, elements):
    flat = "np.lib.stride_tricks.as_strided(x, [{'x': 6, 'x[:, :2]': 5}.get(VIEW, 3)], [4])"
    setup = f"{DEVICE}VIEW = {view!r}\nimpl zero_ toy lambda x: {flat}.fill(0) or x"
    report, _ = verified(engine, setup, f"{view}.zero_()")
    assert blamed(report) == [("aten::zero_", "out-of-bounds")] * elements


def test_a_write_that_another_thread_may_have_made_is_no_pass():
    thread = "import threading\ndone = threading.Event()\nthreading.Thread(target=done.wait).start()\n"
    kernel = "impl zero_ toy lambda x: np.lib.stride_tricks.as_strided(x, [3], [4]).fill(0) or x"
    report, *_ = verified("embedded", DEVICE + thread + kernel, "x[0, 1:].zero_()", "done.set()")
    assert blamed(report) == [(None, "nothing-compared")] and "another thread" in report["skipped"]["aten::zero_"]


@on_both_engines
def test_a_kernel_may_write_between_the_elements_of_its_input(engine):
    setup = DEVICE + "impl neg.out toy lambda x, out: np.negative(x, out)"
    report, _ = verified(engine, setup, "aten.neg.out(x[:, 0], out=x[:, 1])")
    assert (report["problems"], report["compared"]) == ([], 1)


@on_both_engines
@pytest.mark.parametrize(("second", "faults"), [("x + 1", 1), ("x", 0)])
def test_a_kernel_that_overwrites_its_previous_result(engine, second, faults):
    setup = DEVICE + "kept = x.clone()\nimpl --tensors neg toy lambda x: kept.copy_(x * -1)"
    assert blamed(verified(engine, setup, f"(-x, -({second}))")[0]) == [("aten::neg", "reused-result")] * faults


@on_both_engines
@pytest.mark.parametrize(("index", "faults"), [("[0, 0]", 0), ("[0, 1]", 1)])
def test_any_value_may_win_at_a_repeated_index(engine, index, faults):
    setup = DEVICE + "impl index_put_ toy lambda x, i, v, _: x.__setitem__(i[0], v[::-1]) or x"
    report, _ = verified(engine, setup, f"x.clone().index_put_([tensor({index}, device='toy')], x)")
    assert (report["compared"], "repeated" in report["skipped"].get("aten::index_put_", "")) == (faults, not faults)


@on_both_engines
def test_a_result_that_is_secretly_an_argument(engine):
    setup = "define f(Tensor x) -> Tensor\nimpl f CPU lambda x: x.copy()\nimpl f toy lambda x: x[...]"
    assert blamed(verified(engine, DEVICE + setup, "f(x)")[0]) == [("user::f", "undeclared-alias")]


@on_both_engines
@pytest.mark.parametrize(("index", "faults"), [("2 - x[:, ::-1].argmax(1)", 0), ("x.argmin(1)", 1)])
def test_indices_may_differ_only_among_equal_elements(engine, index, faults):
    report, _ = verified(engine, f"{DEVICE}impl max.dim toy lambda x, *_: (x.max(1), {index})", "x.max(1)")
    assert (len(report["problems"]), report["compared"]) == (faults, 1)


@pytest.mark.parametrize(
    ("kernel", "call"),
    [
        ("max toy lambda x: np.array(x.max() - 1)", "max()"),
        ("max.dim toy lambda x, *_: (np.array(x.max() - 1), np.array(x.argmax()))", "max(0)"),
        ("cummax toy lambda x, _: (np.maximum.accumulate(x), np.array([3, 3, 3, 3, 4]))", "cummax(0)"),
    ],
    ids=["an integer maximum", "integer values beside indices", "an index ahead of its place"],
)
def test_a_wrong_result_does_not_pass_for_a_tie(kernel, call):
    report, _ = verified("pytorch", f"{DEVICE}impl {kernel}", f"tensor([0, 0, 0, 0, 3], device='toy').{call}")
    assert blamed(report) == [(f"aten::{kernel.split()[0]}", "wrong-result")]


@pytest.mark.parametrize(("factor", "faults"), [(1, 0), (2, 1)])
def test_an_out_argument_that_is_a_workspace_is_not_compared(factor, faults):
    kernel = f"lambda x, output, buffer: (output.copy_(x.sigmoid().log() * {factor}), buffer)"
    call = "aten.log_sigmoid_forward.output(x, output=x.clone(), buffer=x.clone())"
    report, _ = verified("pytorch", f"{DEVICE}impl --tensors log_sigmoid_forward.output toy {kernel}", call)
    assert (len(report["problems"]), report["compared"]) == (faults, 1)


def test_the_running_statistics_that_a_functional_batch_norm_returns_count():
    setup = """
impl --tensors _native_batch_norm_legit_functional toy:
    y, *saved = aten.native_batch_norm(input, None, None, None, None, True, momentum, eps)
    return y, *saved, running_mean.clone(), running_var.clone()
"""
    call = "aten._native_batch_norm_legit_functional(x, None, None, x[0].clone(), x[1].abs(), True, 0.1, 1e-5)"
    [problem] = verified("pytorch", DEVICE + setup, call)[0]["problems"]
    assert "result[3]" in problem["message"]


@on_both_engines
def test_a_kernel_that_changes_the_shape_of_its_input(engine):
    report, _ = verified(engine, DEVICE + "impl --tensors neg toy lambda x: x.unsqueeze_(0)[0] * -1", "-x")
    assert blamed(report) == [("aten::neg", "undeclared-mutation")]


@on_both_engines
def test_a_mask_does_not_hide_errors_beside_it(engine):
    setup = DEVICE + "impl add.Tensor toy lambda a, b, alpha: a * 2 + b\nmask = tensor([0, 0, -1e30], device='toy')"
    assert blamed(verified(engine, setup, "x + mask")[0]) == [("aten::add.Tensor", "wrong-result")]


@on_both_engines
def test_random_ops_and_ops_without_a_reference_are_skipped(engine):
    setup = """
define alone(Tensor x) -> Tensor
impl alone toy lambda x: x + 1
define noisy(Tensor x) -> Tensor
impl --tensors noisy CPU,toy lambda x: x + rand(3, device=x.device)
impl neg toy lambda x: -x
manual_seed(0)
"""
    again = "after = rand(1).item()\n_ = manual_seed(0)\n_ = noisy(x), rand(1, device='toy')\nafter == rand(1).item()"
    report, error, is_same = verified(engine, DEVICE + setup, "(alone(-x), noisy(x), rand(1, device='toy'))", again)
    assert (report["ops"], error, is_same) == ({"aten::neg": 1}, "", "True")
    assert "no reference" in report["skipped"]["user::alone"] and "random" in report["skipped"]["user::noisy"]


@on_both_engines
@pytest.mark.parametrize("call", ["x + x", "ones(2) + 1", "1"])
def test_a_run_that_compares_nothing_does_not_pass(engine, call):
    report, error = verified(engine, DEVICE, call)
    assert (report["compared"], blamed(report)) == (0, [(None, "nothing-compared")])
    assert error == "CommandError: verify compared nothing"


@on_both_engines
def test_a_kernel_that_raises_is_named_and_its_error_goes_on(engine):
    report, error = verified(engine, DEVICE + "impl relu toy lambda x: x[5]", "x.relu()")
    assert "it raises IndexError" in report["problems"][0]["message"] and error.startswith("IndexError")


def test_a_run_that_ends_early_is_no_plain_pass():
    [_, output] = play("embedded", DEVICE + "impl neg toy lambda x: -x", "verify -x, 1 / 0")
    assert "no differences in 1 call of 1 op; some calls were not seen" in output


@on_both_engines
def test_the_failing_calls_are_saved_and_outlive_a_sound_run(engine, tmp_path):
    path = tmp_path / "bad.samples"
    verified(
        engine,
        DEVICE + BAD_RELU,
        f"--save {path} x.t().relu()",
        "impl relu toy lambda x: x * (x > 0)",
        f"verify --save {path} x.relu()",
    )
    [call] = read_samples(path).calls
    tensor = call.arguments["self"]
    assert (call.op, tensor.device, tensor.layout) == ("aten::relu", "toy", "transposed")
    assert tensor.values.tolist() == [[1, -4], [-2, 5], [3, 5]]


def test_a_block_on_a_device_that_defers_its_work():
    setup = "load lazy\nimpl relu lazy lambda x: np.maximum(x, 0)\nx = ones(2, device='lazy')"
    [_, output] = play("embedded", setup, "verify --json:\n    y = x * 2 - 3\n    y.relu() + 1\n")
    report = json.loads(output)
    assert (report["problems"], report["ops"]["aten::relu"]) == ([], 1)


@on_both_engines
def test_check_shrinks_a_saved_call_and_confirms_the_fix(engine, tmp_path):
    check = f"check --json --quick --samples {tmp_path / 'bad.samples'}"
    *_, before, _, after = verified(
        engine,
        DEVICE + "impl neg toy lambda x: np.where(x == 1234, x, -x)",
        f"--save {tmp_path / 'bad.samples'} -arange(5000.0, device='toy')",
        check,
        "impl neg toy lambda x: -x",
        check,
    )
    [problem] = json.loads(before.splitlines()[0])["problems"]
    assert "1234.0" in problem["call"] and problem["call"].count(",") < 130
    assert json.loads(after)["problems"] == []
