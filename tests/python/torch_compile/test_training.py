"""The ways in which programs train."""

import copy
import functools

import libkernels as lk
import pytest
import torch
import torch.nn.functional as F
from against_eager import Pair, assert_near, compiled, counting, left_to_pytorch, step
from random_modules import Apply
from torch import nn
from torch.utils.checkpoint import checkpoint


def layer(inputs, outputs, size=1, groups=1, activation=nn.ReLU6):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, padding=size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        activation(),
    )


class Block(nn.Module):
    def __init__(self, around=lambda body, x: body(x)):
        super().__init__()
        self.around = around
        self.body = nn.Sequential(
            layer(8, 24), layer(24, 24, 3, 24, nn.SiLU), nn.Dropout(0.1), layer(24, 8, activation=nn.Identity)
        )

    def forward(self, x):
        return x + self.around(self.body, x)


def network(**settings):
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
    return nn.Sequential(layer(3, 8, 3, activation=nn.ReLU), Block(**settings), Block(**settings), *head)


def images(batch=4, side=12, dtype=torch.float64):
    return torch.randn(batch, 3, side, side, dtype=dtype)


def test_a_hundred_steps_give_the_same_losses():
    pair, losses = Pair(network().double()), []
    x, labels = images(40), torch.randint(4, (40,))
    for function, module in ((pair.compiled, pair.module), (pair.eager, pair.eager)):
        torch.manual_seed(1)
        optimizer = torch.optim.SGD(module.parameters(), 0.05, 0.9)
        for batch in (slice(i % 5 * 8, i % 5 * 8 + 8) for i in range(100)):
            optimizer.zero_grad()
            losses.append(loss := F.cross_entropy(function(x[batch]), labels[batch]))
            loss.backward()
            optimizer.step()
    torch.testing.assert_close(losses[:100], losses[100:], rtol=1e-7, atol=0)
    torch.testing.assert_close(pair.module.state_dict(), pair.eager.state_dict())
    assert losses[99] < losses[4] / 2 and pair.module[0][1].num_batches_tracked == 100


def saved_bytes(function, x):
    saved = {}

    def pack(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        function(x)
    return sum(saved.values())


def test_a_layer_with_its_norm_and_activation_stores_one_tensor():
    layers = nn.Sequential(
        layer(3, 16), layer(16, 16, 3, 16, nn.SiLU), layer(16, 16, activation=nn.ReLU), nn.Conv2d(16, 1, 1)
    )
    x = images(side=40, dtype=torch.float32)
    assert 3 < (saved_bytes(compiled(layers), x) - x.nbytes) / (x.nbytes / 3 * 16) < 3.05


def test_norms_and_activations_run_inside_the_layers(monkeypatch, capsys):
    monkeypatch.setenv("KERNELS_PROFILE", "1")
    layers = nn.Sequential(layer(3, 16), layer(16, 16, 3, 16), nn.Conv2d(16, 1, 1))
    compiled(layers)(images(dtype=torch.float32)).sum().backward()
    steps = [line for line in capsys.readouterr().err.splitlines() if line[:1].isdigit()]
    assert sum("conv2d with programs" in line for line in steps) == 2
    assert sum("conv2d_grad with programs" in line for line in steps) == 3
    assert not [line for line in steps if "cpu.elementwise  " in line and "[4,16,12,12]" in line]


def test_statistics_keep_their_accuracy_far_from_zero():
    layers = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 2, 1))
    layers[0].weight.data = torch.eye(4, 3).reshape(4, 3, 1, 1) + torch.eye(4, 3).flip(0).reshape(4, 3, 1, 1)
    layers[0].bias.data.zero_()
    exact = copy.deepcopy(layers).double()
    x = (images(side=50) * 64).round() / 64 + 10_000
    assert_near(compiled(layers)(x.float()).double(), exact(x), 1e-3)
    assert_near(layers[1].running_var.double(), exact[1].running_var, 1e-5)


def test_gradients_accumulate_and_frozen_layers_get_none():
    module = network().double()
    module[0].requires_grad_(False).eval()
    module[2].body[1][0].requires_grad_(False)
    pair = Pair(module)
    for _ in range(3):
        pair.check(images())
    assert module[0][0].weight.grad is None and module[0][1].num_batches_tracked == 0


def test_a_graph_can_be_kept_for_a_second_backward_pass():
    pair, x = Pair(network().double()), images()
    for function in (pair.compiled, pair.eager):
        torch.manual_seed(1)
        y = function(x)
        y.sum().backward(retain_graph=True)
        y.square().sum().backward()
    torch.testing.assert_close(
        *([it.grad for it in module.parameters()] for module in (pair.module, pair.eager))
    )


def test_activation_checkpointing():
    around = functools.partial(checkpoint, use_reentrant=False)
    plain, module = network().double(), network(around=around).double()
    module.load_state_dict(plain.state_dict())
    pair, x = Pair(module), images(side=24)
    # Eager mode would update the running statistics again as it recomputes.
    pair.eager = plain
    with counting() as stats:
        pair.check(x)
    assert stats.ran["convolution"] > 7
    assert saved_bytes(pair.compiled, x) < saved_bytes(compiled(plain), x) / 2


def test_graph_breaks():
    def around(body, x):
        y = body[:2](x)
        torch._dynamo.graph_break()
        return body[2:](y) if y.sum() > 0 else -body[2:](y)

    with counting() as stats:
        Pair(network(around=around).double()).check(images())
    assert stats.ran["convolution"] >= 6


@pytest.mark.parametrize("dynamic", [None, True])
def test_changing_sizes_need_no_new_compilation(dynamic):
    pair = Pair(network().double(), dynamic)
    pair.check(images(4, 12))
    pair.check(images(5, 17))
    with torch.compiler.set_stance("fail_on_recompile"), counting() as stats:
        for batch, side in ((2, 9), (7, 30), (6, 20)):
            pair.check(images(batch, side))
    assert stats.ran["convolution"] == 21


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize("kind", ["autocast", "bfloat16", "float16"])
def test_16_bits_are_as_near_to_float32_as_in_eager_mode(kind, is_training):
    exact, x = network().train(is_training), images(8, 20, torch.float32)
    dtype = torch.float32 if kind == "autocast" else getattr(torch, kind)
    pair = Pair(copy.deepcopy(exact).to(dtype))

    def results(function, module, x):
        torch.manual_seed(1)
        with torch.set_grad_enabled(is_training):
            with torch.autocast("cpu", enabled=kind == "autocast" and module is not exact):
                y = function(x)
            grads = (
                torch.autograd.grad(y.float().square().sum(), list(module.parameters()))
                if is_training
                else []
            )
        return y.dtype, torch.cat([it.flatten().double() for it in (y, *grads)])

    _, wanted = results(exact, exact, x)
    with counting() as stats:
        our_dtype, ours = results(pair.compiled, pair.module, x.to(dtype))
    their_dtype, theirs = results(pair.eager, pair.eager, x.to(dtype))
    assert our_dtype == their_dtype and (ours - wanted).norm() < 3 * (theirs - wanted).norm()
    assert not left_to_pytorch(stats)


def test_a_nan_reaches_the_gradients_that_it_does_in_eager_mode():
    pair, x = Pair(nn.Sequential(nn.Conv2d(3, 2, 1), nn.ReLU(), nn.Conv2d(2, 2, 1)).double()), images()
    x[1, 2, 3, 4] = torch.nan
    ours, theirs = (step(function, x, True) for function in (pair.compiled, pair.eager))
    torch.testing.assert_close(ours, theirs, equal_nan=True)


def train_in_parallel(rank, store):
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    layers = nn.Sequential(layer(3, 400), layer(400, 400), layer(400, 400), layer(400, 3), network())
    pair = Pair(Apply(lambda x, layers: layers(x), layers).double())
    # Dynamo cuts the graph after each bucket.
    wrap = functools.partial(nn.parallel.DistributedDataParallel, bucket_cap_mb=1)
    ours, theirs = compiled(wrap(pair.module)), wrap(pair.eager)
    for seed in range(2):
        x = images() + rank
        for function in (ours, theirs):
            step(function, x, True, seed)
    torch.testing.assert_close(
        *([it.grad for it in module.parameters()] for module in (pair.module, pair.eager))
    )
    assert lk.torch.stats().ran["convolution_backward"] == 22
    torch.distributed.destroy_process_group()


def test_two_processes_in_parallel(tmp_path):
    torch.multiprocessing.spawn(train_in_parallel, (tmp_path / "store",), nprocs=2)
