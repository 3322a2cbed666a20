"""`torch.compile(..., backend="topi_ext")`, against eager PyTorch."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import relay_frontend as relay
from relay_frontend.pytorch.backend import stage
from relay_frontend.pytorch.backend.options import BackendOptions
from tests.helpers import assert_close
from tests.topi_ext.gradients.backward_passes import with_gradients


def compiled(function, options=(), **keywords):
    """Strictly, since PyTorch would give the right values too."""
    options = {"fallback": False, **dict(options)}
    return torch.compile(function, backend="topi_ext", options=options, **keywords)


def network():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU(inplace=True)),
        *(nn.MaxPool2d(3, 2, 1), nn.Conv2d(16, 16, 3, padding=1), nn.Dropout(0.3)),
        *(nn.Dropout2d(0.2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5)),
    )


def assert_trains_alike(module, *shapes, **options):
    """Results, gradients and buffers, over steps between which the weights change."""
    twin = copy.deepcopy(module)
    ours = compiled(module, **options)
    for shape in shapes:
        x, states = torch.randn(shape), []
        for function, owner in ((ours, module), (twin, twin)):
            owner.zero_grad()
            torch.manual_seed(1)  # dropout draws from PyTorch's generator
            state = with_gradients(function, x)
            # Together, since a gradient that is 0 but for rounding has no scale of its own.
            state.append(torch.cat([weight.grad.flatten() for weight in owner.parameters()]))
            states.append([*state, *owner.buffers()])
            for weight in owner.parameters():
                weight.data *= 0.9
        assert_close(*states)


def test_training_updates_statistics_and_sees_new_weights():
    assert_trains_alike(network(), *[(4, 3, 20, 20)] * 3)


def test_frozen_statistics_and_channels_last_weights():
    assert_trains_alike(network().eval().to(memory_format=torch.channels_last), (2, 3, 9, 9))


def test_one_build_trains_at_any_size(monkeypatch):
    builds, build = [], stage.Variant
    monkeypatch.setattr(stage, "Variant", lambda *args: builds.append(args) or build(*args))
    width = 26 if torch.__version__ < "2.13" else 20  # Dynamo itself guarded on a pool's parity
    assert_trains_alike(network(), (4, 3, 20, 22), (5, 3, 31, width), dynamic=True)
    assert len(builds) == 2  # forward and backward


def test_a_transformer_layer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
    assert_trains_alike(layer, (2, 7, 16))


def test_a_decoder():
    layers = nn.GroupNorm(2, 4), nn.SiLU(), nn.Upsample(scale_factor=2), nn.ReflectionPad2d(1)
    rest = nn.ConvTranspose2d(4, 4, 2, 2), nn.Upsample((9, 8), mode="bilinear"), nn.Softmax(1)
    assert_trains_alike(nn.Sequential(*layers, *rest), (2, 4, 5, 6))


@torch.no_grad()
def test_inference_sees_weights_change_behind_autograds_back():
    module, x = network().eval(), torch.randn(2, 3, 12, 12)
    ours = compiled(module)
    for changed in (module[0].weight.data, module[1].running_var.numpy(), module[-1].bias):
        assert_close(ours(x), module(x))
        changed += 1
    assert_close(ours(x), module(x))


def test_views_strides_sizes_and_mutations_are_as_in_eager():
    def function(x, total):
        y = x.t().exp()
        total += y.sum()
        return x[1:, ::2], y, y[1], y.sum().expand(2, 3), x.shape[0] * 2, None

    ours = compiled(function, dynamic=True)
    for rows in (5, 7):
        x, totals = torch.randn(rows + 1, 4)[1:], (torch.ones(()), torch.ones(()))
        got, want = ours(x, totals[0]), function(x, totals[1])
        assert_close([got[:4], totals[0]], [want[:4], totals[1]])
        assert [t.stride() for t in got[:4]] == [t.stride() for t in want[:4]]
        assert got[4:] == want[4:]
        assert (got[0].data_ptr(), got[2].data_ptr()) == (x[1].data_ptr(), got[1][1].data_ptr())


def test_a_size_that_data_decides(sizes_from_data):
    def function(x):
        return x[x > 0].sqrt()

    x = torch.randn(4, 5)
    ours = compiled(function, fullgraph=True)
    assert_close(with_gradients(ours, x), with_gradients(function, x))


@torch.no_grad()
def test_attention_in_inference():
    query = torch.randn(2, 2, 5, 8)

    def function(x):
        return F.scaled_dot_product_attention(x, x * 2, x + 1, is_causal=True)

    assert_close(compiled(function)(query), function(query))


@torch.no_grad()
def test_fused_transformer_layers_in_inference():
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    x = torch.randn(2, 3, 8)

    def function(x):
        return layer(x), layer.self_attn(x, x, x, need_weights=False)[0]

    assert_close(compiled(function, fullgraph=True)(x), function(x))


def test_numbers_that_change_between_calls():
    def function(x, count, scale):
        return F.leaky_relu(x, 1 / len(x)) * count * scale

    ours = compiled(function, dynamic=True)
    for rows, *numbers in [(5, 3, 0.5), (9, 3, 0.25), (9, -4, 0.25)]:
        x = torch.randn(rows)
        got, want = (
            with_gradients(lambda x, f=f, n=numbers: f(x, *n), x) for f in (ours, function)
        )
        assert_close(got, want)


def test_integers_whose_product_overflows():
    ours = compiled(lambda x, a, b, c: (x + a - b) * c, dynamic=True)
    assert ours(torch.arange(2), 2**31, 2**31 + 1, 2**31 + 2).tolist() == [-(2**31) - 2, 0]


def test_a_view_of_a_changed_input_that_has_gaps():
    def function(x, weight):
        x[0] = 2.0
        return x[1:] * weight

    x, weight = torch.randn(4, 8), torch.randn(4)
    got, want = (
        with_gradients(lambda weight, f=f: f(x.clone()[1:, ::2], weight), weight)
        for f in (compiled(function), function)
    )
    assert_close(got, want)


def test_dropout_in_a_checkpoint():
    def function(x):
        return checkpoint(lambda x: F.dropout(x.sin()).cos(), x, use_reentrant=False)

    x, states = torch.randn(9), []
    for each in (compiled(function, fullgraph=True), function):
        torch.manual_seed(1)
        states.append(with_gradients(each, x))
    assert_close(*states)


def test_gradients_that_are_our_formulas():
    def function(x, grid):
        padded = F.pad(F.softshrink(x), (1, 0, 0, 2), "replicate")
        return F.grid_sample(padded, grid, align_corners=False)

    args = torch.randn(1, 2, 3, 4), torch.randn(1, 3, 2, 2)
    assert_close(with_gradients(compiled(function), *args), with_gradients(function, *args))


@pytest.mark.parametrize(
    "optimizer",
    [partial(torch.optim.AdamW, amsgrad=True), partial(torch.optim.SGD, momentum=0.9)],
)
def test_clipping_and_stepping_lists_of_tensors(optimizer):
    def trained(wrap):
        torch.manual_seed(1)
        weights = [nn.Parameter(torch.randn(size)) for size in (3, 2)]
        owner = optimizer(weights, 0.1, weight_decay=0.1, foreach=True)
        step = wrap(lambda: (nn.utils.clip_grad_norm_(weights, 1.0), owner.step()))
        for _ in range(3):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            step()
        return [weight.detach() for weight in weights]

    assert_close(trained(compiled), trained(lambda step: step))


def test_a_refusal_names_the_layer_and_its_remedy_works():
    class Airy(nn.Module):
        def forward(self, x):
            return torch.special.airy_ai(x)

    module, x = nn.Sequential(nn.ReLU(), nn.Sequential(Airy())), torch.ones(4)
    with pytest.raises(relay.UnsupportedOperatorError, match=r"airy_ai \(in 1\.0\); see custom_c"):
        compiled(module)(x)
    options = {"custom_convert_map": {"aten::special_airy_ai": lambda inputs, _: inputs[0]}}
    assert_close(compiled(module, options=options)(x), x)


def test_the_options_are_those_of_compile():
    options = BackendOptions.of({"winograd": False, "tuning_records": ()}, None)
    assert not options.build.winograd and not options.build.history.best
    assert BackendOptions.of({}, None).build.winograd
    for name in ("target", "dump_ir", "winnograd"):
        with pytest.raises(
            ValueError, match=f"unknown option '{name}'; there are calibration.*winograd"
        ):
            BackendOptions.of({name: None}, None)


def test_refusals(sizes_from_data):
    with pytest.raises(relay.UnsupportedOperatorError, match=r"aten\.randperm"):
        compiled(lambda x: torch.randperm(x[x > 0].shape[0]), fullgraph=True)(torch.ones(4))
    with pytest.raises(RuntimeError, match="mode='max-autotune' is for Inductor"):
        torch.compile(torch.cos, backend="topi_ext", mode="max-autotune")(torch.ones(4))
    with pytest.raises(relay.UnsupportedOperatorError, match="dtype complex64"):
        compiled(lambda x: x + 1)(torch.ones(4, dtype=torch.complex64))
    x = torch.ones(4, requires_grad=True)
    with pytest.raises(RuntimeError, match="double backward"):
        torch.autograd.grad(compiled(torch.sin)(x).sum(), x, create_graph=True)[0].sum().backward()


def adding_to_the_first_column(x):
    y = x * 2
    first = y[:, 0].contiguous()
    first += 1
    return y


@pytest.mark.parametrize(
    ("function", "calls"),
    [
        (adding_to_the_first_column, [(torch.ones(rows, 2, 1),) for rows in (2, 1)]),
        (lambda x: (x * 2).gt_(0).sum() / max(len(x), 1), [(torch.ones(n),) for n in (3, 0)]),
        (lambda x, n: x * n / max(n, 1), [(torch.ones(2), n) for n in (3, 0)]),
    ],
)
def test_sizes_of_0_and_1(function, calls):
    ours = compiled(function, dynamic=True)
    for args in calls:
        assert_close(ours(*args), function(*args))


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_a_write_whose_reach_data_decides_is_refused():
    x = torch.ones(1, 2, 1)
    with pytest.raises(Exception, match="whether contiguous copies depends on a size that data"):
        compiled(lambda x: adding_to_the_first_column(x[x[:, 0, 0] > 0]))(x)
    unseen = compiled(lambda x: x[x[:, 0, 0] > 0][:, 0].contiguous().add_(1))
    assert unseen(x).tolist() == [[2]]
