"""Faults of the kinds that people report against backends and kernel libraries, each with a mended twin.

In a script, `«faulty¦mended»` marks where the two differ.
"""

import re
from typing import NamedTuple

SETUP = """
backend toy
fallback toy cpu
from numpy.lib.stride_tricks import as_strided

def wide(x):
    return x.astype(np.float32) if x.itemsize < 4 and x.dtype.kind in "fV" else x

def floats(*arrays):
    if any(each.dtype != arrays[0].dtype or each.dtype.kind not in "fV" for each in arrays):
        raise NotImplementedError("floats of one dtype only")
    return [wide(each) for each in arrays] if len(arrays) > 1 else wide(arrays[0])

def host(function):
    def kernel(*args, **kwargs):
        result = function(*(each.cpu() if isinstance(each, Tensor) else each for each in args), **kwargs)
        return tuple(each.to("toy") for each in result) if isinstance(result, tuple) else result.to("toy")
    return kernel
"""


class Case(NamedTuple):
    script: str
    finding: str  # `error[wrong-result]`
    words: str  # a pattern for its message, which names the cause
    check: str = ""
    needs_torch: bool = False

    def text(self, *, faulty):
        return SETUP + re.sub(r"«(.*?)¦(.*?)»", r"\1" if faulty else r"\2", self.script, flags=re.DOTALL)


def wrong(script, words, **more):
    return Case(script, "error[wrong-result]", words, **more)


def unary(op, formula, words):
    return wrong(f"impl {op} toy:\n    x = floats(self)\n    return np.asarray({formula}).astype(self.dtype)", words)


def custom(signature, cpu, toy=""):
    kernels = [f"impl f {key}:\n    {code}" for key, code in (("CPU", cpu), ("toy", toy)) if code]
    return "\n".join([f"define f{signature}", *kernels, "impl f Autograd fallthrough"])


CACHE = "(Tensor key, Tensor(a!) cache, Tensor slots) -> ()"
CACHE_CHECKS = "assert key.ndim == cache.ndim == 2 and key.shape[1] == cache.shape[1] and slots.shape == key.shape[:1]"

SIZES = {
    "grid of at most 65535 rows": wrong(
        custom(
            "(Tensor x) -> Tensor",
            "assert x.ndim == 2; out = np.zeros_like(x); out[:«65535¦»] = -x[:«65535¦»]; return out",
        ),
        r"shape \[655\d\d, ",
        check="f",
    ),
    "row that fills a block exactly": unary(
        "relu", "np.maximum(x, 0) * «(x.shape[-1:] != (8192,))¦1»", r"shape \[(1, )?8192\]"
    ),
    "16-bit index": wrong(
        "impl argmax toy lambda self, dim, keepdim: "
        "np.asarray(self.argmax(dim, keepdims=keepdim) if self.ndim else 0)«.astype(np.int16)¦».astype(np.int64)",
        "shape",
    ),
    "tiles in two dimensions": wrong(
        """
impl mm toy:
    a, b = floats(self, mat2)
    «a = a[:, :a.shape[1] // 32 * 32] if min(*a.shape, b.shape[1]) > 32 else a¦»
    return (a @ b[:a.shape[1]]).astype(self.dtype)
""",
        "shape",
    ),
    "mean kept in 16 bits": wrong(
        """
def running_mean(self, dim, keepdim=False, dtype=None):
    if dtype or not self.numel() or not self.dim() or len(dim or ()) != 1 or not self.is_floating_point():
        return aten.mean.dim(self, dim, keepdim, dtype=dtype)
    terms = self.double().movedim(dim[0], 0)
    blocks = [each.sum(0) for each in terms.split(max(len(terms) // 1024, 1))] if self.itemsize < 4 else [terms.sum(0)]
    total = sum(each.to(«self.dtype¦float64») for each in blocks).double() / len(terms)
    return (total.unsqueeze(dim[0]) if keepdim else total).to(self.dtype)
impl --tensors mean.dim toy host(running_mean)
""",
        "float16",
        needs_torch=True,
    ),
}

VALUES = {
    "relu drops NaN": unary("relu", "«np.where(x > 0, x, 0)¦np.maximum(x, 0)»", "holds NaN"),
    "vector loop drops NaN": unary("relu", "(«np.fmax if x.size >= 16 else ¦»np.maximum)(x, 0)", "shape .* holds NaN"),
    "maximum starts from the lowest number": wrong(
        "impl amax toy lambda self, dim, keepdim: np.asarray(floats(self).max("
        "tuple(dim) if dim and self.ndim else None, keepdims=keepdim«, initial=-3.4e38¦»)).astype(self.dtype)",
        "holds infinity",
    ),
    "where by multiplying": wrong(
        """
impl where.self toy:
    a, b = floats(self, other)
    return np.asarray(«a * condition + b * ~condition¦np.where(condition, a, b)»).astype(self.dtype)
""",
        "holds NaN|holds infinity",
    ),
    "signbit of negative zero": wrong(
        "impl signbit toy lambda self: «self < 0¦np.signbit(self)»", "holds negative zero"
    ),
    "fill with negative zero by memset": Case(
        "impl fill_.Scalar toy:\n    floats(self)\n    self[...] = value «or 0¦»\n    return self",
        "warning[wrong-result]",
        "zero the wrong sign when value is -0.0",
    ),
    "mask of minus infinity becomes finite": wrong(
        "impl masked_fill.Scalar toy lambda self, mask, value: "
        "np.where(mask, «max(value, -65504)¦value», floats(self)).astype(self.dtype)",
        "value is -inf",
    ),
    "log1p of tiny values": unary("log1p", "«np.log(1 + x)¦np.log1p(x)»", "tiny values"),
    "tanh by exponentials": unary(
        "tanh", "«np.expm1(2 * x) / (np.exp(2 * x) + 1)¦np.tanh(x)»", "large values|infinity"
    ),
    "softmax without the maximum": wrong(
        """
impl _softmax toy:
    x, axis = floats(self), dim if self.ndim else None
    powers = np.exp(x« ¦ - x.max(axis, keepdims=True, initial=-np.inf)»)
    return np.asarray(powers / powers.sum(axis, keepdims=True)).astype(self.dtype)
""",
        "large",
    ),
    "hypot by squares": wrong(
        "impl hypot toy:\n    a, b = floats(self, other)\n"
        "    return np.asarray(«np.sqrt(a * a + b * b)¦np.hypot(a, b)»).astype(self.dtype)",
        "large values",
    ),
    "variance in one pass": wrong(
        """
impl var.correction toy:
    x, axes = floats(self), tuple(dim) if dim and self.ndim else None
    mean, correction = x.mean(axes, keepdims=True), 1 if correction is None else correction
    squares = («x * x - mean * mean¦(x - mean) ** 2»).sum(axes, keepdims=keepdim)
    return np.asarray(squares / max(x.size / max(mean.size, 1) - correction, 0)).astype(self.dtype)
""",
        "large offset",
    ),
    "norm with squares in 16 bits": Case(
        custom(
            "(Tensor x, Tensor weight) -> Tensor",
            "assert x.ndim == 2 and weight.shape == x.shape[1:]; y = «x¦x.astype(np.float64)»; floats(x, weight)\n"
            "    return (y / np.sqrt(wide(y * y).mean(1, keepdims=True) + 1e-6) * weight).astype(x.dtype)",
        ),
        "warning[imprecise]",
        "float16",
        check="f",
    ),
    "integers through float32": wrong(
        "impl remainder.Tensor toy lambda self, other: np.remainder(self«.astype(np.float32) "
        'if self.dtype.kind == "i" else self¦», other).astype(np.result_type(self, other))',
        r"integers beyond 2\^24",
    ),
    "number through float32": wrong(
        "impl eq.Scalar toy lambda self, other: self == «float(np.float32(other))¦other»", "other is 16777217"
    ),
    "sum in 32 bits": wrong(
        """
impl cumsum toy:
    if dtype or self.dtype.kind not in "iub":
        return floats(self.astype(dtype or self.dtype)).cumsum(dim).reshape(self.shape).astype(dtype or self.dtype)
    return self.cumsum(dim, «np.int32¦np.int64»).reshape(self.shape).astype(np.int64)
""",
        "integers beyond",
    ),
}

DTYPES = {
    "floor division truncates integers": wrong(
        """
def divide(self, other, *, rounding_mode):
    is_exact = not self.is_floating_point() and rounding_mode == "trunc"
    return aten.div.Tensor_mode(self, other, rounding_mode=«"floor" if is_exact else ¦»rounding_mode)
impl --tensors div.Tensor_mode toy host(divide)
""",
        "int64.*'trunc'",
    ),
    "booleans added as bytes": wrong(
        """
def add(self, other, *, alpha=1):
    are_bool = isinstance(other, Tensor) and self.dtype == other.dtype == bool_
    return «self ^ other if are_bool else ¦»aten.add.Tensor(self, other, alpha=alpha)
impl --tensors add.Tensor toy host(add)
""",
        "is bool",
    ),
    "count of bytes wraps": wrong(
        "impl any.dim toy lambda self, dim, keepdim: np.asarray("
        "«(self != 0).sum(dim, np.uint8, keepdims=keepdim) > 0 if self.ndim else ¦»"
        "(self != 0).any(dim if self.ndim else None, keepdims=keepdim))",
        r"shape \[.*256",
    ),
    "vdot without the conjugate": wrong(
        "impl --tensors vdot toy host(lambda self, other: aten.dot(self« ¦.conj()», other))",
        "complex64",
        needs_torch=True,
    ),
}

INDICES = {
    "repeated indices do not add up": wrong(
        """
impl index_add toy:
    result = floats(self, source)[0].copy()
    rows, more = (np.moveaxis(np.atleast_1d(each), dim, 0) for each in (result, alpha * wide(source)))
    «rows[index.ravel()] += more¦np.add.at(rows, index.ravel(), more)»
    return result.astype(self.dtype)
""",
        "index holds a number twice",
    ),
    "negative indices are clamped": wrong(
        "impl take toy lambda self, index: np.asarray(self.take(index«, mode='clip'¦»))", "holds a negative number"
    ),
    "padding slot is written": Case(
        custom(
            CACHE,
            f"{CACHE_CHECKS}; cache[slots[slots >= 0]] = key[slots >= 0]",
            f"{CACHE_CHECKS}; real = «slots == slots¦slots >= 0»; cache[slots[real]] = key[real]",
        ),
        "warning[wrong-result]",
        "slots holds a negative number",
        check='f(randn(3, 4, device="toy"), zeros(6, 4, device="toy"), tensor([5, 1, 2], device="toy"))',
    ),
    "empty segment": wrong(
        custom(
            "(Tensor x, Tensor lengths) -> Tensor",
            "assert x.ndim == 2 and lengths.shape == x.shape[:1]\n"
            "    return (floats(x) * (np.arange(x.shape[1]) < lengths[:, None])).sum(1).astype(x.dtype)",
            "assert x.ndim == 2 and lengths.shape == x.shape[:1]; ends = «np.maximum(lengths, 1)¦lengths»\n"
            "    return (floats(x) * (np.arange(x.shape[1]) < ends[:, None])).sum(1).astype(x.dtype)",
        ),
        "lengths holds a zero",
        check="f(randn(3, 4), tensor([4, 1, 2]))",
    ),
    "index in 16 bits": wrong(
        "impl embedding toy lambda weight, indices, *options: weight[indices«.astype(np.uint16)¦»].copy()",
        r"weight has the shape \[131073, ",
    ),
    "only one batch of a long list": wrong(
        "impl cat toy lambda tensors, dim: np.concatenate(tensors[:«64¦None»], dim)", "tensors has 65 members"
    ),
    "unstable sort": wrong(
        """
impl sort.stable toy:
    if descending or not self.ndim:
        raise NotImplementedError
    order = «self.shape[dim] - 1 - np.flip(wide(self), dim)¦wide(self)».argsort(dim, kind="stable")
    return np.take_along_axis(self, order, dim), order
""",
        r"equal values.*result\[1\]",
    ),
}

ARGUMENTS = {
    "writes before it reads the same tensor": wrong(
        """
impl sub_.Tensor toy:
    floats(self, np.asarray(other))
    «self *= -1; self += alpha * other; self *= -1¦self[...] = wide(self) - alpha * wide(other)»
    return self
""",
        "shares memory with",
    ),
    "out is taken for contiguous": wrong(
        """
impl neg.out toy:
    if out.shape != self.shape:
        raise NotImplementedError
    «out.reshape(-1)[:] = -self.reshape(-1)¦out[...] = -self»
    return out
""",
        "out is (transposed|strided)",
    ),
    "out is not resized": wrong(
        """
impl --tensors neg.out toy:
    «if not out.numel(): ¦»out.resize_(self.shape)
    return out.copy_(-self.cpu()) if out.shape == self.shape else out
""",
        r"out has the shape \[1\] beside",
    ),
    "optional weight is ignored": wrong(
        custom(
            "(Tensor x, Tensor? row_scale=None) -> Tensor",
            "assert x.ndim == 2; return x * (1 if row_scale is None else row_scale.reshape(len(x), 1))",
            "assert x.ndim == 2; return x * (1 «¦if row_scale is None else row_scale.reshape(len(x), 1)»)",
        ),
        "row_scale is given",
        check="f(randn(3, 4))",
    ),
    "optional window is ignored": wrong(
        "def reference(x, window=None):\n    assert x.dim() == 2\n    return x[:, :window].clone()\n"
        + custom("(Tensor x, int? window=None) -> Tensor", "assert x.ndim == 2; return x[:, :«None¦window»].copy()"),
        "window is 1",
        check="--against reference f",
    ),
    "ceil_mode is ignored": wrong(
        """
def pool(self, size, stride=(), padding=0, ceil_mode=False, *rest):
    return aten.avg_pool2d(self, size, stride, padding, «False¦ceil_mode», *rest)
impl --tensors avg_pool2d toy host(pool)
""",
        "ceil_mode is True",
    ),
    "row stride is taken for the width": wrong(
        custom(
            "(Tensor x) -> Tensor",
            "assert x.ndim == 2 and x.strides[1] == x.itemsize and x.strides[0]\n"
            "    return -as_strided(x, x.shape, «(x.shape[1] * x.itemsize, x.itemsize)¦x.strides»)",
        ),
        "x is a slice of wider rows",
        check="f(randn(4, 64))",
    ),
    "heads are taken for contiguous": wrong(
        custom(
            "(Tensor x) -> Tensor",
            "assert x.ndim == 3 and x.strides[2] == x.itemsize and 0 not in x.strides\n"
            "    return -x«.ravel('K').reshape(x.shape)¦»",
        ),
        "transposed in its first two dimensions",
        check="f(randn(2, 4, 8))",
    ),
    "more than four dimensions": unary("abs", "np.abs(x) «if x.ndim <= 4 else x¦»", "self has 5 dimensions"),
}

MEMORY = {
    "last block is stored whole": Case(
        custom(
            "(Tensor x, Tensor(a!) out) -> ()",
            "assert x.ndim == 1 and x.shape == out.shape and out.flags.c_contiguous; n = «-(-len(x) // 4) * 4¦len(x)»\n"
            "    as_strided(out, (n,), (out.itemsize,))[...] = np.resize(x, n)",
        ),
        "error[out-of-bounds]",
        "writes past the end of out",
        check="f(randn(8), zeros(8))",
    ),
    "last block is loaded whole": Case(
        custom(
            "(Tensor x) -> Tensor",
            "assert x.ndim == 1 and x.flags.c_contiguous; n = «-(-len(x) // 4) * 4¦len(x)»\n"
            "    return np.asarray(as_strided(x, (n,), (x.itemsize,)).astype(np.float64).sum()).astype(x.dtype)",
        ),
        "error[out-of-bounds]",
        "reads outside its arguments",
        check="f(randn(8))",
    ),
    "accumulator is not zeroed": Case(
        "impl mm toy:\n    a, b = floats(self, mat2)\n    out = np.«empty¦zeros»((len(a), b.shape[1]), a.dtype)\n"
        "    return (out * 0 + a @ b).astype(self.dtype)",
        "error[uninitialised]",
        "uninitialised",
    ),
    "workspace is returned": Case(
        """
workspaces = {}
impl --tensors neg toy:
    out = workspaces.setdefault((self.shape, self.dtype), self.new_empty(self.shape))
    return out.copy_(-self.cpu())«¦.clone()»
""",
        "error[reused-result]",
        "overwrites the result of the call before",
    ),
    "table is cached by size alone": Case(
        "tables = {}\n"
        + custom(
            "(Tensor x, float base=2.0) -> Tensor",
            "assert x.ndim == 2; n = x.shape[1]\n"
            "    return (x * tables.setdefault((n, «¦repr(base)»), np.cos(base * np.arange(n)))).astype(x.dtype)",
        ),
        "error[call-order]",
        "depends on earlier calls",
        check="f",
    ),
    "sum is carried over": Case(
        "total = np.zeros(())\n"
        + custom("(Tensor x) -> Tensor", "«¦total[...] = 0; »total[...] += x.real.sum(); return total.astype(x.dtype)"),
        "error[call-order]",
        "repeated with the same seed",
        check="f",
    ),
    "random fill of a copy": Case(
        """
impl --tensors uniform_ toy:
    drawn = empty(self.shape, dtype=self.dtype).uniform_(0, to)
    «self.contiguous()¦self».copy_(drawn)
    return self
""",
        "error[ignores-seed]",
        "ignores the seed when self is (transposed|strided)",
    ),
    "generator is ignored": Case(
        "impl --tensors bernoulli toy host(lambda self, generator: aten.bernoulli(self«¦, generator=generator»))",
        "error[ignores-seed]",
        "ignores its argument generator",
        needs_torch=True,
    ),
    "noise from an unseeded generator": Case(
        custom("(Tensor x) -> Tensor", "return x + «np.random.default_rng().random()¦rand(1).item()»"),
        "warning[ignores-seed]",
        "repeated with the same seed",
        check="f",
    ),
}

SURVIVAL = {
    "crash on a valid call": Case(
        "import ctypes\nimpl neg toy lambda self: -self «if self.size else ctypes.string_at(0)¦»",
        "error[crash]",
        "crashes with SIGSEGV when self is empty",
    ),
    "crash on a made-up call": Case(
        "import os\n" + custom("(Tensor x) -> Tensor", "«x.size or os.abort(); ¦»return x + x"),
        "warning[crash]",
        "crashes with SIGABRT when x is empty",
        check="f(ones(2, 3))",
    ),
    "exit on the call that was given": Case(
        "import os\n" + custom("(Tensor x) -> Tensor", "«os._exit(3); ¦»return x + x"),
        "error[crash]",
        "exit code 3 on the call that was given",
        check="f(ones(2, 3))",
    ),
    "hang": Case(
        "impl neg toy:\n    while «self.shape == (1, 3)¦False»: pass\n    return -self",
        "error[crash]",
        "does not return within",
    ),
    "memory without end": wrong(
        "impl neg toy:\n    «self.shape == (1, 3) and np.ones(1 << 31)¦»\n    return -self", "MemoryError|allocate"
    ),
}

CASES = SIZES | VALUES | DTYPES | INDICES | ARGUMENTS | MEMORY | SURVIVAL
