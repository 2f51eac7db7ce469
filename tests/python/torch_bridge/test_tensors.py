"""PyTorch tensors in the package's own functions."""

import libkernels as lk
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch_marks import needs_gpu

FLIP = {"axes": [0], "starts": [-1], "ends": [-99], "strides": [-1]}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.complex64, torch.bool, torch.int64])
def test_views_of_every_dtype(dtype):
    x = (torch.arange(60) % 7).to(dtype).view(5, 3, 4)[1:, :, ::2].transpose(1, 2)
    y = lk.strided_slice(x, **FLIP)
    assert type(y) is torch.Tensor and torch.equal(y, x.flip(0))


def test_results_come_from_pytorchs_allocator_in_the_inputs_memory_order():
    x = torch.randn(2, 3, 6, 6).contiguous(memory_format=torch.channels_last)
    out, mask = lk.max_pool2d_with_index(x, kernel_size=2, strides=2)
    assert out.stride() == F.max_pool2d(x, 2).stride() and mask.dtype == torch.int32
    assert out.untyped_storage().resizable()


def test_lazy_conjugates_and_negations():
    z = torch.randn(4, dtype=torch.complex64)
    for lazy in (z.conj(), z.conj().imag):
        assert torch.equal(lk.strided_slice(lazy, **FLIP), lazy.flip(0))
        with pytest.raises(lk.Error, match="lazily"):
            lk.strided_slice(lazy.clone(), **FLIP, out=lazy)


def test_a_gradient_is_never_lost():
    x, w = torch.randn(1, 2, 5, 5), torch.nn.Parameter(torch.randn(3, 2, 3, 3))
    (grad,) = torch.autograd.grad(lk.conv2d(x, w, backend="reference").sum(), w)
    torch.testing.assert_close(grad, torch.autograd.grad(F.conv2d(x, w).sum(), w)[0])

    plan, out = lk.prepare("conv2d", x, w), torch.empty(1, 3, 3, 3)
    for refused in (
        lambda: plan(x, w),
        lambda: lk.conv2d(x, w, out=out),
        lambda: lk.conv2d(x, w.detach(), out=out.clone().requires_grad_()),
    ):
        with pytest.raises(lk.Error, match="gradient"):
            refused()
    with torch.no_grad():
        torch.testing.assert_close(plan(x, w, out=out), F.conv2d(x, w))
    with forward_ad.dual_level(), pytest.raises(lk.Error, match="tangent"):
        lk.conv2d(forward_ad.make_dual(x, x), w.detach())


def test_autograd_notices_a_saved_tensor_written_as_out():
    weight, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * saved).sum()
    lk.strided_slice(torch.arange(3.0), **FLIP, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_tensors_without_plain_memory_are_refused():
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(3)
    for x in (torch.ones(3, device="meta"), torch.ones(3).to_sparse(), torch.ones(3).to_mkldnn(), fake):
        with pytest.raises(lk.Error, match="strided_slice"):
            lk.strided_slice(x, **FLIP)


class Wrapper(torch.Tensor):
    """A subclass with no data of its own, as distributed and quantised tensors are."""

    @classmethod
    def __torch_dispatch__(cls, *arguments):
        raise NotImplementedError


def in_fake_mode(function, x):
    with torch._subclasses.FakeTensorMode() as mode:
        function(mode.from_tensor(x)[1:])


def with_freed_storage(function, x):
    view = x[1:]
    x.untyped_storage().resize_(0)
    function(view)


WITHOUT_STORAGE = {
    "functionalize": lambda f, x: torch.func.functionalize(lambda t: f(t[1:]))(x),
    "vmap": lambda f, x: torch.vmap(lambda t: f(t[1:]))(x[None]),
    "fake": lambda f, x: f(torch._subclasses.FakeTensorMode().from_tensor(x)[1:]),
    "fake mode": in_fake_mode,
    "meta": lambda f, x: f(x.to("meta")[1:]),
    "zero": lambda f, x: f(torch._efficientzerotensor(x.shape)[1:]),
    "wrapper": lambda f, x: f(torch.Tensor._make_wrapper_subclass(Wrapper, x[1:].shape, x.stride(), 16)),
    "freed": with_freed_storage,
}
ONES = torch.ones(1, 1, 4, 4)
READS_AND_WRITES = {
    "input": lambda t: lk.pool2d(t, kernel_size=2, pooling_type="max"),
    "out": lambda t: lk.pool2d(lk.empty(ONES), kernel_size=1, pooling_type="max", out=t),
    "plan": lambda t: lk.prepare("conv2d", ONES, ONES)(t, ONES),
    "constant filter": lambda t: lk.prepare("conv2d", ONES, t, constant_filter=True),
    "copy from": lambda t: lk.copy(t, lk.empty(ONES)),
    "copy to": lambda t: lk.copy(lk.empty(ONES), t),
}


@pytest.mark.parametrize("use", READS_AND_WRITES)
@pytest.mark.parametrize("kind", WITHOUT_STORAGE)
def test_an_offset_view_without_storage_is_refused(kind, use):
    with pytest.raises(lk.Error, match="no dense storage"):
        WITHOUT_STORAGE[kind](READS_AND_WRITES[use], torch.ones(2, 1, 4, 4))


def test_the_bridge_takes_functional_tensors_and_refuses_freed_ones():
    def pool(t):
        return lk.torch.pool2d(t, kernel_size=2, strides=2, pooling_type="max", threads=1)

    x = torch.randn(2, 1, 4, 4)
    assert torch.equal(WITHOUT_STORAGE["functionalize"](pool, x), F.max_pool2d(x[1:], 2))
    with pytest.raises(lk.Error, match="no dense storage"):
        with_freed_storage(pool, x)


def test_an_empty_tensor_needs_no_storage():
    assert lk.conv2d(torch.ones(0, 1, 4, 4), ONES).shape == (0, 1, 1, 1)


def test_a_parameter_is_a_constant_filter_until_it_gets_other_data():
    x, w = torch.randn(1, 2, 5, 5), torch.nn.Parameter(torch.randn(3, 2, 3, 3))
    plan = lk.prepare("conv2d", x, w, constant_filter=True)
    with torch.no_grad():
        torch.testing.assert_close(plan(x, w), F.conv2d(x, w))
        for _ in range(8):  # the allocator would soon hand out the first address again
            w.data = torch.randn(w.shape)
            with pytest.raises(lk.Error, match="filter"):
                plan(x, w)


@pytest.mark.parametrize("function", [lk.conv2d, lk.torch.conv2d])
def test_a_result_too_large_to_allocate_is_an_error(function):
    with pytest.raises(lk.Error, match="conv2d: cannot allocate out") as caught:
        function(ONES, ONES, paddings=2**24)
    assert caught.value.status == "out_of_memory"


@needs_gpu
def test_a_cuda_result_too_large_is_pytorchs_error_too():
    with pytest.raises(lk.Error) as caught:
        lk.conv2d(ONES.cuda(), ONES.cuda(), paddings=2**18)
    assert isinstance(caught.value, torch.OutOfMemoryError)


@needs_gpu
def test_a_cuda_stream_must_be_the_current_one():
    x, stream = ONES.cuda(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with pytest.raises(lk.Error, match="current stream"):
        lk.conv2d(x, x, stream=stream.cuda_stream)
    with torch.cuda.stream(stream):
        assert lk.conv2d(x, x, stream=stream.cuda_stream).item() == 16


@needs_gpu
def test_cuda_calls_run_on_the_current_stream():
    x = torch.zeros(2, 3, 8, 8, device="cuda")
    lk.pool2d(x, kernel_size=2, pooling_type="max")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        assert lk.pool2d(x.fill_(1), kernel_size=2, pooling_type="max").min().item() == 1


@needs_gpu
def test_tf32_is_off_on_cuda_unless_pytorchs_switch_is_followed():
    x = torch.full((2, 64, 16, 16), 1 + 2**-12, device="cuda")
    w = torch.eye(64, device="cuda").view(64, 64, 1, 1).requires_grad_()
    assert torch.equal(lk.conv2d(x, w), x)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert torch.equal(lk.torch.conv2d(x, w), x)
