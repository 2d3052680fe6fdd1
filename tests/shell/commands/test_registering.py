import random

import pytest
from support.shell import failure, served, snapshot, start

from opshell import OpshellError

F = "define f(Tensor x, float k=2.0) -> Tensor\nimpl f CPU lambda x, k: x * k\nx = ones(1)\n"


@pytest.mark.parametrize(
    ("text", "op"),
    [
        ("relu", "user::relu"),
        ("aten::relu", "aten::relu"),
        ("torch.ops.aten.relu.default", "aten::relu"),
        ("aten.add.Tensor", "aten::add.Tensor"),
        ("add.Tensor", "aten::add.Tensor"),
        ("add", "mine::add.only"),
        ("ops.mine.add.only", "mine::add.only"),
    ],
)
def test_the_ways_to_name_an_op(text, op):
    session = start("define relu(Tensor x) -> Tensor\ndefine mine::add.only(Tensor x) -> Tensor")
    assert session.run(f"table {text}").table.op == op


@pytest.mark.parametrize(
    ("text", "key"),
    [("autogradcpu", "AutogradCPU"), ("xla", "XLA"), ("toy", "PrivateUse1"), ("AutogradToy", "AutogradPrivateUse1")],
)
def test_the_ways_to_name_a_key(text, key):
    assert start("backend toy").run(f"table relu {text}").keys == (key,)


def test_a_bare_name_is_bound_only_while_it_is_free_and_has_an_op():
    session = start(
        F + "define x(Tensor a) -> Tensor\ndefine print(Tensor a) -> Tensor\ndefine f.two(Tensor x) -> Tensor"
    )
    assert session.run("x.tolist()") == [1.0] and "print" not in session.namespace
    assert "ops.user.x" in session.output.notices[2]
    session.run("remove f.default")
    assert "f" in session.namespace
    session.run("remove f")
    assert "f" not in session.namespace
    assert session.run("undo\nundo\nf.default(x).tolist()") == [2.0]


def test_defining_again_keeps_the_kernels_that_fit():
    session = start(F + "impl f Meta lambda *args: args[0]\nimpl f Autograd fallthrough")
    assert session.run("define f(Tensor x, float k=5.0) -> Tensor\nf(x).tolist()") == [5.0]
    assert not session.output.warnings
    session.run("define f(Tensor x) -> Tensor")
    assert "at CPU," in session.output.warnings[0]
    assert [served(session, "f", key).served_from for key in ("CPU", "Meta", "AutogradCPU")] == [
        None,
        "Meta",
        "Autograd",
    ]
    assert session.run("undo\nundo\nf(x).tolist()") == [2.0]


def test_what_kernels_get():
    session = start(
        """
define g(Tensor x, Tensor y, int n=3, *, str mode="m") -> Tensor
seen = []
def note(x, y, n, *, mode):
    seen.append((type(x).__name__, n, mode))
    return x
impl g CPU, XLA note
impl --tensors g CUDA note
impl g Meta note
for device in "cpu", "xla", "cuda", "meta":
    g(ones(1, device=device), ones(1, device=device))
"""
    )
    assert session.namespace["seen"] == [("ndarray", 3, "m")] * 2 + [("Tensor", 3, "m")] * 2


@pytest.mark.parametrize(
    "kernel",
    [
        ":\n    return x * from_ * lambda_",
        " lambda x, a, lambda_: x * a * lambda_",
        " lambda x, a, **k: x * a * k['lambda']",
    ],
)
def test_arguments_named_like_keywords(kernel):
    session = start(f"define g(Tensor x, int from, *, float lambda=3.0) -> Tensor\nimpl g CPU{kernel}")
    assert session.run("g(ones(1), 2).tolist()") == [6.0]


def test_ufuncs_and_builtins_are_kernels():
    session = start(F + "impl f CPU np.multiply\ndefine h(int a, int b) -> int\nimpl h CompositeExplicitAutograd max")
    assert session.run("f(x, 4.0).tolist(), h(1, 7)") == ([4.0], 7)


@pytest.mark.parametrize(
    "text",
    [
        "impl f CPU lambda x: x",
        "impl f CPU lambda x, k, more: x",
        "impl f CPU np.negative",
        "impl add.Tensor CPU np.add",
        "impl f CPU 3",
        "impl f XLA,Nowhere lambda x, k: x",
        "fallback XLA lambda: 0",
        "fallback XLA,CompositeImplicitAutograd fallthrough",
        "fallback XLA,CPU cpu",
        "define aten::relu(Tensor x) -> Tensor",
        "define f.default(Tensor x) -> Tensor",
        "remove relu",
        "remove f CPU,XLA",
        "remove fallback XLA",
        "backend 3d",
    ],
)
def test_a_refused_command_changes_nothing(text):
    session = start(F)
    before = snapshot(session)
    with pytest.raises(OpshellError):
        session.run(text)
    assert snapshot(session) == before
    session.run("undo")
    assert served(session, "f", "CPU").served_from is None


def test_kernels_stack_and_unwind():
    session = start(F + "impl f CPU lambda x, k: x * 10")
    assert session.output.notices[-1].startswith("replaced")
    assert session.run("f(x).tolist()") == [10.0]
    assert session.run("remove f CPU\nf(x).tolist()") == [2.0]
    assert session.run("undo\nf(x).tolist()") == [10.0]


def test_a_backend_kernel_on_a_composite_op_warns():
    session = start("define c(Tensor x) -> Tensor\nimpl c CompositeImplicitAutograd lambda x: x + x")
    session.run("impl c AutogradXLA lambda x: x\nimpl c XLA lambda x: x")
    assert not session.output.warnings
    session.run("impl c CPU lambda x: x")
    assert "AutogradCPU" in session.output.warnings[0]


def test_fallbacks():
    session = start(F + "backend toy\nt = ones(1, device='toy')")
    assert "impl f" in failure(session, "f(t)").hint
    assert session.run("fallback toy cpu\nf(t).tolist()") == [2.0]
    assert session.run("fallback toy:\n    return args[0]\nf(t).tolist()") == [1.0]
    assert session.run("remove fallback toy\nf(t).tolist()") == [2.0]


def random_command(rng):
    op, key = rng.choice(["f", "g", "add.Tensor", "add_.Tensor", "add.out"]), rng.choice(["XLA", "toy", "Autograd"])
    return rng.choice(
        [
            f"define {rng.choice('fg')}(Tensor x{rng.choice(['', ', int n'])}) -> Tensor",
            f"impl {op} {key} lambda *args, **kwargs: None",
            f"impl {op} {key} lambda x: x",
            f"impl {op} {key} fallthrough",
            f"remove {op} {key}",
            f"remove {op}",
            f"fallback {key} cpu",
            f"backend {key}",
        ]
    )


@pytest.mark.parametrize("seed", range(8))
def test_undo_walks_back_through_every_state_and_save_replays_them(seed, tmp_path):
    rng, session = random.Random(seed), start()
    states = [snapshot(session)]
    for _ in range(120):
        if len(states) > 1 and rng.random() < 0.25:
            session.run("undo")
            states.pop()
        elif session.interact(random_command(rng)):
            states.append(snapshot(session))
        assert snapshot(session) == states[-1]
    session.run(f"save {tmp_path}/s.ops")
    replay = start()
    replay.run_file(tmp_path / "s.ops")
    assert snapshot(replay) == states[-1]
    for state in reversed(states[:-1]):
        session.run("undo")
        assert snapshot(session) == state
    assert "nothing to undo" in failure(session, "undo").message
