"""At a backend key, `redispatch` calls the kernel that the running one shadows."""

import pytest
from support.both_engines import on_both_engines, play

CASES = {
    "a built-in kernel, on arrays": ("impl neg CPU lambda self: redispatch(self * 2) + 1", "(-ones(1)).item()", "-1.0"),
    "a built-in kernel, on tensors": (
        "impl --tensors neg CPU lambda self: redispatch(self) * 3",
        "(-ones(1)).item()",
        "-3.0",
    ),
    "in place": (
        "impl add_.Tensor CPU lambda self, other, alpha: redispatch(self, other, alpha=2 * alpha)",
        "x = ones(1); _ = x.add_(1); x.item()",
        "3.0",
    ),
    "three of the user's": (
        "define f(Tensor x) -> Tensor\nimpl f CPU lambda x: x + 1\nimpl f CPU lambda x: redispatch(x) * 2\n"
        "impl f CPU lambda x: redispatch(x) + 10",
        "f(ones(1)).item()",
        "14.0",
    ),
    "a composite": (
        "impl --tensors square CPU lambda self: redispatch(self) + 1",
        "with no_grad(): print(full([1], 3.0).square().item())",
        "10.0",
    ),
    "a device's fallback": (
        "backend toy\nfallback toy cpu\n"
        "impl cumprod.out toy lambda self, dim, dtype, out: redispatch(self + 1, dim, out=out)",
        "x = ones(2, device='toy'); aten.cumprod.out(x, 0, out=x.clone()).tolist()",
        "[2.0, 4.0]",
    ),
}


@on_both_engines
@pytest.mark.parametrize("case", CASES)
def test_it_reaches(case, engine):
    setup, call, expected = CASES[case]
    assert play(engine, setup, call)[1].splitlines()[-1] == expected


@on_both_engines
def test_the_last_kernel_has_nothing_to_call(engine):
    said = play(engine, "define f(Tensor x) -> Tensor\nimpl f CPU lambda x: redispatch(x)", "f(ones(1))")[1]
    assert "this kernel shadows no other" in said


def test_it_ends_under_the_compiler():
    setup = """
define twice(Tensor x) -> Tensor
impl twice CPU lambda x: x * 2
impl twice Meta lambda x: x.new_empty(x.shape)
impl twice Autograd lambda x: redispatch(x)
"""
    call = "torch.compile(lambda x: torch.ops.user.twice(x), backend='eager')(ones(2)).tolist()"
    assert play("pytorch", setup, call)[1] == "[2.0, 2.0]"


def test_a_kernel_without_a_schema_does_not_stop_a_backend():
    setup = 'L = Library("mylib", "IMPL"); L.impl("typo", lambda x: x, "CPU")'
    assert play("pytorch", setup, "backend toy\nones(1, device='toy').tolist()")[1] == "[1.0]"
