"""`custom_op`, `register_autograd` and `register_fake`, against the installed PyTorch."""

import textwrap

import pytest
from support.twinned import assert_same_as_torch


@pytest.mark.parametrize(
    ("signature", "mutates"),
    [
        ("(x: Tensor, n: int = 2, *, eps: float = 0.5, mode: str = 'a') -> Tensor", "()"),
        ("(xs: list[Tensor], y: Tensor | None, dims: Sequence[int], on: bool = True) -> None", "{'xs', 'y'}"),
        ("(x: Tensor, scale: float | None = None) -> tuple[Tensor, int]", "'unknown'"),
        ("(x: Tensor) -> list[Tensor]", "()"),
        ("(x) -> Tensor", "()"),
        ("(x: Tensor)", "()"),
        ("(x: dict) -> Tensor", "()"),
        ("(x: Tensor) -> None", "{'y'}"),
        ("(x: Tensor, n: int) -> None", "{'n'}"),
    ],
)
def test_inferred_schema(torch, signature, mutates):
    assert_same_as_torch(
        torch,
        f"""
        from collections.abc import Sequence
        def f{signature}: pass
        str(custom_op("NS::f", f, mutates_args={mutates})._opoverload._schema).replace("'", '"')
        """,
    )


SCALE = """
@custom_op("NS::scale", mutates_args=())
def scale(xs: list[Tensor], w: Tensor | None, *, by: float = 2.0) -> tuple[Tensor, Tensor]:
    return from_numpy(sum(x.numpy() for x in xs) * by), xs[0].long()
x = ones(2, requires_grad=True)
"""


@pytest.mark.parametrize(
    "program",
    [
        "scale([x, x], None)",
        "scale([x], None)[0].sum().backward()",
        "scale([x.to('meta')], None)",
        "scale.register_fake(lambda xs, w, by=2.0: (xs[0] * 1, xs[0].long()))\nscale([x.to('meta')], None)",
        "scale.register_kernel('cpu', lambda xs, w, by=2.0: (xs[0] * 9, xs[0] * 1))\nscale([x], None)",
        "scale.register_kernel('cpu', lambda xs, w, by=2.0: (xs[0], xs[0] * 1))\nscale([x], None)",
        """
        def remember(ctx, inputs, keyword_only_inputs, output):
            ctx.by = keyword_only_inputs["by"]
            ctx.save_for_backward(output[0])
        def backward(ctx, grad, unused):
            return [grad * ctx.by * ctx.saved_tensors[0], None], None
        scale.register_autograd(backward, setup_context=remember)
        scale([x, ones(2)], None, by=3.0)[0].sum().backward()
        x.grad
        """,
        "scale.register_autograd(lambda ctx, a, b: ([ones(5)], None))\nscale([x], None)[0].sum().backward()",
    ],
)
def test_custom_op(torch, program):
    assert_same_as_torch(torch, SCALE + textwrap.dedent(program))


def test_a_mutating_op_cannot_be_given_a_backward(torch):
    assert_same_as_torch(
        torch,
        """
        lib = Library("NS", "DEF")
        lib.define("f(Tensor(a!) x) -> ()")
        register_autograd("NS::f", print, lib=lib)
        """,
    )
