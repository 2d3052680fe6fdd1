"""What a backend yaml says, in torchgen's form or a vendor's, with the place of every part."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

from opshell.core.errors import Place
from opshell.core.files import TextFile
from opshell.tools.backend_yaml.torchgen_rules import LAYOUTS
from opshell.tools.backend_yaml.tree import Lines, Node, Tree
from opshell.tools.backend_yaml.versions import ALL, Range, Target

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue

NAME_KEYS = ("func", "op", "schema")  # under which an entry with options names its op
EXCLUSION_LISTS = (
    *("blacklist", "blocklist", "denylist", "exclude", "excluded", "skip", "unsupported"),
    *("fallback", "cpu_fallback", "tocpu"),
)

Role = Literal[
    "supported",  # kernels at the backend's key: `supported`, `full_codegen`, `aten`, or a bare list
    "autograd",
    "symint",
    "ir_gen",
    "custom",  # ops of a vendor's own, or of another library's
    "other",  # names under a key whose meaning is unknown
]


class ListedOp(NamedTuple):
    """One op in a list."""

    op: str  # aten::add.Tensor
    name: str  # as written, without the schema
    section: str  # the key above it; empty in a bare list
    place: Place
    item: Node  # the whole list item
    schema: str = ""  # when the entry spells it out
    dispatch: tuple[str, ...] = ()  # the keys under its `dispatch:`
    joined: bool = False  # over-indented, so that YAML reads it as part of the item before
    has_kernel: bool = True  # False if it is there only for other backends, or as a helper
    versions: tuple[Range, ...] = ()  # empty if it holds for every version of PyTorch

    @property
    def name_key(self) -> str:
        """Which of `NAME_KEYS` it uses. Empty for a plain name."""
        return next((key for key in NAME_KEYS if self.item.get(key)), "")

    @property
    def kernels(self) -> dict[str, str]:
        """The kernels' names under its `dispatch:` by key, those of other backends too."""
        dispatch = self.item.get("dispatch")
        pairs = dispatch.pairs() if dispatch and dispatch.kind == "map" else ()
        return {key.strip(): kernel.text for keys, kernel in pairs for key in keys.text.split(",")}

    @property
    def is_aten(self) -> bool:
        return self.op.startswith("aten::")

    @property
    def full_schema(self) -> str:
        """The schema under the op's full name, for an entry that spells one out."""
        return self.op + self.schema[self.schema.index("(") :]

    @property
    def is_dense(self) -> bool:
        """Whether it has a kernel for ordinary tensors, and not just for sparse or quantized ones."""
        return not self.dispatch or not all(key.startswith(LAYOUTS) for key in self.dispatch)


class Section(NamedTuple):
    """A list of ops. `value` is whatever stands there, which in a faulty file is no list."""

    name: str
    role: Role
    key: Node | None  # None for a bare list
    value: Node
    entries: tuple[ListedOp, ...]
    strays: tuple[Node, ...]  # the items that name no op
    other_versions: tuple[ListedOp, ...] = ()  # not among `entries`, since they are for other versions of PyTorch

    @property
    def is_exclusion(self) -> bool:
        """Whether its name says that it lists ops which the backend does not have."""
        return self.name in EXCLUSION_LISTS

    @property
    def spells_out_schemas(self) -> bool:
        return 2 * sum(bool(entry.schema) for entry in self.entries) > len(self.entries)

    @property
    def is_native_form(self) -> bool:
        """Whether it is a bare list of schemas, as native_functions.yaml is."""
        return self.key is None and self.spells_out_schemas


class BackendYaml(NamedTuple):
    source: TextFile
    lines: Lines
    tree: Tree
    sections: tuple[Section, ...]
    catalogue: Catalogue | None  # of the PyTorch that the file was read for
    target: Target
    device: str | None  # the one that its `dispatch:` keys are about

    @property
    def path(self) -> str:
        return self.lines.file

    @property
    def root(self) -> Node:
        return self.tree.root

    @property
    def backend(self) -> str | None:
        return self._text("backend")

    @property
    def cpp_namespace(self) -> str | None:
        return self._text("cpp_namespace")

    @property
    def class_name(self) -> str | None:
        return self._text("class_name")

    @property
    def use_out_as_primary(self) -> bool:
        return is_true(self.root.get("use_out_as_primary"))

    @property
    def device_guard(self) -> bool:
        return is_true(self.root.get("device_guard"))

    @property
    def supported(self) -> list[ListedOp]:
        return [entry for entry in self.entries("supported") if entry.is_aten and entry.has_kernel]

    @property
    def autograd(self) -> list[ListedOp]:
        return [entry for entry in self.entries("autograd") if entry.is_aten]

    @property
    def symint(self) -> list[ListedOp]:
        return self.entries("symint")

    @property
    def custom(self) -> list[ListedOp]:
        """The ops of other namespaces than ATen's, wherever they are listed."""
        return [entry for entry in self.entries("supported", "autograd", "custom") if not entry.is_aten]

    def entries(self, *roles: Role) -> list[ListedOp]:
        return [entry for section in self.sections if section.role in roles for entry in section.entries]

    def serves_other_versions(self, entry: ListedOp) -> bool:
        """Whether the entry also holds for a version of PyTorch against which it was not checked."""
        if not entry.versions:
            return self.root.get(ALL) is not None
        return not self.target.is_served or set(entry.versions) != {(self.target.version, self.target.version)}

    def place_of(self, setting: str) -> Place:
        """Where a setting's value stands; where the file's content starts, if it has no such setting."""
        value = self.root.get(setting)
        return self.lines.place_of(value) if value else self.lines.place(self.root.line, self.root.column)

    def _text(self, setting: str) -> str | None:
        value = self.root.get(setting)
        return value.text if value and value.kind == "scalar" and value.type != "null" else None


def is_true(value: Node | None) -> bool:
    return value is not None and value.type == "bool" and value.text.lower() in ("true", "yes", "on")
