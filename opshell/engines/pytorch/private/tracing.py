"""What the hooks need, and what a trace replaces while it runs."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

from opshell.engines.pytorch.private.dispatcher import OpOverload
from opshell.engines.pytorch.private.lookup import need, need_place, torch

has_torch_function = need("_C._has_torch_function_unary")
set_key_included = need("_C._dispatch_tls_set_dispatch_key_included")
is_key_included = need("_C._dispatch_tls_is_dispatch_key_included")
key_for_device = need("_C._dispatch_key_for_device")
mkldnn_layout = need("_mkldnn")
is_grad_wrapper = need("_C._functorch.is_gradtrackingtensor")
next_node_number = need("_C._autograd._get_sequence_nr")
node_number = operator.methodcaller("_sequence_nr")
backward_pass_id = need("_C._current_graph_task_id")
running_node = need("_C._current_autograd_node")
MODULE_CALL = getattr(need("nn.Module._wrapped_call_impl"), "__code__", None)  # what runs when a module is called
DispatchMode = need("utils._python_dispatch.TorchDispatchMode")
fallthrough = torch.library.fallthrough_kernel
_dump_dangling = need("_C._dispatch_find_dangling_impls")
_running_transforms = need("_C._functorch.get_interpreter_stack")
_set_code_strategy = need("_C._dynamo.eval_frame.set_code_exec_strategy")
_skip = need("_C._dynamo.eval_frame._FrameAction.SKIP")
_as_usual = need("_C._dynamo.eval_frame._FrameAction.DEFAULT")
_Strategy = need("_C._dynamo.eval_frame._FrameExecStrategy")
_is_forward_grad_enabled = need("_C._is_fwd_grad_enabled")
_forward_ad = need("autograd.forward_ad")


# What a trace replaces while it runs, each as its owner and its name.
HANDLER_LOOKUP = need_place("_ops.OpOverload._get_dispatch")
HANDLER_CACHE = (OpOverload, "_dispatch_cache")
COMPILER_STATE = need_place("_guards._TLS")
RUN_BACKWARD = need_place("autograd._engine_run_backward")
LIBRARY_RESET = need_place("_C._DispatchModule.reset")
LIBRARY_DEFINE = need_place("_C._DispatchModule.define")
LIBRARY_IMPL = need_place("_C._DispatchModule.impl")
LIBRARY_FALLBACK = need_place("_C._DispatchModule.fallback")
JIT_TRACERS = [
    need_place(f"_C.{name}")
    for name in (
        "_create_graph_by_tracing",
        "_create_function_from_trace",
        "_create_function_from_trace_with_dict",
        "ScriptModule._create_method_from_trace",
        "ScriptModule._create_method_from_trace_with_dict",
    )
]
raw_impl = need("_C._DispatchModule.impl")
raw_reset = need("_C._DispatchModule.reset")


def ops_without_schema() -> set[str]:
    """The names that have kernels and no schema. `all_op_names` lists them too."""
    return {text.partition("\n")[0].removeprefix("name: ") for text in _dump_dangling()}


def is_differentiating() -> bool:
    """Whether this thread is inside `torch.func.grad`, `jvp` or a relative of theirs."""
    return any(transform.key().name in ("Grad", "Jvp") for transform in _running_transforms() or ())


def has_dual_level() -> bool:
    return bool(_forward_ad._current_level >= 0)


def is_in_custom_function() -> bool:
    """Whether this thread is inside the `forward` of an `autograd.Function`, which turns forward-mode AD off."""
    return not _is_forward_grad_enabled() and not torch.is_inference_mode_enabled()


def guard_builder() -> tuple[Any, str] | None:
    """Where the compiler makes a function's guards, once it has been imported."""
    owner = getattr(sys.modules.get("torch._dynamo.guards"), "CheckFunctionManager", None)
    return (owner, "__init__") if owner else None


def hide_from_compiler(*functions: Callable[..., Any], with_callees: bool = True) -> None:
    """Between the graphs of a compiled function, `torch.compile` takes up every Python function that starts."""
    for function in functions:
        if _set_code_strategy and _Strategy and _skip and hasattr(function, "__code__"):
            _set_code_strategy(function.__code__, _Strategy(_skip, _skip if with_callees else _as_usual))
