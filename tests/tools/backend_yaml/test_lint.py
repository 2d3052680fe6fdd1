import random

import pytest
from support.backend_yaml import FORMS, HEAD, SAMPLES, parse, problems, torchgen_accepts

from opshell.core.catalogue import bundled
from opshell.core.files import read_text
from opshell.tools.backend_yaml import torchgen_rules
from opshell.tools.backend_yaml.codes import CODES, REFUSED_WARNINGS
from opshell.tools.backend_yaml.lint import lint, lint_text
from opshell.tools.backend_yaml.reader import read_backend_yaml

CASES = [
    # text, then the one problem: code, severity, line, column, words of its message or hint
    (HEAD + "supported:\n  - rellu", "unknown-op", "error", 4, 5, "did you mean relu"),
    (HEAD + "supported: [abs, 'add.tensor']", "unknown-op", "error", 3, 19, "add.Tensor"),
    (HEAD + "supported: [get_gradients]", "unknown-op", "error", 3, 13, "C++"),
    (HEAD + "supported: [on]", "unknown-op", "error", 3, 13, "`on`"),
    (HEAD + "ir_gen: [rellu]", "unknown-op", "warning", 3, 10, "relu"),
    (HEAD + "supported:\n  - abs\n    - cos", "over-indented", "error", 5, 7, "joins it to `abs`"),
    (HEAD + "supported:\n  - abs\n    cos", "over-indented", "error", 5, 5, "no dash"),
    (HEAD + "supported: [abs]\nsupported: [cos]", "duplicate-key", "error", 4, 1, "line 3"),
    (HEAD + "supported: [abs]\nautograd: [abs_]", "split-group", "error", 4, 12, "abs, of the same group"),
    (HEAD + "full_codegen: [view]\nautograd: [view]", "split-group", "error", 4, 12, "also under `full_codegen`"),
    (HEAD + "device_guard: 'true'", "bad-value", "error", 3, 15, "without quotes"),
    (HEAD + "supported: abs", "bad-value", "error", 3, 1, "must be a list"),
    (HEAD + "supported:\n- abs:", "bad-value", "error", 4, 3, "drop the colon"),
    (HEAD + "supported:\n- abs\n-\n", "bad-value", "error", 5, 2, "empty"),
    (HEAD + "suported: [abs]", "unknown-key", "warning", 3, 1, "did you mean supported?"),
    ("backend: XLA\nsupported: [abs]", "missing-key", "warning", 1, 1, "cpp_namespace"),
    ("backend: xla\ncpp_namespace: a", "unknown-backend", "warning", 1, 10, "did you mean XLA?"),
    ("backend: Vulkan\ncpp_namespace: a\nautograd: [abs]", "unknown-backend", "warning", 1, 10, "AutogradVulkan"),
    ("backend: XPU\ncpp_namespace: a", "in-tree-backend", "warning", 1, 10, "PrivateUse1"),
    (HEAD + "supported:\n- func: abs\n- func: cos", "vendor-format", "warning", 4, 9, "1 more"),
    (HEAD + "supported: [aten::abs]", "vendor-format", "warning", 3, 13, "drop the `aten::`"),
    (HEAD + "autograd:", "empty-section", "warning", 3, 1, "autograd: []"),
    ("backend: XLA\ncpp_namespace: a::b::c", "deep-namespace", "warning", 2, 16, "3 levels"),
    (HEAD + "supported: [_foreach_abs]", "no-wrapper", "warning", 3, 13, "_foreach_abs_"),
    (HEAD + "class_name: 'A {}; int x'", "bad-name", "warning", 3, 13, "C++"),
    (HEAD + "supported: [abs]\nfull_codegen: [abs]", "duplicate-op", "warning", 4, 16, "line 3, under `supported`"),
    (HEAD + "supported: [linear]", "composite-op", "warning", 3, 13, "gradient"),
    (HEAD + "symint: [view]", "symint-not-listed", "warning", 3, 10, "not under"),
    (HEAD + "supported: [abs]\nsymint: [abs]", "symint-not-needed", "error", 4, 10, "no SymInt"),
]


@pytest.mark.parametrize(("text", "code", "severity", "line", "column", "words"), CASES)
def test_each_fault_gets_its_problem(text, code, severity, line, column, words):
    (problem,) = problems(text)
    assert (problem.code, problem.severity, problem.place.line, problem.place.column) == (code, severity, line, column)
    assert words in f"{problem.message} {problem.hint}"
    assert code in CODES
    assert ("torchgen would refuse" in problem.message) == (code in REFUSED_WARNINGS)


def found(name):
    return [(problem.code, problem.op) for problem in problems((SAMPLES / name).read_text())]


def test_all_problems_come_at_once_in_the_files_order():
    assert found("outdated.yaml") == [
        ("over-indented", "aten::addmm"),
        ("vendor-format", "aten::bmm"),
        ("unknown-op", "aten::_cat"),
        ("duplicate-op", "aten::cos"),
        ("unknown-op", "aten::eig"),
        ("composite-op", "aten::linear"),
        ("unknown-op", "aten::mul.tensor"),
        ("symint-not-needed", "aten::abs"),
        ("symint-not-listed", "aten::view"),
        ("unknown-op", "aten::lstsq"),
    ]


@pytest.mark.parametrize(
    ("name", "errors"),
    [("vendor_keys.yaml", ["aten::quasar_pack"]), ("bare_list.yaml", ["aten::fused_gate"]), ("by_namespace.yaml", [])],
)
def test_a_vendors_traits_are_warnings_and_its_ops_are_still_checked(name, errors):
    all_problems = problems((SAMPLES / name).read_text())
    assert [problem.op for problem in all_problems if problem.severity == "error"] == errors
    assert any("torchgen would refuse" in problem.message for problem in all_problems)


def test_ops_under_a_misspelled_key_are_checked():
    assert [problem.code for problem in problems(HEAD + "suported: [abs, rellu]")] == ["unknown-key", "unknown-op"]


def test_schemas_are_checked():
    assert ("schema-mismatch", "aten::tril") in found("by_namespace.yaml")
    assert ("schema-mismatch", "aten::neg") not in found("by_namespace.yaml")
    bad = problems("- func: my::f(Tensor x, int64_t n) -> Tensor")[-1]
    assert (bad.code, bad.place.column, bad.place.width) == ("bad-schema", 25, len("int64_t"))


def test_memory_and_view_ops():
    for name in ("minimal.yaml", "full.yaml"):
        assert lint(read_backend_yaml(SAMPLES / name), bundled(), strict=True) == []
    memory, view = lint(parse(HEAD + "supported: [copy_, empty_strided, view_copy]"), bundled())
    assert (memory.code, memory.message.partition(": ")[2]) == ("missing-memory-op", "empty.memory_format and resize_")
    assert (view.code, view.message.partition(": ")[2]) == ("missing-view-op", "as_strided")


def test_torchgens_tables_are_ours(torch):
    from torchgen.model import DispatchKey

    assert set(DispatchKey.__members__) == torchgen_rules.BACKEND_KEYS


def test_schemas_read_as_text_say_what_parsed_ones_do():
    catalogue = bundled()
    for op in catalogue.native_names():
        facts = catalogue[op]
        assert torchgen_rules.takes_symint(op, catalogue) == facts.has_symint
        if facts.group and facts.kind != "functional":
            outs = sum(argument.is_out for argument in facts.schema.arguments)
            fails = facts.kind == "mutable" or (not facts.schema.returns and outs != 1)
            assert (op in torchgen_rules.unwrappable(facts.group.functional, catalogue)) == fails


def disagreement(path):
    strict = lint_text(read_text(path), str(path), bundled(), strict=True)
    if torchgen_accepts(path):
        return [problem for problem in strict if problem.severity == "error"]
    refused = any(p.severity == "error" or p.code in (*REFUSED_WARNINGS, "bad-name") for p in strict)
    return [] if refused else ["torchgen refuses it, and lint does not say so"]


def test_lint_agrees_with_torchgen_on_the_cases_and_forms(torch, tmp_path):
    path = tmp_path / "backend.yaml"
    contents = [case[0].encode() for case in CASES]
    contents += [form((SAMPLES / "full.yaml").read_text()) for form in FORMS.values()]
    contents += [f"backend: {key}\ncpp_namespace: a\nsupported: [abs]".encode() for key in torchgen_rules.BACKEND_KEYS]
    verdicts = set()
    for content in contents:
        path.write_bytes(content)
        assert disagreement(path) == [], content
        verdicts.add(torchgen_accepts(path))
    assert verdicts == {True, False}


@pytest.mark.parametrize("seed", range(3))
def test_lint_agrees_with_torchgen_on_random_files(torch, tmp_path, seed):
    rng = random.Random(seed)
    ops = [torchgen_rules.short(op) for op in bundled().native_names()]
    odd_items = ["abs", "abs_", "abs.out", "view", "nope", "aten::cos", "{func: sin}", "~", "3", "[abs]", "'cos '"]
    odd_values = ["", "~", "[]", "{}", "abs", "true", "'true'", "3", "a::b", "a::b::c", "NPU", "CPU", "Vulkan"]

    def op_list():
        items = [rng.choice(ops if rng.random() < 0.9 else odd_items) for _ in range(rng.randint(0, 4))]
        return "".join(f"\n{'    ' if rng.random() < 0.02 else '  '}- {item}" for item in items)

    usual = {"backend": "XLA", "cpp_namespace": "a", "class_name": "A", "use_out_as_primary": "yes"}
    path = tmp_path / "backend.yaml"
    for _ in range(120):
        keys = [
            key for key in torchgen_rules.KEYS if rng.random() < (0.97 if key in ("backend", "cpp_namespace") else 0.4)
        ]
        keys += [rng.choice([*keys, "extra_headers"])] if rng.random() < 0.05 else []
        values = [rng.choice(odd_values) if rng.random() < 0.08 else usual.get(key) or op_list() for key in keys]
        values = [
            "no" if key == "device_guard" and "\n" in value else value for key, value in zip(keys, values, strict=True)
        ]
        path.write_text("".join(f"{key}: {value}\n" for key, value in zip(keys, values, strict=True)))
        assert disagreement(path) == [], path.read_text()
