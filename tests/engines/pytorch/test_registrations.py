"""Ops and kernels really come and go, and no handle outlives its op."""

import pytest
from support.torch_sessions import after, play

pytestmark = pytest.mark.usefixtures("torch")

F = """
define f(Tensor x) -> Tensor
impl f CPU lambda x: x + 1
x = zeros(1)
"""
MODES = """
from torch.utils._python_dispatch import TorchDispatchMode
class Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # importing the compiler takes seconds
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return op(*args, **(kwargs or {}))
def unseen(call):
    with Mode(), torch._C._DisableTorchDispatch():
        return call()
"""


def test_kernels_stack_and_unwind_without_a_warning():
    outputs = after(F, "impl f CPU lambda x: x + 2\nf(x)", "remove f CPU\nf(x)", "undo\nf(x)", "undo\nf(x)")
    assert outputs == ["tensor([2.])", "tensor([1.])", "tensor([2.])", "tensor([1.])"]


def test_undo_leaves_nothing_in_the_dispatcher():
    assert after(F, "undo\nundo\nrepr(torch._C._dispatch_dump('user::f')), hasattr(ops.user, 'f')") == [
        "(\"''\", False)"
    ]


@pytest.mark.parametrize("removal", ["remove f", "undo\nundo", "define f(Tensor x, int n=1) -> Tensor"])
def test_a_kept_handle_raises_and_calls_no_other_op(removal):
    keep = "packet, overload, keys = f, f.default, DispatchKeySet(DispatchKey.CPU)\noverload.redispatch(keys, x)"
    others = "".join(f"define g{n}(Tensor x) -> Tensor\nimpl g{n} CPU lambda x: x + 9\n" for n in range(5))
    calls = ("packet(x)", "overload(x)", "overload.redispatch(keys, x)")
    for output in after(f"{F}{keep}\n{removal}\n{others}", *calls):
        assert output.startswith("OpRuntimeError: user::f was removed")


def test_undoing_a_removal_brings_handles_back():
    setup = F + "packet, overload = f, f.default\nnames = {overload: 'f'}\nremove f\nundo"
    assert after(setup, "packet(x), overload(x), names[overload]") == ["(tensor([1.]), tensor([1.]), 'f')"]


def test_removing_one_overload_spares_the_others():
    setup = F + "define f.two(Tensor x, int n) -> Tensor\nimpl f.two CPU lambda x, n: x + n\npacket, two = f, f.two"
    alive, kept, gone = after(setup + "\nremove f.two", "packet(x)", "two(x, 2)", "hasattr(packet, 'two')")
    assert (alive, gone) == ("tensor([1.])", "False")
    assert "user::f.two was removed" in kept


@pytest.mark.parametrize("end", ["lib._destroy()", "del lib"])
def test_the_end_of_a_library_disarms_its_handles(end):
    setup = f"""
lib = Library("mine", "DEF")
lib.define("f(Tensor x) -> Tensor")
lib.impl("f", lambda x: x, "CPU")
packet, overload = ops.mine.f, ops.mine.f.default
{end}
"""
    *calls, own = after(setup, "packet(ones(1))", "overload(ones(1))", "engine.own_ops(), engine.own_kernels()")
    assert all("mine::f was removed" in output for output in calls)
    assert own == "([], [])"


def test_a_handle_is_disarmed_after_torch_ops_dropped_its_packet():
    setup = (
        F
        + """
lib = Library("user", "FRAGMENT")
lib.define("f.two(Tensor x) -> Tensor")
overload = ops.user.f.default
lib._destroy()
remove f
"""
    )
    assert "user::f was removed" in after(setup, "overload(x)")[0]


def test_overloads_with_the_same_arguments_come_and_go():
    twins = F + "define f.twin(Tensor x) -> Tensor\nimpl f.twin CPU lambda x: x + 2\n"
    calls = "f.default(x), f.twin(x)"
    first, gone, again, changed = play(
        twins + calls,
        "remove f.twin\nremove f\nengine.overloads('user::f')",
        twins + calls,
        "remove f.twin\ndefine f() -> ()",
    )
    assert first == again == "(tensor([1.]), tensor([2.]))"
    assert gone == "[]"
    assert "cannot change its schema" in changed


def test_a_right_kernel_for_a_view_op_is_accepted():
    kernel = "impl select.int CPU lambda self, dim, index: self[(slice(None),) * dim + (index, ...)]"
    assert after(kernel, "x = zeros(2, 2)\nx[:, 1].fill_(3).numel(), x.tolist()") == ["(2, [[0.0, 3.0], [0.0, 3.0]])"]


def test_what_a_library_registers_is_the_sessions_own_and_can_be_removed():
    setup = """
lib = Library("mine", "DEF")
lib.define("f(Tensor x) -> Tensor")
lib.impl("f", lambda x: x + 1, "CPU")
lib.impl("f", lambda x: redispatch(x) * 2, "Autograd")
import torch.ao.quantization.fx._decomposed  # PyTorch's own, registered late
"""
    own = "engine.own_ops(), [(k.key, k.source.origin, k.source.line) for k in engine.own_kernels()]"
    assert after(setup, own, "ops.mine.f(ones(1))", "remove mine::f Autograd\nops.mine.f(ones(1))") == [
        "(['mine::f'], [('CPU', 'user', 4), ('Autograd', 'user', 5)])",
        "tensor([4.])",
        "tensor([2.])",
    ]


def test_a_plugins_library_outlives_setup_and_is_rolled_back(tmp_path):
    plugin = tmp_path / "plugin.py"
    plugin.write_text(
        "def setup(session):\n"
        "    lib = session.namespace['Library']('plug', 'DEF')\n"
        "    lib.define('f(Tensor x) -> Tensor')\n"
        "    lib.impl('f', lambda x: x + 1, 'CPU')\n"
    )
    load = f"load {plugin}\nops.plug.f(ones(1)), engine.own_kernels()[0].source.origin"
    loaded = "(tensor([2.]), 'plugin')"
    assert play(load, "undo\nhasattr(ops.plug, 'f')", load) == [loaded, "False", loaded]


@pytest.mark.parametrize(("key", "device"), [("CPU", "cpu"), ("Meta", "meta")])
def test_a_kernel_for_an_aten_op_is_used_and_undone(key, device):
    shape = f"unseen(lambda: ones(3, device='{device}').relu().numel()), ones(3, device='{device}').relu().numel()"
    assert after(MODES, f"impl relu {key} lambda self: self[:1]\n{shape}", f"undo\n{shape}") == ["(1, 1)", "(3, 3)"]


def test_a_removed_kernel_is_not_called_under_a_mode():
    assert after(MODES + F + "impl f CPU lambda x: x + 2\nundo", "unseen(lambda: f(x))") == ["tensor([1.])"]


def test_fallbacks_stack_and_work_under_a_mode():
    setup = (
        MODES
        + """
def logging(label):
    return lambda op, *args, **kwargs: print(label, op) or redispatch(*args, **kwargs)
fallback TESTING_ONLY_GenericMode logging("old")
fallback TESTING_ONLY_GenericMode logging("new")
define f(Tensor x) -> Tensor
impl f CPU lambda x: x
x = ones(1)
def call():
    with include_key(parse_key("TESTING_ONLY_GenericMode")):
        f(x)
        x.neg()
"""
    )
    stacked, unstacked = after(setup, "unseen(call)", "undo\nundo\nundo\nf = lambda x: x\ncall()")
    assert stacked.splitlines() == ["new user.f.default", "new aten.neg.default"]
    assert unstacked == "old aten.neg.default"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("fallback AutogradCPU fallthrough", "a fallback of its own for AutogradCPU"),
        ("remove relu CPU", "can be shadowed but not removed"),
        ("remove aten::relu", "cannot be removed"),
        ("define name(Tensor x) -> Tensor", "torch.ops.user.name is something else"),
        ("define f.op(Tensor x) -> Tensor", "torch.ops.user.f.op is something else"),
        ("define aten::add.int(Tensor x) -> Tensor", "already defined"),
        ("impl relu PythonDispatcher fallthrough", "takes no kernel"),
        ("capture(abs, ones(1))", "needs the embedded engine"),
    ],
)
def test_what_pytorch_cannot_do_is_refused(command, words):
    refusal, own = play(command, "engine.own_ops(), engine.own_kernels()")
    assert words in refusal
    assert own == "([], [])"


def test_a_kernel_from_get_kernel_raises_once_its_op_is_gone():
    setup = (
        "define f(Tensor x) -> Tensor\nimpl f CPU lambda x: x + 1\nkept = torch.library.get_kernel('user::f', 'CPU')"
    )
    call = "kept.call_boxed(DispatchKeySet(DispatchKey.CPU), ones(1))"
    before, afterwards = after(setup, call, f"remove f\n{call}")
    assert before == "tensor([2.])" and "user::f was removed" in afterwards


def test_the_kernels_of_a_functional_twin_are_the_users():
    setup = "define f(Tensor(a!) x) -> ()\nfunctional g f"
    assert after(setup, "{kernel.source.origin for kernel in engine.own_kernels()}") == ["{'user'}"]
