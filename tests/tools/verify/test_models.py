"""`verify` on a transformer and a convnet: one planted fault at a time, and none."""

import json

import pytest

# Each is the model, the op, its faulty kernel, and the module and the phase in which it first goes wrong.
FAULTS = [
    (
        "Transformer",
        "_softmax",
        "lambda x, dim, _: sound(x[..., :16], dim).take(np.arange(x.shape[-1]), -1, mode='clip')",
        "blocks.0.softmax",
        "forward",
    ),
    (
        "Transformer",
        "native_layer_norm",
        "lambda x, shape, w, b, eps: sound(x, shape, w, b, 1e-2)",
        "blocks.0.norm",
        "forward",
    ),
    ("Transformer", "addmm", "lambda c, a, b, **k: sound(c, a[:, :100], b[:100], **k)", "blocks.0.mlp.2", "forward"),
    ("Transformer", "gelu", "lambda x, **k: x / (1 + np.exp(-1.702 * x))", "blocks.0.mlp.1", "forward"),
    ("Transformer", "bmm", "lambda a, b: sound(a.astype(np.float16), b).astype(a.dtype)", "blocks.0", "forward"),
    (
        "Transformer",
        "_softmax_backward_data",
        "lambda grad, y, dim, dtype: grad * y * (1 - y)",
        "blocks.1.softmax",
        "backward",
    ),
    ("Transformer", "gelu_backward", "lambda grad, x, **k: grad * (x > 0)", "blocks.1.mlp.1", "backward"),
    ("Transformer", "embedding_dense_backward", "last_write_wins", "embed", "backward"),
    ("Transformer", "sum.dim_IntList", "lambda x, *a, **k: sound(x[:64], *a, **k)", "head", "backward"),
    ("ConvNet", "relu", "lambda x: np.clip(x, 0, 2.5)", "stem.2", "forward"),
    ("ConvNet", "threshold_backward", "lambda grad, x, threshold: grad * (x >= threshold)", "body.2", "backward"),
    ("ConvNet", "--tensors native_batch_norm", "loses_running_statistics", "stem.1", "forward"),
    ("ConvNet", "--tensors convolution_overrideable", "drops_bias_if_strided", "body.0", "forward"),
    ("ConvNet", "--tensors max_pool2d_with_indices", "indices_of_first_element", "stem.3", "forward"),
]
KERNELS = """
def last_write_wins(grad, indices, rows, *_):
    result = np.zeros((rows, grad.shape[-1]), grad.dtype)
    result[indices] = grad
    return result

def on_cpu(op, *args):
    results = op(*(each.cpu() if isinstance(each, Tensor) else each for each in args))
    return results.to("toy") if isinstance(results, Tensor) else tuple(each.to("toy") for each in results)

def loses_running_statistics(*args):
    return on_cpu(aten.native_batch_norm, *args)

def drops_bias_if_strided(x, weight, bias, stride, *rest):
    return on_cpu(aten.convolution, x, weight, bias if stride == [1, 1] else None, stride, *rest)

def indices_of_first_element(*args):
    values, indices = on_cpu(aten.max_pool2d_with_indices, *args)
    return values, torch.zeros_like(indices)
"""
DTYPES = [(model, dtype) for model in ("Transformer", "ConvNet") for dtype in ("float32", "bfloat16", "float16")]


@pytest.fixture(scope="module")
def reports(torch):
    from support import torch_sessions, toy_models

    steps = {case: f"verify --json toy_models.train(toy_models.{case[0]}, torch.{case[1]}, 2)" for case in DTYPES}
    for model, op, kernel, *_ in FAULTS:
        steps[op, "impl"] = f"sound = toy_models.KERNELS.get({op!r})\nimpl {op} toy {kernel}"
        steps[op] = f"verify --json toy_models.train(toy_models.{model})"
        steps[op, "remove"] = f"remove {op.split()[-1]} toy"
    state = "loss, model = toy_models.train(toy_models.ConvNet, steps=2)"
    shown = "\nprint(loss, [t.cpu().double().sum().item() for t in model.state_dict().values()], rand(1).item())"
    steps |= {"plain": state + shown, "verified": f"verify --json {state}{shown}"}
    return dict(zip(steps, torch_sessions.after(toy_models.SETUP + KERNELS, *steps.values()), strict=True))


@pytest.mark.parametrize(("model", "op", "kernel", "module", "phase"), FAULTS, ids=[fault[1] for fault in FAULTS])
def test_a_planted_fault_is_the_only_one_named_with_its_module(reports, model, op, kernel, module, phase):
    [problem] = json.loads(reports[op].splitlines()[0])["problems"]
    assert (problem["op"], problem["module"], problem["phase"]) == (f"aten::{op.split()[-1]}", module, phase)
    assert problem["file"].endswith("toy_models.py")


@pytest.mark.parametrize("case", DTYPES, ids="-".join)
def test_sound_kernels_raise_no_alarm(reports, case):
    report = json.loads(reports[case].splitlines()[0])
    assert report["problems"] == []
    assert {"aten::addmm", "aten::mm", "aten::_log_softmax", "aten::sum.dim_IntList"} <= set(report["ops"])
    assert all("random" in why for why in report["skipped"].values()), report["skipped"]


def test_the_results_and_the_random_numbers_stay_the_same(reports):
    assert reports["verified"].splitlines()[1:] == [reports["plain"]]
