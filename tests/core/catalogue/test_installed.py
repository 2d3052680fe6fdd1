"""ATen is taken from the installed PyTorch, which is not imported."""

import os
import subprocess
import sys

import pytest
from support.native_functions import NEW, OLD, install


@pytest.fixture
def opshell(tmp_path):
    install(tmp_path / "site", NEW, "2.99.0+cpu")
    (tmp_path / "my.yaml").write_text("backend: XLA\ncpp_namespace: my\nsupported:\n  - abs\n  - brand_new\n  - qr\n")
    paths = os.pathsep.join(filter(None, (str(tmp_path / "site"), os.environ.get("PYTHONPATH"))))
    environment = os.environ | {"PYTHONPATH": paths, "XDG_CACHE_HOME": str(tmp_path / "cache")}

    def run(*arguments, before=""):
        program = f"import sys\n{before}\nfrom opshell.cli import main\nsys.exit(main())"
        command = [sys.executable, "-c", program, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)

    return run


def test_fix_goes_by_the_installed_version_and_says_so(opshell, tmp_path):
    result = opshell("lint", "--fix", "my.yaml")
    assert "ATen is taken from the installed PyTorch 2.99.0" in result.stderr
    assert (tmp_path / "my.yaml").read_text().endswith("  - brand_new\n  # - qr\n")


@pytest.mark.parametrize(
    ("options", "before"), [((), "sys.modules['torchgen'] = None"), (("--native-functions", "bundled"), "")]
)
def test_the_bundled_catalogue_serves_without_pytorch_or_on_request(opshell, options, before):
    result = opshell(*options, "lint", "my.yaml", before=before)
    assert "the bundled catalogue of PyTorch 2.13.0" in result.stderr
    assert "unknown op `brand_new`" in result.stdout


def test_the_second_run_reads_the_cache(opshell):
    first = opshell("lint", "my.yaml")
    second = opshell("lint", "my.yaml", before="sys.modules['opshell.core.catalogue.native_functions'] = None")
    assert "unknown op `qr`" in first.stdout
    assert (second.stdout, second.stderr) == (first.stdout, first.stderr)


def test_a_cache_that_was_cut_short_is_not_trusted(opshell, tmp_path):
    first = opshell("lint", "my.yaml")
    [cache] = (tmp_path / "cache/opshell").iterdir()
    cache.write_text("".join(cache.read_text().splitlines(keepends=True)[:4]))
    assert opshell("lint", "my.yaml").stdout == first.stdout


def test_another_pytorch_does_not_get_the_old_cache(opshell, tmp_path):
    opshell("lint", "my.yaml")
    install(tmp_path / "site", OLD, "2.99.0+cpu")
    assert "unknown op `brand_new`" in opshell("lint", "my.yaml").stdout


def test_the_embedded_engine_keeps_its_ops_and_loads_those_of_the_installed_version(opshell):
    script = (
        "load my.yaml\nimpl brand_new xla lambda self: self + 1\nops.aten.brand_new(ones(1).neg().to('xla')).item()"
    )
    result = opshell("-c", script)
    assert result.stdout == "0.0\n", result.stderr
    assert "unknown ops, which were left out: `qr`" in result.stderr
