"""A long session holds no more than it needs, and a change costs no more for the ones before it."""

import pytest
from support.both_engines import expect, on_both_engines

SCRIPTS = {
    "a name": "big = ones(4)",
    "a kernel's default": "big = ones(4)\ndefine f(Tensor x) -> Tensor\nimpl f CPU lambda x, held=big: x",
    "a Library's kernel": (
        "big = ones(4)\nlib = Library('growth', 'FRAGMENT')\nlib.define('f(Tensor x) -> Tensor')\n"
        "lib.impl('f', lambda x, held=big: x + held, 'CPU')"
    ),
    "a fallback": "big = ones(4)\nfallback XLA lambda op, *args, held=big: 0",
    "a printed value": "big = ones(4)\nbig",
}


@on_both_engines
@pytest.mark.parametrize("holder", SCRIPTS)
def test_loading_a_script_many_times_frees_its_earlier_tensors(engine, holder, tmp_path):
    (tmp_path / "big.ops").write_text(SCRIPTS[holder] + "\nseen.append(weakref.ref(big))")
    count = "_ = gc.collect()\nprint(len(seen), sum(each() is not None for each in seen) <= 4)"
    expect(engine, "import gc, weakref\nseen = []\n" + f"load '{tmp_path}/big.ops'\n" * 20, (count, "20 True"))


@on_both_engines
def test_redefining_an_op_takes_no_more_calls_the_three_hundredth_time(engine):
    change = "define f(Tensor x) -> Tensor\nimpl f CPU lambda x: x\n"
    measured = f"count = 0\nsys.setprofile(note)\n{change}sys.setprofile(None)\ncounts.append(count)\n"
    setup = "import sys\ncounts = []\ndef note(*event):\n    global count\n    count += 1\n"
    expect(engine, setup + change * 30 + measured + change * 270 + measured, ("counts[1] < 1.1 * counts[0]", "True"))
