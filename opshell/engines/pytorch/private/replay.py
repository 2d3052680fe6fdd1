"""What a recording replaces while it runs."""

from opshell.engines.pytorch.private.lookup import need_place

FORMAT_TENSOR = need_place("_tensor_str._tensor_str")
