"""The words that stand in opshell's output, for `help`."""

WORDS = {
    "op": "An operator: a name with a schema, such as `aten::add.Tensor`. Its full name is `namespace::name.overload`. "
    "A command also takes `add.Tensor`, `torch.ops.aten.add.Tensor`, or `torch.relu` for the op of that name.",
    "overload": "One of the ops that share a name and differ in their schemas, such as `add.Tensor` and `add.out`. "
    "`torch.ops` calls the one without an overload name `default`.",
    "schema": "An op's name, arguments and results. `Tensor(a!)` marks an argument that the op writes, and `Tensor(a)` "
    "one that a result is a view of. As an aspect of `check`, it tests that the kernel writes and aliases only those.",
    "kernel": "The function that serves one op at one dispatch key. `help kernels` says what yours get and return.",
    "key": "A dispatch key names one layer of a call, such as autograd, or one backend. A call takes the union of its "
    "tensors' keys and the thread's, and runs the kernel at the highest of them. `keys` lists them.",
    "alias": "An alias key, such as Autograd, is one that a kernel is registered to in order to serve several runtime "
    "keys. No call ever has it.",
    "hop": "One run of one kernel, for one op at one key. A call usually takes several hops: autograd's kernel runs "
    "first, and then redispatches to the backend's. `trace` shows them.",
    "fallthrough": "A registration that tells the dispatcher to skip a key for an op, or for all ops, and go on with "
    "the next lower one. It runs no code, so it is no hop.",
    "inferred": "A hop that the tracer could not see, and has deduced from the call's arguments and the op's table.",
    "shadowed": "A kernel that would serve a key, but that a newer registration or one of higher precedence hides. "
    "It serves again when that one is removed.",
    "derived": "A kernel that opshell made from yours for another op of the same group: a backend's functional kernel "
    "also serves the in-place and out= ops.",
    "group": "An ATen op with its in-place and out= forms, such as `add.Tensor`, `add_.Tensor` and `add.out`.",
    "structured": "A group whose shapes PyTorch computes itself, so that a backend writes only the out= kernel.",
    "composite": "A kernel that computes its op by calling other ops, and so works on every backend. "
    "`help CompositeImplicitAutograd` and `help CompositeExplicitAutograd` explain the two kinds.",
    "native": "In `coverage`, an op for which the backend has a kernel of its own.",
    "missing": "An op or a key that no kernel serves, so that a call raises. `why CALL` gives the `impl` line for it.",
    "ambiguous": "An autograd key of an op that has both an implicit composite and a kernel for one of the backends "
    "that share this key. PyTorch cannot choose between them, and the call raises.",
    "block": "As a kernel's name, the indented lines under an `impl` or a `fallback` that ends in a colon.",
    "lambda": "As a kernel's name, a Python function that has no name of its own. Its file and line follow.",
    "wins": "In `why`, the highest of the call's keys that is neither excluded nor falls through.",
    "session": "One dispatcher with the Python variables around it. `save` writes it as a script.",
    "generated": "The tag of an op that PyTorch derives from another of its group, as it does many out= ops.",
    "pt2_compliant_tag": "The tag of an op whose author says that it works under torch.compile.",
    "stand-in": "A kernel for an op that a loaded backend yaml lists. It runs the op on the CPU until you `impl` it.",
    "built-in": "A kernel that comes with opshell: one of the embedded engine's, or a memory op of a simulated device.",
    "extension": "A kernel that a compiled library or an installed package has registered.",
    "plugin": "A Python function `setup(session)` that `load` runs. `plugins` lists the installed ones.",
    "boxed": "A kernel that takes the op and its arguments as a list, so that one function can serve every op.",
    "included": "A key that this thread adds to every call.",
    "excluded": "A key that this thread takes out of every call, as autocast's keys are until autocast is on.",
    "self": "A hop's time without the hops below it. In a schema, `self` is the tensor that a method is called on.",
    "total": "A hop's time with the hops below it.",
    "dispatch": "In `bench`, all of a call's time that no backend kernel or composite kernel takes.",
    "raised": "In a trace, the hop at which an exception began.",
    "cycle": "In a trace, the further turns of a recursion that ended in an error.",
    "module": "The `torch.nn.Module` that made a call, by its path in the outermost one's `named_modules()`.",
    "phase": "Whether a call belongs to the forward or the backward pass.",
    "engine": "The dispatcher that a session runs on: opshell's embedded one, or with --torch the installed PyTorch's.",
    "embedded": "opshell's own dispatcher and tensors, on numpy. It starts fast and needs no PyTorch, and it sees no "
    "call on PyTorch's tensors. `restart --torch` changes to PyTorch's dispatcher.",
    "reference": "What `check` and `verify` compare a kernel with: another kernel of the op, or a function of yours.",
    "sample": "The arguments of one call, kept so that `check` and `bench` can repeat it. `record` collects them.",
    "aspect": "One kind of test that `check` runs on an op: schema, values, memory, gradient, fake, compile, autocast "
    "or vmap. Each has passed, has failed, or was skipped for a reason that the report gives.",
    "values": "The aspect of `check` that compares a kernel's results with its reference's, and across layouts.",
    "memory": "The aspect of `check` that looks for reads and writes outside a kernel's tensors.",
    "gradient": "The aspect of `check` that compares an op's backward with a numerical or a reference gradient.",
    "fake": "A fake kernel gives the shapes, strides and dtypes of an op's results without data, for torch.compile. "
    "The aspect of `check` with this name compares them with the real results.",
    "compile": "The aspect of `check` that runs an op under torch.compile and compares it with eager mode.",
    "autocast": "Mixed precision, in which a layer casts an op's arguments. It is an aspect of `check` too.",
    "vmap": "torch.vmap maps a function over a batch. As an aspect, `check` compares that with a loop.",
    "passed": "In `check`, the aspects that were tested and showed no error.",
    "failed": "In `check`, the aspects in which it found a problem. In `history`, a statement that raised.",
    "compared": "In `check` and `verify`, the kernels whose results were held against a reference.",
    "decompose": "In `coverage`, the ops that need no kernel of the backend's, since a composite kernel computes them "
    "from other ops.",
    "core": "The tag of the ATen ops that remain when a model is decomposed for export. A backend needs these first.",
    "tag": "A label that PyTorch gives an op, such as `core` or `pointwise`. `show OP` lists an op's tags.",
    "pointwise": "The tag of an op that computes each element of its result from the same element of its operands.",
    "dispatcher": "The part of PyTorch that chooses a kernel for each call of an op, by the call's dispatch keys.",
    "layer": "The kernels at a key above the backends, such as autograd's. They do their work and then redispatch.",
    "device": "Where a tensor's memory is. Each device has a backend key, and `backend NAME` makes a simulated one.",
    "catalogue": "opshell's list of the ATen ops, with the schema, tags and dispatch keys of each.",
    "twin": "An op that returns the new values that a mutating op would write. `functional` makes one.",
    "dropped": "In `plan`, a node that does not run because nothing uses its results.",
    "thread": "In `why`, the keys that the running thread includes in every call or excludes from it.",
    "aliased": "Of a recorded argument, that it shares memory with another argument of the same call.",
    "rule": "A shape rule is a built-in kernel at Meta. It gives the shapes and dtypes of an op's results.",
    "registered": "In `table`, the key or the alias key to which the kernel that serves a key was registered.",
    "dtype": "A tensor is written as its dtype and shape, such as `f32[2,3]`. f, bf, i, u and c stand for float, "
    "bfloat, int, uint and complex, and the number counts bits.",
    "spread": "In `bench`, half the distance between the first and the third quartile of the batches' times.",
    "replay": "Running a session's statements again in a new process, as `restart` and the recovery after a crash do.",
    "journal": "The file to which each statement goes as you type it, so that a crashed session can be restored.",
    "workbench": "The full-screen form of the prompt, which `opshell tui` starts.",
    "skipped": "In `why`, a key that fell through. In `check` and `verify`, what was not tested, with the reason.",
}
_OTHER_FORMS = {
    "builtin": "built-in",
    "shadows": "shadowed",
    "operator": "op",
    "includes": "included",
    "excludes": "excluded",
    "forward": "phase",
    "backward": "phase",
    **dict.fromkeys(("f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "c64", "c128"), "dtype"),
}
WORDS |= {form: WORDS[word] for form, word in _OTHER_FORMS.items()}

# A key takes the first entry that its name starts with. The entry has a few words for `keys`, and a text for `help`.
_KEYS = {
    "CompositeImplicitAutogradNestedTensor": ("", "A composite kernel that serves nested tensors only."),
    "CompositeImplicitAutograd": (
        "",
        "A kernel made of other ops. It serves every backend and autograd too, since the ops that it calls "
        "record their own gradients.",
    ),
    "CompositeExplicitAutogradNonFunctional": (
        "",
        "Like CompositeExplicitAutograd, for a kernel that calls in-place or out= ops. Backends without mutation, "
        "such as XLA, do not get it.",
    ),
    "CompositeExplicitAutograd": ("", "A kernel that serves every backend. The op needs a derivative of its own."),
    "FuncTorchBatchedDecomposition": ("", "A kernel that lets vmap run an op as the ops that it is made of."),
    "PythonDispatcher": (
        "lets Python take over the choice of kernel",
        "While a thread includes this key, Python code chooses the kernel for each call. PyTorch's compiler uses it.",
    ),
    "PreDispatch": (
        "Python modes that see ops before autograd does",
        "It runs the Python modes that must see an op before autograd does, such as the tracer of torch.export.",
    ),
    "TESTING_ONLY": ("free for a layer of your own", "PyTorch keeps it for tests, so you can put a layer there."),
    "FuncTorch": (
        "torch.func's transforms",
        "It is one of the layers of torch.func's grad, vmap and other transforms.",
    ),
    "PythonTLSSnapshot": (
        "remembers the thread's keys for Python modes",
        "It saves the thread's keys at the start of a call, so that `__torch_dispatch__` can run with them.",
    ),
    "DeferredInit": ("modules whose tensors are made later", "It lets a module be built now, and its tensors later."),
    "VmapMode": ("the old vmap", "The vmap that came before torch.func includes it, to refuse random ops."),
    "Batched": ("tensors under vmap", "A tensor has this key while vmap hides its batch dimension."),
    "Autocast": (
        "casts arguments for mixed precision",
        "Its kernels cast an op's arguments for mixed precision. The thread excludes it until autocast is turned on.",
    ),
    "Tracer": ("torch.jit.trace", "Its kernels record each call while torch.jit.trace runs."),
    "Autograd": (
        "records the backward graph",
        "Its kernel records the call for the backward pass, saves what the gradient needs, and then redispatches.",
    ),
    "ADInplaceOrView": (
        "counts writes and tracks views",
        "Its kernels count the writes to a tensor and track its views, so autograd notices a changed saved tensor.",
    ),
    "ZeroTensor": ("zeros without memory", "It marks a tensor of zeros that has no memory."),
    "Negative": ("a negation that is not carried out yet", "It marks a view whose values are negated when read."),
    "Conjugate": (
        "a conjugation that is not carried out yet",
        "It marks a view whose values are conjugated when read.",
    ),
    "Named": ("tensors with named dimensions", "It marks a tensor whose dimensions have names."),
    "Functionalize": ("removes mutation", "Its kernels replace each in-place op by one that returns a new tensor."),
    "Python": (
        "tensor subclasses and dispatch modes",
        "It calls the `__torch_dispatch__` of tensor subclasses and of dispatch modes.",
    ),
    "Fake": ("fake tensors", "It marks fake tensors, which have a shape and a device, but no data."),
    "BackendSelect": (
        "finds the backend of a factory op, from its device",
        "A factory such as `empty` has no tensor to bring a backend key, so its kernel here takes one from `device=`.",
    ),
    "NestedTensor": ("ragged tensors", "Its kernels compute on nested tensors, whose rows may differ in length."),
    "Sparse": ("sparse tensors", "Its kernels compute on sparse tensors."),
    "Quantized": ("quantized tensors", "Its kernels compute on quantized tensors."),
    "Mkldnn": ("oneDNN's layout", "Its kernels compute on CPU tensors in the layout of oneDNN."),
    "Metal": ("", "The backend for Apple's GPUs on mobile devices."),
    "Meta": ("shapes without memory", "The backend of tensors that have a shape but no data. Fake kernels go here."),
    "PrivateUse": ("", "A backend that is free for an accelerator outside PyTorch. `backend NAME` takes PrivateUse1."),
    "CustomRNGKeyId": ("", "It serves random ops that are given an extension's own generator."),
    "Undefined": ("", "It stands for a call that has no tensor, and so no key. A composite kernel serves it."),
    "Dense": ("", "Ordinary strided tensors. Each backend's own key, such as CPU, belongs to this layer."),
}


def key_purpose(key: str) -> str:
    """A few words; none for a backend."""
    return _entry(key)[0]


def key_explanation(key: str) -> str:
    return _entry(key)[1] or f"The {key} backend. Its kernels compute the results of calls on that device's tensors."


def _entry(key: str) -> tuple[str, str]:
    return next((entry for prefix, entry in _KEYS.items() if key.startswith(prefix)), ("", ""))
