"""The Trace pane on a saved trace of a transformer."""

import numpy as np
import pytest
from support.terminal import Terminal
from support.torch_sessions import after
from support.traces import hop, stats, trace_of
from support.workbench import piloted, workbench

from opshell.core.hop_table import table_of
from opshell.core.views import TraceView
from opshell.tools.trace.routes import routes_of
from opshell.tools.trace.storage import load, save
from opshell.tui.trace.flame import flame_rows

SLOW_MODULE = "layers.2.norm2"
TRANSFORMER = """\
import opshell
layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
with opshell.trace() as t:
    model(torch.ones(2, 3, 16)).sum().backward()
"""


@pytest.fixture(scope="module")
def transformer(tmp_path_factory, torch):
    """One of its eight like calls of layer_norm is made the slowest of all."""
    path = str(tmp_path_factory.mktemp("saved") / "transformer.trace")
    after(f"{TRANSFORMER}t.save({path!r})")
    view = load(path)
    table = table_of(view.trace.hops)
    slow = table.where_site(lambda site: site.op == "aten::layer_norm")
    slow &= table.where_location(lambda location: location.module == SLOW_MODULE)
    table.total_ns[slow] += 10**11
    table.self_ns[slow] += 10**11
    save(view, path)
    return path


def saved(folder, *hops):
    save(TraceView(trace_of(*hops)), str(folder / "made.trace"))
    return folder / "made.trace"


def selected(user):
    node = user.bench.trace.selected
    return node.hop.site.op, node.hop.module, len(node.starts)


@piloted
async def test_a_model_opens_folded_to_its_modules(transformer):
    async with workbench(size=(120, 35), trace=transformer) as user:
        assert "layers.{0-3} ×4" in user.screen_text
        assert "▸ addmm" not in user.bench.trace.hops.text
        assert "100% layer_norm" in user.bench.trace.hops.text
        assert user.bench.trace.hops.size.height >= 20
        await user.press("plus")
        assert "addmm" in user.bench.trace.hops.text
        await user.press("minus")
        assert [row.split("▸")[1].split()[0] for row in user.bench.trace.hops.text.split("\n")[1::2]] == [
            "forward",
            "backward",
        ]


@piloted
async def test_the_slowest_layer_norm_is_found_by_keys_alone(transformer):
    async with workbench(trace=transformer) as user:
        await user.press("slash", *"layer_n")
        assert "16 matches" in user.screen_text
        await user.press("enter", "s")
        assert selected(user) == ("aten::layer_norm", SLOW_MODULE, 1)
        await user.press("enter")
        assert user.bench.trace.hops.has_focus
        assert selected(user) == ("aten::layer_norm", SLOW_MODULE, 1)
        assert SLOW_MODULE in user.screen_text
        await user.press("n")
        assert selected(user) == ("aten::layer_norm", "layers.3.norm1", 1)
        await user.press("escape", "y")
        assert "matches" not in user.screen_text
        assert user.app.clipboard.startswith("aten::layer_norm(f32[2,3,16], [16], ")


@piloted
async def test_the_slowest_hop_needs_no_filter(transformer):
    async with workbench(trace=transformer) as user:
        await user.press("s")
        assert selected(user) == ("aten::layer_norm", SLOW_MODULE, 1)
        await user.press("s")
        assert user.bench.trace.selected.hop.self_ns == np.sort(table_of(load(transformer).trace.hops).self_ns)[-2]


@piloted
async def test_totals_are_sorted_and_lead_to_their_calls(transformer):
    async with workbench(size=(120, 35), trace=transformer) as user:
        totals = user.bench.trace.totals
        await user.press("t", "o", "o")
        calls = [int(line[31:38].replace(",", "")) for line in totals.text.split("\n")]
        assert calls == sorted(calls, reverse=True)
        await user.press("enter")
        assert user.bench.trace.matches.line_count == calls[0]
        await user.press("escape", "g", "o", "o", "end", "enter")
        assert selected(user)[1].startswith("layers.3.self_attn")


@piloted
async def test_the_filter_narrows_the_totals_and_keeps_their_shares(transformer):
    async with workbench(size=(120, 35), trace=transformer) as user:
        totals = user.bench.trace.totals
        await user.press("t")
        rows = [line.split() for line in totals.text.split("\n")]
        [share] = [row[4] for row in rows if row[-2:] == ["aten::addmm", "CPU"]]
        await user.press("slash", *"addmm !autograd", "enter")
        assert totals.line_count == 1 and totals.text.split()[4] == share and "aten::addmm" in totals.text
        await user.press("escape")
        assert totals.display and totals.line_count == len(rows)


@piloted
async def test_the_first_nan_stays_in_sight_and_leads_to_its_infinity():
    async with workbench(size=(120, 35)) as user:
        await user.run("trace --nan (ones(2) * 200).exp().mul(0).sum()")
        await user.press("f4", "f7")
        assert "first NaN: aten::mul.Tensor; inf from aten::exp" in user.screen_text
        assert selected(user)[0] == "aten::mul.Tensor"
        await user.press("exclamation_mark")
        assert selected(user)[0] == "aten::exp"
        await user.press("i")
        assert "the infinity that led to it: aten::exp" in user.screen_text


@piloted
async def test_the_flame_graph_has_the_whole_trace_and_leads_to_a_blocks_slowest_call(transformer):
    async with workbench(trace=transformer) as user:

        def first_blocks():
            return [line.replace("▏", " ").split()[0] for line in user.bench.trace.flame.text.split("\n")[:4]]

        await user.press("f")
        assert first_blocks() == ["forward", "layers", "{0-3}", "norm2"]
        assert user.bench.trace.details.text.split("\n")[1].split()[2:4] == ["100%", "layers"]
        await user.press("u")
        assert first_blocks() == ["forward", "layers", "2", "norm2"]
        await user.press("down", "down", "plus")
        assert user.bench.trace.heading.text.startswith("layers.2 forward")
        await user.press("enter")
        assert selected(user) == ("aten::layer_norm", SLOW_MODULE, 1)


@piloted
async def test_deep_rows_keep_their_columns_at_every_width(transformer):
    async with workbench(trace=transformer) as user:
        await user.press("plus")
        trace = user.bench.trace
        for width in (60, 80, 101, 120, 200):
            await user.pilot.resize_terminal(width, 30)
            await user.settle()
            column = trace.heading.text.index("key")
            rows = zip(trace.hops.rows, trace.hops.text.split("\n"), strict=True)
            assert {line[column - 1 : column + 3] for row, line in rows if hasattr(row.node, "hop")} <= {
                " Aut",
                " CPU",
                " ADI",
                " Bac",
            }


@piloted
async def test_keys_go_to_the_first_nan_and_the_next_fallback(tmp_path):
    fallbacks = [hop("sin", key="XLA", served_from="fallback", module=name) for name in "ab"]
    logs = [hop("log", stats=stats(np.nan if number > 1 else 1), module=f"m.{number}") for number in range(4)]
    async with workbench(trace=saved(tmp_path, *fallbacks, *logs)) as user:
        await user.press("exclamation_mark")
        assert selected(user) == ("aten::log", "m.2", 1)
        await user.press("b", "b")
        assert selected(user) == ("aten::sin", "b", 1)


@piloted
async def test_a_new_trace_gets_the_room_and_the_console_only_its_last_line():
    async with workbench(size=(120, 35)) as user:
        await user.run("trace ones(2).relu()")
        assert user.bench.trace.hops.size.height >= 18
        assert user.transcript.split("\n")[-2:][0] == ">>> trace ones(2).relu()"
        await user.run("trace --summary")
        assert user.bench.trace.totals.display


@piloted
async def test_the_start_screen_opens_the_folders_traces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, hop("sin"))
    async with workbench() as user:
        assert "trace (ones(2) + 1).relu()" in user.screen_text
        await user.press("f4", "enter")
        assert "Trace · made.trace" in user.screen_text
        assert "no longer serves" not in user.bench.trace.details.text


def test_flame_blocks_are_as_wide_as_their_time():
    trace = trace_of(hop("linear", hop("t", self_ns=1), hop("mm", self_ns=1999)), hop("relu"))
    rows = flame_rows(list(routes_of(table_of(trace.hops)).values()), 40)
    assert [[(start, end, route.site.op) for start, end, route in row] for row in rows] == [
        [(0, 30, "aten::linear"), (30, 40, "aten::relu")],
        [(0, 20, "aten::mm")],
    ]


def test_a_program_is_traced_straight_into_the_explorer(tmp_path, torch):
    (tmp_path / "train.py").write_text("import torch\ntorch.nn.Sequential(torch.nn.Tanh())(torch.ones(1))")
    with Terminal("trace", "--tui", "train.py", cwd=tmp_path, rows=24) as terminal:
        terminal.wait_for("Trace · train.py")
        terminal.send("/tanh\r")
        terminal.wait_for("aten::tanh(f32[1]) → f32[1]")
        terminal.send("\x11")
        assert terminal.exit_code() == 0
