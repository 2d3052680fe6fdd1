"""Each session is exported, and its module is imported by a PyTorch that cannot import opshell."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.shell import failure, start
from support.torch_sessions import after, play

from opshell.core import keys
from opshell.tools.export import pytorch_names

# A script, and an expression that must give the same in the session and in plain PyTorch. NS is its namespace.
SESSIONS = {
    "arrays_and_defaults": (
        """
import math
from operator import neg
SCALE, SHIFT = 2.0, np.array([1, 2], dtype=np.float32)
def scaled(v):
    # a comment that is worth keeping
    return v * SCALE * math.floor(1.5)
def helper(v):
    return neg(scaled(v)) + SHIFT
define NS::f(Tensor x, int[2] pad=1, *, float alpha=1.5, ScalarType dtype=long, int from=3) -> Tensor
impl NS::f CPU:
    note = '''two
  lines'''
    return (alpha * helper(x) + sum(pad) + from_ + len(note)).astype(dtype)
""",
        "[(y.tolist(), y.dtype == int64) for y in (ops.NS.f(ones(2)), ops.NS.f(ones(2), [2, 3], alpha=2.0))]",
    ),
    "aliasing": (
        """
define NS::bump_(Tensor(a!) x) -> Tensor(a!)
impl NS::bump_ CPU:
    x += 1
    return x
define NS::column(Tensor(a) x) -> Tensor(a)
impl NS::column CPU lambda x: x[1:, 1]
define NS::stats(Tensor[] xs, Tensor? y) -> (Tensor, int, Tensor[])
impl NS::stats CPU lambda xs, y: (xs[0].sum(), np.int64(y is None), [x[::-1] for x in xs])
define NS::flip(Tensor x) -> Tensor
impl NS::flip CPU lambda x: x[::-1] * x
""",
        """[x := zeros(3, 2), ops.NS.bump_(x) is x, ops.NS.bump_(ops.NS.column(x[1:])).tolist(), x.tolist(),
        (r := ops.NS.stats([arange(3)], None))[0].item(), r[1], r[2][0].tolist(),
        ops.NS.flip(tensor([1.0, 3.0], dtype=bfloat16)).tolist()][1:]""",
    ),
    "layers": (
        """
seen = []
define NS::g(Tensor x, float k=2.0) -> Tensor
impl NS::g CPU lambda x, k: x * k
def onward(*args):
    return redispatch(*args)
impl NS::g Autograd:
    seen.append(k)
    return onward(x, k + len(seen))
impl NS::g ADInplaceOrView fallthrough
impl NS::g Meta lambda x, k: empty(7, device="meta")
define NS::h.two(Tensor x) -> Tensor
impl NS::h.two CompositeImplicitAutograd lambda x: g(aten.relu(x)) + tensor([1.0], dtype=float32) + ops.NS.g.default(x)
""",
        "ops.NS.h.two(ones(1)).tolist(), tuple(ops.NS.g(ones(1, device='meta')).shape)",
    ),
    "closures": (
        """
import functools, collections, dataclasses
def counter(step):
    total = 0
    def kernel(x):
        nonlocal total
        total += step
        return x + total + sum(step for step in range(2))
    return kernel
@functools.lru_cache(maxsize=None)
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
def twice(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(function(x))
    return wrapper
@twice
def max(x):
    return x + fib(5)
Pair = collections.namedtuple("Pair", "a b")
@dataclasses.dataclass
class Settings:
    gain: float = 1.0
class Scaler:
    def __init__(self, settings):
        self.settings, self.pair = settings, Pair(1, {2: (float("inf"),)})
    def __call__(self, x):
        return x * self.settings.gain + self.pair.a
lambdas = [lambda x, k=k: x + k for k in (1, 2)] + [lambda x: x - 1, lambda x: (x +
    1) * 3]
define NS::a(Tensor x) -> Tensor
define NS::b(Tensor x) -> Tensor
define NS::c(Tensor x) -> Tensor
define NS::d(Tensor x) -> Tensor
define NS::e(Tensor x) -> Tensor
define NS::lambda(Tensor x) -> Tensor
impl NS::a CPU counter(10)
impl NS::b CPU counter(100)
impl NS::c CPU lambda x: functools.reduce(lambda v, f: f(v), [max, *lambdas], x)
impl NS::d CPU Scaler(Settings(4.0))
impl NS::e CPU np.sqrt
impl NS::e CPU functools.partial(np.multiply, np.float32(3))
impl NS::lambda CPU np.negative
""",
        "[getattr(ops.NS, name)(ones(1)).item() for name in [*'aabcde', 'lambda']]",
    ),
    "library": (
        """
lib = Library("NS", "DEF")
lib.define("f(Tensor x, int n=2) -> Tensor")
lib.impl("f", lambda x, n=2: x * n, "CPU")
F, BELOW, BIAS = ops.NS.f.default, keys_below(DispatchKey.AutogradOther), tensor([0.5])
def layer(keys, x, n=2):
    return F.redispatch(keys & BELOW, x + BIAS, n + 1)
lib.impl("f", layer, "Autograd", with_keyset=True)
fallback TESTING_ONLY_GenericMode:
    with exclude_keys(DispatchKeySet(parse_key("TESTING_ONLY_GenericMode"))):
        return op(*args, **kwargs) * len(args)
""",
        """ops.NS.f(x := ones(1)).tolist(), [guard := include_key(parse_key("TESTING_ONLY_GenericMode")),
        guard.__enter__(), y := ops.NS.f(x), guard.__exit__(None, None, None)][2].tolist()""",
    ),
    "gradients": (
        """
define NS::cube(Tensor x) -> Tensor
impl NS::cube CPU lambda x: x ** 3
def remember(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])
register_autograd("NS::cube", lambda ctx, grad: 3 * ctx.saved_tensors[0] ** 2 * grad, setup_context=remember)
register_fake("NS::cube", lambda x: x.new_empty([5]))
@custom_op("NS::triple", mutates_args=(), tags=["pointwise" if "embedded" in "NS" else torch.Tag.pointwise])
def triple(x: Tensor, k: float = 3.0) -> Tensor:
    return x * k
triple.register_autograd(lambda ctx, grad: (grad * 30, None))
@triple.register_fake
def _(x, k=3.0):
    return x.new_empty([9])
@custom_op("NS::fill", mutates_args={"out"}, device_types="cpu")
def fill(out: Tensor) -> None:
    out.copy_(triple(ones(1)))
""",
        """[x := tensor([2.0], requires_grad=True), ops.NS.triple(ops.NS.cube(x)).backward(ones(1)), x.grad.tolist(),
        [f(ones(1, device="meta")).shape[0] for f in (ops.NS.cube, ops.NS.triple)],
        "pointwise" in str(ops.NS.triple.default.tags), ops.NS.fill(z := zeros(1)), z.tolist()][1:]""",
    ),
    "shared_memory": (
        """
BUF = np.zeros(3); TAIL = BUF[1:]; COLUMNS = np.arange(6.0).reshape(2, 3).T; SAME = [BUF]
WHOLE = arange(6.0).view(2, 3); COLUMN = WHOLE[:, 1]; WRAPPED = from_numpy(BUF)
define NS::f(Tensor x) -> float[]
impl NS::f CPU:
    first = TAIL[0]
    BUF[1] += 9
    WHOLE.add_(1)
    found = [first, TAIL[0], SAME[0][1], WRAPPED[1], *COLUMN.tolist(), *COLUMN.stride(), *COLUMNS.strides, *COLUMNS[2]]
    return [float(each) for each in found]
""",
        "ops.NS.f(ones(1))",
    ),
    "memory_of_other_kinds": (
        """
WHOLE = arange(6.0).view(2, 3); COLUMN = WHOLE[:, 1].numpy(); BIG_END = np.arange(2, dtype=">i2")
define NS::f(Tensor x) -> float[]
impl NS::f CPU:
    COLUMN[0] = 50
    return [*WHOLE.view(-1).tolist(), *map(float, BIG_END.view(np.uint8))]
""",
        "ops.NS.f(ones(1))",
    ),
    "strides_of_a_result": (
        "define NS::f(Tensor x) -> Tensor\nimpl NS::f CPU lambda x: x * 2",
        "tuple(ops.NS.f(ones(2, 3, 4).permute(2, 0, 1)).stride())",
    ),
    "shared_containers": (
        """
ROW = [1.0]; TABLE = {"a": ROW, "b": [[2.0]] * 2}
def grow(row=ROW):
    row.append(3.0)
define NS::f(Tensor x) -> float[]
impl NS::f CPU:
    TABLE["a"].append(4.0), TABLE["b"][0].append(5.0), grow()
    return ROW + TABLE["b"][1]
""",
        "ops.NS.f(ones(1))",
    ),
    "class_attributes": (
        """
import enum
class Mode(enum.Enum):
    FAST = 7
    def weight(self):
        return float(self.value)
class Settings:
    gains, scale = [1.0], 1 + 1
    @property
    def doubled(self):
        return 2 * self.scale
Settings.gains.append(2.0); Settings.scale = 5.0; Settings.bias = np.ones(1)
define NS::f(Tensor x) -> float[]
impl NS::f CPU lambda x: [*Settings.gains, Settings().doubled, float(Settings.bias[0]), Mode.FAST.weight()]
""",
        "ops.NS.f(ones(1))",
    ),
    "changed_classes": (
        """
import dataclasses, functools
K = 2.0
def logged(method):
    return functools.wraps(method)(lambda self: method(self))
class Base:
    def times(self, k=K):
        return k * self.__hidden() * ONE.unit
    def __hidden(self):
        return 1.0
    def replaced(self):
        return 0.0
    @classmethod
    def made(cls, *, k=K):
        return k
class Derived(Base):
    unit = 1.0
    @logged
    def times(self):
        return super().times()
@dataclasses.dataclass
class Options:
    gain: float = K
    names: list = dataclasses.field(default_factory=list)
K, ONE, options = 5.0, Derived(), Options()
Base.replaced = lambda self: 3.0; Base._late = 4.0; options.extra = 6.0
define NS::f(Tensor x) -> float[]
impl NS::f CPU lambda x: [Base.made(), Derived().times(), ONE.replaced(), ONE._late, options.extra, Options().gain]
""",
        "ops.NS.f(ones(1))",
    ),
    "overlapping_twin": (
        """
define NS::both_(Tensor(a!) x, Tensor(b!) y) -> ()
impl NS::both_ CPU:
    x += 1
    y *= 10
functional NS::both NS::both_
""",
        "(r := ops.NS.both((x := ones(3))[:2], x[1:]))[0].tolist(), r[1].tolist(), x.tolist()",
    ),
    "functional": (
        """
define NS::scale_(Tensor(a!) x, float k=2.0) -> int
impl NS::scale_ CPU:
    x *= k
    return 7
functional NS::scale NS::scale_
""",
        "(r := ops.NS.scale(x := ones(1)))[0], r[1].tolist(), x.tolist(), functionalize(ops.NS.scale_)(x), x.tolist()",
    ),
}

PLAIN = """
import json, runpy, sys, traceback, torch
sys.modules["opshell"] = None
results, module = {}, {}
for path, probe in json.load(sys.stdin).items():
    names = dict(vars(torch), functionalize=torch.func.functionalize)
    names.update(include_key=torch._C._IncludeDispatchKeyGuard, parse_key=torch._C._dispatch_key_parse)
    try:
        module = runpy.run_path(path)
        results[path] = repr(eval(probe, names))
    except Exception:
        results[path] = traceback.format_exc()
    for library in module.values():
        if isinstance(library, torch.library.Library) and library.ns == "_":
            library._destroy()
print(json.dumps(results))
"""


def in_plain_pytorch(probes):
    done = subprocess.run([sys.executable, "-c", PLAIN], input=json.dumps(probes), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def export_and_probe(engine, script, probe, path):
    try:
        if engine == "pytorch":
            return "".join(after(script, f"export {path}", f"print(repr(({probe})))"))
        return repr(start(f"{script}\nexport {path}").run(f"({probe})"))
    except Exception as error:
        return f"{type(error).__name__}: {error}"


@pytest.fixture(scope="module")
def outcomes(torch, tmp_path_factory):
    folder, cases = tmp_path_factory.mktemp("modules"), {}
    for engine in ("embedded", "pytorch"):
        for name, texts in SESSIONS.items():
            script, probe = (text.replace("NS", f"{name}_{engine}") for text in texts)
            path = str(folder / f"{name}_{engine}.py")
            cases[name, engine] = path, probe, export_and_probe(engine, script, probe, path)
    plain = in_plain_pytorch({path: probe for path, probe, _ in cases.values()})
    return {case: (path, in_session, plain[path]) for case, (path, _, in_session) in cases.items()}


@pytest.mark.parametrize("engine", ["embedded", "pytorch"])
@pytest.mark.parametrize("name", SESSIONS)
def test_the_module_computes_what_the_session_does(outcomes, name, engine):
    _, in_session, in_module = outcomes[name, engine]
    assert in_module == in_session
    assert "Error" not in in_session


def test_the_module_is_readable_and_has_only_what_it_needs(outcomes):
    text = Path(outcomes["arrays_and_defaults", "embedded"][0]).read_text()
    for line in ("import math", "from operator import neg", "SCALE = 2.0", "    # a comment that is worth keeping"):
        assert line in text.splitlines()
    assert "redispatch" not in text
    assert "numpy" not in Path(outcomes["library", "embedded"][0]).read_text()


def test_a_backends_kernels_serve_a_real_device(torch, tmp_path):
    """The device is the PyTorch engine's; the kernels on it are the module's alone."""
    start(f"backend toy\nimpl relu toy lambda self: self + 10\nfallback toy cpu\nexport {tmp_path / 'toy.py'}")
    shown = play(
        f"backend toy\nimport runpy\nmodule = runpy.run_path({str(tmp_path / 'toy.py')!r})",
        "x = tensor([1.0, 2.0], device='toy')\n_ = x[1:].relu_(), x.mul_(2)\n"
        "print((x.relu() - x).tolist(), x.tolist(), x.sum().device.type)",
    )
    assert shown == ["", "[10.0, 10.0] [2.0, 24.0] toy"]


def run_with_module(tmp_path, script, program):
    start(f"{script}\nexport {tmp_path / 'mine.py'}")
    return play(f"import runpy\nmodule = runpy.run_path({str(tmp_path / 'mine.py')!r})\n{program}")[0]


TWICE = """
define twice(Tensor x) -> Tensor
impl twice CPU lambda x: x * 2
impl twice Meta lambda x: x.new_empty(x.shape)
impl twice Autograd lambda x: redispatch(x)
"""


def test_redispatch_works_under_torch_compile(torch, tmp_path):
    program = "print(torch.compile(lambda x: torch.ops.user.twice(x), backend='eager')(ones(2)).tolist())"
    assert run_with_module(tmp_path, TWICE, program) == "[2.0, 2.0]"


def test_redispatch_works_under_a_trace(torch, tmp_path):
    assert "[2.0, 2.0]" in run_with_module(tmp_path, TWICE, "trace print(torch.ops.user.twice(ones(2)).tolist())")


def test_redispatch_at_a_backend_key_reaches_pytorchs_kernel(torch, tmp_path):
    script = "impl atan2 CPU lambda self, other: redispatch(self * 0, other) + 5"
    assert run_with_module(tmp_path, script, "print(ones(1).atan2(ones(1)).tolist())") == "[5.0]"


@pytest.mark.parametrize(
    ("program", "shown"),
    [
        ("b = torch.nn.BatchNorm1d(1).to('toy')\n_ = b(x[:, None] * 9)\nprint(b.running_mean.item() > 0.8)", "True"),
        ("x.long().add_(1.5)", "can't be cast"),
        ("x[:1].add_(x)", "doesn't match the broadcast shape"),
        ("x[1:].add_(x[:-1])", "overlap"),
        ("x + ones(3)", "same device"),
        ("x.atan2(ones(3))", "same device"),
        ("print(torch.atan2(x * 0, x, out=empty(0, device='toy')).tolist())", "[0.0, 0.0, 0.0]"),
    ],
)
def test_a_modules_device_kernels_lose_no_write_and_no_check(torch, tmp_path, program, shown):
    script = "backend toy\nfallback toy cpu\nimpl add.Tensor toy lambda self, other, alpha: self + alpha * other"
    assert shown in run_with_module(tmp_path, script, f"backend toy\nx = ones(3, device='toy')\n{program}")


def test_a_factory_and_a_reduction_take_their_dtype_from_out(torch, tmp_path):
    script = """
backend toy
impl full toy lambda size, fill_value, dtype, **_: np.full(size, 7, dtype)
impl sum.dim_IntList toy lambda x, dim, keepdim, dtype: x.sum(tuple(dim), dtype)
"""
    program = """
backend toy
made = aten.full.out([2], 1, out=empty(2, dtype=int32, device="toy"))
total = aten.sum.IntList_out(full([2], 6e4).half().to("toy"), [0], out=empty((), device="toy"))
print(made.tolist(), total.item())
"""
    assert run_with_module(tmp_path, script, program) == "[7, 7] 120000.0"


@pytest.mark.parametrize(
    ("setup", "body", "words"),
    [
        ("I = np.int32([-1])\nF = I.view(np.float32)", "(F, I)", "I may get other values"),
        ("import threading\nclass C:\n    lock = threading.Lock()\n    def f(self): pass", "C", "C.lock starts anew"),
        ("lib = Library('nowhere', 'IMPL')\nlib.impl('typo', abs, 'CPU')", "x", "left out: nowhere::typo"),
    ],
)
def test_what_the_module_does_not_keep_gets_a_warning(tmp_path, setup, body, words):
    session = start(f"{setup}\ndefine f(Tensor x) -> Tensor\nimpl f CPU lambda x: {body}\nexport {tmp_path / 'out.py'}")
    assert [words in warning for warning in session.output.warnings] == [True]


@pytest.mark.parametrize(
    ("setup", "body", "words"),
    [
        ("import sys\nlog = sys.__stdout__", "log", "uses `log`, an open file"),
        ("import threading\nlock = threading.Lock()\ndef inner():\n    return [lock]", "inner()", "`lock`"),
        ("rng = np.random.default_rng()", "rng", "`rng`, a value of type Generator"),
        ("big = np.ones(10**6)", "big", "1,000,000 elements"),
        ("loop = []\nloop.append(loop)", "loop", "contains itself"),
        ("far = ones(1, device='xla')", "far", "device xla"),
        ("made = eval('lambda: 1')", "made()", "source is not known"),
        ("import opshell", "opshell", "must not import"),
        ("def inner():\n    import opshell.core.files", "inner()", "imports opshell.core.files"),
        ("", "capture", "`capture`, which only opshell has"),
        ("", "nowhere", "`nowhere`, which is not defined"),
        ("", "eval('x')", "`eval`"),
        ("fallback AutogradCPU fallthrough", "x", "AutogradCPU fallback would be a second"),
        ("impl relu AutogradVE lambda self: self", "x", "cannot name"),
    ],
)
def test_what_it_cannot_carry_is_named_and_nothing_is_written(tmp_path, setup, body, words):
    session = start(f"{setup}\ndefine f(Tensor x) -> Tensor\nimpl f CPU lambda x: {body}")
    assert words in failure(session, f"export {tmp_path / 'out.py'}").message
    assert list(tmp_path.iterdir()) == []


def test_functions_from_the_users_files_are_written_out_unless_the_file_has_changed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    source = tmp_path / "my_own_helpers.py"
    source.write_text("GAIN = 3\ndef gain(x):\n    return x * GAIN\n")
    session = start("from my_own_helpers import gain\nGAIN = 5\ndefine f(Tensor x) -> Tensor")
    session.run("impl f CPU lambda x: gain(x) + GAIN\nexport out.py")
    assert {"GAIN = 5", "GAIN_2 = 3", "    return x * GAIN_2"} <= set(Path("out.py").read_text().splitlines())
    source.write_text("GAIN = 3\ndef gain(x):\n    return x + GAIN + 1\n")
    session.run("import linecache\nlinecache.checkcache()")
    assert "has changed" in failure(session, "export out.py").message
    assert "did not write it" in failure(start("define f() -> ()"), "export my_own_helpers.py").message


def test_a_class_whose_file_has_changed_gets_a_warning(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source, export = tmp_path / "my_own_class.py", f"export {tmp_path / 'out.py'}"
    text = "class Gain(dict):\n    def __of(self, x):\n        return super().get(x, 3)\n"
    source.write_text(text)
    session = start(f"from my_own_class import Gain\ndefine f() -> ()\nimpl f CPU lambda: Gain\n{export}")
    assert session.output.warnings == []
    source.write_text(text.replace("3", "40"))
    session.run(f"import linecache\nlinecache.checkcache()\n{export}")
    assert "class Gain has changed" in session.output.warnings[0]


def test_the_facts_about_pytorchs_keys_hold(torch):
    parsed = {key: torch._C._parse_dispatch_key(key) for key in keys.RUNTIME_KEYS}
    assert {key for key in parsed if parsed[key] is None} == pytorch_names.KEYS_WITHOUT_A_NAME
    taken = {key for key in parsed if parsed[key] is not None and torch._C._dispatch_has_backend_fallback(parsed[key])}
    added_since = {"AutogradPrivateUse1"} if torch.__version__ < "2.13" else set()
    assert taken | added_since == pytorch_names.KEYS_WITH_A_FALLBACK


def test_every_session_name_is_spelled_as_the_pytorch_engine_has_it(torch):
    check = """
from opshell.tools.export.pytorch_names import SESSION_NAMES
print([name for name, text in SESSION_NAMES.items() if eval(text) is not engine.names()[name]])
"""
    assert play(check) == ["['parse_schema']"]  # the session's is stricter
