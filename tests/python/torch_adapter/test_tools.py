"""PyTorch's tools and odd corners behave as they do without us."""

import copy
import io
import math

import libkernels as lk
import pytest
import torch
import torch.nn.functional as F
from host_stats import refusals
from on_and_off import compare, counting
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:.*reduce_range"
)


def small_model():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3), nn.GroupNorm(2, 4), nn.ReLU(), nn.MaxPool2d(2), nn.ConvTranspose2d(4, 2, 2)
    ).double()


def gradients(model, x):
    return torch.autograd.grad(model(x).square().sum(), list(model.parameters()))


def penalty(loss):
    def use(model, x):
        (grad,) = torch.autograd.grad(loss(model(x.requires_grad_())), x, create_graph=True)
        return torch.autograd.grad(loss(grad), list(model.parameters()), allow_unused=True)

    return use


def reloaded(model, x):
    file = io.BytesIO()
    torch.save(model, file)
    assert b"libkernels" not in file.getvalue()
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)(x)


def spectral_norm(model, x):
    nn.utils.parametrizations.spectral_norm(model[0])
    return [model(x) for _ in range(3)]


def weight_norm(model, x):
    nn.utils.parametrizations.weight_norm(model[4])
    return gradients(model, x)


def flops(model, x):
    with FlopCounterMode(display=False) as counter:
        gradients(model, x)
    assert counter.get_total_flops() > 0
    return counter.get_total_flops()


def fake_quantised(model, x):
    model.qconfig = torch.ao.quantization.default_qat_qconfig
    model[1].qconfig = model[4].qconfig = None
    model = torch.ao.quantization.prepare_qat(model.float())
    return type(model[0]).__module__, model(x.float())


def fused(_, x):
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU()).double().eval()
    return torch.ao.quantization.fuse_modules(model, [["0", "1", "2"]])(x)


def changed_in_place(_, x):
    with torch.no_grad():
        y = nn.Conv1d(2, 3, 3).double()(x[:, :, 0])
    y += nn.Parameter(torch.ones(1))
    return y


def forward_mode(model, x):
    with torch.autograd.forward_ad.dual_level():
        return tuple(torch.autograd.forward_ad.unpack_dual(model(torch.autograd.forward_ad.make_dual(x, x))))


def unaligned(model, x):
    weight = model[0].weight.detach()
    data = torch.frombuffer(bytearray(b"\0" + weight.numpy().tobytes()), dtype=weight.dtype, offset=1)
    assert data.data_ptr() % 2 == 1
    model[0].weight = nn.Parameter(data.view(weight.shape))
    return gradients(model, x)


USES = {
    "pickle": reloaded,
    "script": lambda model, x: torch.jit.script(model)(2 * x),
    "trace": lambda model, x: torch.jit.trace(model, x)(2 * x),
    "fx": lambda model, x: torch.fx.symbolic_trace(model)(x),
    "export": lambda model, x: torch.export.export(model, (x,)).run_decompositions().module()(2 * x),
    "vmap": lambda model, x: torch.vmap(model)(x[None]),
    "func.grad": lambda model, x: torch.func.grad(lambda t: model(t).sum())(x),
    "jvp": lambda model, x: torch.func.jvp(model, (x,), (x,)),
    "forward mode": forward_mode,
    "jacobian": lambda model, x: torch.autograd.functional.jacobian(model, x[:1], vectorize=True),
    "inference_mode": lambda model, x: torch.inference_mode()(model)(x),
    "checkpoint": lambda model, x: torch.autograd.grad(
        torch.utils.checkpoint.checkpoint(model, x.requires_grad_(), use_reentrant=False).square().sum(), x
    ),
    "gradient penalty": penalty(lambda y: y.square().sum()),
    "gradient penalty through abs": penalty(lambda y: y.abs().sum()),
    "gradient penalty through l1_loss": penalty(lambda y: F.l1_loss(y, torch.ones_like(y))),
    "spectral_norm": spectral_norm,
    "weight_norm": weight_norm,
    "FlopCounterMode": flops,
    "prepare_qat": fake_quantised,
    "fuse_modules": fused,
    "Conv1d changed in place": changed_in_place,
    "unaligned weights": unaligned,
    "lazily negated": lambda model, x: model(torch._neg_view(x)),
    "complex": lambda _, x: F.conv2d(x * (1 + 2j), (x[..., :3, :3] * 1j).conj()),
    "reflect": lambda _, x: gradients(nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect").double(), x),
    "same": lambda _, x: F.conv2d(x, x[..., :3, :3], padding="same", dilation=2),
    "unbatched": lambda model, x: model[0](x[0]),
}


@pytest.mark.parametrize("use", USES)
def test_it_behaves_as_without_us(use):
    if use in ("script", "trace") and not hasattr(torch.jit, use):
        pytest.skip("this PyTorch has no TorchScript")
    stats = compare(USES[use], small_model(), torch.randn(2, 2, 8, 8, dtype=torch.float64))
    assert stats.ran["convolution"] > 0 and not refusals(stats)


def test_the_profiler_accounts_for_the_time():
    x, w = torch.randn(8, 64, 56, 56), torch.randn(64, 64, 3, 3)
    with lk.torch.enable(), torch.profiler.profile() as profile, torch.profiler.record_function("all"):
        F.conv2d(x, w)
    times = {event.key: event.cpu_time_total for event in profile.key_averages()}
    assert times["aten::convolution"] > 0.5 * times["all"] and "aten::mkldnn_convolution" not in times


@pytest.mark.parametrize("kernel_size", [1, 3])
@pytest.mark.parametrize("groups", [1, 8])
def test_a_channels_last_gradient_has_its_weights_strides(kernel_size, groups):
    conv = nn.Conv2d(8, 8, kernel_size, groups=groups).to(memory_format=torch.channels_last)
    x = torch.randn(2, 8, 5, 5).contiguous(memory_format=torch.channels_last)
    with lk.torch.enable():
        conv(x).sum().backward()
    assert conv.weight.grad.stride() == conv.weight.stride()


@pytest.mark.parametrize("enabled", [False, True])
@pytest.mark.parametrize("shape", [(2, 4, 5, 5, 5), (1, 4, 5, 5, 5), (1, 32, 30, 30, 3)])
def test_3d_results_are_channels_last_where_pytorchs_are(shape, enabled):
    x = torch.randn(shape).contiguous(memory_format=torch.channels_last_3d)
    with torch.backends.mkldnn.flags(enabled=enabled, allow_tf32=None):
        assert compare(F.conv3d, x, torch.randn(4, shape[1], 3, 3, 3)).ran


def test_the_last_nan_gets_the_index_also_in_a_large_tensor():
    x = torch.randn(2, 8, 300, 300)
    x[1, 7, -1, -2:] = math.nan
    assert compare(lambda x: F.max_pool2d(x, 2, return_indices=True), x).declined


def test_deterministic_mode_refuses_what_it_does_without_us():
    x, indices = F.max_pool2d(torch.randn(1, 1, 4, 4), 2, return_indices=True)
    torch.use_deterministic_algorithms(True)
    try:
        compare(F.max_unpool2d, x, indices, 2, may_raise=True)
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_lazy_copy_of_the_running_statistics_stays_as_it_was():
    norm = nn.BatchNorm2d(2)
    lazy = norm.running_mean._lazy_clone()
    with lk.torch.enable():
        norm(torch.randn(4, 2, 3, 3) + 1)
    assert norm.running_mean.all() and not lazy.any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", [nn.BatchNorm2d, nn.InstanceNorm2d])
def test_running_statistics_follow_pytorchs(kind, dtype):
    def train(norm, batches):
        return [norm(x) for x in batches], norm.state_dict(), norm.eval()(batches[0])

    norm = kind(5, affine=True, track_running_stats=True, dtype=dtype)
    stats = compare(train, norm, torch.randn(3, 4, 5, 6, 6, dtype=dtype) * 3 + 2)
    assert stats.ran == {"native_batch_norm": 4}


def test_our_own_ops_take_zero_tensors_and_show_in_the_profiler():
    model, x = small_model()[:1], torch.randn(2, 2, 8, 8, dtype=torch.float64)
    ours = copy.deepcopy(model)
    ours[0].forward = lambda x: lk.torch.conv2d(x, ours[0].weight, ours[0].bias)
    use = USES["gradient penalty through abs"]
    with torch.profiler.profile() as profile:
        mine = use(ours, x)
    assert {"libkernels::conv2d", "libkernels::conv2d_grad"} <= {event.name for event in profile.events()}
    torch.testing.assert_close([mine[0], use(ours, x)[0]], [use(model, x)[0]] * 2)
    assert not lk.torch.conv2d(torch._efficientzerotensor(x.shape, dtype=x.dtype), ours[0].weight).any()


class Pooled(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        with counting() as stats:
            image = F.avg_pool2d(torch.full((8, 256, 256), float(index)), 2)
            F.avg_pool2d(image, 2, divisor_override=1)
        return image.mean(), stats.ran.total(), stats.declined.total()


def test_data_loader_workers():
    with lk.torch.enable():
        Pooled()[0]  # the parent's threads exist before the fork
        loader = torch.utils.data.DataLoader(Pooled(), batch_size=None, num_workers=2, timeout=60)
        assert list(loader) == [[index, 1, 1] for index in range(4)]
