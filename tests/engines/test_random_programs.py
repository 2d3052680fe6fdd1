"""Seeded random programs give the same values, dtypes, writes and gradients on both engines.

docs/differences.md lists where they may differ: the embedded engine computes some calls that PyTorch refuses.
"""

import random
import warnings

import numpy as np
import pytest
from support.twinned import embedded_names, torch_names

PROGRAMS, STEPS = 150, 16
DTYPES = ["float32"] * 4 + ["float64", "int64", "int32", "uint8", "bool_"]
SHAPES = [(2, 3), (2, 3), (3,), (3, 3), (1, 3), (), (2, 1), (0, 3)]
NUMBERS = ["2", "-1", "0.5", "0", "True", "3"]
UNARY = (
    "abs neg relu tanh sigmoid exp floor sign clone contiguous detach float long bool t sum mean amax flatten square"
)
MORE_UNARY = "log sqrt reciprocal ceil round trunc frac erf sin isnan double int argmax std var all nonzero tril diag"
BINARY = "add sub mul div maximum minimum eq lt remainder matmul logical_and copysign"
MORE_BINARY = "pow fmod floor_divide atan2 ne ge bitwise_and outer dot hypot"
FORMS = [
    *(f"{{a}}.{name}()" for name in UNARY.split()),
    *(f"{{a}}.{name}({{b}})" for name in BINARY.split()),
    *(f"{{a}}.{name}({{n}})" for name in ("add", "mul", "div", "pow", "clamp_min", "gt", "floor_divide")),
    *(f"{{a}}.{name}({{d}})" for name in ("sum", "cumsum", "softmax", "unsqueeze", "squeeze", "prod", "any", "flip")),
    *(f"{{a}}.{name}({{n}})" for name in ("add_", "mul_", "fill_", "clamp_min_")),
    *(f"{{a}}.{name}({{b}}.clone())" for name in ("add_", "mul_", "copy_")),
    *(f"{{a}}.{name}()" for name in MORE_UNARY.split()),
    *(f"{{a}}.{name}({{b}})" for name in MORE_BINARY.split()),
    *(f"{{a}}.{name}({{n}})" for name in ("remainder", "fmod", "sub", "sub_", "div_", "pow_", "clamp_max")),
    *(f"{{a}}.{name}({{d}})" for name in ("mean", "amin", "logsumexp", "cumprod")),
    *(f"{{n}} {operator} {{a}}" for operator in ("-", "/", "**")),
    *(f"{{a}}.div({{b}}, rounding_mode={mode!r})" for mode in ("floor", "trunc")),
    "{a}.addcmul({b}, {b}, value={n})",
    "{a}.add({b}, alpha={n})",
    "{a}.lerp({b}, 0.5)",
    "{a}.where({a} > 0, {b})",
    "{a}.masked_fill({b} > 0, {n})",
    "{a}[1:]",
    "{a}[..., ::2]",
    "{a}[{a} > 0]",
    "{a}.reshape(-1)",
    "{a}.sort({d})[0]",
    "{a}.topk(1)[0]",
    "{a}.median()",
    "aten.cat([{a}, {b}], {d})",
    "aten.stack([{a}, {a}], {d})",
]


def program(seed):
    choose = random.Random(seed)
    for index in range(4):
        shape, dtype = choose.choice(SHAPES), choose.choice(DTYPES)
        # Quarters are exact in every float type, so both engines take the same branches.
        values = np.reshape([choose.randint(-8 * (dtype != "uint8"), 8) / 4 for _ in range(int(np.prod(shape)))], shape)
        gradient = ".requires_grad_()" * (dtype.startswith("float") and choose.random() < 0.5)
        yield f"tensor({values.tolist()}).reshape({shape}).to({dtype}){gradient}", index
    for index in range(4, 4 + STEPS):
        a, b = (f"v{choose.randrange(index)}" for _ in "ab")
        yield choose.choice(FORMS).format(a=a, b=b, n=choose.choice(NUMBERS), d=choose.choice([0, -1])), index


def run(names, code):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return eval(code, names)
        except (RuntimeError, TypeError, IndexError, ValueError) as error:
            return error


def assert_alike(found, expected, context):
    kinds = [
        (str(each.dtype).removeprefix("torch."), tuple(each.shape), each.requires_grad) for each in (found, expected)
    ]
    assert kinds[0] == kinds[1], context
    values = [np.array(each.tolist(), float) for each in (found, expected)]
    np.testing.assert_allclose(*values, rtol=1e-4, atol=1e-5, err_msg=context)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_program(seed, torch):
    ours, theirs, lines, compared = embedded_names(), torch_names(torch), [], 0
    for code, index in program(seed):
        lines.append(f"v{index} = {code}")
        expected = run(theirs, code)
        if isinstance(expected, Exception) or ("softmax" in code and not expected.is_floating_point()):  # an empty one
            lines[-1] = f"v{index} = v0"
            ours[f"v{index}"], theirs[f"v{index}"] = ours["v0"], theirs["v0"]
            continue
        ours[f"v{index}"], theirs[f"v{index}"] = found, _ = run(ours, code), expected
        assert not isinstance(found, Exception), "\n".join([*lines, repr(found)])
        compared += 1
        for earlier in range(index + 1):  # a write shows in every view
            assert_alike(ours[f"v{earlier}"], theirs[f"v{earlier}"], "\n".join([*lines, f"v{earlier}"]))
    assert compared > 4
    for index in range(4, 4 + STEPS):
        code = f"v{index}.sum().backward(retain_graph=True)"
        for number in range(4):  # a backward pass that raises may have left a part of its gradients
            ours[f"v{number}"].grad = theirs[f"v{number}"].grad = None
        if run(theirs, code) is not None:
            continue
        assert run(ours, code) is None, "\n".join([*lines, code])
        for leaf in (f"v{number}" for number in range(4) if theirs[f"v{number}"].grad is not None):
            assert_alike(ours[leaf].grad, theirs[leaf].grad, "\n".join([*lines, code, f"{leaf}.grad"]))


LISTED_DIFFERENCES = {
    "tensor([1, 2]).lerp(tensor([3, 4]), 2)": ([5, 6], "raises"),
    "ones(2).lerp(ones(2, dtype=float64), 0.5)": ([1.0, 1.0], "raises"),
    "tensor([True]).topk(1)[0]": ([True], "raises"),
    "tensor([True]).median()": (True, "raises"),
    "ones(1).add(ones(1), alpha=True)": ([2.0], "raises"),
    "aten.mm.out(ones(1, 1), ones(1, 1), out=ones(1, 1, dtype=float64))": ([[1.0]], "raises"),
    "(x := arange(3))[1:].copy_(x[:-1])": ([0, 1], "raises"),
    "ones(0, dtype=int64).softmax(0)": ("raises", []),
    "ones(1).expand(2).masked_fill_(tensor([True, True]), 0.5)": ("raises", [0.5, 0.5]),
    "((x := ones(3)).unfold(0, 2, 1).mul_(2), x)[1]": ([2.0, 2.0, 2.0], [2.0, 4.0, 2.0]),
}


@pytest.mark.parametrize("code", LISTED_DIFFERENCES)
def test_a_difference_is_as_the_manual_lists_it(code, torch):
    results = (run(names, code) for names in (embedded_names(), torch_names(torch)))
    assert (
        tuple("raises" if isinstance(each, Exception) else each.tolist() for each in results)
        == LISTED_DIFFERENCES[code]
    )


@pytest.mark.parametrize(
    "code", ["tensor([2]).pow_(-3)", "tensor([1e5], dtype=int8)", "zeros(1, dtype=uint8).fill_(-1.5)"]
)
def test_a_value_that_does_not_fit_is_refused_by_both(code, torch):
    assert isinstance(run(embedded_names(), code), Exception) and isinstance(run(torch_names(torch), code), Exception)
