"""Kernels that only round otherwise than their references, beside those that are a little wrong."""

import json

import pytest
from support.both_engines import play

SETUP = """
backend toy
fallback toy cpu
def normal(*shape, dtype=float32, scale=1):
    return (from_numpy(np.random.default_rng(shape).standard_normal(shape)) * scale).to(dtype).to("toy")
def layer_norm(x, variance, eps):
    mean, scale = x.mean(-1, keepdims=True), 1 / np.sqrt(variance(x, axis=-1, keepdims=True) + np.float32(eps))
    return (x - mean) * scale, mean, scale
def in_one_pass(x, **how):
    return (x * x).mean(**how) - x.mean(**how) ** 2
def term_by_term(a, b):
    return np.cumsum(a.astype(np.float32)[:, :, None] * b.astype(np.float32), 1)[:, -1].astype(a.dtype)
def softmax_in_steps(x, dim, _):
    exponentials = np.exp(x - x.max(dim, keepdims=True))
    return exponentials / exponentials.astype(np.float32).sum(dim, keepdims=True).astype(x.dtype)
with_outliers = normal(8, 64, dtype=bfloat16) * tensor([3000.0] + [1] * 63, dtype=bfloat16, device="toy")
near_steps = tensor(np.float32([*(np.arange(80) + 0.5) / 49, *np.arange(9000) % 2]), device="toy")
define quantize(Tensor x) -> Tensor
impl quantize CPU lambda x: np.rint(x * 49).astype(np.int8)
"""
NORM = "aten.native_layer_norm(normal(8, 768, scale=0.05), [768], None, None, 1e-5)"
PRODUCT = "normal(8, 4096, dtype={0}) @ normal(4096, 8, dtype={0})"
SOUND = {
    "variance in one pass": ("native_layer_norm", "lambda x, *_: layer_norm(x, in_one_pass, 1e-5)", NORM),
    **{
        f"a loop in {name}": ("mm", "term_by_term", PRODUCT.format(name)) for name in ("float32", "bfloat16", "float16")
    },
    "a long sum": ("sum.dim_IntList", "lambda x, *_, **__: np.cumsum(x, 0)[-1]", "normal(200000, 2).abs().sum(0)"),
    "softmax in steps": ("_softmax", "softmax_in_steps", "normal(8, 4000, dtype=bfloat16, scale=5).softmax(-1)"),
    "outliers": (
        "add.Tensor",
        "lambda a, b, alpha: a + b / 3 + b / 1.5",
        "with_outliers + normal(8, 64, dtype=bfloat16)",
    ),
    "a quantizer's steps": (
        "quantize",
        "lambda x: np.rint(x / np.float32(1 / 49)).astype(np.int8)",
        "quantize(near_steps)",
    ),
}
FAULTY = {
    "a smaller eps": ("native_layer_norm", "lambda x, *_: layer_norm(x, np.var, 1e-6)", NORM),
    "an unbiased variance": (
        "native_layer_norm",
        "lambda x, *_: layer_norm(x, lambda x, **k: x.var(ddof=1, **k), 1e-5)",
        NORM,
    ),
    "gelu by tanh": (
        "gelu",
        "lambda x, **_: x / 2 * (1 + np.tanh(0.79788456 * (x + 0.044715 * x**3)))",
        "aten.gelu(normal(64))",
    ),
    "the last element": ("neg", "lambda x: -np.append(x[:-1], x[:1])", "-normal(100000)"),
    "beside outliers": ("add.Tensor", "lambda a, b, alpha: a.copy()", "with_outliers + normal(8, 64, dtype=bfloat16)"),
    "a quantizer that truncates": ("quantize", "lambda x: (x * 49).astype(np.int8)", "quantize(near_steps * 1.004)"),
    "ATen's own step": ("gt.Scalar", "lambda x, bound: x >= bound", "arange(1000.0, device='toy') > 5"),
}


@pytest.fixture(scope="module", params=["embedded", "pytorch"])
def reports(request):
    cases = SOUND | FAULTY
    steps = [
        step
        for op, kernel, call in cases.values()
        for step in (f"impl {op} toy {kernel}", f"verify --json {call}", "undo")
    ]
    outputs = play(request.param, SETUP, *steps)[2::3]
    return {name: json.loads(output.splitlines()[0]) for name, output in zip(cases, outputs, strict=True)}


@pytest.mark.parametrize("name", SOUND)
def test_rounding_raises_no_alarm(reports, name):
    assert (reports[name]["problems"], reports[name]["compared"]) == ([], 1)


@pytest.mark.parametrize("name", FAULTY)
def test_a_small_fault_is_found(reports, name):
    [problem] = reports[name]["problems"]
    assert problem["op"].endswith(FAULTY[name][0]) and problem["elements"]
