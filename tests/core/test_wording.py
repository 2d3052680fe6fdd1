import pytest

from opshell.core.wording import listed


@pytest.mark.parametrize(
    ("items", "text"), [("", ""), ("a", "a"), ("ab", "a and b"), ("abc", "a, b and c"), ("abcd", "a, b and 2 more")]
)
def test_a_list_in_a_sentence(items, text):
    assert listed(items, limit=3) == text
