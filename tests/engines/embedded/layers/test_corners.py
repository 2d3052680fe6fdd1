"""Corners of the layers that a program written for PyTorch would notice."""

import numpy as np
import pytest
from support.twinned import assert_same_as_torch, embedded_names, torch_names

from opshell import Session

LEAF = "x = tensor([[1., -2.], [3., 4.]], requires_grad=True)\n"
AUTOGRAD = [
    "with no_grad(): v = x[0]\nv.requires_grad, v.is_leaf",
    "with inference_mode(): v = x.t()\nv.requires_grad",
    "with no_grad(): v = x[0]\nv.add_(1)",
    "with no_grad(): v = x[0]; x.add_(1)\nv * 2",
    "h = x * 1; a, b = h.split(1); h.mul_(2)\na * 2",
    "s = (x * 2).sum(); s.backward()\ns.backward()",
    "s = (x + 2).sum(); s.backward(); s.backward()\nx.grad",
    "h = x * 1; h.mul_(h)\nh.sum().backward()",
    "w = ones(2, requires_grad=True); (x * w).sum().backward(inputs=[w])\nx.grad, w.grad",
    "h = x * 3; (h * h).sum().backward(inputs=h)\nx.grad, h.grad, h.retains_grad",
    "h = x * 2; h.retain_grad(); h.mul_(3); h.sum().backward()\nh.grad",
    "h = x * 2; h.retain_grad(); h.retain_grad(); h.register_hook(lambda g: g * 5); h.sum().backward()\nh.grad",
    "seen = []; x.register_post_accumulate_grad_hook(lambda t: seen.append(t.grad * 1)); x.sum().backward()\nseen",
    "x.register_hook(lambda g: g[0])\nx.sum().backward()",
    "[type(y.grad_fn).__name__ for y in (x * 2, x.sum(0), x.max(), 2**x, 1 - x, x.clamp(0), (x * 1).copy_(x), x.t())]",
    "setattr(x, 'grad', ones(3))",
    "setattr(x, 'grad', ones(2, 2, dtype=float64))",
    "setattr(x, 'grad', 1)",
    "setattr(x, 'data', zeros(2, 2, dtype=int64))",
    "@no_grad()\ndef each(a):\n    yield a * 2\n    yield a * 3\n[(y, x * 1) for y in each(x)]",
    "h = x * 1; aten._foreach_mul_([h], 3.); sum(aten._foreach_add([h], [x], alpha=2)).sum().backward()\nx.grad",
    "with autocast('cpu'):\n    a = x @ x\n    with no_grad(): x.add_(1)\n    b = x @ x\na, b",
    "with autocast('cpu', cache_enabled=False):\n    x @ x\n    with no_grad(): x.add_(1)\n    b = x @ x\nb",
    "with autocast('cpu'), no_grad(): a = x @ x; x.add_(1); b = x @ x\na, b",
    "with autocast('cpu'):\n    with no_grad(): x @ x\n    (x @ x).sum().backward()\nx.grad",
    "with autocast('cpu'):\n    with inference_mode(): x @ x\n    (x @ x).sum().backward()\nx.grad",
    "with autocast('cpu', dtype=float64): y = x @ x\ny",
]

DEFINED = (
    "lib = Library('NS', 'DEF'); lib.define('f(Tensor x, int k=1) -> (Tensor, Tensor)'); seen = []\n"
    "lib.impl('f', lambda x, k=1: (x * 2, x.argmax()), 'CPU'); f = ops.NS.f\n"
)
CUSTOM = [
    "register_autograd('NS::f', lambda ctx, g, h: seen.append(h) or g); f(x)[0].sum().backward()\nseen, x.grad",
    "register_autograd('NS::f', lambda ctx, g, h: g)\nf(x, 2)[0].sum().backward()",
    "register_autograd('NS::f', lambda ctx, g, h: (g, g))\nf(x, 2)[0].sum().backward()",
    "register_autograd('NS::f', print, setup_context=lambda ctx, output, inputs: seen.append(inputs)); f(x)\nseen",
    "register_autograd('NS::f', print, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(3))\nf(x)",
    "register_autograd('NS::f', print)\ntype(f(x)[0].grad_fn).__name__",
    "lib.define('g(Tensor x) -> Tensor'); lib.impl('g', lambda x: x * 2)\nregister_fake('NS::g', print)",
    "register_fake('NS::missing', print)",
    "lib.define('v(Tensor x) -> Tensor'); lib.impl('v', lambda x: (x * 2).view(-1), 'CPU')\n"
    "register_autograd('NS::v', lambda ctx, g: g.view(2, 2)); y = ops.NS.v(x); y.sum().backward()\ny._base, x.grad",
    "lib.define('v(Tensor x) -> Tensor'); lib.impl('v', lambda x: (x * 2).view(-1), 'CPU')\n"
    "register_autograd('NS::v', print)\nops.NS.v(x).add_(1)",
    "lib.define('m(Tensor(a!) x) -> Tensor(a!)'); lib.impl('m', lambda x: x.mul_(2), 'CPU')\n"
    "ops.NS.m(x * 1).sum().backward()\nx.grad",
    "@custom_op('NS::m', mutates_args={'x'})\ndef m(x: Tensor) -> None: x.add_(1)\ny = zeros(1); m(y)\ny._version",
    "@custom_op('NS::m', mutates_args=())\ndef m(x: Tensor) -> tuple[Tensor]: return (x + 1,)\nm(ones(1))",
    "@custom_op('NS::m', mutates_args=())\ndef m(x: Tensor) -> Tensor: return x + 1\n"
    "m.register_autocast('cpu', bfloat16)\nwith autocast('cpu'): y = m(x)\ny, m(x)",
    "def m(n: int, device: type(x.device)) -> Tensor: return ones(n)\n"
    "custom_op('NS::m', m, mutates_args=(), device_types='cpu')(2, x.device)",
    "def m(n: int) -> Tensor: return ones(n)\ncustom_op('NS::m', m, mutates_args=(), device_types='cpu')",
    "def m(x: Tensor, *, y: Tensor) -> Tensor: return x + y\ncustom_op('NS::m', m, mutates_args=())",
    "def m(x: Tensor, s: str = 'é') -> Tensor: return x + len(s)\ncustom_op('NS::m', m, mutates_args=())(ones(1))",
    "custom_op('NS::m', lambda x: None, mutates_args=(), schema='(Tensor(a!) x) -> ()')",
]

SAVING = "setup_context=lambda ctx, inputs, output: ctx.save_for_backward(output)"
# A schema's arguments, the kernel, the rest of the call of register_autograd, and the program.
BACKWARDS = [
    ("Tensor x, Tensor? w", "x * 2", "lambda ctx, g: (g, g)", "f(x, None).sum().backward()"),
    ("Tensor x, Tensor w", "x * 2", "lambda ctx, g: (g, 3)", "f(x, ones(1)).sum().backward()"),
    ("Tensor x", "x * 2", "lambda ctx, g: g * 1j", "f(x).sum().backward()"),
    ("Tensor x", "x * 2", "lambda ctx, g: g.to('meta')", "f(x).sum().backward()"),
    ("Tensor[] x", "x[0] * 2", "lambda ctx, g: None", "f([x, x]).sum().backward()"),
    ("Tensor?[] x", "x[0] * 2", "lambda ctx, g: [g, None]", "f([x, ones(1)]).sum().backward(), x.grad"),
    ("Tensor x, int[] w", "x * 2", "lambda ctx, g: (g, None)", "f(x, [1, 2]).sum().backward(), x.grad"),
    ("Tensor x, Tensor[] w", "x * 2", "lambda ctx, g: (g, [])", "f(x, []).sum().backward(), x.grad"),
    (
        "Tensor x, Tensor[] w",
        "x * 2",
        "lambda ctx, g: (g * len(ctx.needs_input_grad[1]), [None, None])",
        "f(x, [ones(1), ones(1)]).sum().backward(), x.grad",
    ),
    ("Tensor x", "x", "lambda ctx, g: g * 7", "f(x * 1).sum().backward(), x.grad"),
    ("Tensor x", "x", "lambda ctx, g: g", "f(x * 1).mul_(2)"),
    ("Tensor x", "x", "lambda ctx, g: g", "h = x * 1; y = f(h); h.mul_(2)\ny * 2"),
    ("Tensor x", "x * 2", f"lambda ctx, g: g, {SAVING}", "f(x).mul_(2).sum().backward(), x.grad"),
    ("Tensor x", "x * 2", f"lambda ctx, g: ctx.saved_tensors[0], {SAVING}", "f(x).mul_(2).sum().backward()"),
]


@pytest.mark.parametrize(("arguments", "result", "backward", "program"), BACKWARDS)
def test_a_users_backward_is_taken_or_refused_as_in_pytorch(torch, arguments, result, backward, program):
    defined = f"lib = Library('NS', 'DEF'); lib.define('f({arguments}) -> Tensor'); f = ops.NS.f\n"
    registered = f"lib.impl('f', lambda x, w=None: {result}, 'CPU'); register_autograd('NS::f', {backward})\n"
    assert_same_as_torch(torch, LEAF + defined + registered + program)


PLAIN = "x = arange(6.).view(2, 3)\n"
OTHERS = [
    "functionalize(lambda a: a.data.add_(1))(x), x, x._version",
    "functionalize(lambda a: a.clone().set_(a[0]).add_(1))(x), x",
    "functionalize(lambda a: (a * 2).max(1))(x).values + 1",
    "functionalize(lambda a: a.t(), remove='mutations_and_views')(x).data_ptr() == x.data_ptr()",
    "functionalize(print, remove='views')",
    "functionalize(lambda a: aten._foreach_add_([a[0], a[1]], 1.))(x), x",
    "x.to('meta') + x",
    "x.to('meta')[x.to('meta') > 0]",
    "x.to('meta') + tensor(1.)",
    "zeros(2)._version, arange(2)._version",
    "ones(5, 2).fill_diagonal_(0, True), ones(5, 2).fill_diagonal_(0)",
    "image = ones(1, 4, 4, 2).permute(0, 3, 1, 2)\n"
    "aten.conv2d(image, ones(3, 2, 2, 2)), aten.max_pool2d(image, [2]), aten.gelu(image)",
]


@pytest.mark.parametrize(
    "program", [*(LEAF + p for p in AUTOGRAD), *(LEAF + DEFINED + p for p in CUSTOM), *(PLAIN + p for p in OTHERS)]
)
def test_as_in_pytorch(torch, program):
    assert_same_as_torch(torch, program)


@pytest.mark.parametrize(
    ("call", "shapes"),
    [
        ("aten.lstm_cell(t[0], t[1:3], *t[3:])", "2,3 2,2 2,2 8,3 8,2 8 8"),
        ("aten.gru_cell(*t),", "2,3 2,2 6,3 6,2 6 6"),
        ("aten.rnn_relu_cell(*t),", "2,3 2,2 2,3 2,2"),
        ("aten.rnn_tanh(t[0], t[1], t[2:], True, 1, 0., False, False, False)", "4,2,3 1,2,2 2,3 2,2 2 2"),
        (
            "aten.lstm(t[0], t[1:3], t[3:], False, 2, 0., False, True, True)",
            "2,3,3 4,2,2 4,2,2 8,3 8,2 8,3 8,2 8,4 8,2 8,4 8,2",
        ),
    ],
)
def test_recurrent_ops_and_their_gradients(torch, call, shapes):
    def run(names):
        rng = np.random.default_rng(0)
        tensors = [names["tensor"](rng.normal(size=eval(f"[{shape}]")), requires_grad=True) for shape in shapes.split()]
        results = eval(call, names | {"t": tensors})
        sum((result * result).sum() for result in results).backward()
        return [each.tolist() for each in (*results, *(tensor.grad for tensor in tensors))]

    for ours, theirs in zip(run(embedded_names()), run(torch_names(torch)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)


def test_functionalize_follows_a_call_that_writes_one_element_twice():
    session = Session()
    session.run("define bump(Tensor(a!) x, Tensor(b!) y) -> ()\nimpl bump CPU:\n    x += 1\n    y += 10")
    session.run("x = zeros(2, 2); functionalize(lambda a: bump(a[0], a.t()[1]))(x)")
    assert session.namespace["x"].tolist() == [[1, 11], [0, 10]]
    assert session.namespace["x"]._version == 1


def test_a_twin_s_kernels_have_the_command_s_line(capsys):
    Session().run("define bump(Tensor(a!) x) -> ()\n\nfunctional bumped bump\ntable bump Functionalize")
    assert capsys.readouterr().out.split("functional twin at ")[1].splitlines()[0].endswith(":3")
