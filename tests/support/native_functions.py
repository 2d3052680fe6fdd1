"""Two small versions of ATen, and a folder that looks like an installed PyTorch."""

OLD = """\
- func: abs(Tensor self) -> Tensor
  dispatch: {CPU: abs}
- func: qr(Tensor self) -> Tensor
- func: roll(Tensor self, int[1] shifts) -> Tensor
  dispatch: {CPU: roll}
- func: cumsum(Tensor self, int dim) -> Tensor
  dispatch: {CPU: cumsum}
- func: shrink_(Tensor(a!) self) -> Tensor(a!)
  dispatch: {CPU: shrink_}
- func: silu(Tensor self) -> Tensor
- func: mish(Tensor self) -> Tensor
- func: gelu(Tensor self) -> Tensor
  dispatch: {CPU: gelu}
"""
NEW = """\
- func: abs(Tensor self) -> Tensor
  dispatch: {CPU: abs}
- func: brand_new(Tensor self) -> Tensor
  dispatch: {CPU: brand_new}
- func: roll(Tensor self, SymInt[1] shifts) -> Tensor
  dispatch: {CPU: roll}
- func: cumsum(Tensor self, int dim, *, bool reverse=False) -> Tensor
  dispatch: {CPU: cumsum}
- func: shrink_(Tensor(a!) self) -> Tensor(a!)
  use_const_ref_for_mutable_tensors: True
  dispatch: {CPU: shrink_}
- func: silu(Tensor self) -> Tensor
  dispatch: {CPU: silu}
- func: mish(Tensor self) -> Tensor
  dispatch: {CPU: mish}
- func: gelu(Tensor self) -> Tensor
"""


def install(folder, text, version):
    """Importing this PyTorch fails. Gives the path of its native_functions.yaml."""
    native = folder / "torchgen/packaged/ATen/native"
    native.mkdir(parents=True, exist_ok=True)
    (folder / "torch").mkdir(exist_ok=True)
    for package in ("torch", "torchgen"):
        (folder / package / "__init__.py").write_text("raise SystemExit('imported')")
    (folder / "torch/version.py").write_text(f"debug = False\n__version__ = '{version}'\n")
    (native / "native_functions.yaml").write_text(text)
    return native / "native_functions.yaml"
