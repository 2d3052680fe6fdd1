import json
import random
import zlib

import pytest
from support.traces import hop, random_trace, trace_of

from opshell.core.errors import OpshellError, Place, UsageError
from opshell.core.records import Culprit, FirstNaN, Location
from opshell.core.views import Selection, TraceView
from opshell.render import json_text, plain
from opshell.tools.trace import storage


@pytest.fixture
def file(tmp_path):
    storage.save(TraceView(random_trace(0)), str(tmp_path / "a.trace"))
    return tmp_path / "a.trace"


def test_all_of_a_trace_comes_back(tmp_path):
    place = Place("漢字.py", 3, text="f(x)")
    odd = hop("f", error="E: \udc80", raised=True, caller=place, thread="worker", results=("f32[]",), stats=(None,))
    first = FirstNaN(Culprit("aten::f", Location("a", "backward", place), ("1",)), Culprit("aten::g", Location(), ()))
    trace = trace_of(*random_trace(1).hops, odd, notes=("a note",))._replace(
        hook="native", first_nan=first, sought_nan=True
    )
    trace = trace._replace(totals=tuple(trace.totals))
    view = TraceView(trace, call="f(x)", values=True, recorded=Selection("f", "a*", 2))
    storage.save(view, str(tmp_path / "a.trace"))
    assert storage.load(str(tmp_path / "a.trace"))._replace(file="") == view


def test_a_trace_without_hops_comes_back(tmp_path):
    storage.save(TraceView(trace_of()), str(tmp_path / "a.trace"))
    assert plain(storage.load(str(tmp_path / "a.trace"))) == "no hops: nothing went through the dispatcher"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "it is not a saved trace"),
        (lambda data: b'{"hops": []}', "it is not a saved trace"),
        (lambda data: data[:-9], "the file is cut short"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "the file is damaged"),
        (lambda data: data.replace(b"trace 1", b"trace 2", 1), "version 2 of the trace format"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(file, spoil, cause):
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(UsageError, match=f"cannot read {file}: .*{cause}"):
        storage.load(str(file))


def test_content_that_was_changed_under_its_checksum_is_refused_or_can_be_drawn(file):
    mark, packed = file.read_bytes().split(b"\n", 1)
    text, columns = zlib.decompress(packed).split(b"\n", 1)
    choose, refused = random.Random(0), 0
    for turn in range(150):
        header, numbers = json.loads(text), bytearray(columns)
        if turn % 2:
            header[choose.choice(list(header))] = choose.choice([None, 7, "x", [], [[1]], {}])
        else:
            numbers[choose.randrange(len(numbers) // 4)] = choose.randrange(256)
        file.write_bytes(mark + b"\n" + zlib.compress(json.dumps(header).encode() + b"\n" + numbers))
        try:
            view = storage.load(str(file))
        except UsageError:
            refused += 1
        else:
            assert plain(view._replace(depth=1))
            assert json.loads(json_text(view))
    assert refused > 75


def test_the_limit_holds_for_writing_and_for_reading(file, monkeypatch):
    before = file.read_bytes()
    monkeypatch.setattr(storage, "MAX_BYTES", len(before) + 1)
    with pytest.raises(UsageError, match="more than the limit"):
        storage.load(str(file))
    with pytest.raises(OpshellError, match="larger than the limit"):
        storage.save(TraceView(random_trace(0)), str(file))
    assert file.read_bytes() == before
