"""No command drops what the user wrote, and `save` warns when its script may not replay."""

import os
from pathlib import Path

import pytest
from support.both_engines import type_in
from support.shell import failure, opshell, snapshot, start

from opshell.shell.session.leaving import keep_unsaved

KERNEL = "define f(Tensor x) -> Tensor\nimpl f CPU lambda x: x * 2\n"
BACKEND = "backend toy\nimpl neg toy lambda self: -self\n"
WRITERS = [
    ("export {}", "ops.py"),
    ("export {}", "toy.yaml"),
    ("save {}", "work.ops"),
    ("trace --chrome {} ones(1)", "mine.py"),
    ("trace --chrome {} ones(1)", "results.json"),
    ("trace --save {} ones(1)", "run.trace"),
    ("record {} ones(1) + 1", "calls.samples"),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def replayed(path):
    session = start()
    session.run_file(path)
    return session


@pytest.mark.parametrize(("command", "file"), WRITERS)
def test_a_file_of_the_users_is_not_replaced_unasked(command, file):
    Path(file).write_text('{"my": "results"}')
    assert "--force" in failure(start(KERNEL + BACKEND), command.format(file)).hint
    assert Path(file).read_text() == '{"my": "results"}'


@pytest.mark.parametrize(("command", "file"), WRITERS)
def test_opshells_own_file_is_replaced_without_a_word(command, file):
    start(KERNEL + BACKEND + command.format(file))
    session = start(KERNEL + BACKEND + "impl abs toy np.abs\n" + command.format(file))
    assert os.listdir() == [file] and not any(".bak" in warning for warning in session.output.warnings)


@pytest.mark.parametrize("command", ["export ops.py", "export toy.yaml", "save work.ops", "save --force work.ops"])
def test_hand_edits_of_a_written_file_are_kept(command):
    session, file = start(KERNEL + BACKEND + command), Path(command.split()[-1])
    file.write_text(edited := file.read_text() + "# by hand\n")
    session.run(command)
    assert Path(f"{file}.bak").read_text() == edited and f"kept as {file}.bak" in str(session.output.warnings)


def test_a_second_edit_does_not_replace_the_first_copy():
    session, file = start(KERNEL + "save work.ops"), Path("work.ops")
    for note in ("# first", "# second"):
        file.write_text(file.read_text() + note)
        session.run("save work.ops")
    assert Path("work.ops.bak").read_text().endswith("first") and Path("work.ops.2.bak").read_text().endswith("second")


def test_save_warns_after_a_loaded_yaml_was_exported():
    Path("b.yaml").write_text("backend: XLA\ncpp_namespace: a\nsupported:\n- abs\n- cos\n")
    session = start("load b.yaml\nremove cos XLA\nexport b.yaml\nsave s.ops")
    assert session.output.warnings[-1].startswith("b.yaml has changed since it was loaded")


@pytest.mark.parametrize("move", ["cd sub", "import os; os.chdir('sub')"])
def test_a_script_saved_after_a_change_of_folder_replays_from_anywhere(move, folder, monkeypatch):
    Path("sub").mkdir()
    Path("sub/k.ops").write_text(KERNEL)
    Path("sub/n.txt").write_text("7")
    session = start(f"{move}\nload k.ops\nn = int(open('n.txt').read())\nsave s.ops")
    monkeypatch.chdir("/")
    assert snapshot(replayed(folder / "sub/s.ops")) == snapshot(session) and not session.output.warnings


def test_save_warns_of_a_name_from_a_failed_statement():
    session = start()
    session.interact("scale = 3; 1 / 0")
    session.run("y = scale + 1\nsave s.ops")
    assert session.output.warnings == [
        "`y = scale + 1` uses scale, from a statement that is not replayed: scale = 3; 1 / 0"
    ]


def test_a_name_that_was_bound_again_is_no_reason_to_warn():
    session = start()
    session.interact("scale = 3; 1 / 0")
    session.run("scale = 4\ny = scale + 1\nsave s.ops")
    assert not session.output.warnings and replayed("s.ops").namespace["y"] == 5


def test_save_warns_of_a_call_from_before_a_reload_changed_its_schema():
    module = "lib = Library('my', 'DEF')\nlib.define('f(Tensor x) -> Tensor')\nlib.impl('f', lambda *a: +a[0], 'CPU')"
    Path("myops.py").write_text(module)
    Path("next.py").write_text(module.replace("Tensor x", "Tensor x, int n"))
    said = type_in("embedded", "load myops.py\nops.my.f(ones(1))", "!mv next.py myops.py", "reload", "save s.ops")[-1]
    assert "`ops.my.f(ones(1))` ran before a reload changed the schema of my::f" in said


def test_leaving_with_unsaved_kernels_prints_the_way_back(capsys):
    session = start(KERNEL)
    assert keep_unsaved(session.workspace) and "1 unsaved kernel" in session.output.notices[-1]
    *command, path = capsys.readouterr().out.split()
    assert command == ["opshell", "run", "-i"] and snapshot(replayed(path)) == snapshot(session)


def test_leaving_a_saved_session_says_nothing(capsys):
    assert keep_unsaved(start(KERNEL + "save s.ops").workspace) and capsys.readouterr().out == ""


def test_a_saved_session_finds_the_modules_beside_the_script_that_started_it():
    Path("sub").mkdir()
    Path("sub/neighbour.py").write_text("N = 7")
    Path("sub/k.ops").write_text("import neighbour\nprint(neighbour.N)\nsave s.ops")
    assert [opshell("run", script).stdout for script in ("sub/k.ops", "s.ops")] == ["7\n", "7\n"]
