"""An op that refuses the usual made-up calls gets one by way of its error messages."""

import pytest
from support.checking import findings
from support.shell import start

NEEDS = {
    "a_size": ("(Tensor boxes, Tensor scores)", "boxes.shape[-1] == 7", "boxes must have 7 columns"),
    "a_dtype": ("(Tensor x, Tensor w)", "x.dtype == np.float32 and w.dtype == np.int8", "w must be int8"),
    "a_block_size": ("(Tensor x, int blocksize)", "blocksize in (64, 128)", "invalid blocksize"),
    "a_rank": ("(Tensor x, Tensor y)", "x.ndim == 2 and y.ndim == 5", "y must have 5 dimensions"),
}


def codes(signature, *checks):
    """Of an op that writes to its first argument once its checks have passed."""
    first = signature.split()[1].rstrip(",)")
    lines = [*(f"assert {test}, {message!r}" for test, message in checks), f"{first}[...] = 3"]
    session = start(f"define f{signature} -> ()\nimpl f CPU:\n    " + "\n    ".join(lines))
    return {each["code"] for each in findings(session, "--quick --ignore missing-autocast f")[0]}


@pytest.mark.parametrize("name", NEEDS)
def test_a_message_says_what_the_op_needs(name):
    signature, test, message = NEEDS[name]
    assert codes(signature, (test, message)) == {"undeclared-mutation"}


def test_one_check_after_another():
    checks = [
        ("scales.shape == (9,)", "scales must have 9 elements"),
        ("x.dtype == np.int8", "x must be int8"),
        ("group == 32", "group must be 32"),
    ]
    assert codes("(Tensor x, Tensor scales, int group)", *checks) == {"undeclared-mutation"}


def test_an_op_whose_needs_stay_unknown_is_unchecked():
    assert codes("(Tensor x)", ("x.size == 77", "no")) == {"unchecked"}
