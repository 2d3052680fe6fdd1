"""The codes of `opshell lint`, and what `help CODE` says about each."""

CODES = {
    "syntax": (
        "The file is not YAML, so nothing else in it was checked. Common causes are a tab in the indentation, a "
        "dash that does not line up with the one above, and an unclosed quote or bracket."
    ),
    "limit": (
        "The file nests deeper than 64 levels, has more than 150,000 values once its aliases are expanded, has more "
        "than 1,000,000 lines, or holds an alias inside its own value. No real backend yaml comes near that."
    ),
    "file-error": "The file could not be read, or `--fix` could not write it. Only `--json` lists this as a problem.",
    "empty-file": "The file holds nothing but comments. It needs `backend:`, `cpp_namespace:` and a `supported:` list.",
    "unknown-op": (
        "ATen has no such op: it is misspelled, has another overload name, or was removed from PyTorch. Write the "
        "name as native_functions.yaml does, such as add.Tensor. `--fix` comments the entry out. To check against "
        "another PyTorch than the installed one, put `--native-functions FILE` before `lint`."
    ),
    "over-indented": (
        "A list item stands further right than the one before it, or lacks its dash. YAML then reads both lines as "
        "one name, such as `abs - acos`. `--fix` lines the item up."
    ),
    "duplicate-key": "A key stands twice in one mapping. torchgen refuses that, and most other readers drop the first.",
    "split-group": (
        "The functional, in-place and out= forms of an op are a group. torchgen takes a group under `supported` or "
        "under `autograd`, but not under both. Move the entries into one list."
    ),
    "bad-value": "A value has the wrong form: a switch that is not true or false, or a list item that names no op.",
    "unknown-key": (
        "torchgen refuses keys other than backend, cpp_namespace, class_name, use_out_as_primary, device_guard, "
        "supported, autograd, symint, full_codegen, non_native and ir_gen. A vendor's own generator may take it."
    ),
    "missing-key": "torchgen needs both `backend`, a dispatch key, and `cpp_namespace`, where the kernels' class goes.",
    "unknown-backend": (
        "`backend` is no dispatch key that torchgen knows, or has no autograd key for the ops under `autograd`. "
        "An out-of-tree device uses PrivateUse1, whatever name it shows to its users."
    ),
    "in-tree-backend": "PyTorch has kernels of its own for this key, and torchgen makes stubs only for keys with none.",
    "vendor-format": (
        "The file lists its ops in a way that some vendors' generators take and torchgen refuses: as `- func:`, "
        "`- op:` or `- schema:` entries, as a bare list, by namespace, or with a namespace in the name. The ops are "
        "checked all the same."
    ),
    "empty-section": "torchgen refuses an `autograd:` or `full_codegen:` with nothing under it. `--fix` writes `[]`.",
    "deep-namespace": "torchgen takes a `cpp_namespace` of at most two levels, such as my_device::native.",
    "no-wrapper": (
        "torchgen derives the other ops of a group from the functional one. For some groups, such as the _foreach "
        "ops, it fails at that. List the named op as well, or set `use_out_as_primary: true`."
    ),
    "encoding": "torchgen reads only UTF-8. The file means the same to opshell, so only `--strict` reports this.",
    "bad-name": "`cpp_namespace` or `class_name` goes into C++ as it stands, and is no C++ name.",
    "duplicate-op": "An op is listed twice. `--fix` comments the repetition out, if it says nothing more.",
    "composite-op": (
        "PyTorch computes this op from other ops (CompositeImplicitAutograd), and gets its gradient from theirs. A "
        "kernel at the backend's key replaces that, and the gradient is lost. Drop the entry, or list it under "
        "`autograd` and write the backward pass too."
    ),
    "symint-not-listed": "`symint` changes a listed kernel's signature. This op is not listed, so it does nothing.",
    "symint-not-needed": "This op takes no SymInt, so it has no SymInt signature. `--fix` comments the entry out.",
    "missing-memory-op": (
        "A device must allocate, resize and copy its own memory. The CPU fallback cannot do that for it, since the "
        "fallback is built on these ops. Ignore the warning if the backend registers them elsewhere."
    ),
    "missing-view-op": (
        "A view shares memory with its base, and the CPU fallback works on copies, so writes through the view would "
        "be lost. Ignore the warning if the backend registers these ops elsewhere."
    ),
    "bad-schema": "The schema of a `- func:` entry is not one that PyTorch can read.",
    "schema-mismatch": "A `- func:` entry spells out an ATen op with other arguments or results than PyTorch's.",
}

# The warnings for which torchgen refuses a file. It also refuses a file for every error.
REFUSED_WARNINGS = frozenset(
    (
        *("unknown-key", "missing-key", "unknown-backend", "in-tree-backend", "vendor-format", "empty-section"),
        *("deep-namespace", "no-wrapper", "encoding"),
    )
)
