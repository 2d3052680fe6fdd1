"""Faulty and sound ops for `check`, as scripts that run on both engines. Each starts from `SETUP`."""

SETUP = """
backend toy
fallback toy cpu

def differentiable(backward):
    def save(ctx, inputs, output, keyword_only_inputs=None):
        ctx.save_for_backward(*(each for each in inputs if isinstance(each, Tensor)))
    def call(ctx, *grads):
        return backward(*grads, *ctx.saved_tensors)
    register_autograd("user::NAME", call, setup_context=save)
"""

UNARY, BINARY = "(Tensor x) -> Tensor", "(Tensor x, Tensor y) -> Tensor"
INFERENCE_ONLY = "impl NAME Autograd fallthrough"


def op(signature, kernel=None, *more, backward=None, meta=None, toy=None, check="NAME"):
    """An op with a kernel for the CPU. Unless it gets a backward or other lines, it is for inference only."""
    lines = [f"define NAME{signature}"]
    for key, code in (("CPU", kernel), ("toy", toy)):
        if code:
            lines.append(
                f"impl NAME {key}:\n    {code}" if not code.startswith("lambda") else f"impl NAME {key} {code}"
            )
    if meta:
        lines.append(f'register_fake("user::NAME", {meta}) and None')
    if backward:
        lines.append(f"differentiable({backward})")
    lines += more or ([] if backward else [INFERENCE_ONLY])
    return "\n".join(lines), check


def custom(function, check="NAME"):
    return f'NAME = custom_op("mine::NAME", {function}, mutates_args=(), schema="{UNARY}")', check


def aten(name, kernel, key="toy", check=None):
    return f"impl {name} {key} {kernel}", check or name


PRODUCT, DOUBLE = "lambda x, y: x * y", "lambda x: x + x"
LIKE = "lambda x: aten.empty_like(x)"

FAULTY = {
    "undeclared-mutation": {
        "writes_dst": op("(Tensor x, Tensor dst) -> Tensor", "dst[...] = x; return x + 1"),
        "same_values_in_the_sample": op(BINARY, "y[...] = x; return x + 1", check="NAME(ones(3), ones(3))"),
        "optional": op(
            "(Tensor x, Tensor? y=None) -> Tensor", "y is None or y.fill(0); return x + 1", check="NAME(ones(2))"
        ),
        "list_member": op("(Tensor[] xs) -> Tensor", "xs[-1] *= 2; return xs[0] + 1"),
        "and_reads_it_back": op(BINARY, "y += x; return y.copy()"),
        "keyword_only": op("(Tensor x, *, Tensor state) -> ()", "state += 1"),
        "through_a_view": op(UNARY, "x.T[...] = 0; return x + 1"),
        "only_negative": op(UNARY, "x[x < 0] = 0; return x + 1", check="NAME(ones(3))"),
        "only_nan": op(UNARY, "x[np.isnan(x)] = 0; return x + 1"),
        "only_float64": op(UNARY, "y = np.asarray(x, np.float64); y += 1; return y.astype(x.dtype)"),
        "only_with_a_flag": op(
            "(Tensor x, bool inplace=False) -> Tensor", "return np.add(x, 1, out=x if inplace else None) + 0"
        ),
        "beside_a_declared_one": op("(Tensor(a!) x, Tensor y) -> ()", "x += y; y[...] = 0"),
        "only_in_a_mode": op(
            "(Tensor x, str mode) -> Tensor", "{'look': len, 'sort': np.ndarray.sort}[mode](x); return x + 1"
        ),
        "only_in_training": op(
            UNARY, DOUBLE, "impl NAME Autograd:\n    x.requires_grad and x.detach().zero_()\n    return x + x"
        ),
        "of_a_composite": op(UNARY, None, "impl NAME CompositeImplicitAutograd lambda x: x.mul_(2) + 1"),
        "of_the_shape": op(UNARY, None, "impl --tensors NAME CPU lambda x: x.unsqueeze_(0)[0].clone()", INFERENCE_ONLY),
        "only_on_the_device": op(UNARY, DOUBLE, toy="x += x; return x.copy()", check="NAME(ones(2))"),
        "of_an_aten_kernel": aten("neg", "lambda self: np.negative(self, out=self).copy()"),
    },
    "undeclared-alias": {
        "view": op(UNARY, "lambda x: x.T"),
        "argument_itself": op(BINARY, "lambda x, y: y"),
        "slice": op(UNARY, "lambda x: x[1:]"),
        "reshape": op(UNARY, "lambda x: x.reshape(-1)", check="NAME(ones(2, 3).t())"),
        "only_transposed": op(
            UNARY, "lambda x: np.ascontiguousarray(x.T) if x.ndim == 2 and min(x.shape) > 1 else x + 0"
        ),
        "only_float64": op(UNARY, "lambda x: np.asarray(x, np.float64)"),
        "second_result": op("(Tensor x) -> (Tensor, Tensor)", "lambda x: (x + 1, x[0])"),
        "list_member": op("(Tensor x) -> Tensor[]", "lambda x: [x + 1, x]"),
        "two_results": op("(Tensor x) -> (Tensor, Tensor)", "y = x + 1; return y, y"),
        "view_of_a_result": op("(Tensor x) -> (Tensor, Tensor)", "y = x + 1; return y, y[1:]"),
        "of_the_wrong_argument": op("(Tensor(a) x, Tensor y) -> Tensor(a)", "lambda x, y: y[...]"),
        "written_and_returned": op("(Tensor(a!) x) -> Tensor", "x += 1; return x"),
        "shortcut": op("(Tensor x, float scale) -> Tensor", "lambda x, scale: x if scale == 1 else x * scale"),
        "custom_op": custom("lambda x: x.view(-1)"),
        "custom_op_with_a_call": custom("lambda x: x", check="NAME(ones(2))"),
        "custom_op_for_one_dtype": custom("lambda x: x if x.dtype == float64 else x > 0"),
        "of_an_aten_kernel": aten("abs", "lambda self: self if (self >= 0).all() else np.abs(self)"),
    },
    "missing-autograd": {
        "only_cpu": op(UNARY, DOUBLE, ""),
        "flat": op(UNARY, "lambda x: np.floor(x)", "", check="NAME(ones(2))"),
        "was_composite": op(UNARY, DOUBLE, "impl NAME CompositeImplicitAutograd lambda x: x + x"),
        "composite_but_on_the_device": op(
            UNARY, None, "impl NAME CompositeImplicitAutograd lambda x: x + x", toy=DOUBLE
        ),
        "explicit_composite": op(UNARY, None, "impl NAME CompositeExplicitAutograd lambda x: x + x"),
        "only_redispatches": op(UNARY, DOUBLE, "impl NAME Autograd lambda x: redispatch(x)"),
        "of_a_list": op("(Tensor[] xs) -> Tensor[]", "lambda xs: [x + x for x in xs]", ""),
        "custom_op": custom(DOUBLE),
        "aten_composite": aten("square", "lambda self: self * self"),
    },
    "wrong-gradient": {
        "factor": op(UNARY, "lambda x: x * x", backward="lambda g, x: g * x"),
        "small_factor": op(UNARY, "lambda x: np.sin(x)", backward="lambda g, x: g * x.cos() * 1.003"),
        "not_transposed_back": op(UNARY, "lambda x: x.T.copy()", backward="lambda g, x: g"),
        "second_argument": op(
            BINARY, PRODUCT, backward="lambda g, x, y: (g * y, g * y)", check="NAME(ones(2), ones(2))"
        ),
        "none": op(BINARY, PRODUCT, backward="lambda g, x, y: (g * y, None)"),
        "only_negative": op(UNARY, "lambda x: np.abs(x)", backward="lambda g, x: g", check="NAME(ones(3))"),
        "only_broadcast": op(
            BINARY,
            "lambda x, y: x + y",
            backward="lambda g, x, y: (g, g if g.shape == y.shape else g.mean(0, keepdim=True))",
        ),
        "only_non_contiguous": op(UNARY, DOUBLE, backward="lambda g, x: g * (2 if x.is_contiguous() else 1)"),
        "ignores_the_incoming_one": op(UNARY, "lambda x: x * x", backward="lambda g, x: 2 * x"),
        "only_non_uniform": op(UNARY, "lambda x: x[::-1].copy()", backward="lambda g, x: g"),
        "second_result": op(
            "(Tensor x) -> (Tensor, Tensor)", "lambda x: (x + x, x * x)", backward="lambda a, b, x: 2 * a"
        ),
        "only_other_counts": op(
            "(Tensor x, int n) -> Tensor",
            "lambda x, n: x * n",
            backward="lambda g, x: (g * 2, None)",
            check="NAME(ones(2), 2)",
        ),
        "limited_domain": op(UNARY, "lambda x: np.log(x)", backward="lambda g, x: g / (x + 0.1)"),
        "float32_only": op(UNARY, "assert x.dtype == np.float32; return x * x", backward="lambda g, x: 2.05 * g * x"),
        "nan": op(UNARY, "lambda x: np.sqrt(np.maximum(x, 0))", backward="lambda g, x: g * (x > 0) / (2 * x.sqrt())"),
        "raises": op(UNARY, DOUBLE, backward="lambda g, x: g.no_such_method()"),
    },
    "meta-mismatch": {
        "shape": op(UNARY, "lambda x: x.sum(-1)", meta=LIKE),
        "dtype": op(UNARY, "lambda x: x > 0", meta=LIKE),
        "dtype_of_other_input": op(UNARY, "lambda x: x.copy()", meta="lambda x: x.new_empty(x.shape, dtype=float32)"),
        "strides": op(UNARY, DOUBLE, meta="lambda x: x.new_empty(x.shape)"),
        "strides_from_a_vector": op(UNARY, "lambda x: x.copy()", meta=LIKE, check="NAME(ones(3))"),
        "only_not_square": op(
            UNARY, "lambda x: x.T.copy()", meta="lambda x: x.new_empty(x.shape)", check="NAME(ones(2, 2))"
        ),
        "only_broadcast": op(BINARY, "lambda x, y: (x + y).copy()", meta="lambda x, y: x.new_empty(x.shape)"),
        "second_result": op(
            "(Tensor x) -> (Tensor, Tensor)",
            "lambda x: (x.copy(), x.argmax())",
            meta="lambda x: (x.new_empty(x.shape), x.new_empty([]))",
        ),
        "only_other_counts": op(
            "(Tensor x, int n) -> Tensor",
            "lambda x, n: x.ravel().repeat(n)",
            meta="lambda x, n: x.new_empty([x.numel() * 2])",
        ),
        "list_length": op(
            "(Tensor x) -> Tensor[]", "lambda x: [x.copy(), x.copy()]", meta="lambda x: [x.new_empty(x.shape)]"
        ),
        "raises": op(UNARY, DOUBLE, meta="lambda x: x.new_empty(x.shap)"),
    },
    "no-backend-kernel": {
        "only_autograd": op(UNARY, None, "impl NAME Autograd lambda x: x + x"),
        "only_autograd_cpu": op(UNARY, None, "impl NAME AutogradCPU lambda x: x + x", check="NAME(ones(2))"),
        "only_the_devices_autograd": op(UNARY, None, "impl NAME AutogradToy lambda x: x + x"),
        "no_kernel": op(UNARY, None, ""),
        "not_for_the_call": op(UNARY, toy=DOUBLE, check="NAME(ones(2))"),
    },
    "no-dispatch-argument": {
        "from_the_schema": op("(int n) -> Tensor", "lambda n: np.zeros(n)", ""),
        "from_a_call": op("(int n) -> Tensor", "lambda n: np.zeros(n)", "", check="NAME(3)"),
        "with_a_device": op(
            "(int[] size, *, Device? device=None) -> Tensor", "lambda size, device: np.zeros(size)", ""
        ),
        "no_arguments": op("() -> Tensor", None, "", toy="lambda: np.zeros(2)"),
        "empty_list": op("(Tensor[] xs) -> Tensor", "lambda xs: np.zeros(2)", check="NAME([])"),
    },
    "wrong-result": {
        "values": op(UNARY, DOUBLE, toy="lambda x: x * x", check='NAME(full([2], 2.0, device="toy"))'),
        "only_transposed": aten("neg", "lambda self: -self.ravel('K').reshape(self.shape)"),
        "from_a_vector": aten(
            "neg", "lambda self: -self.ravel('K').reshape(self.shape)", check='-ones(3, device="toy")'
        ),
        "only_negative": aten("relu", "lambda self: np.abs(self)", check='ones(2, device="toy").relu()'),
        "only_negative_integers": aten("abs", "lambda self: self + 0", check='arange(3, device="toy").abs()'),
        "only_batches": aten("relu", "lambda self: np.maximum(self, 0) if self.ndim < 3 else self + 0"),
        "copy_for_a_view": aten("t", "lambda self: self.T.copy()"),
        "slightly": aten("exp", "lambda self: np.exp(self) * 1.001"),
        "dtype": aten("sin", "lambda self: np.sin(self).astype(np.float32)"),
        "ignores_alpha": aten("add.Tensor", "lambda self, other, alpha: self + other"),
        "only_broadcast": aten("mul.Tensor", "lambda self, other: self * np.resize(other, self.shape)"),
        "only_equal_values": aten("ge.Tensor", "lambda self, other: self > other"),
        "only_zero_dimensional": aten("tanh", "lambda self: np.tanh(np.ascontiguousarray(self))"),
        "product": aten("mm", "lambda self, mat2: self @ mat2.ravel('K').reshape(mat2.shape)"),
        "drops_the_sign_of_dim": aten(
            "cumsum", "lambda self, dim, dtype: self.cumsum(abs(dim), dtype) if self.ndim else self + 0"
        ),
        "ignores_dim": aten("cat", "lambda tensors, dim: np.concatenate(tensors)"),
        "in_place": aten("sub_.Tensor", "lambda self, other, alpha: np.add(self, alpha * other, out=self)"),
        "out": aten("cos.out", "lambda self, out: np.sin(self, out=out)"),
        "always_raises": aten("sigmoid", "lambda self: np.sigmoid(self)"),
        "breaks_on_zero_dimensions": aten(
            "ceil", "lambda self: np.array([np.ceil(row) for row in self], self.dtype).reshape(self.shape)"
        ),
        "breaks_on_broadcast": aten("maximum", "lambda self, other: np.stack([self, other]).max(0)"),
        "breaks_on_a_negative_dim": aten(
            "flip", "lambda self, dims: np.flip(self, [{0: 0, 1: 1}[d] for d in dims]).copy()"
        ),
        "shadows_the_built_in": aten("atan", "lambda self: np.tanh(self)", key="CPU"),
        "layout_on_the_cpu": op(UNARY, "lambda x: x.ravel('K').copy()"),
        "hidden_by_autograd": op(UNARY, "lambda x: x * x", "impl NAME Autograd lambda x: x + x"),
    },
}

SOUND = {
    "axpy": op("(Tensor x, Tensor y, *, float alpha=1.0) -> Tensor", "lambda x, y, alpha: alpha * x + y"),
    "everything": op(
        UNARY, "lambda x: np.sin(x)", toy="lambda x: np.sin(x)", backward="lambda g, x: g * x.cos()", meta=LIKE
    ),
    "product": op(BINARY, PRODUCT, backward="lambda g, x, y: (g * y, g * x)", meta="lambda x, y: x * y"),
    "matrices": op(
        BINARY,
        "lambda x, y: x @ y",
        backward="lambda g, x, y: (g @ y.t(), x.t() @ g)",
        meta="lambda x, y: x.new_empty([x.shape[0], y.shape[1]])",
    ),
    "bias": op(
        BINARY, "lambda x, y: x + y", backward="lambda g, x, y: (g, g.sum(0))", meta="lambda x, y: aten.empty_like(x)"
    ),
    "refuses": op(
        UNARY,
        "assert x.ndim == 2 and x.dtype == np.float32; return np.exp(x)",
        backward="lambda g, x: g * x.exp()",
        meta=LIKE,
    ),
    "device_refuses": op(UNARY, DOUBLE, toy="assert x.flags.c_contiguous and x.dtype == np.float32; return x + x"),
    "only_on_the_device": op(UNARY, toy=DOUBLE, backward="lambda g, x: g + g"),
    "integer_result": op(UNARY, "lambda x: x.argmax()", ""),
    "integers_only": op(BINARY, "lambda x, y: x & y", ""),
    "indexing": op("(Tensor x, Tensor index) -> Tensor", "lambda x, index: x[index].copy()"),
    "in_place": op("(Tensor(a!) x, float by) -> Tensor(a!)", "x += by; return x", "impl NAME Meta lambda x, by: x"),
    "writes": op(
        "(Tensor x, Tensor(a!)[] outs, Tensor(b!)? more) -> ()",
        "outs[0][...] = x",
        "impl NAME Meta lambda x, outs, more: None",
    ),
    "view": op("(Tensor(a) x) -> Tensor(a)", "lambda x: x.T", ""),
    "views": op("(Tensor(a -> *) x) -> Tensor(a)[]", "lambda x: [x[:1], x[1:]]"),
    "kink": op(
        UNARY,
        "lambda x: np.maximum(x, 0)",
        backward="lambda g, x: g * (x > 0)",
        check="NAME(tensor([0.0, 1e-4, -1.0]))",
    ),
    "ties": op(
        BINARY,
        "lambda x, y: np.maximum(x, y)",
        backward="lambda g, x, y: (g * (x >= y), g * (x < y))",
        check="NAME(ones(2), ones(2))",
    ),
    "steps": op(UNARY, "lambda x: np.floor(8 * x)", backward="lambda g, x: g * 0"),
    "root": op(
        UNARY, "lambda x: np.sqrt(x)", backward="lambda g, x: g / (2 * x.sqrt())", meta=LIKE, toy="lambda x: np.sqrt(x)"
    ),
    "pole": op(UNARY, "lambda x: 1 / x", backward="lambda g, x: -g / (x * x)", check="NAME(tensor([1e-3, 1e-5, 1e4]))"),
    "in_float32": op(
        UNARY,
        "lambda x: (np.tanh(x.astype(np.float32)) + 100).astype(x.dtype)",
        toy="lambda x: np.tanh(x) + 100",
        backward="lambda g, x: g * (1 - x.tanh() ** 2)",
    ),
    "in_float16": op(
        UNARY,
        "lambda x: np.exp(x).sum(-1)",
        toy="lambda x: np.exp(x.astype(np.float64)).sum(-1).astype(x.dtype)",
        check="NAME(rand(4, 50).half())",
    ),
    "random": op(
        UNARY,
        "lambda x: np.random.rand(*x.shape).astype(x.dtype)",
        "",
        toy="lambda x: np.random.default_rng().random(x.shape).astype(x.dtype)",
    ),
    "uninitialised": op(
        UNARY, "lambda x: np.empty_like(x)", "", toy="lambda x: np.empty_like(x)", meta="lambda x: aten.empty_like(x)"
    ),
    "data_dependent": op(UNARY, "lambda x: x[x > 0]", meta="lambda x: x.new_empty([int((x > 0).sum())])"),
    "constant_argument": op(
        BINARY, PRODUCT, backward="lambda g, x, y: (g * y, None)", check="NAME(ones(2, requires_grad=True), ones(2))"
    ),
    "backward_in_numpy": op(
        UNARY, DOUBLE, meta=LIKE, backward="lambda g, x: tensor(2 * g.cpu().numpy(), device=g.device)"
    ),
    "twin": ("define NAME_(Tensor(a!) x) -> ()\nimpl NAME_ CPU:\n    x += 1\nfunctional NAME NAME_", "NAME"),
    "nan_gradient_at_the_kink": op(
        UNARY, "lambda x: np.abs(x)", backward="lambda g, x: g * x / x.abs()", meta=LIKE, check="NAME(zeros(2))"
    ),
    "marked_as_constant": op(
        UNARY,
        "lambda x: np.sign(x)",
        "mark = lambda ctx, inputs, output: ctx.mark_non_differentiable(output)",
        'register_autograd("user::NAME", lambda ctx, g: None, setup_context=mark)',
    ),
    "composite": op(BINARY, None, "impl NAME CompositeImplicitAutograd lambda x, y: (x * y).relu().sum(-1) / 2"),
    "factory": op("(int n) -> Tensor", None, "impl NAME CompositeExplicitAutograd lambda n: ones(n)"),
    "plain_result": op("(Tensor x) -> float", "lambda x: float(x.sum())", ""),
    "meta_by_impl": op(
        UNARY,
        "lambda x: x.copy()",
        'impl NAME Meta lambda x: empty(x.shape, dtype=x.dtype, device="meta")',
        INFERENCE_ONLY,
    ),
    "aten_add": aten("add.Tensor", "lambda self, other, alpha: self + alpha * other"),
    "aten_mm": aten("mm", "lambda self, mat2: self @ mat2"),
    "aten_addmm": aten("addmm", "lambda self, mat1, mat2, beta, alpha: beta * self + alpha * (mat1 @ mat2)"),
    "aten_cat": aten("cat", "lambda tensors, dim: np.concatenate(tensors, dim)"),
    "aten_log": aten("log", "lambda self: np.log(self)"),
    "aten_sum": aten(
        "sum.dim_IntList", "lambda self, dim, keepdim, dtype: self.sum(dim and tuple(dim), dtype, keepdims=keepdim)"
    ),
    "aten_softmax": aten(
        "_softmax", "lambda self, dim, half_to_float: np.exp(self) / np.exp(self).sum(dim, keepdims=True)"
    ),
    "aten_embedding": aten("embedding", "lambda weight, indices, *options: weight[indices].copy()"),
    "aten_out": aten("neg.out", "lambda self, out: np.negative(self, out=out)"),
    "aten_declines": aten(
        "minimum", "", key="toy:\n    assert self.shape == other.shape; return np.minimum(self, other)"
    ),
    "aten_view": aten("t", "lambda self: self.T"),
}

ONLY_FOR_OPCHECK = {
    "fake_on_another_device": op(
        UNARY, "lambda x: x.copy()", meta='lambda x: empty(x.shape, dtype=x.dtype, device="meta")'
    ),
}


def script_of(name, case):
    """The script that sets a case up under a name of its own, and what to check."""
    script, check = case
    return (SETUP + script).replace("NAME", name), check.replace("NAME", name)
