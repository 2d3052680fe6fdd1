"""Gradients, version counters and the grad modes, against the installed PyTorch."""

import gc
import random
import weakref

import pytest
from support.twinned import assert_same_as_torch, embedded_names, outcome, torch_names

START = "x = (arange(6., dtype=float64) + 1).view(2, 3).clone().requires_grad_()\ny = x * 1\n"

PROGRAMS = """
y[0].mul_(y[1].clone()); y.sum().backward()
v = y.t(); y.mul_(x); (v * v).sum().backward()
a, b = y[0], y[:, 1]; a.add_(x[1]); b.mul_(3); (a.sum() * b.sum()).backward()
z = zeros(4, 3, dtype=float64); v = z[1:]; z[2] = x[0] * 2; (v * v).sum().backward()
z = zeros(2, 3); z.copy_(x); (z * z).sum().backward()
y[0] = 7; (y * y).sum().backward()
y[y > 3] = 0; (y * y).sum().backward()
y.t_(); (y * arange(2.)).sum().backward()
y.unsqueeze_(0)[0, 1].zero_(); y.sum().backward()
y.tanh_().sum().backward()
x.as_strided([2, 2], [1, 1], 1).pow(2).sum().backward()
x[:1].expand(4, 3).as_strided([2], [1]).pow(2).sum().backward()
(x.split(2, 1)[1] * x.unbind(0)[0][:1]).sum().backward()
(x.unfold(1, 2, 1).pow(2).sum() + x.diagonal(1).sum() + x.permute(1, 0)[::2].sum()).backward()
(y * y.detach()).backward(ones(2, 3, dtype=float64))
(x * x).sum().backward(create_graph=True); g = x.grad; x.grad = None; (g * g).sum().backward()
s = (x * x).sum(); s.backward(retain_graph=True); s.backward()
s = (x + 1).sum(); s.backward(); s.backward()
y.register_hook(lambda g: g * 10); x.register_hook(lambda g: g + 1); y.sum().backward()
y.retain_grad(); (y * y).sum().backward(); x = y
(x.float() * x.half()).sum().backward()
s = (x * x).sum(); x.data = x.data * 2; s.backward(inputs=[x])
s = (x * 3).sum(); x.data = x.data * 2; x.register_hook(lambda g: g * 10); s.backward()
x.register_hook(lambda g: g * g); s = (x * 3).sum(); x.data = x.data * 2; (s + x.sum()).backward()
z = y * (1 + 2j); v = z.imag; z.mul_(3); (v * v).sum().backward()
z = y * (1 + 2j); z.imag.mul_(3); z.abs().sum().backward()
z = y * (1 + 2j); z[1].real.zero_(); z.abs().sum().backward()
z = zeros(3).cdouble(); z.real.copy_(x[0]); z.imag.copy_(x[1]); z.abs().sum().backward()
r = y[:, :2].clone(); aten.view_as_complex(r).mul_(2 + 3j); (r * arange(2.)).sum().backward()
r = y[:, :2].clone(); z = aten.view_as_complex(r); r.mul_(3); z.abs().sum().backward()
"""


@pytest.mark.parametrize("program", PROGRAMS.strip().splitlines())
def test_gradient(torch, program):
    assert_same_as_torch(torch, f"{START}{program}\nx.grad.contiguous()")


@pytest.mark.parametrize(
    "program",
    [
        "x[0].add_(1)",
        "y.unbind(0)[0].add_(1)",
        "with no_grad(): v = y[0]\nv.add_(x[0])",
        "z = y.tanh(); z.add_(1)\nz.sum().backward()",
        "z = y * y; y[0].zero_()\nz.sum().backward()",
        "aten.add(x, x, out=y.detach())",
        "v = zeros(2, 2)[0].requires_grad_()\nv[0].add_(1)",
        "y.backward()",
        "y.backward(ones(2, 3).cdouble())",
        "x.detach().sum().backward()",
        "y.requires_grad_(False)",
        "y.resize_(10)",
        "y.add_(1); y[0].add_(1); y.data.add_(1)\ny._version, y[1]._version, y.detach()._version, y.data._version",
        "y[0][1]._base is y, y.detach()._base, y.clone()._base, y.grad_fn.name(), (y > 1).requires_grad",
        "with no_grad(), enable_grad(): z = x * 2\nz, no_grad()(lambda: x * 2)()",
        "with inference_mode(): z = x * 2\nz, repr(dispatch_keys(z)), z + 1, z.view(-1).is_inference()",
        "with inference_mode(): z = x * 2\nz.add_(1)",
        "with inference_mode(): z = x * 2\nz * x",
        "with inference_mode(): z = x * 2\nz.requires_grad_()",
        "with inference_mode(): y.add_(1); v = y[0]\ny._version, v.is_inference()",
    ],
)
def test_what_autograd_refuses_and_tracks(torch, program):
    assert_same_as_torch(torch, START + program)


def test_random_writes_through_views(torch):
    rng = random.Random(1)
    views = ["y", "y[0]", "y[:, 1]", "y.t()[1:]", "y.view(-1)[::2]", "y[1, 1:]", "a", "b"]
    for _ in range(60):
        lines = [f"a, b = {rng.choice(views[:6])}, {rng.choice(views[:6])}"]
        for _ in range(4):
            write = rng.choice(["mul_(2)", "add_({})", "copy_({})", "sub_({}, alpha=3)", "fill_(1)"])
            lines.append(f"{rng.choice(views)}.{write.format(rng.choice(views) + '.sum() / 8')}")
        program = START + "\n".join(lines) + "\n(a.sum() * b.sum() + (y * y).sum()).backward()\nx.grad, y"
        assert outcome(embedded_names(), program) == outcome(torch_names(torch), program), program


def test_a_deep_graph_needs_no_recursion_and_is_freed_without_the_collector():
    x = embedded_names()["ones"](1, requires_grad=True)
    gc.disable()
    try:
        y = x.tanh()
        first = weakref.ref(y.grad_fn)
        for _ in range(3000):
            y = y + 1
        y.backward(retain_graph=True)
        del y
        assert first() is None
    finally:
        gc.enable()
    assert x.grad.item() == pytest.approx(0.41997, abs=1e-5)


@pytest.mark.parametrize(("kernel", "gradient"), [("from_numpy(x.detach().numpy() * 2)", None), ("x * 2", [2.0])])
def test_backward_through_an_op_without_autograd_warns_and_names_it(kernel, gradient):
    names = embedded_names()
    library = names["Library"]("t", "DEF")
    library.define("f(Tensor x) -> Tensor")
    library.impl("f", eval(f"lambda x: {kernel}", names), "CPU")
    x = names["ones"](1, requires_grad=True)
    with pytest.warns(UserWarning, match="t::f has no autograd kernel"):
        names["ops"].t.f(x).sum().backward()
    assert (None if x.grad is None else x.grad.tolist()) == gradient
