import re

import pytest
from support.both_engines import code_blocks
from support.shell import opshell
from support.tutorials import assert_listed, carry_out


def test_the_divergence_tutorial_does_what_it_says(numpy_device, tmp_path):
    assert carry_out("tutorial-divergence.md", tmp_path) == 4


@pytest.mark.parametrize("page", ["verify.md", "samples.md", "coverage.md"])
def test_a_page_prints_what_it_lists(page, tmp_path):
    listing = re.sub(r"<input \d+>:\d+|\d+ \| |[\d.]+×", "", "".join(code_blocks(page, "text")))
    assert_listed(opshell("-c", "".join(code_blocks(page, "ops")), cwd=tmp_path), listing)
