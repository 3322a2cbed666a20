"""Kernels that write where their readers want it, and chains that stay in the cache."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models.convnext import CNBlock
from torchvision.models.mobilenetv2 import InvertedResidual
from torchvision.models.squeezenet import Fire
from torchvision.ops import SqueezeExcitation

import relay_frontend as relay
from relay_frontend.emit.plan_memory import plan_memory
from relay_frontend.pytorch.seeding import seeded
from relay_frontend.runtime.execution.slots import Slots
from schedules.planning.planner import plan
from tests.helpers import assert_close, assert_matches_torch, kernels_of


def test_a_producer_writes_into_its_readers_padding():
    net = seeded(
        lambda: nn.Sequential(nn.Conv2d(3, 24, 1), nn.ReLU(), nn.Conv2d(24, 8, 5, 2, (2, 1)))
    )
    model = assert_matches_torch(net, torch.randn(2, 3, 9, 11))
    assert [name.endswith("relu+pad") for name in kernels_of(model)] == [True, False]


def test_producers_write_into_the_joined_buffer():
    net = seeded(lambda: nn.Sequential(Fire(3, 16, 12, 16), nn.Conv2d(28, 8, 1)))
    model = assert_matches_torch(net, torch.randn(2, 3, 9, 11))
    assert len(kernels_of(model)) == 4 and not any("concat" in name for name in kernels_of(model))


def test_a_joined_result_with_a_constant_and_an_input_among_its_parts():
    weight, token = torch.randn(40, 40), torch.randn(2, 1, 40)
    model = assert_matches_torch(
        lambda x: torch.cat([token, (x @ weight).relu(), x[:, :2]], 1), torch.randn(2, 9, 40)
    )
    x = torch.randn(2, 9, 40)
    first = model(x)
    model(-x)
    assert_close(first[:, 10:], x[:, :2])


@pytest.mark.parametrize(
    ("create", "chain"),
    [
        (lambda: InvertedResidual(16, 16, 1, 4), "conv2d+clamp+conv2d"),
        (lambda: CNBlock(16, 1.0, 0), "layer_norm+linear+gelu"),
        (
            lambda: nn.Sequential(
                nn.Conv2d(16, 16, 1), SqueezeExcitation(16, 4), nn.Conv2d(16, 8, 1)
            ),
            "mul+conv2d",
        ),
    ],
)
def test_a_large_map_goes_through_two_layers_in_strips(create, chain):
    net = seeded(lambda: nn.Sequential(create(), nn.Conv2d(8 if "mul" in chain else 16, 3, 3, 2)))
    model = assert_matches_torch(net, torch.randn(1, 16, 301, 250), target="llvm -num-cores=1")
    assert any(chain in name for name in kernels_of(model))


# How a layer, its input and a residual are joined; and, unless that depends on what is copied
# first, whether a result overwrites the residual.
RESIDUALS = {
    "added": (lambda layer, x, r: (layer(x) + r).relu(), True),
    "read twice": (lambda layer, x, r: layer(x) * r + r, True),
    "also the layer's input": (lambda layer, x, r: layer(r) + r, False),
    "needed later": (lambda layer, x, r: layer(layer(x) + r) + r, True),
    "transposed": (lambda layer, x, r: layer(x) + r.transpose(2, 3), None),
    "also transposed": (lambda layer, x, r: layer(x) * r + r.transpose(2, 3), None),
    "broadcast": (lambda layer, x, r: layer(x) + r[:1], None),
    "shifted": (lambda layer, x, r: layer(x) + r.roll(1, 0), None),
}


@pytest.fixture
def slots_of_calls(monkeypatch):
    """Comes to hold, for each kernel whose result has a slot, its operands' slots and that one."""
    found = []

    def plan_and_note(nodes, outputs, **options):
        slots = plan_memory(nodes, outputs, **options)
        calls = (node for node in nodes if node.outputs[0] in slots)
        found.extend(([*map(slots.get, c.inputs)], slots[c.outputs[0]]) for c in calls)
        return slots

    monkeypatch.setattr("relay_frontend.emit.call_plan.plan_memory", plan_and_note)
    return found


@pytest.mark.parametrize("name", RESIDUALS)
@pytest.mark.parametrize(("channels", "window"), [(32, 1), (32, 3), (26, 1)])
def test_a_result_overwrites_its_residual_only_where_that_is_safe(
    name, channels, window, slots_of_calls
):
    (join, overwrites), x = RESIDUALS[name], torch.randn(2, 3, 20, 20)
    first, second, layer, last = (
        nn.Conv2d(inputs, channels, side, padding="same").requires_grad_(False)
        for inputs, side in [(3, 1), (3, 1), (channels, window), (channels, 1)]
    )
    assert_matches_torch(lambda x: last(join(layer, first(x), second(x).tanh())), x)
    if overwrites is not None:
        assert any(result in operands for operands, result in slots_of_calls) == (
            overwrites and channels == 32
        )


def test_memory_stops_growing_at_the_largest_size():
    weight, sizes = torch.randn(8, 3, 3, 3), {2: torch.export.Dim.DYNAMIC}
    model = relay.compile(
        lambda x: F.max_pool2d(F.conv2d(x, weight), 2),
        (torch.ones(1, 3, 9, 9),),
        dynamic_shapes=(sizes,),
    )
    for height in (500, 7, 300):
        x = torch.randn(1, 3, height, 9)
        assert_close(model(x), F.max_pool2d(F.conv2d(x, weight), 2))
    slots = Slots()
    largest = slots.reserve([1000, 10])
    assert all(slots.reserve([size, 10]).same_as(largest) for size in range(1000))
    assert slots.reserve([5000, 10])[1].same_as(largest[1])


def test_a_residual_stream_is_reordered_once():
    layers = [nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 32)) for _ in range(3)]
    for layer in layers:
        layer.requires_grad_(False)

    def tokens(x):
        x = x.transpose(1, 2)
        for layer in layers:
            x = x + layer(x)
        return x

    kernels = kernels_of(assert_matches_torch(tokens, torch.randn(2, 32, 40)))
    assert sum(kernel.count("permute") for kernel in kernels) == 1


def chunks_and_branches(x, first, second, third):
    a, b = first(x).relu().chunk(2, 1)
    c = b + second(b).relu()
    return torch.cat([a, b, c, third(c)], 1)


def pyramid(x, first, second, third):
    maps = [first(x)]
    for _ in range(2):
        maps.append(F.max_pool2d(maps[-1], 3, 1, 1))
    return torch.cat(maps, 1)


def nested(x, first, second, third):
    y = x[:, :1].expand(-1, 16, -1, -1)
    return torch.cat([first(x), torch.cat([second(y), third(y)], 1)], 1)


def in_two_joins(x, first, second, third):
    a, b = first(x).chunk(2, 1)
    c = second(a)
    return torch.cat([c, third(c)], 1).flip(2) * torch.cat([third(b), c], 1).flip(3)


def out_of_order(x, first, second, third):
    a, b = first(x).chunk(2, 1)
    c = second(a)
    return torch.cat([b, a, c, third(c), c, third(b)], 1)


@pytest.mark.parametrize(
    ("join", "is_free"),
    [
        (chunks_and_branches, True),
        (pyramid, True),
        (nested, True),
        (in_two_joins, False),
        (out_of_order, False),
    ],
)
def test_a_joins_parts_are_read_where_they_lie(join, is_free):
    layers = [nn.Conv2d(3, 32, 1), nn.Conv2d(16, 16, 3, padding=1), nn.Conv2d(16, 16, 1)]
    layers = [layer.requires_grad_(False) for layer in layers]
    model = assert_matches_torch(lambda x: join(x, *layers), torch.randn(2, 3, 24, 24))
    if is_free:
        assert set(kernels_of(model)).isdisjoint(["", "reshape", "strided_slice"])
        assert not any("concat" in name for name in kernels_of(model))


def test_rows_that_data_counts_are_joined_with_zeros_up_to_a_fixed_count():
    layer = nn.Linear(8, 8).requires_grad_(False)

    def padded(x):
        kept = layer(x[x[:, 0] > 0])
        return torch.cat([kept, x.new_zeros(10 - kept.shape[0], 8)])

    assert_matches_torch(padded, torch.randn(7, 8))


def widening(side, stride, dilation=1):
    padding = dilation * (side // 2)
    depthwise = nn.Conv2d(48, 48, side, stride, padding, dilation, groups=48)
    return nn.Sequential(nn.Conv2d(8, 48, 1), nn.SiLU(), depthwise)


@pytest.mark.parametrize(
    ("create", "chain", "knobs"),
    [
        (lambda: widening(3, 2), "conv2d+silu+conv2d", {}),
        (lambda: widening(5, 1, 2), "conv2d+silu+conv2d", {"cache_share": 32, "overlap_share": 1}),
        (lambda: InvertedResidual(8, 8, 1, 6), "clamp+conv2d+clamp+conv2d+add", {"cache_share": 2}),
        (lambda: InvertedResidual(8, 8, 1, 6), "clamp+conv2d+clamp+conv2d+add", {"cache_share": 0}),
        (lambda: nn.Sequential(widening(1, 1)[:2], nn.Conv2d(48, 8, 1)), "conv2d+silu+conv2d", {}),
    ],
)
def test_a_widened_map_never_leaves_the_cache(create, chain, knobs, monkeypatch):
    def with_knobs(workload, options):
        return plan(workload, options, {f"strips.{name}": n for name, n in knobs.items()})

    monkeypatch.setattr("relay_frontend.transform.plan_kernels.plan", with_knobs)
    net = seeded(lambda: nn.Sequential(nn.Conv2d(3, 8, 1), create(), nn.AvgPool2d(2, 1)))
    target = "llvm -mcpu=nehalem -num-cores=2"
    model = assert_matches_torch(net, torch.randn(2, 3, 75, 61), target=target)
    assert any(chain in name for name in kernels_of(model))
