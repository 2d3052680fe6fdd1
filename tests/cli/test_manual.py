import re
import shlex
import shutil

import pytest
from support.shell import opshell
from support.tutorials import DOCS, assert_listed

README = DOCS.parent / "README.md"
PAGES = [README, *sorted(DOCS.glob("*.md"))]


def links_of(page):
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", page.read_text(encoding="utf-8")) if "//" not in target]


def console_runs():
    blocks = re.findall(r"```console\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)
    return [run.split("\n", 1) for block in blocks for run in block.split("$ opshell ")[1:]]


@pytest.mark.parametrize(("arguments", "listing"), console_runs(), ids=[run[0].split()[0] for run in console_runs()])
def test_a_command_in_the_readme_prints_what_it_lists(arguments, listing, torch, tmp_path):
    shutil.copytree(DOCS.parent / "examples" / "pytorch", tmp_path, dirs_exist_ok=True)
    assert_listed(opshell(*shlex.split(arguments), cwd=tmp_path), listing)


def test_the_readmes_script_prints_what_it_lists(tmp_path):
    script, listing = re.findall(r"```(?:ops|text)\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)[:2]
    assert_listed(opshell("-c", script, cwd=tmp_path), re.sub(r"<input \d+>", "", listing))


def test_the_readme_names_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links_of(README))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in links_of(page):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], link
