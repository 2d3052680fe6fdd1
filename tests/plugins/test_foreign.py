import ctypes
import shutil
import subprocess
import threading

import numpy as np
import pytest
from support.both_engines import code_blocks
from support.shell import start

from opshell import OpshellError

C_SOURCE = """
#include <stdint.h>
void addresses(const void *x, int64_t *out) { out[0] = (int64_t) x; out[1] = (int64_t) out; }
int scale(float *x, int64_t n, double factor, int64_t *calls) {
    for (int64_t i = 0; i < n; i++) x[i] *= factor;
    return ++*calls;
}
"""
COPY = "aten::copy_"


@pytest.fixture
def session():
    return start()


@pytest.fixture
def names(session):
    return session.names


@pytest.fixture(params=["arrays", "tensors", "Library"])
def attach(request, session):
    """Defines `f` with a foreign kernel, in each way that a kernel can be attached."""

    def attach(signature, *args, **options):
        session.run(f"define f{signature}")
        session.namespace["kernel"] = session.names.foreign(*args, **options)
        if request.param == "Library":
            session.run("library = Library('user', 'IMPL')\nlibrary.impl('f', kernel, 'CPU')")
        else:
            session.run(f"impl {'--tensors ' * (request.param == 'tensors')}f CPU kernel")
        return session.names.ops.user.f

    return attach


@pytest.fixture(scope="module")
def c_folder(tmp_path_factory):
    if shutil.which("cc") is None:
        pytest.skip("no C compiler")
    folder = tmp_path_factory.mktemp("c")
    (folder / "axpy.c").write_text(C_SOURCE + code_blocks("foreign.md", "c")[0])
    subprocess.run(["cc", "-shared", "-fPIC", "axpy.c", "-o", "axpy.so"], cwd=folder, check=True)
    return folder


@pytest.fixture
def library(c_folder):
    return ctypes.CDLL(str(c_folder / "axpy.so"))


def traced(session, op, *args):
    """The call's result, and the ops that its kernel called."""
    session.namespace.update(op=op, args=args, _=None)
    [hop] = session.run("trace op(*args)").trace.hops
    while hop.site.key != "CPU":
        [hop] = hop.children
    return session.namespace["_"], [child.site.op for child in hop.children]


def like(x, *rest, **named):
    return x


@pytest.mark.parametrize("dtype", ["float32", "int64", "bfloat16", "float16"])
def test_tensors_reach_pytorch_and_come_back_without_a_copy(torch, session, names, attach, dtype):
    seen = []

    def triple(x):
        seen.extend([x, x * 3])
        return seen[1]

    f = attach("(Tensor x) -> Tensor", triple, from_dlpack=torch.from_dlpack)
    x = names.arange(6).to(getattr(names, dtype)).view(2, 3).t()
    y, calls = traced(session, f, x)
    assert [each.data_ptr() for each in seen] == [x.data_ptr(), y.data_ptr()] and calls == []
    assert seen[0].dtype == getattr(torch, dtype) and y.dtype == x.dtype
    seen.clear()
    assert y.tolist() == [[0, 9], [3, 12], [6, 15]]


def test_a_pytorch_function_fills_an_output_that_the_meta_kernel_sized(torch, names, attach):
    filled = []

    def product(a, b, out, *, alpha):
        filled.append(torch.mm(a * alpha, b, out=out).data_ptr())

    f = attach("(Tensor a, Tensor b, *, float alpha=2) -> Tensor", product, "meta", from_dlpack=torch.from_dlpack)
    a, b = names.ones(2, 3), names.ones(3, 1)
    with pytest.raises(NotImplementedError, match="register_fake"):
        f(a, b)
    names.register_fake("user::f", lambda a, b, *, alpha: a @ b)
    y = f(a, b)
    assert y.tolist() == [[6], [6]] and filled == [y.data_ptr()]


def test_a_c_function_gets_the_tensors_own_addresses(session, names, attach, library):
    f = attach("(Tensor x) -> Tensor", library.addresses, lambda x: ((2,), names.int64))
    x = names.ones(4, 4)
    for given in (x, x[1], x.bfloat16()):
        y, calls = traced(session, f, given)
        assert y.tolist() == [given.data_ptr(), y.data_ptr()] and calls == []
    y, calls = traced(session, f, x.t())
    assert y.tolist()[0] != x.data_ptr() and calls == [COPY]


def test_a_c_function_writes_in_place_and_keeps_its_context(session, names, attach, library):
    def counter():
        return (ctypes.c_int64 * 1)()

    f = attach(
        "(Tensor(a!) x, int n, float factor) -> Tensor(a!)", library.scale, dtypes=names.float32, context=counter
    )
    x = names.ones(2, 2, dtype=names.float64)
    column = x[:, 0]
    result, calls = traced(session, f, column, 2, 1.5)
    assert result is column and calls == [COPY, COPY] and x.tolist() == [[1.5, 1], [1.5, 1]]
    assert f(names.ones(1), 1, 3.0).item() == 3 and session.namespace["kernel"].context[0] == 2


def test_argtypes_catch_a_wrong_dtype(names, attach, library):
    library.scale.argtypes = [ctypes.POINTER(ctypes.c_float), ctypes.c_int64, ctypes.c_double, ctypes.c_void_p]
    f = attach("(Tensor(a!) x, int n, float factor, Tensor(b!) calls) -> ()", library.scale)
    x, calls = names.ones(2), names.tensor([0])
    assert f(x, 2, 2.0, calls) is None and (x.tolist(), calls.item()) == ([2, 2], 1)
    with pytest.raises(TypeError, match="does not fit user::f: argument 1"):
        f(x.double(), 2, 2.0, calls)


def test_the_manuals_examples_run(torch, session, c_folder, monkeypatch):
    monkeypatch.chdir(c_folder)
    swish, outer, _ = code_blocks("foreign.md")
    session.run("\n".join([swish, outer, *code_blocks("foreign.md", "python"), "x = tensor([0.0, 100.0])"]))
    assert session.run("swish(x).tolist(), outer(x, x)[1].tolist()") == ([0, 100], [0, 10_000])
    assert session.run("ops.ours.axpy(x, x.double(), 2.0).tolist()") == [0, 300]


def read_only():
    array = np.arange(4, dtype=np.float32)
    array.flags.writeable = False
    return array


def misaligned(by):
    memory = np.zeros(200, np.uint8)
    array = np.ndarray(4, np.float32, memory, -memory.ctypes.data % 64 + by)
    array[:] = range(4)
    return array


@pytest.mark.parametrize(
    ("array", "options", "copies"),
    [
        (misaligned(0), {"alignment": 64, "contiguous": True, "dtypes": np.float32}, 0),
        (np.repeat(np.arange(4.0), 2)[::2], {}, 0),
        (np.repeat(np.arange(4.0), 2)[::2], {"contiguous": True}, 1),
        (read_only(), {}, 1),
        (misaligned(1), {}, 1),
        (misaligned(16), {"alignment": 64}, 1),
        (np.arange(4.0), {"dtypes": np.float32}, 2),
    ],
)
def test_memory_is_copied_only_if_it_must_be(session, names, attach, array, options, copies):
    def double(x, out):
        assert x.flags.writeable and x.flags.aligned and x.dtype == options.get("dtypes", x.dtype) == out.dtype
        assert not (x.ctypes.data | out.ctypes.data) % options.get("alignment", 1)
        assert (x.ctypes.data == array.ctypes.data) == (not copies)
        out[...] = 2 * x

    f = attach("(Tensor x) -> Tensor", double, like, **options)
    x = names.from_numpy(array)
    y, calls = traced(session, f, x)
    assert (y.tolist(), y.dtype, calls) == ([0, 2, 4, 6], x.dtype, [COPY] * copies)


def test_only_written_arguments_are_copied_back(names, attach):
    def scribble(written, also, other):
        written += 1
        also += 1
        other += 1

    f = attach("(Tensor(a!) written, Tensor(a!) also, Tensor other) -> ()", scribble, contiguous=True)
    written, other = names.zeros(2, 2).t(), names.zeros(2, 2).t()
    f(written, written, other)
    assert (written.sum().item(), other.sum().item()) == (8, 0)
    for unwritable in (names.from_numpy(read_only()), names.zeros(1).expand(4)):
        with pytest.raises(OpshellError, match="clone"):
            f(unwritable, written, other)


def test_written_arguments_that_overlap_are_not_copied_apart(names, attach):
    f, x = attach("(Tensor(a!) x, Tensor(b!) y) -> ()", print, contiguous=True), names.zeros(2, 2)
    with pytest.raises(OpshellError, match="writes 'x' and 'y', which overlap"):
        f(x[:, 0], x[0])


def test_integers_are_narrowed_only_if_they_fit(names, attach):
    f = attach("(Tensor x) -> Tensor", lambda x: x + 1, dtypes=names.int32)
    assert f(names.tensor([7])).item() == 8
    with pytest.raises(OpshellError, match="do not fit the function's int32"):
        f(names.tensor([2**40]))


def test_numpy_gets_bfloat16_on_the_same_memory(names, attach):
    f = attach("(Tensor(a!) x) -> ()", lambda x: np.multiply(x, x, out=x))
    x = names.tensor([1.5, -3.0]).bfloat16()
    f(x)
    assert x.tolist() == [2.25, 9.0]


def test_lists_optionals_numbers_and_views(session, names, attach):
    f = attach("(Tensor[] xs, Tensor? y) -> (Tensor[], int, Tensor)", lambda xs, y: (xs[::-1], y is None, xs[0].sum()))
    a, b = names.ones(2), names.zeros(1)
    (first, second), flag, total = f([a, b], None)
    assert (first.data_ptr(), flag, total.item()) == (b.data_ptr(), 1, 2)
    assert second.untyped_storage() is a.untyped_storage()

    f = attach("(Tensor x) -> Tensor", lambda x: x[::-1])
    y, calls = traced(session, f, names.arange(3))
    assert y.tolist() == [2, 1, 0] and calls == [COPY]

    def fill(n, outs):
        for index, out in enumerate(outs):
            out[...] = index

    session.run("define g(int n) -> Tensor[]")
    session.impl("g", "CompositeExplicitAutograd", names.foreign(fill, lambda n: [((), "int32")] * n))
    assert [each.item() for each in names.ops.user.g(2)] == [0, 1]


def test_it_serves_an_aten_group_on_a_device(session, names):
    session.run("backend toy\nimpl neg toy foreign(np.negative, 'meta', contiguous=True)")
    y = names.arange(4.0, device="toy").view(2, 2).t().neg_()
    assert y.device.type == "toy" and y.tolist() == [[0, -2], [-1, -3]]


def test_each_thread_keeps_a_cache_and_a_context(names, attach):
    def count(x, *, cache, context):
        cache["calls"] = cache.get("calls", 0) + 1
        context.append(None)
        return cache["calls"], len(context)

    f = attach("(Tensor x) -> (int, int)", count, cache=True, context=list)
    results = [f(names.ones(1)), f(names.ones(1))]
    thread = threading.Thread(target=lambda: results.append(f(names.ones(1))))
    thread.start()
    thread.join()
    assert [*results, f(names.ones(1))] == [(1, 1), (2, 2), (1, 1), (3, 3)]


@pytest.mark.parametrize(
    ("signature", "kernel", "said"),
    [
        ("(Tensor x) -> Tensor", "foreign(3)", "a function for `fn`"),
        ("(Tensor x) -> Tensor", "foreign(abs, 'same')", '"meta" or None'),
        ("(Tensor x) -> Tensor", "foreign(abs, alignment=3)", "power of two"),
        ("(Tensor x) -> Tensor", "foreign(abs, dtypes='wide')", "the session's dtypes"),
        ("(Tensor x) -> Tensor", "foreign(abs, pointers=True, from_dlpack=abs)", "not both"),
        ("(Tensor x) -> Tensor", "foreign(abs)(x)", "attach it with"),
        ("(Tensor x) -> Tensor", "foreign(lambda x: None)", "returned nothing"),
        ("(Tensor x) -> Tensor", "foreign(lambda x: 'text')", "the schema promises Tensor"),
        ("(Tensor x) -> (Tensor, Tensor)", "foreign(abs)", "must return 2 results"),
        ("(Tensor x) -> Tensor", "foreign(lambda x: x, lambda x: x, cache=True)", r"with \(x, output, cache=\)"),
        ("(Tensor x) -> Tensor", "foreign(print, lambda x: x.shape)", r"gave \(2, 2\) for a result"),
        ("(Tensor x) -> Tensor", "foreign(print, lambda x: ([-1], float32))", "for a result"),
        ("(Tensor x) -> Tensor", "foreign(print, lambda x: ([2**50], float32))", "not enough memory"),
        ("(Tensor x) -> (Tensor, Tensor)", "foreign(print, lambda x: x)", "must describe 2 results"),
        ("(Tensor x) -> int", "foreign(print, lambda x: x)", "cannot be allocated"),
        ("(Tensor x) -> Tensor", "foreign(abs, dtypes=int32)", "'x' is float32, and .* takes only int32"),
        ("(Tensor(a) x) -> Tensor(a)", "foreign(lambda x: x, contiguous=True)", "returns a view of 'x'"),
    ],
)
def test_mistakes_are_named(session, signature, kernel, said):
    with pytest.raises(OpshellError, match=said):
        session.run(f"x = ones(2, 2).t()\ndefine f{signature}\nimpl f CPU {kernel}\nf(x)")


def test_the_functions_own_error_passes_through(names, attach):
    with pytest.raises(TypeError, match="has no len") as caught:
        attach("(Tensor x) -> Tensor", lambda x: len(3))(names.ones(1))
    assert not isinstance(caught.value, OpshellError)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
def test_layer_norm_and_its_gradient_match_pytorch(torch, session, names, dtype, axis):
    session.load("foreign")
    values = np.random.default_rng(0).normal(3, 2, (2, 3, 4)).astype(dtype)
    ours, theirs = names.tensor(values, requires_grad=True), torch.tensor(values, requires_grad=True)
    rows = theirs.flatten(axis)
    stdev = (rows.var(-1, correction=0, keepdim=True) + 0.1).sqrt()
    wanted = torch.nn.functional.layer_norm(theirs, values.shape[axis:], eps=0.1), rows.mean(-1, keepdim=True), stdev
    got = names.ops.foreign.layer_norm(ours, axis, 0.1)
    on_meta = names.ops.foreign.layer_norm(ours.to("meta"), axis, 0.1)
    for results in (got, wanted):
        sum((each * each * each).sum() for each in results).backward()
    for one, other in zip((*got, ours.grad), (*wanted, theirs.grad), strict=True):
        torch.testing.assert_close(torch.from_numpy(one.detach().numpy()), other.detach(), rtol=1e-4, atol=1e-5)
    assert [(each.shape, each.dtype) for each in on_meta] == [(each.shape, each.dtype) for each in got]
    assert got[1].shape == (*values.shape[:axis], 1)


def test_layer_norm_copies_what_it_must_and_refuses_what_it_cannot_do(session, names):
    session.load("foreign")
    layer_norm, x = names.ops.foreign.layer_norm, names.tensor([[1.0, 3.0], [5.0, 11.0]])
    for given, mean, copies in ((x, [[2], [8]], 0), (x.t(), [[3], [7]], 1), (x.bfloat16(), [[2], [8]], 4)):
        results, calls = traced(session, layer_norm, given, 1, 0.0)
        assert [each.tolist() for each in results[:2]] == [[[-1, 1], [-1, 1]], mean] and calls == [COPY] * copies
        assert {each.dtype for each in results} == {given.dtype}
    assert [each.shape for each in layer_norm(names.ones(0, 3), 1, 0.1)] == [(0, 3), (0, 1), (0, 1)]
    for given, axis in ((x, 2), (x, -3), (x.to("meta"), 2), (x[0, 0], 0)):
        with pytest.raises(IndexError, match=f"has no axis {axis}"):
            layer_norm(given, axis, 0.1)
    with pytest.raises(RuntimeError, match="floating point"):
        layer_norm(x.long(), 0, 0.1)
