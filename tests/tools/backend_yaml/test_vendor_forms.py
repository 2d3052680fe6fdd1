"""The forms in which vendors list their ops, and the refusal of a file that is mostly in none of them."""

import pytest
from support.backend_yaml import problems

from opshell import Session
from opshell.core.catalogue import bundled
from opshell.core.errors import CommandError
from opshell.core.files import TextFile
from opshell.tools.backend_yaml.fix import fixed
from opshell.tools.backend_yaml.listing import Claim, claims_in, with_claims
from opshell.tools.backend_yaml.reader import parse_backend_yaml
from opshell.tools.backend_yaml.understanding import left_out, require_understood

OP_ENTRIES = """\
- op: add.out
  kernels:
    - arg_meta: null
      kernel_name: demo::add_out
- op: relu.out
"""
SCHEMA_ENTRIES = """\
- schema: "neg(Tensor self) -> Tensor"
  interface: demoNeg(ctx, out, self)
- schema: "aten::linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor"
  autograd: True
- schema: "helper(Tensor self) -> Tensor"
  register_op: False
"""
NATIVE_FORM = """\
- func: _copy_from_and_resize(Tensor self, Tensor dst) -> Tensor
  dispatch:
    MPS: copy_mps
- func: abs(Tensor self) -> Tensor
  dispatch:
    XPU: abs_xpu
    AutogradMPS: abs_mps
- func: neg(Tensor self) -> Tensor
  structured_delegate: neg.out
- func: "neg.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)"
  dispatch:
    XPU: neg_xpu
- func: sin(Tensor self) -> Tensor
  structured_delegate: sin.out
- func: relu(Tensor self) -> Tensor
  dispatch:
    XPU, SparseXPU: relu_xpu
- func: clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor
  dispatch:
    CompositeExplicitAutograd: clone
- func: absolute(Tensor self) -> Tensor
"""
RANGES = """\
all_version: [v2.9, v2.11, v2.12, v2.13]
official:
  - func: softmax.Dimname(Tensor self, Dimname dim, *, ScalarType? dtype=None) -> Tensor
    op_api: [v2.9, v2.12]
  - func: abs(Tensor self) -> Tensor
    op_api: [v2.11, v2.12]
  - func: abs(Tensor self) -> Tensor
    op_api: [v2.13, newest]
  - func: neg(Tensor self) -> Tensor
    acl_op: v2.9, v2.12
    op_api: v2.13
  - func: relu(Tensor self) -> Tensor
    op_api: all_version
"""


def read(text, version="2.13.0"):
    return parse_backend_yaml(TextFile(text), "vendor.yaml", bundled().labelled(version, f"PyTorch {version}"))


def ops(doc):
    return [claim.op.removeprefix("aten::") for claim, _ in claims_in(doc)]


def findings(text):
    about_form = ("vendor-format", "unknown-key", "missing-key")
    return [(problem.code, problem.severity) for problem in problems(text) if problem.code not in about_form]


@pytest.mark.parametrize(
    ("text", "listed"),
    [
        (OP_ENTRIES, ["add.out", "relu.out"]),
        (SCHEMA_ENTRIES, ["neg", "linear"]),
        (NATIVE_FORM, ["abs", "neg", "neg.out", "relu"]),
        (RANGES, ["abs", "neg", "relu"]),
    ],
    ids=["op", "schema", "native", "ranges"],
)
def test_a_vendors_form_gives_its_ops_and_no_findings(text, listed):
    doc = read(text)
    assert ops(doc) == listed
    assert findings(text) == []
    assert fixed(doc, bundled()) is doc
    require_understood(doc, bundled())


@pytest.mark.parametrize(
    ("text", "added"),
    [
        (OP_ENTRIES, "- op: tanh\n"),
        (SCHEMA_ENTRIES, "- schema: tanh(Tensor self) -> Tensor\n"),
        (NATIVE_FORM, "- func: tanh(Tensor self) -> Tensor\n  dispatch:\n    XPU: tanh\n"),
    ],
    ids=["op", "schema", "native"],
)
def test_a_new_kernel_is_written_in_the_files_own_form(text, added):
    doc = read(text)
    claims = {Claim("aten::tanh"), *(claim for claim, _ in claims_in(doc))}
    assert with_claims(doc, claims, "XPU").source.text == text + added


def test_a_stray_key_does_not_choose_the_backend(tmp_path):
    (tmp_path / "functions.yaml").write_text(NATIVE_FORM)
    session = Session()
    session.load(tmp_path / "functions.yaml")
    assert session.workspace.backend.key == "XPU"


@pytest.mark.parametrize(
    ("version", "listed"),
    [
        ("2.9.1", ["softmax.Dimname", "neg", "relu"]),
        ("2.10.0", ["softmax.Dimname", "neg", "relu"]),
        ("2.11.0", ["softmax.Dimname", "abs", "relu"]),
        ("2.14.1", ["abs", "neg", "relu"]),
        ("", ["abs", "neg", "relu"]),
    ],
)
def test_version_ranges_choose_the_entries(version, listed):
    assert ops(read(RANGES, version)) == listed


def test_overlapping_ranges_are_duplicates():
    assert findings(RANGES.replace("[v2.11, v2.12]", "[v2.11, v2.13]")) == [("duplicate-op", "warning")]


def test_fix_keeps_an_unknown_op_that_other_versions_need():
    text = RANGES.replace("[v2.9, v2.12]", "all_version")
    assert ("unknown-op", "error") in findings(text)
    assert fixed(read(text), bundled()).source.text == text


def test_an_unknown_op_is_only_a_warning_in_a_file_for_older_versions():
    assert findings("all_version: [v2.1, v2.2]\nofficial:\n  - func: symeig\n") == [("unknown-op", "warning")]


def test_symint_may_name_a_custom_op():
    text = "supported: [abs]\ncustom:\n  - func: pad_to(Tensor x, SymInt n) -> Tensor\nsymint: [pad_to, pad_too]\n"
    [problem] = [problem for problem in problems(text) if problem.code.startswith("symint")]
    assert "`pad_too`" in problem.message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- func: abs\n- kernel: neg\n- kernel: relu\n", "2 of the 3 items .* names no op"),
        ("backend: XLA\nsupported: [abs, Neg, Relu]\n", "2 of the 3 items .* `Neg` is not an op of"),
        ("backend: XLA\nsupported: {abs: a, neg: b}\n", "`supported` is not a list"),
        ("backend: XLA\nkernels: [abs, neg]\n", "`kernels` is an unknown key"),
        ("backend: XLA\nops: {abs: {impl: a}}\n", "`ops` is an unknown key"),
        ("supported: [abs]\nkernels: [mm, neg]\n", "2 of the 3 items .* `kernels` is an unknown key"),
        ("supported: [abs]\nkernels: [{name: mm}, {name: neg}]\n", "2 of the 3 items .* `kernels` is an unknown key"),
        ("supported: [abs]\nops: {mm: a, neg: b}\n", "2 of the 3 items .* `ops` is an unknown key"),
        ("official:\n  - func: abs\n    op_api: v1.11\n", "no entry .* is for v2.13"),
        ("name: ci\n", "no backend yaml"),
    ],
)
def test_a_file_that_is_mostly_not_understood_is_refused(text, cause):
    with pytest.raises(CommandError, match=cause):
        require_understood(read(text), bundled())


def test_a_refused_file_leaves_the_session_without_a_backend(tmp_path):
    (tmp_path / "toy.yaml").write_text("- func: abs\n- kernel: neg\n- kernel: relu\n")
    session = Session()
    with pytest.raises(CommandError, match="not understood"):
        session.load(tmp_path / "toy.yaml")
    assert session.workspace.backend is None


def test_a_backend_without_ops_is_understood():
    doc = read("backend: XLA\nsupported: []\nblacklist: [abs]\n")
    require_understood(doc, bundled())
    assert left_out(doc, bundled()) == []


def test_ops_under_an_unknown_key_are_mentioned():
    [note] = left_out(read("supported: [abs]\nextra: [neg, relu]\n"), bundled())
    assert "2 ops under the unknown key `extra`" in note


@pytest.mark.parametrize("key", ["unsupported", "tocpu", "quant"])
def test_atens_schemas_under_another_key_define_no_custom_ops(key):
    doc = read(f"official: [abs]\n{key}:\n  - func: sin(Tensor self) -> Tensor\n")
    assert (ops(doc), doc.custom) == (["abs"], [])


def test_one_dispatch_key_among_plain_entries_does_not_choose_the_backend():
    doc = read(OP_ENTRIES + "- op: mm.out\n  dispatch:\n    CPU: mm_out\n")
    assert (doc.device, ops(doc)) == (None, ["add.out", "relu.out", "mm.out"])


def test_a_helper_is_mentioned_in_a_file_that_names_no_backend():
    assert left_out(read(SCHEMA_ENTRIES), bundled()) == ["vendor.yaml names helper without a kernel for the backend"]
