"""Making the calls of a check."""

from support.checking import on_engine, report_of

COMPILED_INSIDE = """
def counting(graph, inputs):
    with open({log!r}, "a") as log:
        log.write("x")
    return graph
define f(Tensor x) -> Tensor
inner = torch.compile(lambda x: x.as_strided((x.numel(),), (1,)).view(x.shape) * 2, backend=counting, dynamic=False)
impl --tensors f CPU lambda x: inner(x)
"""


def checked_quickly(session, script):
    session.run(script)
    return report_of(session, "--quick f(randn(3, 4))")[0]


def test_a_kernel_that_compiles_itself_is_not_compiled_for_each_variation(tmp_path):
    report = on_engine("pytorch", checked_quickly, COMPILED_INSIDE.format(log=str(tmp_path / "log")))
    assert len((tmp_path / "log").read_text()) <= 3  # and not up to PyTorch's limit of eight
    assert report["ops"][0]["aspects"]["values"] == "failed"


def test_a_wrong_forward_pass_is_the_reason_why_the_gradient_is_skipped():
    script = "impl --tensors gelu CPU lambda self, approximate: self * (1.702 * self).sigmoid()"
    assert on_engine("embedded", report_of_gelu, script)["ops"][0]["skipped"]["gradient"] == "its forward pass is wrong"


def report_of_gelu(session, script):
    session.run(script)
    return report_of(session, "--quick gelu")[0]
