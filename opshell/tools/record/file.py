"""The `.samples` file: an npz archive of two byte arrays, a JSON manifest and the tensors' values.

Reading it unpickles nothing and runs no code.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
from typing import Any

import numpy as np

from opshell.core.errors import OpshellError, UsageError
from opshell.core.files import write_atomically
from opshell.engines.tensor_access import Array
from opshell.tools.record.call_json import call_from_json, call_to_json
from opshell.tools.record.samples import Samples, Use
from opshell.tools.record.target import MANIFEST

FORMAT = "opshell samples"
VERSION = 1
MAX_BYTES = 1 << 30

_VALUES = "values"
_ALIGNMENT = 16


def write_samples(path: str, samples: Samples) -> None:
    data = encode(samples)
    if len(data) > MAX_BYTES:
        raise OpshellError(f"cannot write {path}: it would be larger than the limit of {MAX_BYTES >> 20} MB")
    write_atomically(path, data)


def read_samples(path: str | os.PathLike[str]) -> Samples:
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise _too_large(str(path))
            data = file.read(MAX_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    return decode(data, str(path))


def encode(samples: Samples) -> bytes:
    arrays: dict[str, Array] = {}
    calls = [call_to_json(call, arrays) | use._asdict() for call, use in zip(samples.calls, samples.uses, strict=True)]
    values, starts, places = io.BytesIO(), {}, {}
    for name, array in arrays.items():  # many calls take the same tensor, which is stored once
        digest = hashlib.blake2b(array.data).digest()
        if digest not in starts:
            starts[digest] = values.tell()
            values.write(array.data)
            values.write(bytes(-array.size % _ALIGNMENT))
        places[name] = [starts[digest], array.size]
    about = {"subject": samples.subject, "only": samples.only, "notes": samples.notes}
    manifest = json.dumps({"format": FORMAT, "version": VERSION, **about, "calls": calls, "arrays": places}).encode()
    members: dict[str, Any] = {
        MANIFEST: np.frombuffer(manifest, np.uint8),
        _VALUES: np.frombuffer(values.getbuffer(), np.uint8),
    }
    archive = io.BytesIO()
    np.savez(archive, **members)
    return archive.getvalue()


def decode(data: bytes, name: str) -> Samples:
    if not data.startswith(b"PK"):
        raise _not_samples(name)
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            if MANIFEST not in archive.files:
                raise _not_samples(name)
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTES:
                raise _too_large(name)
            if archive.zip.testzip() is not None:  # numpy would parse a header before it gets to the checksum
                raise ValueError("a checksum is wrong")
            manifest = json.loads(archive[MANIFEST].tobytes())
            if manifest["version"] != VERSION:
                message = f"cannot read {name}: it has version {manifest['version']!r:.20} of the samples format"
                raise UsageError(message, hint=f"this opshell reads version {VERSION}: upgrade it, or record again")
            return _samples(manifest, archive[_VALUES].view(np.uint8).reshape(-1))
    except UsageError:
        raise
    except Exception as error:
        cause = "it is cut short" if "not a zip file" in str(error) else str(error).partition("\n")[0][:200]
        raise UsageError(f"cannot read {name}: it is damaged ({cause})", hint="record it again") from None


def _samples(manifest: dict[str, Any], values: Array) -> Samples:
    arrays = {name: values[start : start + size] for name, (start, size) in manifest["arrays"].items()}
    calls = tuple(call_from_json(form, arrays) for form in manifest["calls"])
    uses = tuple(Use(*(max(int(form[field]), 0) for field in Use._fields)) for form in manifest["calls"])
    only, notes = (tuple(map(str, manifest[field])) for field in ("only", "notes"))
    return Samples(calls, uses, str(manifest["subject"]), only, notes)


def _not_samples(name: str) -> UsageError:
    return UsageError(f"cannot read {name}: it is no samples file", hint="`record` and `verify --save` write them")


def _too_large(name: str) -> UsageError:
    return UsageError(f"cannot read {name}: it is larger than the limit of {MAX_BYTES >> 20} MB")
