import random

import pytest
from support.backend_yaml import FORMS, HEAD, SAMPLES, parse, problems

from opshell.core.catalogue import bundled
from opshell.tools.backend_yaml.fix import fixed
from opshell.tools.backend_yaml.reader import read_backend_yaml
from opshell.tools.backend_yaml.tree import MAX_DEPTH, MAX_LINES, MAX_VALUES, YamlError

READABLE = ["minimal", "full", "vendor_keys", "by_namespace", "bare_list"]


def names(entries):
    return [entry.name for entry in entries]


def test_torchgens_dialect():
    doc = read_backend_yaml(SAMPLES / "full.yaml")
    assert (doc.backend, doc.cpp_namespace, doc.class_name) == ("XLA", "comet::lazy", "CometFunctions")
    assert (doc.use_out_as_primary, doc.device_guard) == (False, True)
    assert names(doc.supported)[:4] == ["abs", "exp", "tanh", "_copy_from"]
    assert names(doc.symint) == ["empty.memory_format", "expand", "view"]
    assert [entry.op for entry in doc.autograd] == ["aten::max_pool2d", "aten::silu"]
    assert doc.custom == []


def test_vendors_dialects():
    keys = read_backend_yaml(SAMPLES / "vendor_keys.yaml")
    assert names(keys.supported)[:3] == ["abs", "add.Tensor", "copy_"]
    assert [entry.op for entry in keys.custom][1:] == ["custom::quasar_unpack_", "custom::quasar_attention"]
    by_namespace = read_backend_yaml(SAMPLES / "by_namespace.yaml")
    assert names(by_namespace.supported) == ["abs", "cat", "cat.out", "gru.input", "neg", "tril"]
    assert [(entry.op, entry.schema) for entry in by_namespace.custom] == [
        ("imaging::blur", "blur(Tensor image, float sigma) -> Tensor")
    ]
    bare = read_backend_yaml(SAMPLES / "bare_list.yaml")
    assert bare.supported[2].dispatch == ("PrivateUse1", "QuantizedPrivateUse1")
    assert [entry.name for entry in bare.supported if not entry.is_dense] == ["coalesce"]
    nested = parse(HEAD + "supported:\n  aten: [abs]\n  imaging: [blur]\n")
    assert [entry.op for entry in nested.supported + nested.custom] == ["aten::abs", "imaging::blur"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("sample", READABLE)
def test_a_file_reads_the_same_in_every_form(sample, form, tmp_path):
    def content(doc):
        entries = [(entry.section, entry.op, entry.schema, entry.dispatch) for s in doc.sections for entry in s.entries]
        return entries, doc.backend, doc.cpp_namespace, doc.device_guard

    original = read_backend_yaml(SAMPLES / f"{sample}.yaml")
    (tmp_path / "variant.yaml").write_bytes(FORMS[form](original.source.text))
    variant = read_backend_yaml(tmp_path / "variant.yaml")
    assert content(variant) == content(original)
    for entry in variant.supported:
        _, _, column, text, width = entry.place
        assert text[column - 1 : column - 1 + width] == entry.name


def test_aliases_stand_for_their_values():
    doc = parse(HEAD + "supported: &all [&first abs, view]\nsymint: *all\nautograd:\n- *first\n")
    assert names(doc.symint) == ["abs", "view"]
    assert [(entry.name, entry.place.line) for entry in doc.autograd] == [("abs", 6)]


def laughs():
    levels = [f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]" for level in range(1, 12)]
    return "\n".join(["a0: &a0 [abs]", *levels])


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (lambda: "", "empty-file", "empty"),
        (lambda: "# only a comment\n---\n", "empty-file", "empty"),
        (lambda: "some prose", "syntax", "plain text"),
        (lambda: "supported:\n\t- abs\n", "syntax", "tab"),
        (lambda: "supported: [abs\n", "syntax", "expected"),
        (lambda: "a: 1\n---\nb: 2\n", "syntax", "second"),
        (lambda: "a: \x1b[31m", "syntax", "\\x1b"),
        (lambda: "backend:\xa0XLA\nsupported: []\n", "syntax", "no-break space"),
        (lambda: "```yaml\nbackend: XLA\n```\n", "syntax", "Markdown"),
        (lambda: "a: *nowhere", "syntax", "no anchor"),
        (lambda: "supported:\n  - abs  # note\n    - cos\n", "syntax", "over-indented"),
        (lambda: "- func: abs\n  - func: cos\n", "syntax", "over-indented"),
        (lambda: "supported: &loop [*loop]", "limit", "cyclic"),
        (lambda: "[" * 1_000_000, "limit", f"{MAX_DEPTH} levels"),
        (lambda: "- " * 1_000_000, "limit", f"{MAX_DEPTH} levels"),
        (lambda: "{a: " * 1_000_000, "limit", f"{MAX_DEPTH} levels"),
        (laughs, "limit", "aliases expand"),
        (lambda: f"- &long {'x' * 1_000_000}\n" + "- *long\n" * 100, "limit", "aliases expand"),
        (lambda: "- a\n" * (MAX_VALUES + 1), "limit", "values"),
        (lambda: "- a\n" + "  - a\n" * MAX_VALUES, "limit", "values"),
        (lambda: "\n" * (MAX_LINES + 1), "limit", "lines"),
    ],
)
def test_what_cannot_be_read_is_refused_with_a_place(text, code, words):
    with pytest.raises(YamlError) as caught:
        parse(text())
    assert caught.value.code == code
    assert words in str(caught.value)
    assert caught.value.place.line >= 1


def test_reading_never_runs_code(tmp_path):
    marker = tmp_path / "ran"
    (problem,) = problems(f"backend: !!python/object/apply:os.mkdir ['{marker}']\n")
    assert (problem.code, "!!python/object/apply:os.mkdir" in problem.message) == ("syntax", True)
    assert not marker.exists()


PIECES = [*":-[]{},&*!|>'\"#?\t\r\n ", "\n  ", "\n- ", "func: ", "&a ", "*a", "<<: ", "null", "\u2028", "é", "::", "("]


@pytest.mark.parametrize("seed", range(4))
def test_damaged_files_get_problems_with_true_places_and_a_stable_fix(seed, monkeypatch):
    monkeypatch.setattr("opshell.tools.backend_yaml.lint_ops._MAX_SUGGESTIONS", 0)
    rng = random.Random(seed)
    texts = [(SAMPLES / f"{name}.yaml").read_text() for name in READABLE]
    texts = [FORMS[form](text).decode() for text in texts for form in ("as-is", "flow-lists", "json")]
    for _ in range(150):
        text = rng.choice(texts)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice([*PIECES, ""]) + text[at + rng.choice([0, 0, 1, 5]) :]
        for problem in problems(text):
            assert problem.place.text == [*text.splitlines(), ""][problem.place.line - 1], text
        try:
            once = fixed(parse(text), bundled())
        except YamlError:
            continue
        assert fixed(once, bundled()).source == once.source, text
