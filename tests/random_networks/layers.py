"""The steps of a random network. Each returns an expression of the value named `v`."""

import torch

CHANNELS = (1, 2, 3, 4, 6, 8, 12, 16, 17, 24, 32, 40, 65)


def convolution(net, v):
    channels = max(net.shape(v)[1], 1)
    groups = net.pick(1, 1, channels, net.pick(*(g for g in (1, 2, 3, 4) if channels % g == 0)))
    filters = groups * net.pick(1, 2, 5) if groups > 1 else net.pick(channels, *CHANNELS)
    shape = (filters, channels // groups, *net.pair(1, 1, 2, 3, 3, 5))
    weight = net.weight(*shape, scale=torch.Size(shape[1:]).numel() ** -0.5)
    window = net.pair(1, 1, 1, 2, 3), net.pair(0, 1, 1, 2), net.pair(1, 1, 1, 2)
    options = ", ".join(map(repr, net.pick(window, window, (1, "same", 1))))
    return f"F.conv2d({v}, {weight}, {net.pick(None, net.weight(filters))}, {options}, {groups})"


def wide_convolution(net, v):
    """The kind that Winograd's algorithm takes."""
    weight = net.weight(net.pick(32, 40, 64), net.shape(v)[1], 3, 3, scale=0.1)
    return f"F.conv2d({v}, {weight}, padding={net.pair(0, 1, 1, 2)})"


def pooling(net, v):
    window = f"{v}, {net.pair(1, 2, 3)}, {net.pair(1, 2, 3)}, {net.pair(0, 1)}"
    ceil_mode = net.pick(True, False)
    return net.pick(
        f"F.max_pool2d({window}, {net.pair(1, 1, 2)}, {ceil_mode})",
        f"F.avg_pool2d({window}, {ceil_mode}, {net.pick(True, False)}, {net.pick(None, None, 3)})",
        f"F.adaptive_avg_pool2d({v}, {net.pair(1, 2, 3, 7)})",
    )


def unfold(net, v):
    options = net.pair(1, 2, 3), net.pair(1, 1, 2), net.pair(0, 1), net.pair(1, 1, 2)
    return f"F.unfold({v}, *{options})"


def regions(net, v):
    options = net.pair(1, 2, 3, 7), net.pick(1.0, 0.5), net.pick(-1, 1, 2), net.pick(True, False)
    return f"roi_align({v}, boxes, *{options})"


def batch_norm(net, v):
    mean, variance, weight, bias = (net.weight(*net.shape(v)[1:2]) for _ in range(4))
    return f"F.batch_norm({v}, {mean}, {variance}.abs() + 0.5, {weight}, {bias})"


def product(net, v):
    features, filters = net.shape(v)[-1], net.pick(*CHANNELS)
    if features > 2000:
        return f"{v}.mean(-1)"
    weight, bias = net.weight(filters, features, scale=0.3), net.pick(None, net.weight(filters))
    linear = f"F.linear({v}, {weight}, {bias})"
    gram = [f"{v} @ {v}.transpose(-1, -2)"] if len(shape := net.shape(v)) > 1 else []
    return net.pick(linear, linear, f"{weight}.T", *gram * (max(shape) < 200))


def activation(net, v):
    name = net.pick("relu", "relu", "relu6", "hardswish", "silu", "gelu", "tanh", "leaky_relu")
    return net.pick(*[f"F.{name}({v})"] * 3, f"1 - {v} * 0.5", f"{v} * ({v} > 0.3)")


def arithmetic(net, v):
    shape = net.shape(v)
    partial = [net.pick(1, size) for size in shape[net.axis(v) :]]
    alike = [name for name in ("x", *net.steps) if net.shape(name) == shape]
    by_channel = net.weight(*shape[1:2], *[1] * len(shape[2:]))
    other = net.pick(net.pick(*alike), net.operand(), net.weight(*partial), by_channel)
    form = net.pick("{} + {}", "{} + {}", "{} * {}", "{} - {}", "torch.maximum({}, {})")
    return form.format(*net.random.sample([v, other], 2))


def reduction(net, v):
    axes = sorted({net.axis(v), net.axis(v)})
    return net.pick(
        f"{v}.{net.pick('sum', 'mean', 'amax', 'amin')}({axes}, {net.pick(True, False)})",
        f"{v} * {v}.mean({axes}, True).sigmoid()",
        f"{v}.{net.pick('softmax', 'log_softmax')}({net.axis(v)})",
    )


def view(net, v):
    rank, (first, last) = len(net.shape(v)), sorted([net.axis(v), net.axis(v)])
    return net.pick(
        f"{v}.permute({net.random.sample(range(rank), rank)})",
        f"{v}.transpose({first}, {last})",
        f"{v}.flatten({first}, {last})",
        f"{v}.unflatten({first}, {net.pick((2, -1), (-1, 2), (-1, 3), (4, -1))})",
        f"{v}.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)",
        f"{v}.transpose({first}, {last}).reshape({v}.shape)",
        f"{v}.unsqueeze({net.random.randint(0, rank)})",
        f"{v}.repeat({[net.pick(1, 1, 2) for _ in range(rank)]})",
    )


def cut(net, v):
    span = f"{net.pick('', 1, 2, -3)}:{net.pick('', '', -1, 4)}:{net.pick('', '', 2, 3)}"
    return f"{v}[{':, ' * net.axis(v)}{net.pick(span, span, span, 0, -1)}]"


def join(net, v):
    parts = ", ".join(net.pick(v, net.operand(), f"{v}.relu()") for _ in range(net.pick(1, 2)))
    widths = [net.pick(0, 1, 2, -1) for _ in range(net.pick(2, 4, 6))]
    return net.pick(
        f"torch.{net.pick('cat', 'cat', 'stack')}([{v}, {parts}], {net.axis(v)})",
        f"F.pad({v}, {widths}, value={net.pick(0, 0, 1.5)})",
    )


def rearrangement(net, v):
    axis, size = net.axis(v), net.pick(1, 2, 3)
    order = [net.random.randrange(max(net.shape(v)[axis], 1)) for _ in range(net.pick(1, 3, 4))]
    return net.pick(
        f"{v}.flip({axis})",
        f"{v}.roll({net.pick(1, -2, 5)}, {axis})",
        f"{v}.chunk({size + 1}, {axis})[{net.pick(0, 1)}]",
        f"torch.cat({v}.chunk(2, {axis})[::-1], {axis})",
        f"{v}.index_select({axis}, torch.tensor({order}))",
        f"{v}.unfold({axis}, {size}, {net.pick(1, 2)})",
        f"{v}.unsqueeze({axis}).expand({[-1] * axis + [size] + [-1] * len(net.shape(v)[axis:])})",
        f"{v}.slice_scatter({v}.narrow({axis}, 0, 1) * 2, {axis}, -1)",
    )


def norm(net, v):
    shape = net.shape(v)
    last, channels = shape[-net.pick(1, 1, 2) :], shape[1:2]
    return net.pick(
        f"F.layer_norm({v}, {last}, {net.weight(*last)}, {net.pick(None, net.weight(*last))})",
        f"F.group_norm({v}, {net.pick(1, 2, 4)}, {net.weight(*channels)}, {net.weight(*channels)})",
        f"F.normalize({v}, dim={net.axis(v)})",
        f"{v}.cumsum({net.axis(v)})",
        f"{v}.sort({net.axis(v)}).values",
        f"torch.where({v} > 0.3, {v}, {net.operand()})",
    )


def attention(net, v):
    if len(shape := net.shape(v)) < 3 or max(shape) > 200:
        return f"{v}.sigmoid()"
    keys = f"F.linear({v}, {net.weight(shape[-1], shape[-1], scale=0.2)})"
    return f"F.scaled_dot_product_attention({v}, {keys}, {v}, is_causal={net.pick(False, True)})"


def other_convolution(net, v):
    """In one to three dimensions, or transposed."""
    _, channels, *sides = net.shape(v) if len(net.shape(v)) > 2 else (1, 1, 1)
    filters, window = net.pick(*CHANNELS), [net.pick(1, 2, 3) for _ in sides]
    name, ends = net.pick(("conv", (filters, channels)), ("conv_transpose", (channels, filters)))
    if channels > 200:
        return f"{v}.mean(1, True)"
    options = f"{net.pick(None, net.weight(filters))}, {net.pick(1, 2)}, {net.pick(0, 1)}"
    return f"F.{name}{len(sides)}d({v}, {net.weight(*ends, *window, scale=0.2)}, {options})"


def resize(net, v):
    size = net.pick(f"scale_factor={net.pick(2, 0.5, 1.5)}", f"size={net.pair(1, 4, 7, 12)}")
    return net.pick(
        *[f"F.interpolate({v}, {size}, mode={net.pick('nearest', 'bilinear')!r})"] * 2,
        f"F.pad({v}, {net.pair(0, 1, 2) * 2}, {net.pick('reflect', 'replicate', 'circular')!r})",
        f"F.pixel_{net.pick('shuffle', 'unshuffle')}({v}, 2)",
    )


def other_dtype(net, v):
    """Through whole numbers, truth values or float64, and back."""
    axis, whole = net.axis(v), f"({v} * 3).clamp(-99, 99).{net.pick('long', 'int', 'short')}()"
    inner = net.pick(
        f"({whole} {net.pick('//', '%', '*', '&', '>>')} {net.pick(2, 3, 5)})",
        f"{whole}.{net.pick('sum', 'amax', 'cumsum')}({axis})",
        f"({v} > 0.3).{net.pick('any', 'all', 'sum')}({axis}, True)",
        f"torch.cat([{v} > 0.3, {v} < -0.3], {axis})",
        f"F.pad({whole}, (1, 2), value=3)",
        f"({v}.double() * 0.1).{net.pick('sum', 'softmax', 'flip')}({axis})",
        f"{v}.gather({axis}, ({v} > 0.3).long())",
        f"({v} + torch.arange({v}.shape[-1]) / {v}.shape[-1])",
    )
    return f"{inner}.to({v}.dtype)"


def selection(net, v):
    """A size that data decides, and that is summed away."""
    axis = net.axis(v)
    rows = f"{v}.transpose(0, {axis})"
    chosen = f"{rows}[{rows}{'[..., 0]' * (len(net.shape(v)) - 1)} > {net.pick(-0.3, 0.3, 9)}]"
    return net.pick(
        f"{chosen}.tanh().sum(0, True)",
        f"torch.cat([{chosen}, {rows}]).square().sum(0, True)",
        f"{v} + {v}[{v} > 0.3].sum() * 0.001",
        f"({v} > 0.3).nonzero().sum(0).to({v}.dtype)",
    )


def assignment(net, v):
    """A change in place through a view, of a tensor that is read before and after it."""
    index = f"{'slice(None), ' * net.axis(v)}{net.pick(0, -1, 'slice(1, None, 2)', 'slice(2)')},"
    view = net.pick(f"t[{index}]", f"t.transpose(0, {net.axis(v)})[{index}]", "t")
    change = net.pick("mul_(2)", "relu_()", "fill_(0.5)", f"copy_({view} + 1)")
    return f"(lambda t: t * 3 + [{view}.{change}, t][1])({v} + 1)"


# These are several layers in the order that a pass looks for, which chance would seldom give.


def _layer(net, v, channels, filters, side=1, groups=1, stride=1):
    """A convolution, and what is folded or fused into it."""
    weight = net.weight(filters, channels // groups, side, side, scale=0.3 / side)
    bias = net.pick(None, net.weight(filters))
    v = f"F.conv2d({v}, {weight}, {bias}, {stride}, {side // 2}, 1, {groups})"
    for _ in range(net.pick(0, 1, 2)):
        v = f"({v} {net.pick('*', '+')} {net.weight(net.pick(filters, filters, 1), 1, 1)})"
    return net.pick(v, f"{v}.relu()", f"{v}.sigmoid()", f"F.hardswish({v})")


def padded_pair(net, v):
    """The first writes inside the second's padding."""
    between, filters = net.pick(*CHANNELS), net.pick(*CHANNELS, 32, 64)
    v = _layer(net, v, net.shape(v)[1], between, net.pick(1, 3))
    return _layer(net, v, between, filters, net.pick(3, 3, 5), stride=net.pick(1, 1, 2))


def branches(net, v):
    """Each writes its part of the joined result."""
    channels, axis, filters = net.shape(v)[1], net.pick(1, 1, 1, 0, 2, 3), net.pick(*CHANNELS)
    parts = [
        _layer(net, v, channels, net.pick(*CHANNELS) if axis == 1 else filters, net.pick(1, 3))
        for _ in range(net.pick(1, 2, 3))
    ]
    parts += net.pick([], [], [v], [f"F.max_pool2d({v}, 3, 1, 1)"], [net.operand()])
    return f"torch.cat([{', '.join(net.random.sample(parts, len(parts)))}], {axis})"


def chain(net, v):
    """A pointwise layer, after one that it may take in."""
    channels, filters = net.shape(v)[1], net.pick(*CHANNELS)
    depthwise = _layer(net, v, channels, channels, net.pick(3, 5), channels, net.pick(1, 1, 2))
    first = net.pick(depthwise, depthwise, f"({v} * {v}.mean((2, 3), True).sigmoid())")
    normed = f"F.layer_norm({v}.permute(0, 2, 3, 1), ({channels},), {net.weight(channels)})"
    return net.pick(
        _layer(net, first, channels, filters),
        f"{_layer(net, first, channels, channels)} + {v}",
        f"F.gelu(F.linear({normed}, {net.weight(filters, channels)})).permute(0, 3, 1, 2)",
    )


CHAINS = (chain, chain, padded_pair, branches)
IMAGES = (
    *[convolution] * 4,
    *[wide_convolution, pooling] * 2,
    *(unfold, regions, batch_norm, resize, resize),
    *(padded_pair, branches, branches, chain),
)
ANY_RANK = (
    *[product, activation, arithmetic, view, rearrangement] * 2,
    *(arithmetic, view, reduction, reduction, cut, join, join, batch_norm, norm, norm),
    *(attention, other_convolution, other_dtype, other_dtype, selection, assignment),
)
