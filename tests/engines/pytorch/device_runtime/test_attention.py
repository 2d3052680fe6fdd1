"""Attention takes the device's fused kernel while there is one."""

import pytest
from support.torch_sessions import after

pytestmark = pytest.mark.usefixtures("torch")

FUSED = "_scaled_dot_product_fused_attention_overrideable"
SETUP = f"""
backend toy
fallback toy cpu
attention, calls = torch.nn.functional.scaled_dot_product_attention, []
q = randn(1, 2, 4, 8, device="toy")
impl --tensors {FUSED} toy:
    calls.append(1)
    arguments = query, key, value, attn_bias, dropout_p, is_causal
    return engine.cpu_fallback(aten.{FUSED}.default, *arguments, scale=scale)

def is_fused(*args, **kwargs):
    calls.clear()
    attention(*args, **kwargs)
    return bool(calls)

def results(device, options, key_heads):
    manual_seed(0)
    shapes = (2, 4, 3, 8), (2, key_heads, 5, 8), (2, key_heads, 5, 6), (3, 5)
    *inputs, bias = (randn(shape, dtype=float64).to(device).requires_grad_() for shape in shapes)
    output = attention(*inputs, **options(bias))
    output.square().sum().backward()
    return [None if each is None else each.cpu() for each in (output, *(each.grad for each in (*inputs, bias)))]

def compare(options, key_heads=4):
    calls.clear()
    torch.testing.assert_close(results("toy", options, key_heads), results("cpu", options, key_heads))
    return len(calls)
"""


@pytest.mark.parametrize(
    "options",
    [
        "{}",
        "dict(is_causal=True, scale=0.3)",
        "dict(attn_mask=bias)",
        "dict(attn_mask=bias > 0)",
        "dict(attn_mask=bias > 9)",
        "dict(dropout_p=0.4)",
    ],
)
def test_values_and_gradients_are_the_cpus(options):
    assert after(SETUP, f"compare(lambda bias: {options})") == ["1"]


def test_the_backends_own_choice_may_take_grouped_queries():
    grouped = "compare(lambda bias: dict(enable_gqa=True), key_heads=2)"
    choice = "impl --tensors _fused_sdp_choice toy lambda *args, **kwargs: 4"
    assert after(SETUP, grouped, f"{choice}\n{grouped}") == ["0", "1"]


def test_the_backends_own_choice_may_decline():
    assert after(SETUP, "impl --tensors _fused_sdp_choice toy lambda *a, **k: 0\nis_fused(q, q, q)") == ["False"]


def test_results_have_the_strides_that_torch_compile_counts_on():
    script = """
real = randn(1, 4, 2, 8, device="toy").transpose(1, 2).requires_grad_()
output = attention(real, real, real.detach())
output.stride() == torch.autograd.grad(output.sum(), real)[0].stride() == real.stride()
"""
    assert after(SETUP, script) == ["True"]


def test_inference_mode_takes_the_fused_kernel_too():
    assert after(SETUP, "with torch.inference_mode():\n    print(is_fused(*[q.clone()] * 3))") == ["True"]


def test_sdpa_kernel_can_turn_it_off():
    script = "from torch.nn.attention import *\nwith sdpa_kernel(SDPBackend.MATH):\n    print(is_fused(q, q, q))"
    assert after(SETUP, script) == ["False"]


def test_attention_is_composite_again_without_the_fused_kernel():
    served = "engine.table('aten::scaled_dot_product_attention').entries['PrivateUse1'].served_from"
    steps = f"remove {FUSED} toy\n{served}", "undo\nis_fused(q, q, q)"
    assert after(SETUP, *steps) == ["'CompositeImplicitAutograd'", "True"]


def test_a_kernel_for_attention_itself_comes_first():
    own = "impl --tensors scaled_dot_product_attention toy lambda query, *args, **kwargs: query"
    assert after(SETUP, f"{own}\nis_fused(q, q, q)", "undo\nis_fused(q, q, q)") == ["False", "True"]


def test_a_yaml_that_lists_the_fused_op_trains_through_it(tmp_path):
    (tmp_path / "toy.yaml").write_text(f"backend: toy\nsupported: [{FUSED}, {FUSED}_backward, _fused_sdp_choice]\n")
    setup = f"load {tmp_path / 'toy.yaml'}\nq = randn(1, 2, 4, 8, device='toy', requires_grad=True)"
    script = """
output = torch.nn.functional.scaled_dot_product_attention(q, q.detach(), q.detach())
output.backward(output)
output.grad_fn.name(), q.grad.shape == q.shape
"""
    assert after(setup, script) == ["('ScaledDotProductFusedAttentionOverrideableBackward0', True)"]
