"""convert, module by module: it never changes what a model computes."""

import copy
import io
import itertools
import random
from pathlib import Path

import libkernels as lk
import pytest
import torch
from torch import nn

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
]
WINDOW = {"kernel_size": [2, 3, (3, 2, 4)], "stride": [None, 1, (2, 1, 3)]}
CONVOLUTION = {
    "in_channels": [4],
    "out_channels": [4, 8],
    "kernel_size": [1, 3, (2, 3, 4)],
    "stride": [1, 2, (3, 1, 2)],
    "padding": [0, 2, (1, 0, 1)],
    "dilation": [1, (2, 1, 2)],
    "groups": [1, 2, 4],
    "bias": [True, False],
}
SLIDING = WINDOW | {"padding": [0, 1, (1, 0, 1)], "ceil_mode": [False, True]}
PATCHES = {"kernel_size": [2, (3, 2)], "stride": [1, (2, 3)], "padding": [0, (2, 1)], "dilation": [1, (1, 2)]}
ADAPTIVE = {"output_size": [1, 4, 13, (3, None, 2)]}
OPTIONS = {
    "Conv": CONVOLUTION
    | {
        "padding": [0, 2, (1, 0, 1), "same", "valid"],
        "padding_mode": ["zeros"] * 4 + ["reflect", "replicate", "circular"],
    },
    "ConvTranspose": CONVOLUTION | {"output_padding": [0, 1, (1, 0, 1)]},
    "MaxPool": SLIDING | {"dilation": [1, (2, 1, 2)], "return_indices": [False, True]},
    "AvgPool": SLIDING | {"count_include_pad": [True, False], "divisor_override": [None, None, 5]},
    "AdaptiveMaxPool": ADAPTIVE | {"return_indices": [False, True]},
    "AdaptiveAvgPool": ADAPTIVE,
    "LPPool": WINDOW | {"norm_type": [1, 2, 2.5, 4], "ceil_mode": [False, True]},
    "MaxUnpool": WINDOW | {"padding": [0, 1]},
    "FractionalMaxPool": {"kernel_size": [2], "output_size": [3], "return_indices": [False, True]},
}
KINDS = [(kind, rank) for kind in OPTIONS for rank in (1, 2, 3) if hasattr(nn, f"{kind}{rank}d")]


def kernel_calls():
    info = lk.cache_info()
    return info.hits + info.misses


def modules_of(kind, rank, count):
    """Modules with seeded random options; enough of them to see each value of each option."""
    generator = random.Random(0)
    table = PATCHES | {"output_size": [(9, 10)]} if kind == "Fold" else OPTIONS.get(kind, PATCHES)
    for _ in range(count):
        options = {name: generator.choice(values) for name, values in table.items()}
        options = {name: v[:rank] if isinstance(v, tuple) else v for name, v in options.items()}
        if (kind, rank) == ("AvgPool", 1):
            del options["divisor_override"]
        if (kind, rank) == ("LPPool", 1):
            options = {name: v[0] if isinstance(v, tuple) else v for name, v in options.items()}
        if isinstance(options.get("padding"), str):
            options["stride"] = 1
        if options.get("output_padding"):
            options["stride"] = 2
        yield getattr(nn, kind if kind.endswith("old") else f"{kind}{rank}d")(**options)


def arguments_for(module, x):
    if isinstance(module, nn.Fold):
        return [nn.functional.unfold(x, module.kernel_size, module.dilation, module.padding, module.stride)]
    if "Unpool" in type(module).__name__:
        rank = len(module.kernel_size)
        pool = getattr(nn.functional, f"max_pool{rank}d")
        return [
            *pool(x, module.kernel_size, module.stride, module.padding, return_indices=True),
            x.shape[-rank:],
        ]
    return [x]


def run(module, arguments):
    """The results, and the gradients after the output was changed in place, as nn.ReLU(inplace=True) does."""
    torch.manual_seed(0)
    x = arguments[0].detach().requires_grad_()
    results = module(x, *arguments[1:])
    results = list(results) if isinstance(results, tuple) else [results]
    weights = torch.randn(results[0].shape).to(results[0])
    loss = results[0].mul_(weights).sum()
    return results, torch.autograd.grad(loss, [x, *module.parameters()])


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("kind", "rank"), [*KINDS, ("Unfold", 2), ("Fold", 2)])
def test_every_option_batched_and_not(kind, rank, device):
    torch.manual_seed(0)
    forms = itertools.cycle(["batched", "unbatched", "channels last"])
    for module, form in zip(modules_of(kind, rank, 45), forms, strict=False):
        module.to(device, torch.float64)
        x = torch.rand(2, 4, *(9, 10, 8)[:rank], dtype=torch.float64, device=device)
        x = {"batched": x, "unbatched": x[0], "channels last": x.movedim(1, -1).contiguous().movedim(-1, 1)}[
            form
        ]
        arguments = arguments_for(module, x)
        converted = lk.torch.convert(copy.deepcopy(module))
        before = kernel_calls()
        ours, theirs = run(converted, arguments), run(module, arguments)
        assert (kernel_calls() > before) == bool(lk.torch.report(converted).converted), module
        torch.testing.assert_close(ours, theirs, msg=lambda text, m=module, f=form: f"{m}, {f}: {text}")
        assert ours[0][0].is_contiguous() or not theirs[0][0].is_contiguous(), "view() would fail"
        if "Fractional" not in kind:
            with torch.no_grad():
                torch.testing.assert_close(converted(*arguments), module(*arguments))


@pytest.mark.parametrize(("kind", "rank"), [*KINDS, ("Unfold", 2), ("Fold", 2)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_gives_pytorchs_dtypes(kind, rank, dtype):
    for module in modules_of(kind, rank, 4):
        arguments = arguments_for(module, torch.rand(2, 4, *(9, 10, 8)[:rank]))
        arguments[0] = arguments[0].to(dtype)
        with torch.autocast("cpu", torch.bfloat16):
            theirs = run(module, arguments)
            ours = run(lk.torch.convert(module), arguments)
        torch.testing.assert_close(ours[0], theirs[0], rtol=0.05, atol=0.05)
        assert [grad.dtype for grad in ours[1]] == [grad.dtype for grad in theirs[1]]


def test_output_size_of_a_transposed_convolution():
    module, x = nn.ConvTranspose2d(2, 3, 3, stride=2), torch.randn(1, 2, 4, 4)
    expected = module(x, output_size=(1, 3, 10, 9))
    torch.testing.assert_close(lk.torch.convert(module)(input=x, output_size=(1, 3, 10, 9)), expected)


def test_results_have_pytorchs_memory_order():
    picture = torch.randn(6, 7, 3).permute(2, 0, 1)
    batch = torch.randn(2, 3, 6, 7)
    last = batch.contiguous(memory_format=torch.channels_last)
    modules = [nn.Conv2d(3, 4, 3), nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last), nn.MaxPool2d(2)]
    for module, x in itertools.product(modules, [picture[None], batch, last, last[:, : 2 + 1, 1:], batch.mT]):
        assert lk.torch.convert(copy.deepcopy(module))(x).stride() == module(x).stride(), (module, x.stride())


class Doubled(nn.Conv2d):
    def forward(self, input):
        return 2 * super().forward(input)


def small_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.ConvTranspose2d(4, 2, 2))


def test_what_we_cannot_match_stays_and_is_reported():
    patched = nn.Conv2d(2, 2, 1)
    patched.forward = lambda x: x
    kept = {
        "subclass": Doubled(2, 2, 1),
        "ParametrizedConv2d": nn.utils.parametrizations.weight_norm(nn.Conv2d(2, 2, 1)),
        "replaced": patched,
        "padding_mode": nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"),
        "divisor_override": nn.AvgPool2d(2, divisor_override=1),
        "samples": nn.FractionalMaxPool2d(2, 2),
        "complex64": nn.Conv2d(2, 2, 1, dtype=torch.complex64),
    }
    types = [type(module) for module in kept.values()]
    model = nn.ModuleDict({"plain": nn.Conv2d(2, 2, 1), "far": nn.Conv2d(2, 2, 1, device="meta"), **kept})
    report = lk.torch.report(lk.torch.convert(model))
    assert report.converted == ["plain"] and "meta" in report.kept["far"]
    assert all(name in report.kept[name] and name in str(report) for name in kept)
    assert [type(module) for module in kept.values()] == types
    assert model["far"](torch.empty(1, 2, 3, 3, device="meta")).shape == (1, 2, 3, 3)


def test_parameters_hooks_and_state_stay():
    model, x, seen = small_model(), torch.randn(2, 2, 8, 8), []
    model[0].register_forward_hook(lambda module, inputs, out: out + 1)
    model[3].register_full_backward_hook(lambda *_: seen.append("backward"))
    parameters, keys, text, expected = (
        list(model.parameters()),
        list(model.state_dict()),
        repr(model),
        model(x),
    )
    assert lk.torch.convert(lk.torch.convert(model)) is model
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert list(model.state_dict()) == keys and repr(model) == text
    torch.testing.assert_close(model(x), expected)
    model(x).sum().backward()
    assert seen == ["backward"]
    assert type(lk.torch.restore(model)[0]) is nn.Conv2d


def test_what_we_refuse_goes_to_pytorch():
    pool, conv = lk.torch.convert(nn.MaxPool2d(2)), lk.torch.convert(nn.Conv2d(2, 2, 3))
    assert pool(torch.arange(4).view(1, 2, 2)).item() == 3
    assert conv(torch.ones(0, 2, 5, 5)).shape == (0, 2, 3, 3)
    with pytest.raises(RuntimeError, match="to have 2 channels, but got 3"):
        conv(torch.ones(1, 3, 5, 5))
    conv.padding_mode = "reflect"
    assert "padding_mode" in lk.torch.report(conv).kept[""]


def reloaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def gradient_penalty(model, x):
    x = x.clone().requires_grad_()
    (grad,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(grad.square().sum(), list(model.parameters()))


USES = {
    "pickle": lambda model, x: reloaded(model)(x),
    "script": lambda model, x: torch.jit.script(model)(2 * x),
    "trace": lambda model, x: torch.jit.trace(model, x)(2 * x),
    "fx": lambda model, x: torch.fx.symbolic_trace(model)(x),
    "export": lambda model, x: torch.export.export(model, (x,)).module()(2 * x),
    "vmap": lambda model, x: torch.vmap(model)(x),
    "func.grad": lambda model, x: torch.func.grad(lambda t: model(t).sum())(x),
    "jvp": lambda model, x: torch.func.jvp(model, (x,), (x,)),
    "jacobian": lambda model, x: torch.autograd.functional.jacobian(model, x[0], vectorize=True),
    "inference_mode": lambda model, x: torch.inference_mode()(model)(x),
    "gradient penalty": gradient_penalty,
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("use", USES)
def test_pytorchs_other_tools_still_work(use):
    if use in ("script", "trace") and not hasattr(torch.jit, use):
        pytest.skip("this PyTorch has no TorchScript")
    model, x = small_model().double(), torch.randn(2, 2, 8, 8, dtype=torch.float64)
    expected = USES[use](model, x)
    torch.testing.assert_close(USES[use](lk.torch.convert(model), x), expected)


def test_the_manuals_example_runs(capsys):
    page = (Path(__file__).parents[3] / "docs/python.md").read_text()
    exec(page.partition("## PyTorch")[2].split("```python")[1].split("```")[0], {})
    assert "2 modules run on libkernels, and 1 on PyTorch" in capsys.readouterr().out
