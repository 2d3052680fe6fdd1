import difflib
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.backend_yaml import FORMS, HEAD, SAMPLES, torchgen_accepts
from support.shell import failure, opshell, served, snapshot, start

from opshell.core.catalogue import bundled
from opshell.core.files import read_text
from opshell.shell.commands.export_yaml import yaml_text
from opshell.shell.commands.load_yaml import listed_ops
from opshell.tools.backend_yaml.reader import read_backend_yaml

TOY = "backend toy\nimpl relu toy lambda self: np.maximum(self, 0)\nimpl add.Tensor toy:\n    return self + other\n"
PASS_ON = "lambda *args, **kwargs: redispatch(*args, **kwargs)"
AXPY = 'define axpy(Tensor x, str note="a: #b") -> Tensor\nimpl axpy toy lambda x, note: 2 * x\n'
DIALECTS = ["minimal", "full", "vendor_keys", "by_namespace", "bare_list"]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name):
    return yaml.safe_load(Path(name).read_text())


def changed_lines(before, after):
    lines = difflib.ndiff(read_text(before).text.splitlines(), read_text(after).text.splitlines())
    return [line for line in lines if line[0] in "+-"]


def test_it_lists_the_users_kernels_and_nothing_built_in_or_derived():
    session = start(f"{TOY}impl tanh Autogradtoy {PASS_ON}\nfallback toy cpu\nimpl neg XLA lambda self: -self")
    session.run("export toy.yaml")
    assert Path("toy.yaml").read_text().startswith("# Written by opshell (format 1)")
    assert read("toy.yaml") == {
        "backend": "PrivateUse1",
        "cpp_namespace": "torch_toy",
        "supported": ["add.Tensor", "relu"],
        "autograd": ["tanh"],
    }
    assert "empty.memory_format" in session.output.notices[-1]
    assert yaml_text(session.workspace) == Path("toy.yaml").read_text()
    assert [path.name for path in Path().iterdir()] == ["toy.yaml"]
    session.run("export --backend xla xla.yaml")
    assert read("xla.yaml")["supported"] == ["neg"]


def test_torchgens_own_command_accepts_it(torch):
    start(f"{TOY}impl tanh Autogradtoy {PASS_ON}\nexport toy.yaml")
    subprocess.run([sys.executable, "-m", "torchgen.gen_backend_stubs", "-s", "toy.yaml", "-o", "out"], check=True)
    assert '"relu"' in Path("out/RegisterPrivateUse1.cpp").read_text()


@pytest.mark.parametrize(
    ("script", "supported", "warning"),
    [
        ("backend toy", [], None),
        (f"{TOY}impl relu_ Autogradtoy {PASS_ON}", ["add.Tensor", "relu", "relu_"], "relu_ under `supported`"),
        ("backend toy\nimpl _foreach_abs toy lambda self: self", ["_foreach_abs", "_foreach_abs_"], "_foreach_abs_"),
    ],
)
def test_what_torchgen_would_refuse_is_avoided(torch, script, supported, warning):
    session = start(f"{script}\nexport toy.yaml")
    assert read("toy.yaml")["supported"] == supported
    assert "autograd" not in read("toy.yaml")
    assert [warning in text for text in session.output.warnings] == ([True] if warning else [])
    assert torchgen_accepts("toy.yaml")


def test_an_in_tree_backend_gets_a_warning():
    session = start("impl relu CPU lambda self: self\nexport cpu.yaml")
    assert "torchgen would refuse" in session.output.warnings[-1]


def test_other_namespaces_go_beside_it_and_come_back():
    session = start(f"{TOY}{AXPY}define idle(Tensor x) -> Tensor\nexport toy.yaml")
    assert read("toy.custom_ops.yaml") == [
        {"func": 'user::axpy(Tensor x, str note="a: #b") -> Tensor', "dispatch": {"PrivateUse1": "axpy"}}
    ]
    with open("toy.custom_ops.yaml", "a") as file:
        file.write("  # tuned by hand\n")

    again = start("load toy.yaml\nimpl axpy CPU lambda x, note: 3 * x\nexport again.yaml")
    assert again.run('axpy(tensor([1.0], device="toy")).tolist()') == [3.0]
    assert Path("again.custom_ops.yaml").read_bytes() == Path("toy.custom_ops.yaml").read_bytes()
    again.run(
        f"impl axpy Autogradtoy {PASS_ON}\ndefine b(Tensor x) -> Tensor\nimpl b toy lambda x: x\nexport again.yaml"
    )
    assert [list(entry["dispatch"]) for entry in read("again.custom_ops.yaml")] == [
        ["PrivateUse1", "AutogradPrivateUse1"],
        ["PrivateUse1"],
    ]
    assert start("load toy.custom_ops.yaml").workspace.backend.name == "toy"

    again.run("remove axpy\nremove b\nexport again.yaml")
    assert read("again.custom_ops.yaml") == []
    assert "tuned by hand" in Path("again.custom_ops.yaml").read_text()
    session.run("remove axpy\nexport toy.yaml")
    assert "tuned by hand" in Path("toy.custom_ops.yaml").read_text()


def test_an_entry_with_hand_edits_is_kept_as_a_comment_when_it_is_written_again():
    entry = "- func: my::f(Tensor x) -> Tensor  # tuned\n  dispatch:\n    XLA: f_fast\n    CPU: f_cpu\n"
    Path("b.yaml").write_text(HEAD + "supported: [relu]\n")
    Path("b.custom_ops.yaml").write_text(entry)
    session = start(f"load b.yaml\nimpl my::f AutogradXLA {PASS_ON}\nexport b.yaml")
    assert Path("b.custom_ops.yaml").read_text().replace("# -", "-").replace("#   ", "  ").startswith(entry)
    assert [each["dispatch"] for each in read("b.custom_ops.yaml")] == [{"XLA": "f_fast", "AutogradXLA": "f_autograd"}]
    assert "kept as comments: my::f" in session.output.warnings[-1]


@pytest.mark.parametrize("rest", ["", "    CPU: f_cpu\n", "    SparseXLA: f_sparse"])
def test_a_file_of_custom_ops_goes_with_its_last_op_only_if_nothing_else_is_in_it(rest):
    Path("b.yaml").write_text(HEAD + "supported: [relu]\n")
    custom = Path("b.custom_ops.yaml")
    custom.write_text(f"- func: my::f(Tensor x) -> Tensor\n  dispatch:\n    XLA: f\n{rest}")
    start("load b.yaml\nremove my::f xla\nexport b.yaml")
    assert custom.exists() == bool(rest)
    if rest:
        start("load b.yaml\ndefine g() -> ()\nimpl g xla lambda: None\nexport b.yaml")
        assert rest.strip() in custom.read_text()
        assert [entry["func"] for entry in read(custom)] == ["user::g() -> ()"]


def test_a_removed_ops_entry_stays_as_a_comment_if_it_has_another_backends_kernel():
    Path("b.yaml").write_text(
        HEAD + "supported:\n- func: abs\n  dispatch: {XLA: a, CPU: b}\n- func: sin\n- func: cos\n"
    )
    session = start("load b.yaml\nremove abs xla\nremove sin xla\nexport b.yaml")
    assert (
        Path("b.yaml").read_text() == HEAD + "supported:\n# - func: abs\n#   dispatch: {XLA: a, CPU: b}\n- func: cos\n"
    )
    assert session.output.warnings[-1].endswith("kept as comments: abs")


def test_a_composite_custom_op_stays_composite_when_it_gets_an_autograd_kernel():
    Path("b.yaml").write_text(HEAD + "supported: [relu]\n")
    Path("b.custom_ops.yaml").write_text(
        "- func: my::f(Tensor x) -> Tensor\n  dispatch: {CompositeImplicitAutograd: f}"
    )
    start("load b.yaml\nimpl my::f CompositeImplicitAutograd abs\nimpl my::f AutogradXLA abs\nexport b.yaml")
    assert list(read("b.custom_ops.yaml")[0]["dispatch"]) == ["CompositeImplicitAutograd", "AutogradXLA"]


@pytest.mark.parametrize("target", ["toy.yaml", "--project toy"])
def test_a_kernel_without_a_schema_is_left_out(target):
    session = start(f"{TOY}lib = Library('nowhere', 'IMPL')\nlib.impl('typo', abs, 'PrivateUse1')\nexport {target}")
    assert session.output.warnings == ["the kernels of ops that nothing has defined are left out: nowhere::typo"]


@pytest.mark.parametrize("theirs", ["toy.yaml", "toy.custom_ops.yaml"])
def test_somebody_elses_file_needs_force(theirs):
    Path(theirs).write_text("mine\n")
    session = start(TOY + AXPY)
    assert "opshell did not write it" in failure(session, "export toy.yaml").message
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(theirs, "mine\n")]
    session.run("export --force toy.yaml")
    start(f"{TOY}{AXPY}export toy.yaml")


def test_edits_made_since_loading_are_not_lost():
    Path("b.yaml").write_text(HEAD + "supported: [relu]\n")
    session = start("load b.yaml\nexport b.yaml")
    Path("b.yaml").write_text(HEAD + "supported: [relu, neg]\n")
    assert "changed since it was loaded" in failure(session, "export b.yaml").message


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("export a.yaml", "no current backend"),
        ("backend toy\nexport a.txt", "neither"),
        (f"{TOY}export no/a.yaml", "cannot write"),
    ],
)
def test_a_wrong_call_writes_nothing(script, words):
    assert words in failure(start(), script).message
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_loaded_file_comes_back_byte_for_byte_and_a_new_kernel_adds_one_line(dialect, form):
    Path("in.yaml").write_bytes(FORMS[form]((SAMPLES / f"{dialect}.yaml").read_text()))
    session = start("load in.yaml\nexport out.yaml")
    assert Path("out.yaml").read_bytes() == Path("in.yaml").read_bytes()

    session.run(f"impl sin {session.workspace.backend.key} np.sin\nexport out.yaml")
    before, after = read_backend_yaml("in.yaml"), read_backend_yaml("out.yaml")
    assert sorted(entry.name for entry in after.supported) == sorted(
        [*(entry.name for entry in before.supported), "sin"]
    )
    assert after.source[1:] == before.source[1:]
    in_one_line = form in ("flow-lists", "all-flow") and len(changed_lines("in.yaml", "out.yaml")) == 2
    assert in_one_line or [line[0] for line in changed_lines("in.yaml", "out.yaml")] == ["+"]
    assert ("\r\n" in after.source.text) == ("\r\n" in before.source.text)

    session.run(f"impl cos {session.workspace.backend.autograd_key} {PASS_ON}\nexport out.yaml")
    assert served(start("load out.yaml"), "cos", session.workspace.backend.autograd_key).source.origin == "stand-in"
    session.run("undo\nundo\nexport out.yaml")
    assert Path("out.yaml").read_bytes() == Path("in.yaml").read_bytes()


@pytest.mark.parametrize(
    ("before", "script", "after"),
    [
        ("supported:\n- abs\n- tanh\n", "impl sin xla np.sin", "supported:\n- abs\n- sin\n- tanh\n"),
        (
            "supported:\n- tanh\n- abs # x\n# end\n",
            "impl sin xla np.sin",
            "supported:\n- tanh\n- abs # x\n- sin\n# end\n",
        ),
        ("supported:  # none\nsymint: []\n", "impl sin xla np.sin", "supported:  # none\n  - sin\nsymint: []\n"),
        ("supported: ~\n", "impl sin xla np.sin", "supported:\n  - sin\n"),
        ("supported: []\n", "impl sin xla np.sin", "supported: [sin]\n"),
        ("full_codegen:\n- abs", "impl sin xla np.sin", "full_codegen:\n- abs\nsupported:\n- sin"),
        ("full_codegen:\n- sin\n", "impl sin xla np.sin", "full_codegen:\n- sin\n"),
        ("supported: [abs]\n", "impl sin xla np.sin\nremove abs xla", "supported: [sin]\n"),
        ("supported:\n- abs\n- gone\n- view\n", "remove abs xla", "supported:\n- gone\n- view\n"),
        ("supported:\n- abs\nautograd:\n- sin\n", "impl sin xla np.sin", "supported:\n- abs\n- sin\nautograd: []\n"),
        ("supported: [abs]\nautograd: [abs_]\n", "impl abs xla np.abs", "supported: [abs]\nautograd: [abs_]\n"),
    ],
)
def test_only_the_changed_lines_change(before, script, after):
    Path("b.yaml").write_text(HEAD + before)
    start(f"load b.yaml\n{script}\nexport b.yaml")
    assert Path("b.yaml").read_text() == HEAD + after


def test_stand_ins_run_and_give_way():
    Path("b.yaml").write_text(HEAD + "supported:\n  - relu\n  - mul.Tensor\n  - view\n  - gone\n")
    session = start(
        "impl mul.Tensor xla lambda self, other: self * 0\nload b.yaml\nx = tensor([-1.0, 2.0], device='xla')"
    )
    assert served(session, "relu", "XLA").source[:3] == ("stand-in", "b.yaml", 4)
    assert "gone" in session.output.warnings[-1]
    assert listed_ops(session.workspace, session.workspace.backend) == {"aten::relu", "aten::mul.Tensor", "aten::view"}
    assert session.run("x.relu().tolist(), (x * x).tolist()") == ([0.0, 2.0], [0.0, 0.0])
    assert session.run("x.view(2, 1).relu_()\nx.tolist()") == [0.0, 2.0]
    assert "add.Tensor" in failure(session, "x + x").message
    session.run("impl relu xla lambda self: self + 5")
    assert session.run("x.relu().tolist()") == [5.0, 7.0]


def test_a_file_that_lists_every_op_leaves_the_device_working():
    ops = [op.removeprefix("aten::") for op in bundled().native_names()]
    Path("all.yaml").write_text(f"{HEAD}supported: {ops}\n")
    script = (
        "x = zeros(2, 2).to('xla')\nx.t()[0].add_(1)\nx.reshape(4)[1:2].copy_(ones(1) * 5)\n(x.clone() * 2).tolist()"
    )
    assert start("load all.yaml").run(script) == [[2.0, 10.0], [2.0, 0.0]]


def test_loading_is_one_change_and_loading_again_replaces_it():
    session = start()
    empty = snapshot(session)
    session.run(f"load {SAMPLES / 'vendor_keys.yaml'}")
    assert (session.workspace.backend.name, served(session, "quasar_pack", "PrivateUse1").source.origin) == (
        "qpu",
        "stand-in",
    )
    session.run("undo")
    assert snapshot(session) == empty
    for ops in ("[relu, linear]", "[neg]"):
        Path("b.yaml").write_text(f"{HEAD}supported: {ops}\n")
        session.run("load b.yaml")
    assert {found.op for found in session.workspace.engine.own_kernels()} == {
        "aten::neg",
        "aten::neg_",
        "aten::neg.out",
    }


@pytest.mark.parametrize("content", ["supported: [abs", "name: something else\n", ""])
def test_a_bad_file_changes_nothing(content):
    Path("b.yaml").write_text(content)
    session = start()
    before = snapshot(session)
    failure(session, "load b.yaml")
    assert snapshot(session) == before


GRADIENTS = """
load b.yaml
def gradients(device):
    x = tensor([[-1.0, 2.0]], device=device, requires_grad=True)
    w = tensor([[3.0, 4.0]], device=device, requires_grad=True)
    y = aten.linear(aten.tanh(x.relu()), w)
    y.backward(ones(1, 1).to(device))
    return np.round([y.item(), *x.grad.tolist()[0], *w.grad.tolist()[0]], 4).tolist()
gradients("dev") == gradients("cpu")
impl sin dev np.sin
export b.yaml
"""


@pytest.mark.parametrize("engine", [[], ["--torch"]])
def test_stand_ins_keep_gradients_on_both_engines(engine, request):
    if engine:
        request.getfixturevalue("torch")
    text = "backend: DEV\nautograd: [tanh]\nsupported:\n- linear\n- relu\n- threshold_backward\n- view\n- _to_copy\n"
    Path("b.yaml").write_text(text)
    result = opshell(*engine, "-c", GRADIENTS)
    assert (result.returncode, result.stdout) == (0, "True\n"), result.stderr
    assert Path("b.yaml").read_text() == text + "- sin\n"
