"""The aspects `fake`, `compile`, `autocast` and `vmap`, and `--opinfo`, on PyTorch."""

import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from support.checking import on_engine, report_of
from support.shell import Collected

from opshell import Session
from opshell.render import json_text, plain

# Each op takes one dtype and one rank, which keeps its check short.
SETUP = """
def make(name, kernel, fake=None, backward=None, schema="(Tensor x) -> Tensor", dtypes=(float32,)):
    def checked(x, *args):
        assert x.dtype in dtypes and x.dim() == 2 and x.numel() < 100
        result = kernel(x, *args)
        return result.contiguous() if isinstance(result, Tensor) else result
    op = custom_op(f"t::{name}", checked, mutates_args=(), schema=schema)
    fake and op.register_fake(fake)
    def save(ctx, inputs, output):
        ctx.save_for_backward(*(each for each in inputs if isinstance(each, Tensor)))
    backward and op.register_autograd(lambda ctx, g: backward(g, *ctx.saved_tensors), setup_context=save)
    return op
x, y = randn(3, 4), randn(4, 5)
sin, cos_times = torch.sin, lambda g, x: g * x.cos()
positive, like = lambda x: x > 0, lambda x: x.new_empty(x.shape)
like_bool = lambda x: x.new_empty(x.shape, dtype=bool_)
PRODUCT = dict(
    kernel=torch.mm, fake=lambda x, y: x.new_empty(x.shape[0], y.shape[1]), schema="(Tensor x, Tensor y) -> Tensor",
    backward=lambda g, x, y: (g @ y.t(), x.t() @ g),
)
"""
DYNAMIC = "torch.library.get_ctx().new_dynamic_size"
NONZERO = "lambda x: (x > 0).flatten().nonzero()"
# The script, the call, and then the finding: its code, its severity, its aspect with that aspect's status, its words.
CASES = {
    "no_fake": ("f = make(NAME, positive)", "f(x)", "missing-fake warning fake skipped", "has no fake kernel"),
    "fake_raises": (
        "f = make(NAME, positive, lambda x: torch.emtpy(x.shape))",
        "f(x)",
        "meta-mismatch error fake failed",
        "emtpy",
    ),
    "fake_lacks_a_defaulted_argument": (
        'f = make(NAME, lambda x, n=1: x > n, like_bool, schema="(Tensor x, int n=1) -> Tensor")',
        "f(x)",
        "meta-mismatch error fake failed",
        "takes 1 positional argument",
    ),
    "fake_freezes_a_size": (
        "f = make(NAME, positive, lambda x: x.new_empty(len(x), x.shape[1], dtype=bool_))",
        "f(x)",
        "specialized-size warning fake failed",
        "x.shape[0] at 3",
    ),
    "data_dependent_dtype": (
        f"f = make(NAME, {NONZERO}, lambda x: x.new_empty({DYNAMIC}(), 1))",
        "f(x)",
        "meta-mismatch error fake failed",
        "the dtype float32",
    ),
    "data_dependent_bound": (
        f"f = make(NAME, {NONZERO}, lambda x: x.new_empty({DYNAMIC}(max=3), 1, dtype=int64))",
        "f(x.abs())",
        "meta-mismatch error fake failed",
        "[0 to 3, 1]",
    ),
    "backward_reads_data": (
        "f = make(NAME, sin, like, lambda g, x: g * from_numpy(np.cos(x.detach().numpy())))",
        "f(x)",
        "compile-failure warning compile failed",
        "cannot trace the backward",
    ),
    "traced_backward_differs": (
        "f = make(NAME, sin, like, lambda g, x: g * x.cos() * (1 if type(g) is Tensor else 2))",
        "f(x)",
        "compile-mismatch error compile failed",
        "other gradients under torch.compile",
    ),
    "traced_composite_differs": (
        'lib = Library("e", "DEF")\nlib.define("f(Tensor x) -> Tensor")\n'
        'lib.impl("f", lambda x: x > (type(x) is Tensor), "CompositeImplicitAutograd")',
        "ops.e.f(tensor([0.5, 2.0]))",
        "compile-mismatch error compile failed",
        "under torch.compile",
    ),
    "export_fails": (
        "f = make(NAME, positive, lambda x: 1 / 0 if torch.compiler.is_exporting() else like_bool(x))",
        "f(x)",
        "compile-failure warning compile failed",
        "torch.export fails",
    ),
    "fake_gives_another_number": (
        'f = make(NAME, lambda x: x.numel(), lambda x: x.numel() + 1, schema="(Tensor x) -> SymInt")',
        "f(x)",
        "meta-mismatch error fake failed",
        "the result the value",
    ),
    "opcheck_after_a_warning_about_another_dtype": (
        "f = make(NAME, sin, lambda x: x.new_empty(x.numel() + 1)[1:].view(x.shape), cos_times,"
        " dtypes=(float32, int64))",
        "f(x)",
        "opcheck error fake failed",
        "test_faketensor",
    ),
    "only_opcheck_sees_it": (
        "f = make(NAME, positive, lambda x: x.new_empty(x.numel() + 1, dtype=bool_)[1:].view(x.shape))",
        "f(x)",
        "opcheck error fake failed",
        "test_faketensor",
    ),
    "backward_after_autocast": (
        "f = make(NAME, **PRODUCT)",
        "f(x, y)",
        "missing-autocast warning autocast failed",
        "fails after a forward under autocast",
    ),
    "autocast_rule_to_a_refused_dtype": (
        'f = make(NAME, positive, like_bool)\nf.register_autocast("cpu", bfloat16)',
        "f(x)",
        "wrong-autocast error autocast failed",
        "fails under autocast",
    ),
    "vmap_rule_ignores_the_dimension": (
        "f = make(NAME, positive)\nf.register_vmap(lambda info, dims, x: (x > 0, 0))",
        "f(x)",
        "wrong-vmap error vmap failed",
        "batch dimensions x=2",
    ),
}
SOUND = """
f = make("sound", **PRODUCT)
f.register_autocast("cpu", float32)
batch_first = lambda x, dim: x if dim is None else x.movedim(dim, 0)
f.register_vmap(lambda info, dims, x, y: (batch_first(x, dims[0]) @ batch_first(y, dims[1]), 0))
"""
# The call leaves out `a`, which a variation adds.
OPTIONAL = """
def total(x, a=None, b=None):
    assert a is None or a.shape[-2:] == x.shape[-2:]
    return x + (0 if a is None else a) > (0 if b is None else b)
f = make("optional", total, schema="(Tensor x, Tensor? a=None, Tensor? b=None) -> Tensor")
def rule(info, dims, *tensors):
    return total(*map(batch_first, tensors, dims)), 0
f.register_vmap(rule)
"""
BACKEND = """
backend toy
fallback toy cpu
impl --tensors tril.out toy:
    wrong = self.dtype == int16 and diagonal < 0
    return out.resize_(self.shape).copy_(self.cpu().tril(0 if wrong else diagonal) if self.dim() > 1 else self)
"""


def _reports():
    sys.modules["expecttest"] = None  # opcheck must run without it
    session = Session(torch=True, output=Collected())
    session.run(SETUP)

    def checked(script, what):
        session.run(script)
        session.output = output = Collected()
        session.interact(f"check {what}")
        if not output.records:
            return {"errors": repr(output.errors)}
        return json.loads(json_text(output.records[-1])) | {"text": plain(output.records[-1], 120)}

    found = {name: checked(script.replace("NAME", repr(name)), call) for name, (script, call, *_) in CASES.items()}
    found |= {"sound": checked(SOUND, "f(x, y)"), "quick": checked("", "--quick f(x, y)")}
    found["optional"] = checked(OPTIONAL, "--quick f(x, b=x + 1)")
    found["without_expecttest"] = checked(BACKEND, "--quick --opinfo tril.out")
    del sys.modules["expecttest"]
    return found | {"opinfo": checked("", "--quick --opinfo tril.out")}


pytestmark = pytest.mark.xdist_group("check_transforms")


@pytest.fixture(scope="module")
def reports(torch):
    """All in one new process, because the compiler takes seconds to import."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_reports).result()


@pytest.mark.parametrize("name", CASES)
def test_finds(reports, name):
    *_, finding, words = CASES[name]
    code, severity, aspect, status = finding.split()
    problems = reports[name]["problems"]
    assert any(
        (each["code"], each["severity"]) == (code, severity) and words in each["message"] for each in problems
    ), problems
    assert {each["code"] for each in problems if each["severity"] == "error"} <= {code}
    assert reports[name]["ops"][0]["aspects"][aspect] == status


def test_a_sound_op_passes_every_aspect(reports):
    assert reports["sound"]["problems"] == []
    aspects = reports["sound"]["ops"][0]["aspects"]
    assert {aspects[name] for name in ("gradient", "fake", "compile", "autocast", "vmap")} == {"passed"}


def test_vmap_batches_an_optional_tensor_that_comes_before_a_given_one(reports):
    assert reports["optional"]["ops"][0]["aspects"]["vmap"] == "passed", reports["optional"]["problems"]


def test_what_was_not_run_is_skipped_with_the_reason(reports):
    skipped = reports["no_fake"]["ops"][0]["skipped"]
    assert (skipped["compile"], skipped["vmap"]) == ("it has no fake kernel", "it has no vmap rule")


def test_quick_leaves_the_compiler_out(reports):
    assert "--quick" in reports["quick"]["ops"][0]["skipped"]["compile"]


def test_opinfo_tells_which_dtype_fails(reports):
    pytest.importorskip("expecttest")
    dtypes = reports["opinfo"]["ops"][0]["opinfo"]["dtypes"]
    assert [dtype for dtype, cell in dtypes.items() if cell["failed"]] == ["int16"]
    assert dtypes["float32"]["passed"] > 0
    assert "✗" in next(line for line in reports["opinfo"]["text"].splitlines() if line.startswith("tril.out"))


def test_opinfo_reports_an_invalid_call_that_is_taken(reports):
    pytest.importorskip("expecttest")
    assert "accepts-invalid" in {each["code"] for each in reports["opinfo"]["problems"]}


def test_opinfo_names_a_missing_package(reports):
    assert "pip install expecttest" in reports["without_expecttest"]["errors"]


COMPILED_INSIDE = """
inner = torch.compile(lambda x: x > 0, backend=lambda graph, inputs: 1 / 0)
define f(Tensor x) -> Tensor
impl --tensors f CPU lambda x: inner(x)
"""


def of_a_kernel_that_compiles(session):
    session.run(COMPILED_INSIDE)
    return report_of(session, "--quick f")[0]["ops"][0]["aspects"]


def test_a_kernel_is_not_compiled_again_for_autocast():
    assert on_engine("pytorch", of_a_kernel_that_compiles)["autocast"] == "passed"
