"""Operator schemas in the grammar of PyTorch's runtime: `ns::name.overload(Tensor self, int dim=0) -> Tensor`."""

from opshell.core.schema.model import Alias, Argument, Schema, Type, holds_tensors, returns_view
from opshell.core.schema.parser import parse_schema

__all__ = ["Alias", "Argument", "Schema", "Type", "holds_tensors", "parse_schema", "returns_view"]
