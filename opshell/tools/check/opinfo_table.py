"""How an op fared on the samples of PyTorch's own test suite."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

# Each with its heading in the table.
DTYPES = {
    "bool": "bool",
    "uint8": "u8",
    "int8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "complex64": "c64",
    "complex128": "c128",
}


class Cell(NamedTuple):
    """Numbers of samples."""

    passed: int
    failed: int
    refused: int  # by the kernel under test; the CPU's takes them all


class OpInfoRow(NamedTuple):
    cells: Mapping[str, Cell]  # by dtype; one that has no sample is left out
    invalid: int  # the calls that must raise an error
    raised: int  # those of them that did
