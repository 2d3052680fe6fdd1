import pytest
from support.backend_yaml import HEAD, SAMPLES, parse, torchgen_accepts

from opshell.core.catalogue import bundled
from opshell.tools.backend_yaml.fix import fixed


def fix(text):
    return fixed(parse(text), bundled()).source.text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("supported:\n  - abs\n  - gone # old\n  - cos", "supported:\n  - abs\n  # - gone # old\n  - cos"),
        ("supported:\r\n- gone\r\n- abs\r\n", "supported:\r\n# - gone\r\n- abs\r\n"),
        ("supported:\n  -\n    gone\n  - abs\n", "supported:\n  # -\n  #   gone\n  - abs\n"),
        ("aten:\n- func: gone\n  x: 1\n\n- func: abs\n", "aten:\n# - func: gone\n#   x: 1\n\n- func: abs\n"),
        ("supported: [gone, abs]\n", "supported: [abs]  # gone\n"),
        ("supported: [abs, gone, 'lost']\n", "supported: [abs]  # gone  # 'lost'\n"),
        ("supported: [gone, lost]\n", "supported: []  # gone  # lost\n"),
        ("supported: [\n  abs,\n  gone,\n  cos\n]\n", "supported: [\n  abs,\n  # gone,\n  cos\n]\n"),
        ("autograd:  # ours\n  - gone\n", "autograd: []  # ours\n  # - gone\n"),
        ("autograd: ~\n", "autograd: []\n"),
        ("supported:\n  - abs\n  - abs\n", "supported:\n  - abs\n  # - abs\n"),
        ("supported:\n  - abs\n     - gone\n    cos\n", "supported:\n  - abs\n  # - gone\n  - cos\n"),
        ("supported: [abs]\nsymint:\n- abs\n", "supported: [abs]\nsymint:\n# - abs\n"),
        ("supported: ['aten::abs']\n", "supported: ['abs']\n"),
    ],
)
def test_safe_changes(before, after):
    assert fix(HEAD + before) == HEAD + after


@pytest.mark.parametrize(
    "text",
    [
        "supported: [abs]\nautograd: [abs_]\n",
        "supported: [abs]\nfull_codegen: [abs]\n",
        "supported: [linear]\nsymint: [view]\n",
        "aten:\n- func: abs\n- func: abs\n  structured: true\n",
        "aten:\n- func: abs\n    - cos\n",
        "supported:\n- &name gone\n- abs\nsymint: [*name]\n",
    ],
)
def test_what_needs_a_decision_is_left_alone(text):
    assert fix(HEAD + text) == HEAD + text


def test_torchgen_accepts_the_outdated_sample_once_fixed(torch, tmp_path):
    path = tmp_path / "outdated.yaml"
    path.write_text((SAMPLES / "outdated.yaml").read_text())
    assert not torchgen_accepts(path)
    path.write_text(fix(path.read_text()))
    assert torchgen_accepts(path)
