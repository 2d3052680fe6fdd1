import pytest
from support.twinned import assert_same_as_torch, embedded_names


@pytest.mark.parametrize(
    "call",
    [
        "a @ a, aten.linear(a, a, a[0]), aten.bmm(a[None], h[None]), a.double() @ a.double(), a.long() @ a.long()",
        "a + h, h.sum(), h.softmax(0), h.prod(), aten.mse_loss(h, h), aten.conv1d(a[None], a[..., None])",
        "aten.cat([h, h]), aten.cat([h, a]), aten.stack([h, a])",
    ],
)
def test_results_have_pytorchs_dtypes(torch, call):
    assert_same_as_torch(torch, f"a = ones(2, 2); h = a.bfloat16()\nwith autocast('cpu'): result = {call}\nresult")


def test_gradients_come_back_in_the_parameters_dtype(torch):
    assert_same_as_torch(
        torch,
        """
        w = ones(2, 2, requires_grad=True)
        with autocast("cpu", dtype=float16):
            with autocast("cpu", enabled=False): plain = w @ w
            with autocast("cpu"): inherited = w @ w
        inherited.sum().backward()
        plain, inherited, w.grad, w @ w
        """,
    )


def test_autocast_of_one_device_leaves_another_alone():
    names = embedded_names()
    a = names["ones"](2, 2)
    with names["autocast"]("cuda"):
        assert (a @ a).dtype is names["float32"]
