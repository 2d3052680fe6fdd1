"""What a kernel attached with `impl` gets, and what it may give back."""

import pytest
from support.torch_sessions import after, play

pytestmark = pytest.mark.usefixtures("torch")

DEVICES = pytest.mark.parametrize("device", ["cpu", "toy"])


def with_kernel(device, schema, kernel):
    return f"backend {device}\ndefine {schema}\nimpl f {device} {kernel}\nx = arange(6.0, device='{device}')"


def test_every_argument_arrives_with_defaults_filled_in():
    schema = "f(Tensor x, int[2] size=3, Tensor? y=None, *, ScalarType dtype=long, float alpha=1.0) -> str"
    show = "lambda x, *args, **kwargs: repr((type(x).__name__, args, kwargs))"
    arrays, tensors = after(
        with_kernel("cpu", schema, show), "print(f(x, alpha=2.0))", f"impl --tensors f CPU {show}\nprint(f(x))"
    )
    assert arrays == "('ndarray', ([3, 3], None), {'dtype': dtype('int64'), 'alpha': 2.0})"
    assert tensors == "('Tensor', ([3, 3], None), {'dtype': torch.int64, 'alpha': 1.0})"


@DEVICES
def test_arrays_share_memory_and_a_returned_argument_is_that_tensor(device):
    setup = with_kernel(device, "f(Tensor(a!) x) -> Tensor(a!)", "lambda x: np.negative(x, out=x)")
    assert after(setup, "view = x[1::2]\nf(view) is view, x.tolist()") == ["(True, [0.0, -1.0, 2.0, -3.0, 4.0, -5.0])"]


@DEVICES
def test_a_returned_view_keeps_its_aliasing(device):
    setup = with_kernel(device, "f(Tensor(a) x) -> Tensor(a)", "lambda x: x.reshape(2, 3).T[1:]")
    assert after(setup, "f(x)[0] = 9\nx.tolist()") == ["[0.0, 9.0, 2.0, 3.0, 9.0, 5.0]"]


@DEVICES
@pytest.mark.parametrize(
    ("kernel", "call", "expected"),
    [
        ("x[::-1]", "f(x[:3])", "([2.0, 1.0, 0.0], torch.float32)"),
        ("x.sum()", "f(x)", "(15.0, torch.float32)"),
        ("x + x", "f(x[:2].to(bfloat16))", "([0.0, 2.0], torch.bfloat16)"),
        ("x > 0", "f(x[:2])", "([False, True], torch.bool)"),
        ("x * 2", "f(x[:0])", "([], torch.float32)"),
        ("np.broadcast_to(np.float64(1), 2)", "f(x)", "([1.0, 1.0], torch.float64)"),
    ],
)
def test_results_of_every_kind(device, kernel, call, expected):
    setup = with_kernel(device, "f(Tensor x) -> Tensor", f"lambda x: {kernel}") + f"\ny = {call}"
    assert after(setup, "y.tolist(), y.dtype", "print(y.device.type)") == [expected, device]


def test_lists_and_numbers_come_back():
    setup = with_kernel("cpu", "f(Tensor[] xs) -> (Tensor[], int)", "lambda xs: (xs[::-1], np.int64(len(xs)))")
    assert after(setup, "f([x[:1], x[1:2]])") == ["([tensor([1.]), tensor([0.])], 2)"]


def test_a_tensor_stays_resizable_unless_a_kernel_keeps_its_array():
    setup = with_kernel(
        "cpu", "f(Tensor x, bool keep) -> Tensor", "lambda x, keep: (keep and kept.append(x), x[:1])[1]"
    )
    free, pinned = after(
        setup + "\nkept = []", "y = f(x, False)\nx.resize_(9).shape", "y = f(x, True)\nx.resize_(10**7)"
    )
    assert free == "torch.Size([9])"
    assert "not resizable" in pinned


def test_a_number_for_a_tensor_stays_a_number_and_can_be_passed_on():
    setup = "impl remainder.Tensor BackendSelect lambda self, other: print(repr(other)) or redispatch(self, other)"
    assert after(setup, "tensor([5], dtype=int32) % 2") == ["2\ntensor([1], dtype=torch.int32)"]


def test_a_fallback_and_a_derived_kernel_can_pass_a_number_on():
    setup = """
mode = parse_key("TESTING_ONLY_GenericMode")
def again(op, *args, **kwargs):
    with exclude_keys(DispatchKeySet(mode)):
        return op(*args, **kwargs)
fallback TESTING_ONLY_GenericMode again
backend toy
impl remainder.Tensor toy lambda self, other: self % other
x = tensor([5.0], device="toy")
"""
    through_fallback = "with include_key(mode):\n    y = tensor([5.0]) % 2\ny"
    assert after(setup, through_fallback, "x %= 3\nx.item()") == ["tensor([1.])", "2.0"]


@pytest.mark.parametrize(
    ("returns", "result", "words"),
    [
        ("Tensor", "None", "returned None where the schema has Tensor"),
        ("Tensor", "1.5", "returned a float"),
        ("Tensor", "np.array(['a'])", "returned an array of <U1"),
        ("(Tensor, Tensor)", "(x, x, x)", "returned a tuple of 3, but the schema has 2 results"),
        ("int", "'two'", "returned a str where the schema has int"),
        ("Tensor[]", "x", "where the schema has Tensor[]"),
        ("()", "x", "the schema returns nothing"),
    ],
)
def test_a_result_that_does_not_fit_names_op_and_kernel(returns, result, words):
    (error,) = after(with_kernel("cpu", f"f(Tensor x) -> {returns}", f"lambda x: {result}"), "f(x)")
    assert error.startswith("OpRuntimeError: the CPU kernel of user::f (at ")
    assert words in error


def test_a_kernels_own_exception_passes_unchanged():
    setup = with_kernel("cpu", "f(Tensor x) -> Tensor", "lambda x: {}['key']")
    assert after(setup, "f(x)") == ["KeyError: 'key'"]


@pytest.mark.parametrize("limit", [997, 1000, 1002, 10**6])
def test_a_kernel_that_calls_itself_for_ever(limit):
    setup = f"import sys\nsys.setrecursionlimit({limit})\nimpl relu Autograd lambda self: self.relu()"
    error, afterwards = after(setup, "ones(1).relu()", "undo\nones(1).relu()")
    assert error.startswith("RecursionError")
    assert afterwards == "tensor([1.])"


def test_redispatch_needs_a_kernel():
    assert "only inside a kernel" in play("redispatch(ones(1))")[0]


def test_a_missing_kernel_is_reported_in_two_lines():
    (error,) = after(with_kernel("cpu", "f(Tensor x) -> Tensor", "lambda x: x"), "backend toy\nf(x.to('toy'))")
    assert error.splitlines()[0] == "NoKernelError: user::f has no kernel for PrivateUse1 (toy), only for CPU"
    assert "impl f toy" in error


@pytest.mark.parametrize(
    ("command", "call"),
    [
        ("impl resize_ CPU lambda self, size, memory_format: self", "arange(1e7)"),
        ("impl select.int CPU lambda self, dim, index: self[:1, :1]", "ones(9, 9)[0]"),
        ("impl empty.memory_format CPU lambda size, **options: np.zeros(1, 'f4')", "empty(3000)"),
        ("impl clone CPU lambda self, memory_format: self.copy('K')", "ones(9, 9).t().contiguous()"),
    ],
)
def test_too_little_memory_never_reaches_cpp(command, call):
    assert "PyTorch's own kernels rely on that" in after(command, call)[0]


@pytest.mark.parametrize(("call", "op", "out"), [("x * x", "mul.Tensor", "mul.out"), ("x.abs()", "abs", "abs.out")])
def test_a_missing_kernel_is_reported_under_the_op_that_was_called(call, op, out):
    (error,) = after("backend toy\nx = ones(2, device='toy')", call)
    assert error.startswith(f"NoKernelError: aten::{op} has no kernel for PrivateUse1 (toy): ")
    assert f"through aten::{out}," in error and f"impl {op} toy" in error


@pytest.mark.parametrize("op", ["to.dtype", "_to_copy"])
def test_a_cast_of_a_number_must_give_one_element(op):
    (error,) = after(f"impl {op} CPU lambda *args, **kwargs: np.zeros(0, np.float32)", "ones(4) + 1")
    assert "gave the shape [0] where [] was asked for" in error
