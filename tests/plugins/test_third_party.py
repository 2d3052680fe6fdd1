"""Plugins of other people's: installed, in files, and broken."""

import os
import shlex
import subprocess
import sys

import pytest
from support.both_engines import code_blocks, expect, on_both_engines
from support.shell import opshell

HALF_WAY = '''"""Does a bit of everything."""

def setup(session):
    session.run("backend chip\\ndefine twice(Tensor x) -> Tensor")
    session.impl("twice", "CPU,chip", lambda x: 2 * x)
    session.impl("neg", "CPU", lambda self: self + 100)
    session.fallback("chip", "cpu")
    library = session.names.Library("extra", "DEF")
    library.define("g(Tensor x) -> Tensor")
    library.impl("g", lambda x: x + 1, "CPU")
    session.namespace.update(kept="replaced", added=1)
'''
STATE = "engine.own_ops(), engine.own_kernels(), engine.find_backend('chip'), kept, {'added', 'twice'} & set(dir())"
UNTOUCHED = "([], [], None, 'mine', set())"


def announce(folder, name, text):
    """What pip leaves behind, in a folder of the name that it would choose."""
    metadata = folder / "site-packages" / f"{name}-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\nSummary: From {name}\n")
    (metadata / "entry_points.txt").write_text(f"[opshell.backends]\n{name} = {name}:setup\n")
    (metadata.parent / f"{name}.py").write_text(text)
    return f"import sys\nsys.dont_write_bytecode = True\nsys.path.append({str(metadata.parent)!r})\nkept = 'mine'"


@pytest.fixture(autouse=True)
def restored_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
    yield
    sys.modules.pop("acme", None)


def test_the_manuals_plugin_installs_and_loads(tmp_path):
    folder = tmp_path / "opshell-chip"
    folder.mkdir()
    [module], [project], [console] = (code_blocks("plugins.md", kind) for kind in ("python", "toml", "console"))
    (folder / "opshell_chip.py").write_text(module)
    (folder / "pyproject.toml").write_text(project)
    install, load, printed = console.splitlines()
    offline = ["--no-index", "--no-build-isolation", "--no-deps", "--no-cache-dir", "--disable-pip-version-check"]
    command = [sys.executable, "-m", *shlex.split(install)[1:], *offline, "--target", "site"]
    subprocess.run(command, cwd=tmp_path, check=True)

    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    done = opshell(*shlex.split(load)[2:], env=environment)
    assert (done.stdout, done.stderr) == (printed + "\n", 'device="chip" is ready\nloaded chip\n')
    expect(
        "pytorch",
        f"import sys\nsys.path.append({environment['PYTHONPATH']!r})",
        ("plugins", "…chip … A chip that can negate, and leaves the rest to the CPU.  opshell-chip 1.0…"),
        ("'opshell_chip' in sys.modules", "False"),
        (f"load chip\n{shlex.split(load)[-1]}", printed),
    )


def writing(path, text):
    return f"import pathlib\n_ = pathlib.Path({str(path)!r}).write_text({text!r})"


@on_both_engines
@pytest.mark.parametrize("by_name", [True, False])
def test_a_failing_plugin_is_rolled_back_and_loads_once_mended(engine, by_name, tmp_path):
    path = tmp_path / "site-packages/acme.py"
    load = "load acme" if by_name else f"load '{path}'"
    expect(
        engine,
        announce(tmp_path, "acme", HALF_WAY + "    raise OSError('no chip')\n"),
        (load, "CommandError: the plugin …acme… failed, and was rolled back: OSError: no chip"),
        (f"{STATE}\n(-ones(1)).item()", f"{UNTOUCHED}\n-1.0"),
        (f"{writing(path, HALF_WAY)}\n{load}\nops.extra.g(twice(ones(1))).item(), kept", "(3.0, 'replaced')"),
    )


@on_both_engines
def test_undo_takes_all_of_a_plugin_back(engine, tmp_path):
    expect(engine, announce(tmp_path, "acme", HALF_WAY), (f"load acme\nload acme\nundo\nundo\n{STATE}", UNTOUCHED))


@pytest.mark.parametrize(
    ("text", "said"),
    [("import absent_driver", "ModuleNotFoundError: …'absent_driver'"), ("def setup(:", "SyntaxError…")],
)
def test_a_plugin_that_cannot_be_imported_is_named(text, said, tmp_path):
    expect("embedded", announce(tmp_path, "acme", text), ("load acme", f"…acme… rolled back: {said}"))


def test_a_plugin_with_a_syntax_error_is_listed_by_its_packages_summary(tmp_path):
    expect("embedded", announce(tmp_path, "acme", "def setup(:"), ("plugins", "…acme … From acme  acme 1.0…"))


def test_a_loaded_plugin_is_listed_as_loaded(tmp_path):
    listing = "…acme… loaded  Does a bit of everything.…"
    expect("embedded", announce(tmp_path, "acme", HALF_WAY), ("load acme\nplugins", listing))


def test_what_a_plugin_registers_with_pytorch_at_import_is_rolled_back(tmp_path):
    text = "import torch\nlibrary = torch.library.Library('early', 'FRAGMENT')\nlibrary.define('f() -> ()')\n"
    text += "def setup(session):\n    assert 'fine' in session.namespace\n"
    expect(
        "pytorch",
        announce(tmp_path, "acme", text),
        ("load acme", "…rolled back: AssertionError…"),
        ("list(engine.overloads('early::f'))", "[]"),
        ("fine = True\nload acme\nlist(engine.overloads('early::f'))", "['early::f']"),
    )


def test_an_edited_file_is_loaded_again(tmp_path):
    path = tmp_path / "counter.py"
    path.write_text("def setup(session):\n    session.namespace['runs'] += 1\n")
    load = f"load '{path}'"
    edit = f"with open({str(path)!r}, 'a') as file:\n    _ = file.write('# edited')"
    expect("embedded", "runs = 0", (f"{load}\n{load}\nruns", "1"), (f"{edit}\n{load}\nruns", "2"))


def test_a_file_can_import_its_neighbours(tmp_path):
    (tmp_path / "acme.py").write_text("ANSWER = 42")
    (tmp_path / "main.py").write_text("import acme\ndef setup(session):\n    print(acme.ANSWER)")
    expect("embedded", "", (f"load '{tmp_path / 'main.py'}'", "42"))


def test_a_failing_load_option_stops_the_command_line(tmp_path):
    (tmp_path / "broken.py").write_text("def setup(session):\n    1 / 0\n")
    done = opshell("--load", "broken.py", "-c", "print('ran')", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "broken.py failed" in done.stderr and "broken.py:2" in done.stderr
