import yaml
from support.tutorials import carry_out


def test_the_backend_tutorial_does_what_it_says(tmp_path):
    assert carry_out("tutorial-backend.md", tmp_path) == 3
    assert yaml.safe_load((tmp_path / "toy" / "toy.yaml").read_text())["supported"] == [
        "mm",
        "mul.Tensor",
        "relu",
        "sub.Tensor",
    ]
