"""What holds for all the bundled plugins, and the accelerator and the logging layer."""

import ast
import json
import re
import sys
from pathlib import Path

import opshell_plugins
import pytest
from support.both_engines import Scenarios, code_blocks, expect, on_both_engines, play, type_in
from support.shell import opshell, snapshot, start

import opshell as package
from opshell import OpshellError, Session

NAMES = ["accelerator", "foreign", "lazy", "logging"]

TRAIN = """
def train(device):
    data = np.random.default_rng(0)
    def new(*shape):
        return tensor(data.normal(size=shape).astype("float32")).to(device)
    x, labels = new(8, 4), tensor([0, 1, 2, 0, 1, 2, 0, 1]).to(device)
    weights = [each.requires_grad_() for each in (new(6, 4), new(6), new(6, 3))]
    losses = []
    for step in range(6):
        hidden = aten.layer_norm(aten.linear(x, weights[0], weights[1]).relu(), [6])
        loss = aten.cross_entropy_loss(hidden @ weights[2], labels)
        loss.backward()
        with no_grad():
            for weight in weights:
                weight -= 0.1 * weight.grad
                weight.grad.zero_()
        losses.append(loss)
    return [loss.item() for loss in losses]

def trains_as_on_the_cpu(device):
    losses = train(device)
    return bool(losses[-1] < 0.8 * losses[0] and np.allclose(losses, train("cpu"), rtol=1e-4))
"""


@pytest.mark.parametrize("path", sorted(Path(opshell_plugins.__file__).parent.rglob("*.py")), ids=lambda p: p.name)
def test_a_bundled_plugin_uses_only_the_public_interface(path):
    documented = set(re.findall(r"^\| `(\w+)", (Path(__file__).parents[2] / "docs/python-api.md").read_text(), re.M))
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            assert all(alias.name.partition(".")[0] not in ("opshell", "torch") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in ("opshell", "torch"):
            assert node.module == "opshell" and {alias.name for alias in node.names} <= set(package.__all__)
        elif isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            if owner.endswith("session"):
                assert node.attr in documented
            elif node.attr.startswith("_") and not node.attr.startswith("__"):
                assert owner == "self" or owner.endswith(".aten") or node.attr == "_schema"


@pytest.mark.parametrize("name", NAMES)
def test_it_says_what_it_did_loads_once_and_is_undone_whole(name):
    session = start("ones = empty = aten = include_key = float32 = None")
    before, keys = snapshot(session), session.workspace.engine.thread_keys()
    session.load(name)
    assert len(session.output.notices) == 2 and session.output.notices[1] == f"loaded {name}"
    assert not session.output.warnings
    loaded = snapshot(session)
    session.load(name)
    assert snapshot(session) == loaded != before
    session.run("undo\nundo")
    assert (snapshot(session), session.workspace.engine.thread_keys()) == (before, keys)
    session.load(name)
    assert snapshot(session) == loaded


@pytest.mark.parametrize("name", ["accelerator", "lazy", "logging"])
def test_pytorch_undoes_it_whole_too(name):
    state = "print(len(engine.own_kernels()), engine.thread_keys(), {'accelerator', 'lazy', 'op_log'} & set(dir()))"
    steps = state, f"load {name}\nload {name}\n{state}", f"undo\nundo\n{state}", f"load {name}\n{state}"
    before, loaded, undone, again = play("pytorch", *steps)
    assert before == undone != loaded == again and "Error" not in loaded


def test_listing_describes_them_and_imports_none():
    script = "plugins --json\nimport sys\nassert not [name for name in sys.modules if 'opshell_plugins' in name]"
    done = opshell("-c", script)
    assert done.returncode == 0, done.stderr
    described = {row["name"]: row["description"] for row in json.loads(done.stdout)["plugins"]}
    for name in NAMES:
        __import__(f"opshell_plugins.{name}")
        assert described[name] == sys.modules[f"opshell_plugins.{name}"].__doc__


def test_all_load_side_by_side_from_the_command_line():
    script = "x = (ones(2, device='lazy') * 2).to('accel') + 1\nlayer_norm(x.cpu(), 0, 0.0)[1]\naccelerator.to_device"
    done = opshell(*(word for name in NAMES for word in ("--load", name)), "-c", script)
    assert done.stdout == "tensor([3.])\nTransfers(count=1, bytes=8)\n", done.stderr
    assert "aten::add.Tensor(f32[2]@accel, 1)" in done.stderr


def test_what_pytorch_cannot_load_is_refused_in_a_sentence():
    foreign, second_device = play("pytorch", "load foreign", "load accelerator\nload lazy")
    assert foreign.endswith("cannot load, since foreign needs the embedded engine: start opshell without --torch")
    assert "the plugin lazy cannot load" in second_device and "already called accel" in second_device


def test_the_manual_shows_what_they_print():
    blocks = code_blocks("plugins.md")
    assert len(blocks) == 6
    for script, output in zip(blocks[::2], blocks[1::2], strict=True):
        _, shown = type_in("embedded", *script.split("\n", 1))  # the listings leave out what `load` says
        assert shown == output.strip()


@on_both_engines
@pytest.mark.parametrize("name", ["accelerator", "lazy"])
def test_a_model_trains_on_the_device(engine, name):
    expect(engine, f"load {name}\n{TRAIN}", (f"trains_as_on_the_cpu({name}.device)", "True"))


COUNTS = "print(accelerator.to_device, accelerator.from_device, sum(accelerator.fallbacks.values()))"
NOTHING = "Transfers(count=0, bytes=0) Transfers(count=0, bytes=0) 0"
ACCELERATOR = Scenarios(
    "load accelerator\nx, z = ones(2, 3, device='accel'), ones(5, dtype=float64, device='accel')",
    {
        "native ops count nothing": (f"y = (x @ x.t() + 1).relu().mul_(2).clone()\n{COUNTS}", NOTHING),
        "a copy to the device": (
            f"y = ones(5, dtype=float64).to('accel')\n{COUNTS}",
            "Transfers(count=1, bytes=40) Transfers(count=0, bytes=0) 0",
        ),
        "copies from the device": (
            f"y = x @ x.t()\ny.tolist(), y[0, 0].item()\n{COUNTS}",
            "([[3.0, 3.0], [3.0, 3.0]], 3.0)\nTransfers(count=0, bytes=0) Transfers(count=2, bytes=20) 0",
        ),
        "fallbacks": ("z = z.exp().exp()\naccelerator", "…CPU fallbacks … 2 … 160 bytes\n  aten::exp… 2 … 160 bytes"),
        "reset": (f"y = z.exp().cpu().to('accel')\naccelerator.reset()\n{COUNTS}", NOTHING),
        "a new kernel ends the fallback": (f"impl exp accel np.exp\nz = z.exp()\n{COUNTS}", NOTHING),
        "mm refuses wrong shapes": ("x @ x", "OperandError: mm cannot multiply float32[2, 3] by float32[2, 3]"),
        "add refuses a fraction for integers": ("i = x.long()\ni.add(i, alpha=0.5)", "…Error: …alpha…"),
        "add refuses wrong shapes": ("x + z", "OperandError: the shapes [2, 3] and [5] do not broadcast"),
    },
)


@on_both_engines
@ACCELERATOR.each
def test_the_accelerator(engine, scenario):
    ACCELERATOR.check(engine, scenario)


@on_both_engines
def test_the_accelerators_kernels_are_exported(engine, tmp_path):
    expect(engine, "load accelerator\nimpl exp accel np.exp", (f"export '{tmp_path / 'accel.yaml'}'", ""))
    listed = re.findall(r"- (\S+)", (tmp_path / "accel.yaml").read_text())
    assert listed == ["_copy_from", "_local_scalar_dense", "add.Tensor", "exp", "mm", "mul.Tensor", "relu"]


PROMOTION = """
import itertools
kinds = [bool_, uint8, int8, int64, float16, bfloat16, float32, float64, torch.complex64, torch.complex128]
operands = [True, 3, 2.5, 1j, *(full(shape, 3).to(dtype) for dtype in kinds for shape in ((), (2,)))]
def on_device(value):
    return value.to("accel") if isinstance(value, Tensor) else value
for left, right, op in itertools.product(operands[4:], operands, (aten.add.Tensor, aten.mul.Tensor)):
    want = op(left, right)
    if want.dtype != torch.complex32:
        torch.testing.assert_close(op(on_device(left), on_device(right)).cpu(), want)
"""


def test_the_accelerators_kernels_promote_as_pytorch_does():
    expect("pytorch", "load accelerator", (PROMOTION, ""), ("accelerator.fallbacks", "Counter()"))


LOG = "print(*op_log.lines, sep='; ')"
LOGGING = Scenarios(
    f"{TRAIN}\nx = ones(2, 3, requires_grad=True)\nload logging",
    {
        "numbers and keywords": (
            f"y = aten.add.Tensor(x, 1.5, alpha=2)\n{LOG}",
            "aten::add.Tensor(f32[2,3], 1.5, alpha=2)",
        ),
        "a list": (f"y = aten.cat([x, x], 1)\n{LOG}", "aten::cat([f32[2,3], f32[2,3]], 1)"),
        "printing is not logged": (f"x\n{LOG}", "tensor(…requires_grad=True)"),
        "a backward pass": (f"x.sin().sum().backward()\n{LOG}", "aten::sin(f32[2,3]); …aten::cos(f32[2,3])…"),
        "a call that fails": (
            f"define f(Tensor x, str s) -> Tensor\ntry:\n    f(x, 'a')\nexcept RuntimeError:\n    {LOG}",
            "user::f(f32[2,3], 'a')",
        ),
        "off twice": (f"op_log.off(); op_log.off()\ny = x * 2\n{LOG}", ""),
        "on twice": (f"op_log.off(); op_log.on(); op_log.on()\ny = x * 2\n{LOG}", "aten::mul.Tensor(f32[2,3], 2)"),
        "training is unchanged": ("logged = train('cpu')\nop_log.off()\ntrain('cpu') == logged", "True"),
        "undo after off and on": ("op_log.off(); op_log.on()\nundo\n(x * 2).sum().item()", "12.0"),
    },
)


@on_both_engines
@LOGGING.each
def test_logging(engine, scenario):
    LOGGING.check(engine, scenario)


def test_pytorchs_modules_can_be_made_while_it_logs():
    script = "layer = torch.nn.Linear(2, 3)\ny = layer(ones(2)).as_subclass(torch.nn.Parameter)\nop_log.lines[-1]"
    expect("pytorch", "load logging", (script, "'aten::linear(f32[2], f32[3,2], f32[3])'"))


@pytest.mark.parametrize("plugin", ["accelerator", "lazy", "logging", "foreign"])
def test_a_plugin_does_not_keep_the_users_ops_from_being_exported(plugin, tmp_path, capsys):
    session, module = Session(), tmp_path / "mine.py"
    session.load(plugin)
    with pytest.raises(OpshellError, match="only a plugin's kernels"):
        session.run(f"export {module}")
    session.run(f"define twice(Tensor x) -> Tensor\nimpl twice CPU lambda x: x * 2\nexport {module}")
    assert "what plugins added needs opshell, and is left out" in capsys.readouterr().err
    text = module.read_text()
    assert text.count(".define(") == text.count(".impl(") == 1 and '"twice"' in text and "fallback(" not in text
