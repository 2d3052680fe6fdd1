"""Scenarios for a built project. `python on_device.py` prints each one's name with null or its traceback, as JSON.

It runs where opshell cannot be imported, and PyTorch has loaded the device `toy` by itself.
"""

import copy
import io
import json
import sys
import threading
import time
import traceback
import warnings

import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

TOY = "toy"
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function


def refused(text, function):
    try:
        function()
    except (RuntimeError, ValueError) as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no error about {text}")


def same(function, **tolerances):
    """`function(device)` gives on the device what it gives on the CPU."""
    torch.manual_seed(0)
    expected = function("cpu")
    torch.manual_seed(0)
    assert_close(function(TOY), expected, check_device=False, **tolerances)


def ops_called(function):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function()
    return {event.name for event in profile.events()}


def trained(model, inputs, device, dtype=None):
    """The losses of some steps, and the output in evaluation."""
    model, inputs, labels = model.to(device), inputs.to(device), torch.arange(len(inputs)).remainder(3).to(device)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5), []
    for _ in range(6):
        optimizer.zero_grad()
        with torch.autocast(device, dtype, enabled=dtype is not None):
            output = model(inputs)
            loss = F.cross_entropy(output, labels)
        assert output.dtype == (dtype or torch.float32)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    with torch.no_grad(), torch.autocast(device, dtype, enabled=dtype is not None):
        return losses, model.eval()(inputs).float()


class LastStep(nn.Module):
    def forward(self, output):
        return output[0][:, -1]


def transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    return nn.Sequential(nn.Linear(4, 8), nn.TransformerEncoder(layer, 2), nn.Flatten(), nn.Linear(40, 3))


# Models


@scenario
def a_convnet_with_batch_norm():
    def run(device):
        layers = (nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.SiLU(inplace=True))
        model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(36, 3))
        return trained(model, torch.randn(12, 1, 8, 8) + 5, device), model.state_dict()

    same(run, rtol=1e-3, atol=1e-4)


@scenario
def a_transformer():
    same(lambda device: trained(transformer(), torch.randn(6, 5, 4), device), rtol=1e-3, atol=1e-4)


@scenario
def a_transformer_under_autocast():
    def run(device):
        model = transformer()
        model[1].layers[0].activation_relu_or_gelu = model[1].layers[1].activation_relu_or_gelu = 0  # no fast path
        return trained(model, torch.randn(6, 5, 4), device, torch.bfloat16)

    same(run, rtol=0.05, atol=0.1)


@scenario
def a_transformers_fast_path_under_autocast():
    model, inputs = transformer().eval(), torch.randn(6, 5, 4)
    with torch.no_grad():
        expected = model(inputs)
        with torch.autocast(TOY, torch.bfloat16):
            assert_close(model.to(TOY)(inputs.to(TOY)).float().cpu(), expected, rtol=0.05, atol=0.05)


@scenario
def a_padded_transformer_in_evaluation():
    def run(device):
        encoder, padding = transformer()[1].eval().to(device), torch.arange(5) >= torch.tensor([[5], [3]])
        with torch.no_grad():
            return encoder(torch.randn(2, 5, 8).to(device), src_key_padding_mask=padding.to(device)).cpu()[~padding]

    same(run, rtol=1e-4, atol=1e-4)


@scenario
def an_lstm_and_a_gru():
    for kind in (nn.LSTM, nn.GRU):

        def run(device, kind=kind):
            model = nn.Sequential(kind(4, 6, 2, batch_first=True, bidirectional=True), LastStep(), nn.Linear(12, 3))
            return trained(model, torch.randn(6, 3, 4), device), model.state_dict()

        same(run, rtol=1e-3, atol=1e-4)


@scenario
def a_packed_sequence():
    def run(device):
        packed = nn.utils.rnn.pack_padded_sequence(torch.randn(4, 2, 3).to(device), [2, 4], enforce_sorted=False)
        return nn.utils.rnn.pad_packed_sequence(nn.LSTM(3, 2, bias=False).to(device)(packed)[0])[0]

    same(run)


@scenario
def fused_attention():
    def run(device, is_causal):
        inputs = [torch.randn(shape).to(device).requires_grad_() for shape in [(2, 2, 4, 8)] * 3 + [(4, 4)]]
        inputs = inputs[: 4 - is_causal]
        output = F.scaled_dot_product_attention(*inputs, is_causal=is_causal)
        return output, torch.autograd.grad(output.sin().sum(), inputs)

    same(lambda device: (run(device, False), run(device, True)), rtol=1e-4, atol=1e-5)
    assert "aten::_scaled_dot_product_fused_attention_overrideable_backward" in ops_called(lambda: run(TOY, True))


# Nothing silently wrong


@scenario
def writes_that_no_schema_declares():
    def run(device):
        inputs, statistics = torch.randn(4, 3, 5).to(device) + 5, torch.ones(6, 3, device=device)
        F.batch_norm(inputs, statistics[0], statistics[1], training=True)
        F.instance_norm(inputs, statistics[2], statistics[3])
        torch.batch_norm_update_stats(inputs, statistics[4], statistics[5], 0.5)
        return statistics

    same(run)


@scenario
def derived_ops_check_dtype_shape_and_overlap():
    def ones(*shape, **options):
        return torch.ones(shape, device=TOY, **options)

    whole, row = ones(2, dtype=torch.int64), ones(4)
    refused("can't be cast", lambda: whole.add_(1.5))
    assert whole.tolist() == [1, 1]
    refused("can't be cast", lambda: torch.add(ones(2), 1, out=whole))
    refused("can't be cast", lambda: torch._foreach_mul_([whole], 1.5))
    refused("doesn't match the broadcast shape", lambda: ones(1, 2).add_(ones(3, 2)))
    refused("doesn't match the broadcast shape", lambda: ones(2).masked_fill_(ones(3, 2, dtype=torch.bool), 0))
    refused("single memory location", lambda: ones(1).expand(3).add_(ones(3)))
    refused("single memory location", lambda: row[1:].add_(row[:-1]))
    refused("single memory location", lambda: torch.abs(row[1:], out=row[:-1]))
    refused("dtype", lambda: torch.mm(ones(2, 2), ones(2, 2), out=ones(2, 2, dtype=torch.float64)))
    refused("dtype", lambda: torch.ops.aten.relu.out(ones(2), out=ones(2, dtype=torch.float64)))


@scenario
def an_out_tensor_of_another_dtype_is_treated_as_on_the_cpu():
    def wide(device):
        return torch.empty(0, dtype=torch.float64, device=device)

    for device in ("cpu", TOY):
        refused("", lambda: torch.abs(torch.ones(2, device=device), out=wide(device)))  # noqa: B023
        refused("", lambda: torch.ops.aten.prod.out(torch.ones(2, device=device), out=wide(device)))  # noqa: B023
    same(lambda device: torch.logical_not(torch.arange(2, device=device), out=wide(device)))


@scenario
def unlisted_ops_check_overlap():
    row = torch.ones(4, device=TOY)
    refused("single memory location", lambda: row[1:].atan2_(row[:-1]))
    refused("single memory location", lambda: row[1:].copy_(row[:-1]))


@scenario
def devices_do_not_mix():
    on_toy, on_cpu = torch.ones(2, 2, device=TOY), torch.ones(2, 2)
    for function in (torch.mm, torch.add, torch.atan2, torch.Tensor.add_, F.linear, lambda *both: torch.cat(both)):
        refused("same device", lambda: function(on_toy, on_cpu))  # noqa: B023
        refused("same device", lambda: function(on_cpu, on_toy))  # noqa: B023
    refused("device", lambda: torch.add(on_toy, on_toy, out=on_cpu))
    refused("device", lambda: F.conv1d(on_toy[None], on_cpu[None]))


@scenario
def what_may_come_from_the_cpu():
    def run(device):
        matrix = torch.arange(4.0, device=device).view(2, 2)
        matrix[torch.tensor([0])] = torch.tensor(7.0)
        assert matrix.type_as(torch.ones(1)).is_cpu
        return matrix + torch.tensor(2.0), matrix[torch.tensor([1, 0])], matrix.atan2(torch.tensor(2.0))

    same(run)


@scenario
def a_reduction_computes_in_the_dtype_of_out():
    same(lambda device: torch.sum(torch.full((3,), 0.6, device=device), 0, out=torch.tensor(0, device=device)))


@scenario
def a_reduced_loss_does_not_warn():
    for loss in (F.mse_loss, F.smooth_l1_loss):
        same(lambda device, loss=loss: loss(torch.randn(4, 2).to(device), torch.ones(4, 2, device=device)))


@scenario
def a_listed_composite_op_keeps_its_gradient():
    def run(device):
        weight = torch.randn(2, 3).to(device).requires_grad_()
        return torch.autograd.grad(F.linear(torch.randn(4, 3).to(device), weight).sum(), weight)

    same(run)


@scenario
def views_outs_and_serialization():
    def run(device):
        base, out, saved = torch.zeros(2, 3, device=device), torch.empty(0, device=device), io.BytesIO()
        base.t()[1].add_(2)
        base.expand(2, 2, 3)[0, 0].mul_(3)
        base.view(-1).unfold(0, 2, 2)[2].relu_().sub_(1)
        torch.atan2(base, base + 1, out=out)
        torch.cos(base[0, :2], out=base.view(-1)[4:4])
        torch.save(base, saved)
        saved.seek(0)
        results = [base, out, torch.tensor([1 + 2j]).to(device).conj() * 2, copy.deepcopy(base), torch.load(saved)]
        assert all(result.device.type == device for result in results)
        return results

    same(run)


# The device


@scenario
def its_generator_is_its_own():
    torch.manual_seed(1)
    cpu_state, state = torch.get_rng_state(), torch.toy.get_rng_state()

    def draw():
        return torch.cat([torch.randn(20, device=TOY), F.dropout(torch.ones(20, device=TOY))]).tolist()

    first = draw()
    assert first != draw()
    assert torch.equal(torch.get_rng_state(), cpu_state)
    torch.toy.set_rng_state(state)
    assert (draw(), torch.toy.initial_seed()) == (first, 1)
    torch.toy.manual_seed(1)
    with torch.random.fork_rng(device_type=TOY):
        draw()
    assert draw() == first


@scenario
def a_generator_object():
    generator, state = torch.Generator(TOY).manual_seed(5), torch.toy.get_rng_state()
    twin = generator.clone_state()
    first, second, again = (torch.rand(3, device=TOY, generator=each).tolist() for each in (generator, generator, twin))
    assert (generator.device.type, twin.device.type) == (TOY, TOY)
    assert second != first == again == torch.rand(3, generator=torch.Generator().manual_seed(5)).tolist()
    assert torch.equal(torch.toy.get_rng_state(), state)


@scenario
def checkpointing_draws_the_same_dropout():
    from torch.utils.checkpoint import checkpoint

    inputs = torch.ones(50, device=TOY, requires_grad=True)
    output = checkpoint(F.dropout, inputs, use_reentrant=False)
    assert_close(torch.autograd.grad(output.sum(), inputs)[0], output)


@scenario
def autocast_casts():
    single = torch.ones(2, 2, device=TOY)
    with torch.autocast(TOY):
        half = single @ single
        found = [
            half,
            half.exp(),
            half.sum(),
            half.sum(dtype=torch.half),
            half.atan2(single),
            single.double().mm(single.double()),
        ]
    assert [each.dtype for each in found] == [torch.half, *[torch.float] * 2, torch.half, torch.float, torch.double]


@scenario
def a_grad_scaler_skips_an_overflow():
    weight, scaler = torch.ones(1, device=TOY, requires_grad=True), torch.amp.GradScaler(TOY, init_scale=4.0)
    optimizer = torch.optim.SGD([weight], lr=0.5)
    for factor in (float("inf"), 1.0):
        optimizer.zero_grad()
        scaler.scale((weight * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (weight.item(), scaler.get_scale()) == (0.5, 2.0)


@scenario
def memory_statistics():
    torch.accelerator.reset_peak_memory_stats()
    before, free = torch.accelerator.memory_allocated(), torch.accelerator.get_memory_info()[0]
    tensor = torch.empty(1000, device=TOY)
    assert torch.accelerator.memory_allocated() == torch.toy.memory_reserved() == before + 4000
    assert torch.toy.mem_get_info()[0] == free - 4000
    del tensor
    torch.accelerator.empty_cache()
    torch.accelerator.empty_host_cache()
    assert (torch.toy.memory_allocated(), torch.accelerator.max_memory_allocated()) == (before, before + 4000)


@scenario
def the_device_module_and_methods():
    assert torch.accelerator.current_accelerator().type == TOY
    assert (torch.toy.is_available(), torch.toy.device_count(), torch.toy.get_device_name()) == (True, 1, TOY)
    with torch.toy.device(0), torch.toy.device("toy:0"):
        assert torch.ones(1).toy().is_toy
    assert nn.Linear(1, 1).toy().weight.is_toy
    assert torch.ones(2).untyped_storage().toy().device.type == TOY
    torch.toy.synchronize()
    refused("toy:1", lambda: torch.ones(1, device="toy:1"))
    refused("toy:1", lambda: torch.toy.set_device(1))


@scenario
def pinned_memory():
    pinned = torch.arange(4.0).pin_memory()
    assert [pinned.is_pinned(), pinned[2:].is_pinned(), torch.ones(4).is_pinned()] == [True, True, False]
    back = pinned.to(TOY, non_blocking=True).to("cpu", non_blocking=True)
    torch.accelerator.synchronize()
    assert (back.tolist(), back.is_pinned()) == ([0, 1, 2, 3], True)
    assert next(iter(torch.utils.data.DataLoader(torch.ones(4, 2), pin_memory=True))).is_pinned()


@scenario
def streams():
    default, side, seen = torch.toy.current_stream(), torch.toy.Stream(), []
    assert default == torch.toy.default_stream() != side != torch.Stream(TOY)
    with torch.toy.stream(side):
        assert torch.accelerator.current_stream() == side
        thread = threading.Thread(target=lambda: seen.append(torch.toy.current_stream()))
        thread.start()
        thread.join()
        leaf = torch.ones(2, device=TOY, requires_grad=True)
        leaf.square().sum().backward()
    default.wait_stream(side)
    leaf.grad.record_stream(default)
    assert (seen, torch.toy.current_stream(), leaf.grad.tolist()) == ([default], default, [2, 2])


@scenario
def timed_events():
    start, end = torch.toy.Event(enable_timing=True), torch.Event(TOY, enable_timing=True)
    start.record()
    time.sleep(0.01)
    end.record()
    end.synchronize()
    assert end.query()
    assert start.elapsed_time(end) >= 10


@scenario
def torch_compile():
    def run(device):
        model = transformer().to(device)
        output = torch.compile(model, backend="aot_eager", fullgraph=True)(torch.randn(2, 5, 4).to(device))
        return output, torch.autograd.grad(output.sum(), model[0].weight)

    same(run, rtol=1e-3, atol=1e-4)


# What came from the session


@scenario
def a_prototype_serves_its_op_and_the_derived_ones():
    ones = torch.ones(2, device=TOY)
    assert F.hardswish(ones).tolist() == F.hardswish(ones, inplace=True).tolist() == [42, 42]
    assert F.hardswish(torch.zeros(1)).item() == 0


@scenario
def a_custom_op_has_its_kernel_gradient_and_fake_kernel():
    leaf = torch.ones(1, device=TOY, requires_grad=True)
    result = torch.ops.user.axpy(leaf, torch.ones(1, device=TOY), alpha=2.0)
    assert (result.item(), result.device.type, torch.autograd.grad(result, leaf)[0].item()) == (3, TOY, 7)
    assert torch.ops.user.axpy(*torch.ones(2, 5, device="meta")).shape == (5,)
    assert "RegisterProject.cpp" in torch._C._dispatch_dump("user::axpy")


@scenario
def custom_ops_without_a_kernel_for_the_device():
    tensor = torch.ones(1, device=TOY)
    assert (torch.ops.other.axpy(tensor, [1, 2]), tensor.item()) == (3, 4)
    version = tensor._version
    torch.ops.user.fill(tensor)
    assert (tensor.item(), tensor._version > version) == (3, True)
    assert torch.autograd.grad(torch.ops.user.halve(tensor.requires_grad_()), tensor)[0].item() == 0.5


@scenario
def a_prototype_at_the_autograd_key_redispatches():
    assert torch.ops.user.layered(torch.ones(1, device=TOY)).item() == 11


@scenario
def a_cpp_kernel_replaces_its_prototype():
    hundred = torch.tensor([100.0], device=TOY)
    results = hundred.log10(), torch.ops.torch_toy_prototype.aten__log10(hundred)
    assert [round(result.item(), 2) for result in results] == [4.61, 2]


def main(names):
    warnings.simplefilter("error", UserWarning)
    warnings.filterwarnings("ignore", "The PyTorch API of nested tensors")  # on the CPU
    outcomes = dict.fromkeys(names or SCENARIOS)
    for name in outcomes:
        try:
            SCENARIOS[name]()
        except Exception:
            outcomes[name] = traceback.format_exc()
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1:])
