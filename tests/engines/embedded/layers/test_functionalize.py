"""A functionalized program must do what the program does, with no mutation reaching a backend."""

import random
import subprocess
import sys

import pytest
from support.twinned import plain

from opshell import Session
from opshell.engines.recorder import Recorder

VIEWS = [
    *("{}", "{}[0]", "{}.transpose(0, -1)", "{}[..., 1:]", "{}.reshape(-1)", "{}[None]", "{}.unbind(0)[-1]"),
    *("{}.split(1)[0]", "{}.flatten()[::2]", "{}.detach()", "{}.unfold(0, 1, 2)", "{}.permute(*range({}.ndim)[::-1])"),
]
WRITES = ["{}.add_(1)", "{}.mul_({}.sum() / 50)", "{}.zero_()", "{}[...] = 3", "aten.neg({0}.clone(), out={0})"]


def values(tensors):
    return [plain(tensor)[3] for tensor in tensors]


def backend_ops(hops):
    """The ops that the program's own calls come to at the backend."""
    for hop in hops:
        yield from [hop.site.op] if hop.site.key == "CPU" else backend_ops(hop.children)


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed):
    rng = random.Random(seed)
    lines, names = ["t0 = x", "t1 = x * 2"], ["t0", "t1"]
    for _ in range(8):
        view = rng.choice(VIEWS).replace("{}", rng.choice(names))
        names.append(f"t{len(names)}")
        lines += [f"{names[-1]} = {view}", f"if not {names[-1]}.numel() or not {names[-1]}.ndim: {names[-1]} = t1"]
        lines.append(rng.choice(WRITES).replace("{}", "{0}").format(rng.choice(names)))
    session = Session()
    session.run("def f(x):\n    " + "\n    ".join(lines) + f"\n    return {', '.join(names)}")
    f, engine = session.namespace["f"], session.workspace.engine
    inputs = [session.namespace["arange"](60.0).view(3, 4, 5)[:, 1:].transpose(0, seed % 3) for _ in range(2)]
    recorder = Recorder()
    with engine.tracing(recorder):
        results = session.namespace["functionalize"](f)(inputs[0])
    assert values([*results, inputs[0]]) == values([*f(inputs[1]), inputs[1]])
    mutations = [op for op in backend_ops(recorder.finish().hops) if engine.schema(op).is_mutable]
    assert mutations in ([], ["aten::copy_"])


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ("a.add_(1); return b * 1", "x, x[1]"),
        ("a.add_(b); b.mul_(2); return a", "x, x"),
        ("z = tensor([1, 2, 3]); z[1:].add_(5); w = zeros(3); w.add_(z); return w", "x, x"),
        ("c = a.half(); c.add_(b); return c", "x, x + 1"),
        ("a.t_(); a[0].zero_(); return a", "x, None"),
        ("out = empty(0); aten.add(a, b, out=out); return out", "x, x * 2"),
        ("x.add_(b); return x[0]", "None, x * 2"),
        ("return functionalize(lambda t: t.add_(1))(a[0]) * 2", "x, None"),
    ],
)
def test_unusual_programs(body, arguments):
    outcomes = []
    for function in ("f", "functionalize(f)"):
        session = Session()
        session.run(f"def f(a, b): {body}\nx = arange(6.).view(2, 3)\nresult = {function}({arguments})")
        outcomes.append([plain(session.namespace[name].contiguous()) for name in ("result", "x")])
    assert outcomes[0] == outcomes[1]


def test_gradients_flow_through_a_functionalized_function():
    session = Session()
    session.run(
        "def f(x):\n    y = x * x\n    y[0].mul_(3)\n    return y.sum()\nx = tensor([1., 2.], requires_grad=True)"
    )
    session.run("functionalize(f)(x).backward()")
    assert session.namespace["x"].grad.tolist() == [6, 4]


BUMP = """
define bump(Tensor(a!) x, Tensor(b!)? y, Tensor(c!)[] zs, *, float by=1.0) -> Tensor
impl bump CPU:
    for array in [x, *zs] + ([] if y is None else [y]):
        array += by
    return x.sum()
def program(x):
    return bump(x[0], None, [x[1], x[2]], by=2.0)
x = zeros(3, 2)
"""


def test_an_op_without_a_twin_gets_one_when_first_functionalized():
    session = Session()
    session.run(BUMP + "total = functionalize(program)(x)")
    assert (session.namespace["total"].item(), session.namespace["x"].tolist()) == (4, [[2, 2]] * 3)
    assert "user::bump_functional" in session.workspace.engine.own_ops()


TWIN = BUMP + (
    "functional bumped bump\n"
    "print(ops.user.bumped.default._schema)\n"
    "total, first, second, rest = bumped(x[0], None, [x[1]], by=5.0)\n"
    "print(total.item(), first.tolist(), second, rest[0].tolist(), x.sum().item())\n"
    "print(functionalize(program)(x).item(), x.tolist())\n"
    "try: bumped(ones(2, requires_grad=True), ones(1), [])[1].sum().backward()\n"
    "except RuntimeError as error: print('user::bumped' in str(error))\n"
    "undo\n"
    "print(hasattr(ops.user, 'bumped'))\n"
)


@pytest.mark.parametrize("engine", [[], ["--torch"]])
def test_the_functional_command(engine, request):
    if engine:
        request.getfixturevalue("torch")
    done = subprocess.run([sys.executable, "-m", "opshell", *engine, "-c", TWIN], capture_output=True, text=True)
    assert done.stdout.replace("by=1.)", "by=1.0)").splitlines() == [
        "user::bumped(Tensor x, Tensor? y, Tensor[] zs, *, float by=1.0) -> (Tensor, Tensor, Tensor?, Tensor[])",
        "10.0 [5.0, 5.0] None [5.0, 5.0] 0.0",
        "4.0 [[2.0, 2.0], [2.0, 2.0], [2.0, 2.0]]",
        "True",
        "False",
    ], done.stderr


@pytest.mark.parametrize(
    ("schema", "reason"), [("(Tensor x) -> Tensor", "mutates nothing"), ("(Tensor(a!) x) -> Tensor(a!)", "an alias")]
)
def test_an_op_that_can_have_no_twin_is_refused_with_the_reason(schema, reason):
    session = Session()
    session.run(f"define f{schema}")
    with pytest.raises(ValueError, match=reason):
        session.run("functional g f")
    assert session.workspace.engine.own_ops() == ["user::f"]
