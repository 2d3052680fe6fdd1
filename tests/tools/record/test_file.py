"""The samples file, whole and damaged."""

import io
import json
import pickle
import zipfile

import numpy as np
import pytest

import opshell
from opshell.core.errors import UsageError
from opshell.core.tensor_spec import StoredCall, TensorSpec
from opshell.tools.record import file
from opshell.tools.record.samples import Samples

TENSOR = TensorSpec.of(np.arange(4000).reshape(40, 100))
WHOLE = file.encode(Samples.of([StoredCall(op, {"self": TENSOR}, 3) for op in ("aten::neg", "aten::abs")], "f(x)"))


def archive(**members):
    buffer = io.BytesIO()
    np.savez(buffer, **members)
    return buffer.getvalue()


def with_manifest(**changes):
    members = dict(np.load(io.BytesIO(WHOLE)))
    manifest = json.loads(members["opshell_samples"].tobytes()) | changes
    return archive(**members | {"opshell_samples": np.frombuffer(json.dumps(manifest).encode(), np.uint8)})


def test_it_comes_back_and_holds_a_shared_tensor_once(tmp_path):
    (tmp_path / "a.samples").write_bytes(WHOLE)
    loaded = opshell.load_samples(tmp_path / "a.samples")
    assert [(call.op, call.count) for call in loaded] == [("aten::neg", 3), ("aten::abs", 3)]
    assert all((call.arguments["self"].values == TENSOR.values).all() for call in loaded)
    assert len(WHOLE) < 1.5 * TENSOR.values.nbytes
    assert zipfile.ZipFile(io.BytesIO(WHOLE)).namelist() == ["opshell_samples.npy", "values.npy"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "no samples file"),
        (pickle.dumps([1]), "no samples file"),
        (archive(weights=np.ones(2)), "no samples file"),
        (archive(opshell_samples=np.array([{}], object)), "damaged"),
        (WHOLE[:-100], "cut short"),
        (WHOLE[:9000] + b"\xff" + WHOLE[9001:], "damaged"),
        (WHOLE.replace(b"), }", b" , }"), "checksum"),
        (with_manifest(version=2), "version 2"),
        (with_manifest(calls=[{"op": 1}]), "damaged"),
        (with_manifest(arrays={"t0": [0, 8], "t1": [0, 8]}), "damaged"),
    ],
    ids=["empty", "pickle", "npz", "objects", "cut", "flipped", "header", "newer", "bad call", "short values"],
)
def test_a_bad_file_gets_a_clear_error(data, words):
    with pytest.raises(UsageError, match=f"cannot read x.samples: .*{words}"):
        file.decode(data, "x.samples")


def test_the_size_limit_holds_for_reading_and_writing(tmp_path, monkeypatch):
    path = tmp_path / "a.samples"
    path.write_bytes(WHOLE)
    samples = file.read_samples(path)
    monkeypatch.setattr(file, "MAX_BYTES", 1000)
    with pytest.raises(UsageError, match="larger than the limit"):
        file.read_samples(path)
    with pytest.raises(opshell.OpshellError, match="larger than the limit"):
        file.write_samples(str(path), samples)
    assert path.read_bytes() == WHOLE
