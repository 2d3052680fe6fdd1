from pathlib import Path

import pytest

from opshell.core.catalogue import Group, bundled, from_native_functions
from opshell.core.errors import UsageError

OLD_VERSION = """\
# In the manner of PyTorch 1.x.
- func: blur(Tensor self, Dimname[1] dims, int[]? radius=[1]) -> Tensor
  use_c10_dispatcher: full
  variants: function, method

- func: sharpen_(Tensor(a!) self) -> Tensor(a!)
  dispatch:
    CPU, CUDA: sharpen_
    DefaultBackend: sharpen_slowly_
  autogen: sharpen.functional, sharpen.out

- func: vendor::not_aten(Tensor self) -> Tensor

- func: relu(Tensor self) -> Tensor
  tags: [core, pointwise]
  dispatch: {CPU: relu}
"""


def catalogue_of(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "native_functions.yaml"
    path.write_bytes(text.encode(encoding))
    return from_native_functions(path)


def test_the_installed_file_gives_what_torchgen_gives(torch):
    import torchgen

    derived = from_native_functions(Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml")
    assert derived.names() == bundled().native_names()
    assert derived.method_names() == bundled().method_names()
    for name in derived:
        assert derived[name] == bundled()[name]


@pytest.mark.parametrize(("line_end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\n", "utf-16")])
def test_an_old_version(tmp_path, line_end, encoding):
    catalogue = catalogue_of(tmp_path, OLD_VERSION.replace("\n", line_end), encoding)
    assert len(catalogue) == 5
    assert catalogue["aten::blur"].is_composite_implicit
    assert catalogue.method_names() == {"blur"}
    sharpen = catalogue["aten::sharpen_"]
    assert sharpen.keys == ("CPU", "CUDA", "CompositeExplicitAutograd")
    assert sharpen.runtime_keys == ("ADInplaceOrView", "Autograd")
    assert sharpen.group == Group("aten::sharpen.functional", "aten::sharpen_", "aten::sharpen.out", None)
    out = catalogue["aten::sharpen.out"]
    assert out.schema_text == "aten::sharpen.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)"
    assert catalogue.with_tag("core") == ("aten::relu",)
    assert catalogue["aten::relu"].runtime_keys == bundled()["aten::relu"].runtime_keys


@pytest.mark.parametrize(
    ("text", "cause", "line"),
    [
        ("# nothing\n", "no `- func:` entries", None),
        ("backend: XLA\n", "not a list", 1),
        ("- abs\n", "not a `- func:` entry", 1),
        ("- func: f() -> ()\n- tags: core\n", "no `func`", 2),
        ("- func: f() -> ()\n- func: f(\n", "expected a type", 2),
        ("- func: f() -> ()\n- func: f() -> ()\n", "twice", 2),
        ("- func: f() -> ()\n\tdispatch: x\n", "cannot read", 2),
        ("- func: f_() -> ()\n  dispatch: {CPU: f}\n  autogen: f.out\n", "cannot derive", 1),
        ("- &a {func: f() -> (), tags: *a}\n", "alias", 1),
        ("- func: " + "[" * 50 + "]" * 50, "limit", 1),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files(tmp_path, text, cause, line):
    with pytest.raises(UsageError, match=cause) as caught:
        catalogue_of(tmp_path, text)
    assert (caught.value.place and caught.value.place.line) == line
