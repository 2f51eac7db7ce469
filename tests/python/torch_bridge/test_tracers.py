"""A tracer records a call or gets a refusal. It never freezes the result as a constant."""

import libkernels as lk
import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|Dynamo does not know)")
X, OTHER, W = torch.randn(1, 2, 5, 5), torch.randn(1, 2, 5, 5), torch.randn(3, 2, 3, 3)
EVERY_OPTION = {
    "backend": "cpu",
    "layout": "NHWC",
    "kernel": "cpu.direct",
    "threads": 1,
    "workspace_limit": 2**24,
    "allow_tf32": True,
    "allow_winograd": True,
    "deterministic": False,
}


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, w):
        return self.function(x, w)


def jit_trace(function):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no TorchScript")
    return torch.jit.trace(function, (X, W), check_trace=False)


def compiled(function, **options):
    torch.compiler.reset()
    function = torch.compile(function, **options)
    function(X, W)
    return function


ON_REAL_TENSORS = {
    "make_fx": lambda f: make_fx(f)(X, W),
    "make_fx before dispatch": lambda f: make_fx(f, pre_dispatch=True)(X, W),
    "jit.trace": jit_trace,
}
ON_FAKE_TENSORS = {
    "symbolic make_fx": lambda f: make_fx(f, tracing_mode="symbolic")(X, W),
    "functionalize": lambda f: make_fx(torch.func.functionalize(f))(X, W),
    "export": lambda f: torch.export.export(Module(f), (X, W), strict=False).module(),
}
DYNAMO = {
    "strict export": lambda f: torch.export.export(Module(f), (X, W), strict=True).module(),
    "compile": lambda f: compiled(f, fullgraph=True),
}
TRACERS = ON_REAL_TENSORS | ON_FAKE_TENSORS | DYNAMO


def assert_convolves(traced):
    torch.testing.assert_close(traced(OTHER, W), F.conv2d(OTHER, W))


@pytest.mark.parametrize("options", [{}, {"threads": 1}, EVERY_OPTION], ids=len)
@pytest.mark.parametrize("tracer", TRACERS)
def test_the_bridge_is_traced_with_any_option(tracer, options):
    conv2d = lk.torch.conv2d
    assert_convolves(TRACERS[tracer](lambda x, w: conv2d(x, w, **options)))


def test_a_graph_keeps_the_options_of_a_call_and_of_its_gradient():
    def step(x, w):
        return torch.autograd.grad(lk.torch.conv2d(x, w, backend="reference").sum(), x)

    graph = make_fx(step)(X.clone().requires_grad_(), W).graph
    ours = [node for node in graph.nodes if "libkernels" in str(node.target)]
    assert [node.kwargs["option_backend"] for node in ours] == ["reference"] * 2
    with pytest.raises(lk.Error, match="nowhere"):
        torch.ops.libkernels.conv2d(X, W, option_backend="nowhere")


@pytest.mark.parametrize("tracer", ON_REAL_TENSORS)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_plain_call_on_real_tensors_is_traced(tracer, requires_grad):
    assert_convolves(TRACERS[tracer](lambda x, w: lk.conv2d(x.clone().requires_grad_(requires_grad), w)))


@pytest.mark.parametrize("tracer", ON_FAKE_TENSORS)
def test_a_plain_call_on_fake_tensors_points_to_the_bridge(tracer):
    with pytest.raises(lk.Error, match="libkernels.torch"):
        TRACERS[tracer](lambda x, w: lk.conv2d(x, w))


PLAN, OUT = lk.prepare("conv2d", X, W), lk.Spec((1, 3, 3, 3), "float32")
NO_GRAPH_HOLDS = {
    "plan": lambda x, w: PLAN(x, w),
    "out": lambda x, w: lk.conv2d(x, w, out=x.new_empty(OUT.shape)),
    "copy from": lambda x, w: lk.copy(x, lk.empty(X)),
    "copy to": lambda x, w: lk.copy(lk.empty(X), x.clone()),
    "stream": lambda x, w: lk.torch.conv2d(x, w, stream=0),
    "unknown attribute": lambda x, w: lk.torch.conv2d(x, w, stride=2),
    "array": lambda x, w: lk.conv2d(x, lk.empty(W)),
}


@pytest.mark.parametrize("call", NO_GRAPH_HOLDS)
@pytest.mark.parametrize("tracer", ON_REAL_TENSORS)
def test_what_no_graph_can_hold_is_refused(tracer, call):
    with pytest.raises(lk.Error, match="trace"):
        TRACERS[tracer](NO_GRAPH_HOLDS[call])


@pytest.mark.parametrize("function", [lambda x, w: lk.conv2d(x, w), NO_GRAPH_HOLDS["plan"]])
def test_compile_breaks_its_graph_at_a_plain_call(function):
    assert_convolves(compiled(lambda x, w: function(x + 0, w) + 0, backend="aot_eager"))
    with pytest.raises(torch._dynamo.exc.Unsupported):
        compiled(function, backend="aot_eager", fullgraph=True)


@pytest.mark.parametrize("function", [lk.conv2d, lk.torch.conv2d])
def test_symbolic_trace_is_refused(function):
    with pytest.raises(lk.Error, match="Proxy"):
        torch.fx.symbolic_trace(lambda x, w: function(x, w, threads=1))


def test_symbolic_trace_records_the_custom_op():
    assert_convolves(
        torch.fx.symbolic_trace(lambda x, w: torch.ops.libkernels.conv2d(x, w, option_threads=1))
    )


@pytest.mark.parametrize("function", [lk.conv2d, lk.torch.conv2d])
def test_a_dispatch_mode_sees_the_call(function):
    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
            seen.append(op)
            return op(*arguments, **keywords or {})

    with Recorder():
        y = function(X, W, threads=1)
    torch.testing.assert_close(y, F.conv2d(X, W))
    assert seen == [torch.ops.libkernels.conv2d.default]


def test_a_default_device_is_no_tracer():
    with torch.device("cpu"):
        assert_convolves(PLAN)
