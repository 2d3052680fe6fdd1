import pytest
from opshell_plugins import lazy_queue
from support.both_engines import Scenarios, expect, on_both_engines
from support.shell import start

SETUP = """
load lazy
def new(*values):
    return tensor(values, device=lazy.device)
def pending():
    return [name.removeprefix("aten::").partition(".")[0].rstrip("_") for name in lazy.pending]
"""

# Random programs over a pool of 4×4 tensors, many of them views of one another.
PROGRAMS = """
import random
def run(seed, device):
    choices = random.Random(seed)
    host = arange(16.0).view(4, 4)
    pool, seen = [host.to(device, copy=True), ones(4, 4, device=device)], []
    steps = [
        lambda a, b: pool.append(a + b),
        lambda a, b: pool.append((a @ b).tanh()),
        lambda a, b: pool.append(a.t()),
        lambda a, b: pool.append(a.clone()),
        lambda a, b: pool.append(host.to(device, copy=True)),
        lambda a, b: a.mul_(0.5),
        lambda a, b: a.t_(),
        lambda a, b: a[1].add_(b[:, 2].clone()),
        lambda a, b: a[:, :2].zero_(),
        lambda a, b: a[2].fill_(b[0, 0].clone()),
        lambda a, b: a.copy_(host),
        lambda a, b: a[3].copy_(7),
        lambda a, b: a.__setitem__((0, 3), 5.0),
        lambda a, b: aten.sin.out(b.clone(), out=a),
        lambda a, b: aten.arange.start_out(0, 4, 1, out=a[0]),
        lambda a, b: pool.append(aten.cat.out([a[:2], b[:2]], out=empty(0, device=device))),
        lambda a, b: host.add_(1),
        lambda a, b: seen.append(a[1, 1].item()),
        lambda a, b: seen.extend(a[a > 1000].tolist()),
    ]
    for _ in range(30):
        choices.choice(steps)(choices.choice(pool), choices.choice(pool))
    return seen + [value for each in pool for value in each.flatten().tolist()]
[seed for seed in range(25) if not np.allclose(run(seed, lazy.device), run(seed, "cpu"), atol=1e-5)]
"""


def needs_values(code, output):
    return f"y = (x * 2).neg()\nprint(pending())\n{code}\npending()", f"['mul', 'neg']\n{output}\n[]"


BAD_INDEX = "bad = x.index_select(0, new(9)) + 1\n"
DEFERRING = Scenarios(
    f"{SETUP}\nx = new(1.0, 0.0)\n_ = (x * 1).tolist()",
    {
        "printing runs the queue": needs_values("y", "tensor([-2., -0.], device=…)"),
        "item runs the queue": needs_values("y[0].item()", "-2.0"),
        "tolist runs the queue": needs_values("y.tolist()", "[-2.0, -0.0]"),
        "a copy to the CPU runs the queue": needs_values("y.cpu()", "tensor([-2., -0.])"),
        "a shape that depends on the data runs the queue": needs_values("tuple(y.nonzero().shape)", "(1, 1)"),
        "bool runs the queue": needs_values("bool(y[1])", "False"),
        "sync runs the queue": needs_values("print(lazy.sync())", "None"),
        "shapes and dtypes are known at once": (
            "y = x.double().sum()\ntuple(y.shape), y.dtype == float64, len(pending()) > 0",
            "((), True, True)",
        ),
        "factories, views and other tensors' values leave the queue alone": (
            "y = x.neg()\nz = randn(3, device=lazy.device), new(1.0), x[:1], x.tolist()\npending()",
            "['neg']",
        ),
        "the queue prints": ("y = x.relu()\nlazy", "1 pending op\n  %1:f32[2] = aten::relu(%0:f32[2])"),
        "random numbers are drawn at the call": (
            "manual_seed(1)\na = (x + 1).normal_()\nmanual_seed(1)\nb = randn(2)\na.tolist() == b.tolist()",
            "…True",
        ),
        "a CPU operand is read at the call": (
            "scale = tensor(2.0)\ny = x * scale\nscale += 1\ny.tolist()",
            "[2.0, 0.0]",
        ),
        "a random write waits for earlier readers": ("y = x + 1\nx.uniform_(5, 6)\ny.tolist()", "…[2.0, 1.0]"),
        "batch norm updates its statistics": (
            "mean, var = new(0.0), new(1.0)\n"
            "y = aten.batch_norm(new([2.0], [4.0]) * 1, None, None, mean, var, True, 0.5, 0.0001, False)\n"
            "mean.tolist()",
            "[1.5]",
        ),
        "a write from inference mode runs outside it": (
            "with inference_mode():\n    y = (new(1.0) + 1).mul_(2)\ny.tolist()",
            "[4.0]",
        ),
        "random programs compute what the CPU does": (PROGRAMS, "[]"),
        "a wrong shape raises at the call": ("new(1.0, 2.0) + new(1.0, 2.0, 3.0)", "…Error: …"),
        "a wrong index spares other results": (f"{BAD_INDEX}(new(3.0) * 2).tolist(), pending()", "([6.0], [])"),
        "a wrong index raises when its result is needed": (
            f"{BAD_INDEX}bad.tolist()",
            "DeferredError: aten::index_select(f32[2], 0, i64[1]) was deferred, and failed when it ran…",
        ),
        "a wrong index spoils what is computed from it later": (
            f"{BAD_INDEX}_ = (x * 2).tolist()\nworse = bad * 2\nlazy.sync()",
            "DeferredError: aten::index_select…",
        ),
        "a kernel on arrays finds its argument computed": (
            "define bump(Tensor x) -> Tensor\nimpl bump Lazy,PrivateUse1 lambda x: x + 1\nbump(x * 5).tolist()",
            "[6.0, 1.0]",
        ),
        "a kernel on arrays writes after earlier readers": (
            "define clear(Tensor(a!) x) -> ()\nimpl clear Lazy,PrivateUse1 lambda x: x.fill(0)\n"
            "y = x * 5\nclear(x)\nx.tolist(), y.tolist()",
            "([0.0, 0.0], [5.0, 0.0])",
        ),
    },
)


@on_both_engines
@DEFERRING.each
def test_deferring(engine, scenario):
    DEFERRING.check(engine, scenario)


def test_undo_leaves_the_tensors_their_values():
    assert start(SETUP).run("y = ones(2, device='lazy') * 3\nundo\ny.tolist()") == [3.0, 3.0]


def test_a_wrong_meta_kernel_is_named():
    session = start(
        f"{SETUP}\ndefine f(Tensor x) -> Tensor\nimpl f CPU lambda x: x[:1] * 1\nimpl f Meta lambda x: x * 1"
    )
    with pytest.raises(RuntimeError, match=r"promised f32\[2\], but it gave f32\[1\]"):
        session.run("f(new(1.0, 2.0)).tolist()")


def test_the_queue_is_bounded(monkeypatch):
    monkeypatch.setattr(lazy_queue, "MAX_PENDING", 10)
    session = start(f"{SETUP}\nx = new(0)\nfor _ in range(25):\n    x = x + 1")
    assert session.run("len(lazy.pending), x.item()") == (5, 25)


@on_both_engines
def test_no_built_in_kernel_touches_elements_behind_the_queue(engine):
    script = """
key = engine.find_backend(lazy.device).key
def is_built_in(op):
    newest = next((each for each in engine.describe(op).registrations if each.key == key), None)
    return newest is not None and newest.source.origin == "builtin"
names = {op.removeprefix("aten::").partition(".")[0] for op in engine.op_names() if is_built_in(op)}
allocating = {"empty", "empty_strided", "new_empty_strided", "resize_", "set_", "is_set_to"}
viewing = {"view", "as_strided", "as_strided_", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"}
reading_nothing = {"record_stream", "_nested_tensor_from_mask_left_aligned"}
others = names - allocating - viewing - reading_nothing
"view" in names, sorted(name for name in others if "_overrideable" not in name)  # those are made of other ops
"""
    expect(engine, SETUP, (script, "(True, [])"))
