import sys

import pytest
from support.shell import failure, served, snapshot, start

PLUGIN = """
def setup(session):
    session.run("backend chip\\ndefine twice(Tensor x) -> Tensor")
    session.impl("twice", "CPU,chip", lambda x: 2 * x)
    session.fallback("chip", "cpu")
    library = session.namespace["Library"]("extra", "DEF")
    library.define("g(Tensor x) -> Tensor")
    session.namespace["events"] = events = []
    session.on_undo(lambda: events.append("undone"))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my lib").mkdir()
    (tmp_path / "my lib/outer.ops").write_text("load inner.ops\nimpl f CPU lambda x: x + step\n")
    (tmp_path / "my lib/inner.ops").write_text("define f(Tensor x) -> Tensor\nstep = 1\ndefine g() -> ()\nundo\n")
    (tmp_path / "chip.py").write_text(PLUGIN)
    return tmp_path


def test_a_script_finds_files_beside_itself_and_is_one_change(folder):
    session = start("step = 5")
    before = snapshot(session)
    assert session.run("load 'my lib/outer.ops'\nf(ones(1)).tolist()") == [2.0]
    session.run("undo")
    assert snapshot(session) == before and session.namespace["step"] == 5


@pytest.mark.parametrize(
    ("last_line", "said"),
    [("1 / 0", "division"), ("load bad.ops", "bad.ops → bad.ops"), ("undo\nundo\nundo", "nothing to undo")],
)
def test_a_script_that_fails_is_rolled_back(folder, last_line, said):
    (folder / "bad.ops").write_text(f"backend toy\nkept = 2\nload 'my lib/outer.ops'\n{last_line}")
    session = start("kept = 1\ndefine mine() -> ()")
    before = snapshot(session)
    assert said in failure(session, "load bad.ops").message
    assert snapshot(session) == before and session.namespace["kept"] == 1


def test_a_plugin_file_loads_and_is_undone(folder):
    session = start()
    before = snapshot(session)
    assert session.run("load chip.py\n(twice(ones(1, device='chip')) + 1).tolist()") == [3.0]
    assert served(session, "twice", "CPU").source.origin == "plugin"
    assert session.run("table extra::g").table.op == "extra::g"
    events = session.namespace["events"]
    session.run("undo")
    assert snapshot(session) == before and events == ["undone"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (PLUGIN + "    raise OSError('no chip')", "OSError: no chip"),
        (PLUGIN + "    raise SystemExit(3)", "SystemExit"),
        ("def setup(:", "SyntaxError"),
        ("x = 1", "setup(session)"),
    ],
)
def test_a_plugin_that_fails_is_named_and_rolled_back(folder, text, said):
    (folder / "chip.py").write_text(text)
    session = start()
    before = snapshot(session)
    message = failure(session, "load chip.py").message
    assert "chip.py" in message and said in message
    assert snapshot(session) == before


def test_an_installed_plugin_is_listed_without_being_imported(folder, monkeypatch):
    metadata = folder / "acme-1.2.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.2\n")
    (metadata / "entry_points.txt").write_text("[opshell.backends]\nacme = acme_plugin:setup\n")
    (folder / "acme_plugin.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(folder)
    session = start()
    assert ("acme", "acme_plugin:setup", "acme 1.2", False, "") in session.run("plugins").plugins
    assert "acme_plugin" not in sys.modules
    assert "acme" in failure(session, "load acmee").hint
    assert ("acme", "acme_plugin:setup", "acme 1.2", True, "") in session.run("load acme\nload acme\nplugins").plugins
    del sys.modules["acme_plugin"]


def test_a_saved_session_replays_from_anywhere(folder, monkeypatch):
    session = start("load chip.py\nload 'my lib/outer.ops'\nimpl f XLA:\n    return x\nsave first.ops")
    session.interact("impl f CPU lambda: 0")
    session.run("remove f CPU\nundo\nsave 'my lib/saved.ops'")
    (folder / "first.ops").unlink()
    monkeypatch.chdir("/")
    replay = start()
    replay.run_file(folder / "my lib/saved.ops")
    assert snapshot(replay) == snapshot(session)
    assert "\nload outer.ops\n" in (folder / "my lib/saved.ops").read_text()
    assert not (folder / "first.ops").exists()


def test_save_replaces_only_its_own_files(folder):
    session = start("x = 1\nsave own.ops\nsave own.ops")
    (folder / "theirs.ops").write_text("y = 2")
    assert "--force" in failure(session, "save theirs.ops").hint
    assert (folder / "theirs.ops").read_text() == "y = 2"
    session.run("save --force theirs.ops")
    assert "x = 1" in (folder / "theirs.ops").read_text()


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        ("AutogradXLA", "write `backend: XLA`, and list the ops for AutogradXLA under `autograd:`"),
        ("SparseXLA", "`backend: XLA`"),
        ("Vulkan", "`backend: PrivateUse1`"),
        ("my-device", "letters, digits and underscores"),
    ],
)
def test_a_yaml_whose_backend_is_no_device_is_refused_at_that_line(folder, key, advice):
    (folder / "b.yaml").write_text(f"cpp_namespace: b\nbackend: {key}\nsupported: [abs]\n")
    report = failure(start(), "load b.yaml")
    assert report.place[:3] == ("b.yaml", 2, 10)
    assert advice in report.hint
