"""What the commands return is plain data, which goes to JSON and back."""

import json

import pytest
from support.shell import start

from opshell.core.plain_data import from_data, to_data
from opshell.core.records import Problem, Source

SETUP = """
define f(Tensor x) -> Tensor
impl f CPU lambda x: x.__iadd__(1) * 1
backend toy
fallback toy cpu
x = ones(2, requires_grad=True)
"""


@pytest.mark.parametrize(
    "command",
    ["table f", "show f", "why f(x)", "trace f(ones(1))", "find f", "keys", "check f", "coverage x.to('toy').relu()"],
)
def test_a_record_comes_back_whole(command):
    session = start(SETUP)
    session.interact(command)
    record = session.output.records[-1]
    text = json.dumps(to_data(record))
    again = from_data(type(record), json.loads(text))
    assert type(again) is type(record) and json.dumps(to_data(again)) == text


def test_a_live_object_is_refused():
    with pytest.raises(TypeError, match="cannot hold a builtin_function"):
        to_data(Source("user", label=abs))


@pytest.mark.parametrize(
    ("change", "said"),
    [({"severity": "fatal"}, "Problem.severity cannot be str"), ({"place": {"line": "3"}}, "Problem.place.line")],
)
def test_data_of_another_form_names_its_field(change, said):
    with pytest.raises(ValueError, match=said):
        from_data(Problem, to_data(Problem("code", "error", "message")) | change)
