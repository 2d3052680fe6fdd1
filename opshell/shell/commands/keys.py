"""`keys [EXPR]`"""

from __future__ import annotations

from collections.abc import Sequence

from opshell.core.errors import CommandError
from opshell.core.keys import ALIAS_KEYS, BACKENDS, FUNCTIONALITIES, PER_BACKEND, RUNTIME_KEYS, find_key
from opshell.core.precedence import ALIASES
from opshell.shell.commands.glossary import key_purpose
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.snippets import Snippet
from opshell.shell.workspace.state import Workspace
from opshell.tools.results import KeyList, KeyRow


def run(workspace: Workspace, invocation: Invocation) -> KeyList:
    if invocation.code is not None:
        return _keys_of(workspace, invocation.code)
    if invocation.has("--json") or invocation.has("--all"):
        return KeyList("every runtime key, highest priority first", _rows(workspace, RUNTIME_KEYS))
    backends = {"CPU", workspace.backend.key} if workspace.backend else {"CPU"}
    others = {prefix + name for prefix in PER_BACKEND.values() if prefix for name in BACKENDS if name not in backends}
    shown = [key for key in RUNTIME_KEYS if key in FUNCTIONALITIES or key not in others]
    notes = (
        "Each backend has its own Autograd, NestedTensor, Sparse, SparseCsr and Quantized key: `keys --all`",
        f"Alias keys stand for several: {', '.join(ALIAS_KEYS)}. `keys Autograd` lists those of one",
    )
    return KeyList("the dispatch keys, highest priority first", _rows(workspace, shown), notes)


def _keys_of(workspace: Workspace, code: Snippet) -> KeyList:
    word = code.title
    if word not in workspace.namespace and (find_key(word) or workspace.engine.find_backend(word)):
        named = workspace.find_key(word)
        covered = ALIASES.get(named, (named,))
        return KeyList(f"the keys of {named}", _rows(workspace, [key for key in RUNTIME_KEYS if key in covered]))
    value = workspace.evaluate(code)
    keys = workspace.engine.keys_of(value)
    if keys is None:
        raise CommandError(f"only a tensor or a key set has keys, and this is of type {type(value).__name__}")
    return KeyList(f"the keys of {code.title}, highest priority first", _rows(workspace, keys))


def _rows(workspace: Workspace, keys: Sequence[str]) -> tuple[KeyRow, ...]:
    included, excluded = workspace.engine.thread_keys()
    return tuple(
        KeyRow(key, _about(workspace, key), "excluded" if key in excluded else "included" if key in included else "")
        for key in keys
    )


def _about(workspace: Workspace, key: str) -> str:
    about = key_purpose(key)
    backend = workspace.engine.find_backend(key) if key in BACKENDS and not about else None
    return f'device="{backend.name}"' if backend else about
