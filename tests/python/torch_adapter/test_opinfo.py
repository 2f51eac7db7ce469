"""PyTorch's own samples for each op that reaches us, forward and backward, with our kernels on and off."""

import warnings

import pytest
import torch
from on_and_off import TOLERANCES, compare
from torch.utils import _pytree
from torch_marks import DEVICES

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from torch.testing._internal.common_methods_invocations import op_db

KINDS = (
    "conv",
    "conv_transpose",
    "max_pool",
    "avg_pool",
    "adaptive_max_pool",
    "adaptive_avg_pool",
    "max_unpool",
)
FUNCTIONS = [f"{kind}{rank}d" for kind in KINDS for rank in (1, 2, 3)]
FUNCTIONS += ["unfold", "batch_norm", "group_norm", "instance_norm"]
NAMES = {f"nn.functional.{function}" for function in FUNCTIONS}
NAMES |= {"native_batch_norm", "_native_batch_norm_legit", "max_pool2d_with_indices_backward"}
OPS = [op for op in op_db if op.name in NAMES | {"nn.functional.fold", "native_group_norm"}]
# Every other sample must run on our kernels.
REASONS = {"an empty tensor", "divisor_override", "an eps that is not positive"}


def never_reaches_us(op, sample):
    """PyTorch answers these without a kernel that we replace. A global average is its `mean`."""
    is_global = "adaptive_avg" in op.name and set(_pytree.tree_leaves(sample.args)) == {1}
    return is_global or sample.input.numel() == 0


def with_gradients(op):
    def run(*arguments):
        *positional, keywords = arguments
        leaves = [x for x in _pytree.tree_leaves(arguments) if torch.is_tensor(x) and x.requires_grad]
        results = _pytree.tree_leaves(op(*positional, **keywords))
        weights = torch.randn(results[0].shape).to(results[0])
        grads = results[0].requires_grad and torch.autograd.grad(
            results[0], leaves, weights, allow_unused=True
        )
        return results, grads, arguments  # the last for running statistics

    return run


def arguments_of(sample):
    def as_leaf(x):
        return x.detach().requires_grad_(x.requires_grad)

    return _pytree.tree_map_only(torch.Tensor, as_leaf, (sample.input, *sample.args, sample.kwargs))


def test_pytorch_has_samples_for_all():
    assert {op.name for op in OPS} >= NAMES


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.full_name)
def test_samples(op, dtype, device):
    if not op.supports_dtype(dtype, device):
        pytest.skip("PyTorch lacks this dtype")
    differentiable = dtype in op.supported_backward_dtypes(device)
    for sample in op.sample_inputs(device, dtype, requires_grad=differentiable):
        stats = compare(with_gradients(op), *arguments_of(sample), device=device)
        if device == "cpu":
            assert {reason for _, reason in stats.declined} <= REASONS, sample
            assert stats.ran or stats.declined or never_reaches_us(op, sample), sample


@pytest.mark.parametrize("op", [op for op in OPS if op.error_inputs_func], ids=lambda op: op.full_name)
def test_errors(op):
    for error in op.error_inputs("cpu"):
        compare(with_gradients(op), *arguments_of(error.sample_input), may_raise=True)


BETWEEN = {f"nn.functional.{name}" for name in ("silu", "gelu", "pixel_shuffle", "pixel_unshuffle")}
BETWEEN |= {f"nn.functional.interpolate.{mode}" for mode in ("nearest", "linear", "bilinear", "trilinear")}
BETWEEN |= {"nn.functional.pad.reflect", "nn.functional.pad.replicate", "softmax", "mm", "bmm"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", sorted(BETWEEN))
def test_samples_between_the_convolutions(name, dtype, small_calls):
    op = next(op for op in op_db if op.full_name == name)
    samples = op.sample_inputs("cpu", dtype, requires_grad=True)
    ran = [compare(with_gradients(op), *arguments_of(sample)).ran for sample in samples]
    assert any(ran) == (dtype == torch.float32 or "mm" not in name)
    for error in op.error_inputs("cpu") if op.error_inputs_func else ():
        compare(with_gradients(op), *arguments_of(error.sample_input), may_raise=True)
