"""The numpy device's generators, streams, pinned memory, memory statistics and autocast."""

import pytest
from support.torch_sessions import after

pytestmark = pytest.mark.usefixtures("torch")

SERVED = "backend toy\nfallback toy cpu\nimport pickle, time\nF = torch.nn.functional\nx = arange(6.0, device='toy')\n"


def shows(script):
    [output] = after(SERVED, script)
    return output


def test_a_generator_of_the_device_gives_the_cpus_values():
    script = """
g = torch.Generator(device="toy").manual_seed(3)
expected = randn(4, generator=torch.Generator().manual_seed(3))
kept = pickle.loads(pickle.dumps(g))
drawn = [randn(4, device="toy", generator=each).cpu().equal(expected) for each in (g, kept, g)]
print(g.device, kept.device, isinstance(g, torch.Generator), drawn)
"""
    assert shows(script) == "toy:0 toy:0 True [True, True, False]"


def test_the_cpus_generators_are_as_before():
    script = "isinstance(torch.default_generator, torch.Generator), type(torch.Generator()) is torch._C.Generator"
    assert shows(script) == "(True, True)"


@pytest.mark.parametrize("seeding", ["manual_seed", "manual_seed_all"])
def test_seeding_the_device_leaves_the_cpu_alone(seeding):
    script = f"""
_ = manual_seed(0)
before = torch.get_rng_state()
def draw():
    torch.toy.{seeding}(7)
    return [rand(3, device="toy").tolist() for _ in range(2)], F.dropout(x).tolist()

first = draw()
first == draw(), first[0][0] != first[0][1], torch.get_rng_state().equal(before), torch.toy.initial_seed()
"""
    assert shows(script) == "(True, True, True, 7)"


def test_the_rng_state_can_be_put_back():
    script = """
state = torch.toy.get_rng_state()
first = rand(3, device="toy")
torch.toy.set_rng_state(state)
rand(3, device="toy").equal(first)
"""
    assert shows(script) == "True"


def test_after_fork_rng_a_seed_still_gives_what_the_cpu_alone_would():
    script = """
def draw(device):
    manual_seed(0)
    with torch.random.fork_rng(device_type="toy"):
        rand(5, device=device)
    return rand(2).tolist(), rand(2, device=device).tolist()

torch.toy.manual_seed(1)
draw("toy") == draw("cpu")
"""
    assert shows(script) == "True"


def test_memory_statistics_follow_the_tensors():
    script = """
a = torch.accelerator
start = a.memory_allocated()
big = empty(1000, device="toy")
view = big[1:]
del big
held = a.memory_allocated() - start
del view
peak = a.max_memory_allocated() - start
a.empty_cache(), a.reset_peak_memory_stats(), a.synchronize()
start, held, peak, torch.toy.memory_allocated(), torch.toy.max_memory_allocated()
"""
    assert shows(script).endswith("(24, 4000, 4000, 24, 24)")


def test_streams_nest():
    script = """
stream, current = torch.Stream(), torch.accelerator.current_stream
with stream:
    with torch.toy.stream(torch.toy.Stream()):
        inner = current()
    outer = current()
    x.record_stream(stream)

inner != stream, outer == stream, current() == torch.toy.default_stream(), stream.device.type
"""
    assert shows(script) == "(True, True, True, 'toy')"


def test_events_measure_milliseconds():
    script = """
start, end = torch.Event(enable_timing=True), torch.toy.Event(enable_timing=True)
before = time.perf_counter()
start.record(); time.sleep(0.01); end.record(); end.synchronize()
10 <= start.elapsed_time(end) <= 1000 * (time.perf_counter() - before)
"""
    assert shows(script) == "True"


def test_an_untimed_event_gives_no_time():
    assert "enable_timing" in shows("event = torch.Stream().record_event()\nevent.elapsed_time(event)")


def test_pinning_copies_once():
    script = "p = arange(6)[1::2].pin_memory()\np.tolist(), p.is_pinned(), p.pin_memory() is p, ones(1).is_pinned()"
    assert shows(script) == "([1, 3, 5], True, True, False)"


@pytest.mark.parametrize("copy", ["x.to('cpu', non_blocking=True)", "x.to('cpu', float32, True)"])
def test_a_non_blocking_copy_to_the_cpu_is_pinned(copy):
    assert shows(f"y = {copy}\ny.toy(non_blocking=True).equal(x), y.is_pinned()") == "(True, True)"


def test_autocast_casts_by_each_policy():
    expected = {
        "m @ m": "bfloat16",
        "m.double() @ m.double()": "float64",
        "m.cpu() @ m.cpu()": "float32",
        "low.exp()": "float32",
        "2 ** low": "float32",
        "low.softmax(0)": "float32",
        "low.softmax(0, bfloat16)": "bfloat16",
        "low.sum(dtype=bfloat16)": "bfloat16",
        "torch.addcmul(low, low, low)": "bfloat16",
        "torch.dot(low[0], m[0])": "float32",
        "low.relu()": "bfloat16",
    }
    steps = [f"with torch.autocast('toy', dtype=bfloat16):\n    print(({call}).dtype)" for call in expected]
    outputs = after(SERVED + "m = ones(2, 2, device='toy')\nlow = m.bfloat16()", *steps)
    assert dict(zip(expected, (output.removeprefix("torch.") for output in outputs), strict=True)) == expected


def test_gradients_pass_through_autocast_as_on_the_cpu():
    script = """
def gradient(device):
    manual_seed(0)
    layer, data = torch.nn.Linear(4, 3).to(device), randn(2, 4).to(device)
    with torch.autocast(device, dtype=bfloat16):
        layer(data).float().square().sum().backward()
    return layer.weight.grad.cpu()

gradient("toy").equal(gradient("cpu")), gradient("toy").dtype
"""
    assert shows(script) == "(True, torch.float32)"


def test_what_the_device_lacks_is_named():
    assert "written in Python" in shows("torch.toy.CUDAGraph")


def test_the_devices_properties():
    script = "p = torch.toy.get_device_properties(0)\np.name, p.total_memory == torch.toy.mem_get_info()[1]"
    assert shows(script) == "('toy (numpy memory)', True)"


def test_there_is_one_device():
    assert "the only device of its type" in shows("torch.toy.set_device(1)")


def test_compiling_works_with_the_replaced_entry_points():
    script = "torch.compile(lambda t: t.to(float64) * 2, backend='eager', fullgraph=True)(ones(1)).item()"
    assert shows(script) == "2.0"


@pytest.mark.parametrize("seeding", ["torch.manual_seed", "torch.toy.manual_seed"])
@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpointed_dropout_drops_the_same_elements_again(seeding, reentrant):
    script = f"""
from torch.utils.checkpoint import checkpoint
_ = {seeding}(0)
data = ones(64, device="toy", requires_grad=True)
output = checkpoint(F.dropout, data, use_reentrant={reentrant})
output.sum().backward()
data.grad.equal(output)
"""
    assert shows(script) == "True"


def test_a_transformer_evaluates_under_autocast():
    script = """
layer, data = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), randn(2, 3, 8)
with torch.no_grad():
    expected = layer(data)
    with torch.autocast("toy", dtype=bfloat16):
        found = layer.toy()(data.toy())

found.float().cpu().allclose(expected, atol=0.1)
"""
    assert shows(script) == "True"
