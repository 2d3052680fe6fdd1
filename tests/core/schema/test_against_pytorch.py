import itertools
import re

import pytest
from support.schemas import schema_texts

from opshell.core.errors import SchemaError
from opshell.core.schema import parse_schema
from opshell.core.schema.defaults import SCALAR_TYPES

# PyTorch reads the size in `int[0.5]` as 0, and knows which devices there are.
KNOWN_DIFFERENCES = re.compile(r"[^=]\[(0\.5|0x1F|1\.|1E3|2j|1e-05)\]|Device\S* x\d=['\"][ab]")
# Other tests bring in ops with `Tensor!` or an opaque type, which PyTorch prints in a way that it cannot read.
UNREADABLE = re.compile(r"\$|\bPyObject\b")


@pytest.fixture
def their_parse(torch):
    return lambda text: torch._C.parse_schema(text, allow_typevars=False)


def described(schema):
    defaults = [str(each.default_value) for each in schema.arguments]
    return defaults, [(each.name, each.kwarg_only, each.is_write, each.is_out) for each in schema.arguments]


def test_every_schema_of_the_dispatcher(torch, their_parse):
    names = torch._C._dispatch_get_all_op_names()
    assert len(names) >= 3598
    for name in names:
        text = str(torch._C._get_schema(*name.partition(".")[::2]))
        if not UNREADABLE.search(text):
            ours = parse_schema(text)
            assert their_parse(str(ours)) == their_parse(text)
            assert described(ours) == described(their_parse(text))


def test_random_text_gets_the_same_verdict(their_parse):
    accepted = 0
    for text in itertools.filterfalse(KNOWN_DIFFERENCES.search, schema_texts(seed=1, count=6000)):
        try:
            theirs = their_parse(text)
        except (RuntimeError, ValueError, IndexError):
            with pytest.raises(SchemaError):
                parse_schema(text)
        else:
            accepted += 1
            assert their_parse(str(parse_schema(text))) == theirs, text
            assert described(parse_schema(text)) == described(theirs), text
    assert accepted > 1000


def test_equality(their_parse):
    arguments = [
        *("int x", "SymInt x", "ScalarType x", "int y", "*, int x", "int x=1", "int? x", "int? x=None", "bool x"),
        *("SymBool x", "int[] x", "SymInt[] x", "int[2] x", "int[2] x=1", "int[2] x=[1, 1]", "float x=1", "float x=1."),
        *("Scalar x=1", "Scalar x=1.", "Scalar x=True", "Tensor x", "Tensor(a) x", "Tensor(b) x", "Tensor(a!) x"),
        *("Tensor! x", "str x='a'", 'str x="a"'),
    ]
    for left, right in itertools.combinations([f"f({each}) -> ()" for each in arguments], 2):
        assert (parse_schema(left) == parse_schema(right)) == (their_parse(left) == their_parse(right)), (left, right)


def test_the_numbers_of_dtypes(their_parse):
    for name, number in SCALAR_TYPES.items():
        assert their_parse(f"f(ScalarType x={name}) -> ()").arguments[0].default_value == number
