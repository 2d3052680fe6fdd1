"""The PrivateUse1 device that `backend NAME` makes."""

import pytest
from support.both_engines import type_in
from support.torch_sessions import after, play

pytestmark = pytest.mark.usefixtures("torch")

BARE = "backend toy\nx = arange(6.0, device='toy')\n"
SERVED = BARE + "fallback toy cpu\n"


def mismatches(setup, expressions):
    """The expressions in `d`, a device, whose value on the device is not the CPU's."""
    check = """
def value(text, device):
    manual_seed(0)
    result = eval(text, globals() | {"d": device, "x": arange(6.0, device=device)})
    assert result.device.type == device
    return result.tolist(), result.dtype, result.stride()
"""
    steps = [f"value({text!r}, 'toy') == value({text!r}, 'cpu')" for text in expressions]
    outputs = after(setup + check, *steps)
    return {text: output for text, output in zip(expressions, outputs, strict=True) if output != "True"}


def test_creating_copying_and_viewing_need_no_fallback():
    expressions = [
        *("zeros(2, 0, device=d)", "ones(2, dtype=bfloat16, device=d)", "full((2,), 3, device=d)"),
        *("tensor([[1, 2]], device=d)", "randn(3, device=d)", "rand(3, device=d)", "torch.eye(2, device=d)"),
        *("torch.randint(9, (4,), device=d)", "torch.linspace(0, 1, 3, device=d)", "torch.ones_like(x)"),
        "empty(1, 2, 3, 4, device=d, memory_format=torch.channels_last).zero_()",
        *("x.view(2, 3).t()", "x.view(2, 3).t().reshape(6)", "x[1::2].clone()", "x[2].expand(2)", "x.to(int64)"),
        *("x.unfold(0, 2, 2)", "x.view(int32)", "x.copy_(ones(6))", "x.resize_(2, 2)", "x.new(0).set_(x[1:])"),
        *("copy.deepcopy(x)", "pickle.loads(pickle.dumps(x))", "torch.view_as_complex(x.view(3, 2)).conj().clone()"),
    ]
    assert mismatches(BARE + "import copy, pickle", expressions) == {}


def test_printing_and_item_need_no_fallback():
    assert after(BARE, "x[:2]", "x[3].item()") == ["tensor([0., 1.], device='toy:0')", "3.0"]


def test_the_fallback_gives_the_cpus_results():
    expressions = [
        *("x % 4", "x.view(2, 3).t() + 1", "x.view(2, 3).max(1).indices", "torch.cat([x, x])", "x[x > 2]"),
        *("x * tensor(2.0)", "torch.nn.functional.dropout(x)", "torch.complex(x, x).conj() @ torch.complex(x, x)"),
        *("torch.masked_select(x, x > 1, out=empty(0, device=d))", "torch.cumsum(x, 0, out=empty(1, device=d))"),
        *("torch.nonzero(x, out=empty(1, 1, dtype=int64, device=d))", "torch.func.vmap(torch.sin)(x)"),
    ]
    assert mismatches(SERVED, expressions) == {}


def test_no_write_through_a_view_is_lost():
    writes = [
        "x[1::2].mul_(2)",
        "x.view(2, 3).t()[0].add_(7)",
        "torch.neg(x[:3], out=x[3:])",
        "x.unfold(0, 2, 3).zero_()",
    ]
    writes += ["x[2:].index_fill_(0, tensor([1], device=d), -1)", "torch._foreach_add_([x[:1], x[4:]], 1)"]
    assert mismatches(SERVED, [f"({write}, x)[1]" for write in writes]) == {}


def test_overlapping_writes_are_refused_as_on_the_cpu():
    assert "refer to a single memory location" in after(SERVED, "x[1:].add_(x[:-1])")[0]


def test_a_cpu_tensor_beside_the_devices_gets_a_warning():
    setup = SERVED + "impl add.Tensor toy lambda self, other, alpha: self + other"
    calls = ["x @ ones(6)", "torch.abs(x, out=ones(6))", "x + ones(6)"]
    _, *outputs = type_in("pytorch", setup, *(f"({call}).sum().item() > 0" for call in calls))
    assert [each for each in outputs if "a real device would refuse" not in each or not each.endswith("True")] == []


def test_a_number_or_an_index_may_come_from_the_cpu():
    setup = SERVED + "impl add.Tensor toy lambda self, other, alpha: self + other\n"
    assert mismatches(setup, ["x + tensor(2.0)", "x[tensor([1, 0])]", "x.index_put_([tensor([1])], tensor(9.0))"]) == {}


def test_a_tensor_of_the_device_cannot_be_pinned():
    assert "only a CPU tensor" in after(BARE, "empty(1, device='toy', pin_memory=True)")[0]


def test_views_follow_a_tensor_that_grows():
    assert after(BARE, "view = x[:2]\nx.resize_(10_000)[0] = 9\nview.tolist()") == ["[9.0, 1.0]"]


@pytest.mark.parametrize(
    ("call", "op"),
    [("x * x", "mul.Tensor"), ("torch.conv1d(x.view(1, 1, 6), x.view(1, 1, 6))", "convolution_overrideable")],
)
def test_without_the_fallback_a_missing_kernel_gets_a_short_report(call, op):
    (error,) = after(BARE, call)
    assert error.startswith("NoKernelError") and len(error) < 300
    assert f"impl {op} toy" in error
    assert "fallback toy cpu" in error


TRAINING = """
from torch import nn
calls = set()
impl relu toy lambda self: calls.add("relu") or np.maximum(self, 0)
impl add.Tensor toy:
    calls.add("add")
    return self + alpha * other

def losses(make, shape, optimiser, device):
    manual_seed(0)
    model, data = make().to(device), randn(shape).to(device)
    optimiser, found = optimiser(model.parameters(), lr=0.01), []
    for _ in range(4):
        optimiser.zero_grad()
        output = model(data)
        loss = ((output[0] if isinstance(output, tuple) else output) - 1).pow(2).mean()
        loss.backward()
        optimiser.step()
        found.append(loss.item())
    return found

def compare(make, *shape):
    for optimiser in (torch.optim.SGD, torch.optim.Adam):
        expected = losses(make, shape, optimiser, "cpu")
        assert len(set(expected)) == 4
        torch.testing.assert_close(losses(make, shape, optimiser, "toy"), expected, rtol=1e-4, atol=0)
"""


def test_modules_train_with_the_cpus_losses():
    models = [
        "nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 2)), 5, 4",
        "nn.Sequential(nn.Conv2d(1, 3, 3), nn.ReLU(), nn.MaxPool2d(2), nn.ConvTranspose2d(3, 2, 2)), 2, 1, 8, 8",
        "nn.TransformerEncoderLayer(8, 2, 16), 3, 2, 8",
        "nn.LSTM(3, 4, num_layers=2), 5, 2, 3",
        "nn.GRU(3, 4, num_layers=2), 5, 2, 3",
    ]
    *outputs, calls = after(SERVED + TRAINING, *(f"compare(lambda: {model})" for model in models), "sorted(calls)")
    assert outputs == [""] * len(models)
    assert calls == "['add', 'relu']"


def test_the_device_may_come_after_a_backward_pass():
    setup = "ones(1, requires_grad=True).sum().backward()\n" + SERVED
    assert after(setup, "(x.requires_grad_() * 2).sum().backward()\nx.grad[0].item()") == ["2.0"]


def test_a_name_lasts_for_the_process():
    other, same = after("backend toy\nundo", "backend other", "backend toy\nones(1, device='toy').item()")
    assert "once a process, and it is already called toy" in other
    assert same == "1.0"


def test_a_device_without_a_name_works():
    setup = "backend PrivateUse1\nfallback PrivateUse1 cpu\nx = ones(1, device='privateuseone', requires_grad=True)"
    assert after(setup, "(x * 2).sum().backward()\nx.grad") == ["tensor([2.], device='privateuseone:0')"]


def test_a_loader_may_pin_its_batches():
    assert after(BARE, "list(torch.utils.data.DataLoader([7], pin_memory=True))") == ["[tensor([7])]"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("npu2", "only letters"),
        ("nn", "torch.nn"),
        ("relu_", "torch.relu_"),
        ("xla", "no usable xla"),
        ("opengl", "own"),
    ],
)
def test_a_refused_name_leaves_the_device_free(name, words):
    refusal, afterwards = play(f"backend {name}", "backend my_toy\nprint(ones(1, device='my_toy').device)")
    assert words in refusal
    assert afterwards == "my_toy:0"


def test_cpu_and_meta_are_backends():
    assert play("backend cpu\nbackend meta\ntuple(engine.find_backend('META'))") == ["('meta', 'Meta', 'AutogradMeta')"]


def test_calls_that_crash_a_bare_python_device():
    assert after(
        BARE,
        "torch.UntypedStorage(8, device='toy').nbytes(), torch.UntypedStorage([1, 2], device='toy').tolist()",
        "print(x.untyped_storage().new().device)",
        "x.to(torch.complex64).conj().cpu()[1].item()",
    ) == ["(8, [1, 2])", "toy:0", "(1-0j)"]


def test_impossible_tensors_are_refused():
    calls = ["x.as_strided((9,), (1,))", "empty(-1, device='toy')", "empty(2**55, device='toy')", "x.to('toy:1')"]
    kinds = [output.partition(":")[0] for output in after(BARE, *calls)]
    assert kinds == ["RuntimeError", "RuntimeError", "MemoryError", "OpRuntimeError"]


def test_fallbacks_stack_and_come_off_one_by_one():
    call = "(-x)[1].item()"
    own = "fallback toy lambda op, *args, **kwargs: kwargs['out'].fill_(7)"
    steps = [f"fallback toy cpu\n{call}", f"{own}\n{call}", *[f"undo\n{call}"] * 3]
    *served, bare = after(SERVED, *steps)
    assert served == ["-1.0", "7.0", "-1.0", "-1.0"] and bare.startswith("NoKernelError")


def test_a_kernel_without_a_schema_does_not_stop_the_device():
    setup = 'library = Library("mylib", "IMPL"); library.impl("typo", lambda x: x, "CPU")\n' + SERVED
    assert after(setup, "(x + 1)[0].item()") == ["1.0"]


WITH_CUDA = """
torch.cuda.is_available = lambda: True
from opshell import Session
from opshell.render.streams import Streams
class Output(Streams):
    def notice(self, text): pass
    def warning(self, text, hint=""): print(text, hasattr(torch, "toy"))
    def read_line(self, prompt, plain): return answer

def backend_(name):
    Session(torch=True, output=Output()).run(f"backend {name}")
    return hasattr(torch, name)
"""


@pytest.mark.parametrize(("answer", "outcome"), [("None", "True"), ("'y'", "True"), ("''", "made no device toy")])
def test_beside_cuda_a_warning_comes_before_the_device(answer, outcome):
    [output] = after(f"{WITH_CUDA}\nanswer = {answer}", "backend_('toy')")
    assert "backward passes on cuda may then fail until this process ends, even after `undo` False" in output
    assert output.endswith(outcome)


def test_beside_cuda_a_backend_that_makes_no_device_gets_no_warning():
    assert after(WITH_CUDA, "backend_('cpu')") == ["True"]


@pytest.mark.parametrize("loss", ["mse_loss", "smooth_l1_loss"])
def test_a_reduced_loss_does_not_warn_of_resizing(loss):
    calls = [f"torch.nn.functional.{loss}(x, x * 2, reduction={each!r})" for each in ("mean", "sum", "none")]
    assert mismatches(SERVED + "import warnings\nwarnings.simplefilter('error')", calls) == {}


def test_an_encoder_evaluates_with_a_padding_mask():
    script = """
layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
encoder, data, mask = torch.nn.TransformerEncoder(layer, 1).eval(), randn(1, 3, 8), tensor([[False, False, True]])
with no_grad():
    expected = encoder(data, src_key_padding_mask=mask)
    found = encoder.toy()(data.toy(), src_key_padding_mask=mask.toy()).cpu()

torch.allclose(found[:, :2], expected[:, :2], atol=1e-5)
"""
    assert after(SERVED, script) == ["True"]
