"""What the first release (commit 48127a2) promised: commands, flags, JSON fields, exit codes and the Python API."""

import inspect
import json
import subprocess
import sys

import pytest
from support.shell import opshell, start

import opshell as package
from opshell.cli import main

SETUP = """
define axpy(Tensor x, Tensor y, *, float alpha=1.0) -> Tensor
define scale_(Tensor(a!) x) -> ()
impl axpy CPU lambda x, y, alpha: alpha * x + y
backend toy
fallback toy cpu
x = ones(2)
trace x + x
trace x * x
"""
STATEMENTS = [
    "impl --tensors axpy CPU,toy lambda x, y, alpha: x + y",
    "impl axpy Autograd:\n    return redispatch(x, y, alpha=alpha)",
    "fallback TESTING_ONLY_GenericMode fallthrough",
    "remove axpy CPU",
    "remove axpy",
    "remove fallback toy",
    "undo",
    "backend",
    "load logging",
    "functional scale scale_",
    "find",
    "find conv*backward",
    "show add",
    "keys --all",
    "keys x",
    "table --all axpy",
    "%table add.Tensor CPU Autograd",
    "plugins",
    "help",
    "help trace",
    "why:\n    x + x",
    "trace --summary --op add --depth 1 --chrome t.json x + x",
    "trace:\n    x + x",
    "compare 1 2",
    "check relu",
    "check",
    "coverage",
    "plan static(capture(lambda t: t + t, x))(x)",
    "export --backend toy --force toy.yaml",
    "export ops.py",
    "save --force work.ops",
]
FIELDS = {
    "table --json axpy": "op schema entries.CPU.from entries.CPU.fallthrough",
    "why --json x + x": "op arguments.0.name arguments.0.keys included excluded skipped key from",
    "trace --json x + x": "hops.0.op hops.0.key hops.0.keys hops.0.total_ns hops.0.self_ns hops.0.children.0.op",
    "bench --json x + x": "call median_ns best_ns spread_ns dispatch_ns kernel_ns",
    "find --json axpy": "pattern ops.0.op ops.0.schema ops.0.own",
    "show --json relu": "ops.0.op ops.0.schema ops.0.tags ops.0.kernels ops.0.pytorch_keys ops.0.group",
    "keys --json": "keys included excluded",
    "plugins --json": "plugins.0.name plugins.0.target plugins.0.package plugins.0.loaded plugins.0.description",
    "check --json scale_": "problems.0.code problems.0.severity problems.0.message",
    "coverage --json x.to('toy').relu()": "native composite missing",
}
MEMBERS = {
    "run": "text",
    "run_file": "path",
    "load": "what",
    "impl": "op key kernel tensors",
    "fallback": "key kernel",
    "cpu_fallback": "op args kwargs",
    "before_arrays": "device function",
    "notice": "text",
    "on_undo": "function",
}
NAMES = """
Tensor tensor from_numpy from_dlpack zeros ones empty full arange randn rand manual_seed np float16 bfloat16 float32
float64 int8 int16 int32 int64 uint8 bool_ ops aten parse_schema Library fallthrough_kernel custom_op register_autograd
register_fake register_functional_op DispatchKey DispatchKeySet parse_key dispatch_keys keys_below exclude_keys
include_key redispatch no_grad enable_grad inference_mode autocast functionalize add_listener capture static
register_native foreign
"""
YAML = "backend: XLA\ncpp_namespace: a\nsupported:\n- abs\n"


def missing(document, paths):
    absent = []
    for path in paths.split():
        value = document
        try:
            for step in path.split("."):
                value = value[int(step) if step.isdigit() else step]
        except LookupError:
            absent.append(path)
    return absent


@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_command_with_its_flags(statement, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session = start(SETUP)
    assert session.interact(statement), session.output.errors


@pytest.mark.parametrize("command", FIELDS)
def test_json_fields(command, capsys):
    package.Session().interact(f"{SETUP}{command}")
    assert missing(json.loads(capsys.readouterr().out.splitlines()[-1]), FIELDS[command]) == []


def test_json_fields_of_lint(tmp_path):
    (tmp_path / "b.yaml").write_text(YAML + "- nosuch\n")
    problem, *_ = json.loads(opshell("lint", "--json", tmp_path / "b.yaml").stdout)["problems"]
    assert missing(problem, "code severity message file line column op") == []


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("--version", 0),
        ("demo", 0),
        ("run good.ops one two", 0),
        ("--load good.ops -c x", 0),
        ("test --update good.ops", 0),
        ("lint --json b.yaml", 0),
        ("lint --strict b.yaml", 1),
        ("lint --fix --diff b.yaml", 0),
        ("stubs -s b.yaml -o out --dry_run", 0),
        ("stubs --source_yaml b.yaml --output_dir out --project", 0),
        ("coverage --json b.yaml", 0),
        ("tui --help", 0),
        ("-c 1/0", 1),
        ("lint bad.yaml", 1),
        ("stubs -s b.yaml -o out --impl_path good.ops", 1),
        ("run nosuch.ops", 2),
        ("--native-functions nosuch.yaml -c 1", 2),
        ("--nosuch", 2),
        ("run interrupted.ops", 130),
    ],
)
def test_exit_codes(arguments, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    files = {"good.ops": "x = 1", "interrupted.ops": "raise KeyboardInterrupt", "b.yaml": YAML}
    for name, text in (files | {"bad.yaml": YAML + "- nosuch\n"}).items():
        (tmp_path / name).write_text(text)
    assert main(arguments.split()) == code


@pytest.mark.parametrize("arguments", ["trace --json --op add --depth 1 --chrome t.json", "coverage --json b.yaml"])
def test_a_program_keeps_its_arguments_and_its_exit_code(arguments, torch, tmp_path):
    (tmp_path / "b.yaml").write_text(YAML)
    (tmp_path / "p.py").write_text("import sys, torch\ntorch.ones(1) + 1\nsys.exit(int(sys.argv[1]))")
    result = opshell(*arguments.split(), "p.py", "7", cwd=tmp_path)
    assert result.returncode == 7 and "aten::add.Tensor" in json.dumps(json.loads(result.stdout))


def test_the_members_of_a_session():
    assert {"torch", "native_functions"} <= set(inspect.signature(package.Session).parameters)
    session = package.Session()
    for name, parameters in MEMBERS.items():
        expected = parameters.split()
        assert list(inspect.signature(getattr(session, name)).parameters)[: len(expected)] == expected
    assert session.torch is False
    assert set(NAMES.split()) <= set(session.namespace) & set(vars(session.names))


def test_errors_keep_their_types_and_members():
    with pytest.raises(NotImplementedError) as caught:
        start("define f(Tensor x) -> Tensor\nf(ones(1))")
    assert isinstance(caught.value, package.OpshellError) and caught.value.message and caught.value.hint
    with pytest.raises(RuntimeError) as caught:
        start("define f(Tensr x) -> Tensor")
    place = caught.value.place
    assert place.file and (place.line, place.column) == (1, 10)


def test_a_session_works_after_a_star_import():
    code = "from opshell import *; OpshellError; print(Session().run('2 + 2') + 1)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "4\n5\n"
