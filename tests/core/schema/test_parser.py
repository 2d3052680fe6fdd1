import pytest
from support.schemas import schema_texts

from opshell.core.errors import SchemaError
from opshell.core.schema import Alias, Type, parse_schema
from opshell.core.schema.parser import parse_printed


def argument(text):
    return parse_schema(f"f({text}) -> ()").arguments[-1]


@pytest.mark.parametrize(
    "text",
    [
        "f() -> ()",
        "ns::f.out(Tensor! a, Tensor(b!)? c, *, float eps=1e-05, Tensor(d!) out) -> Tensor(d!)",
        "f(Tensor(a -> *) self, int[2] size=1, int[][] nested, Tensor?[] indices) -> Tensor(a)[]",
        "f(Dict(str, Tensor[]) table, (int, float)? pair, str mode='a, b') -> (Tensor values, Tensor indices)",
        "f(Tensor[](a!) xs, Tensor(a|*) x, ...) -> ...",
        "f() -> ((int, int))",
        "f(__torch__.torch.classes.ns.Packed weights) -> Tensor result",
    ],
)
def test_prints_as_written(text):
    assert str(parse_schema(text)) == str(parse_printed(text)) == text


def test_spacing_means_nothing():
    text = "\n ns :: f . x (\r\n  Tensor ( a ! ) self ,  # written\n\tint [ ] dims = [ - 1,2 ] )->( Tensor )\n"
    assert str(parse_schema(text)) == "ns::f.x(Tensor(a!) self, int[] dims=[-1, 2]) -> Tensor"


def test_parts():
    out = argument("*, Tensor(a!)[]? out")
    written = Alias(frozenset("a"), frozenset("a"), is_write=True)
    assert out.type == Type("Optional", (Type("List", (Type("Tensor", alias=written),)),))
    assert (out.name, out.alias_info, out.is_out, out.has_default_value()) == ("out", written, True, False)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("float x=1", 1.0),
        ("Scalar x=1", 1),
        ("int[2] x=3", [3, 3]),
        ("int x=Mean", 1),
        ("ScalarType? x=bfloat16", 15),
        ("bool x=False", False),
        ('str x="a\\n\\101"', "a\nA"),
        ("Tensor? x=None", None),
    ],
)
def test_default_values(text, value):
    assert repr(argument(text).default_value) == repr(value)
    assert argument(text).has_default_value()


def test_equal_schemas_hash_alike():
    assert len({parse_schema(f"f(int[] x=[1], float y={one}) -> ()") for one in ("1", "1.", "1.0")}) == 1


@pytest.mark.parametrize(
    ("text", "marked", "hint"),
    [
        ("f(int64_t n) -> ()", "int64_t", "use `int`"),
        ("f(double x) -> ()", "double", "use `float`"),
        ("f(const at::Tensor& x) -> ()", "const", "use `Tensor`"),
        ("f(std::optional<std::vector<int64_t>> x) -> ()", "std", "use `int[]?`"),
        ("f(Optional[Tensor] x) -> ()", "Optional", "use `Tensor?`"),
        ("f() -> Tuple[Tensor, int]", "Tuple", "use `(Tensor, int)`"),
        ("f(Dict[str, int] x) -> ()", "[", "Dict(str, Tensor)"),
        ("f(x: torch.Tensor) -> ()", "x", "`Tensor x`"),
        ("f(x, y) -> ()", "x", "needs a type"),
        ("f(Tensr x) -> ()", "Tensr", "did you mean `Tensor`"),
        ("f(Tensor& x) -> ()", "&", "Tensor(a!)"),
        ("f(Tensor?(a) x) -> ()", "(", "before the `?`"),
        ("f(Tensor) -> ()", ")", "then a name"),
        ("f(Tensor in) -> ()", "in", "reserves"),
        ("f(Tensor x Tensor y) -> ()", "Tensor", "comma"),
        ("f(Tensor x,) -> ()", ")", "last comma"),
        ("f(Tensor x -> Tensor", "->", "`)` is missing"),
        ("f(Tensor x)", "", "-> Tensor"),
        ("f() -> void", "void", "use `()`"),
        ("f() -> Tensor, Tensor", ",", "in brackets"),
        ("f(bool x=true) -> ()", "true", "use `True`"),
        ("f(int[] x=None) -> ()", "None", "`int[]?`"),
        ("f(str x='a) -> ()", "'", "closing quote"),
        ("f(int x=1, int y) -> ()", "y", "keyword-only"),
        ("f.default() -> ()", "default", "leave it out"),
        ("", "", "looks like"),
    ],
)
def test_errors_mark_the_fault_and_hint(text, marked, hint):
    with pytest.raises(SchemaError) as caught:
        parse_schema(text)
    place = caught.value.place
    assert place.text[place.column - 1 :][: place.width] == marked
    assert hint in caught.value.hint


def test_places_count_lines():
    with pytest.raises(SchemaError) as caught:
        parse_schema("f(Tensor x,\r\n  double y\n) -> ()")
    assert caught.value.place == ("", 2, 3, "  double y", 6)


@pytest.mark.parametrize(
    "type_",
    ["(" * 5000, "int" + "[]" * 5000, "(" * 30 + "int" + ("[]" * 20 + ")") * 30, "int[99999999999]", " " * 300_000],
    ids=["tuples", "lists", "both", "size", "length"],
)
def test_limits(type_):
    with pytest.raises(SchemaError, match="limit"):
        argument(f"{type_} x")


def test_other_versions_types_need_lenient():
    text = "f(Dimname[1] names, int[]? dims=[1]) -> ()"
    assert str(parse_schema(text, lenient=True)) == text
    with pytest.raises(SchemaError, match="Dimname"):
        parse_schema(text)


def test_any_text_parses_and_prints_back_or_gets_a_place():
    for text in schema_texts(seed=0, count=3000):
        try:
            schema = parse_schema(text)
        except SchemaError as error:
            assert error.place.text == text.split("\n")[error.place.line - 1]
        else:
            assert parse_schema(str(schema)) == parse_printed(str(schema)) == schema
