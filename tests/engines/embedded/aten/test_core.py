"""The share of PyTorch's core ops that are right on every sample, and the manual's list of the rest."""

import re
from pathlib import Path

import pytest
from support.op_families import OP_INFOS
from support.reference import DTYPES, calls_of, fault_of, verdicts_of
from support.written_samples import written_verdicts

from opshell.core.catalogue import bundled

LEAST_SHARE = 0.95
MANUAL = Path(__file__).parents[4] / "docs" / "aten.md"
CORE = {name.removeprefix("aten::") for name in bundled().with_tag("core")}

# The OpInfos that reach a core op of another name.
OTHER_SOURCES = """
    max min __getitem__ __rpow__ nn.functional.relu mm bmm addmm softmax log_softmax cdist fft.rfft fft.irfft
    grid_sampler_2d native_group_norm native_layer_norm _native_batch_norm_legit
"""
FUNCTIONAL_SOURCES = """
    elu gelu hardtanh leaky_relu conv1d conv2d conv3d conv_transpose2d unfold group_norm embedding embedding_bag pdist
    avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d pad
    interpolate.nearest interpolate.bilinear
"""
# These have thousands of samples in each dtype, and most of them repeat the core calls of others with new values.
FLOAT32_SOURCES = ("nn.functional.max_pool2d", "nn.functional.max_pool3d")


@pytest.fixture(scope="module")
def faults():
    """For each core op that is not right on every sample, the first reason."""
    bases = {name.partition(".")[0] for name in CORE}
    names = [*bases.intersection(OP_INFOS), *OTHER_SOURCES.split()]
    names += [f"nn.functional.{name}" for name in FUNCTIONAL_SOURCES.split()]
    verdicts = [verdict for name in names for dtype in DTYPES for verdict in verdicts_of(name, dtype, 1)]
    pools = {str(call): call for name in FLOAT32_SOURCES for call in calls_of(name, "float32") if call.name in CORE}
    verdicts += [(call, fault_of(call)) for call in pools.values()]
    verdicts += [verdict for each in written_verdicts().values() for verdict in each]
    unsampled = dict.fromkeys(CORE.difference(call.name for call, _ in verdicts), "it has no sample")
    return unsampled | {
        call.name: f"{call}: {fault}" for call, fault in reversed(verdicts) if fault and call.name in CORE
    }


def test_nearly_all_core_ops_are_right_on_every_sample(faults):
    assert 1 - len(faults) / len(CORE) >= LEAST_SHARE, faults


def test_the_manual_lists_the_rest(faults):
    section = MANUAL.read_text(encoding="utf-8").partition("## The core ops")[2].partition("\n## ")[0]
    assert set(re.findall(r"^- `([\w.]+)`", section, re.MULTILINE)) == set(faults), faults
    assert f"{len(CORE) - len(faults)} of the {len(CORE)}" in section
