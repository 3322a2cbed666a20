"""Each case is one line. A family compiles once, as a function that returns all of its cases."""

import functools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torchvision import ops

import relay_frontend as relay
from relay_frontend.pytorch.seeding import fixed_seed

with fixed_seed():
    IMAGE, KERNEL, EVEN_KERNEL = (
        torch.randn(2, 4, 7, 9),
        torch.randn(6, 2, 3, 3),
        torch.randn(3, 4, 2, 4),
    )
    CUBE, MATRIX, VECTOR = torch.randn(2, 3, 4), torch.randn(5, 4), torch.randn(4)
    SPECIAL = torch.tensor([-math.inf, -7.5, -0.5, 0.0, 0.5, 2.5, math.inf, math.nan])
    WHOLE = torch.tensor([-3, -1, 0, 1, 2, 5, 100, 255])
    BOXES = torch.tensor([[0.5, 1.0, 6.0, 5.5], [2.0, 0.0, 8.5, 3.0]])


def _assigned(x):
    y = x.clone()
    y[:, 1] = 7
    y[..., 1:3] *= x[..., :2]
    return y


def _written_through_a_view(x):
    y = x + 1
    view = y[0]
    y.relu_()
    return view


WINDOWS = {
    "conv2d": lambda x: F.conv2d(x, KERNEL, KERNEL[:, 0, 0, 0], (2, 1), (1, 2), (1, 2), 2),
    "conv2d same": lambda x: F.conv2d(x, EVEN_KERNEL, padding="same", dilation=(1, 2)),
    "conv2d valid unbatched": lambda x: F.conv2d(x[0], EVEN_KERNEL, padding="valid"),
    "unfold": lambda x: F.unfold(x, (2, 3), dilation=(2, 1), padding=(1, 0), stride=(1, 2)),
    "unfold unbatched": lambda x: F.unfold(x[1], 2),
    "roi_align of a list": lambda x: ops.roi_align(
        x, [BOXES, BOXES[:1]], (2, 3), 0.5, aligned=True
    ),
    "max_pool2d": lambda x: F.max_pool2d(x, (2, 3), padding=1, dilation=(2, 1), ceil_mode=True),
    "avg_pool2d": lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
    "avg_pool2d divisor": lambda x: F.avg_pool2d(x[0], 2, divisor_override=3),
    "adaptive_avg_pool2d": lambda x: F.adaptive_avg_pool2d(x, (3, None)),
    "batch_norm not affine": lambda x: F.batch_norm(x, VECTOR, VECTOR.abs(), eps=0.1),
}
ARITHMETIC = {
    "alpha": lambda x, n: torch.add(x, n, alpha=3) - torch.sub(n, 2, alpha=2),
    "rsub": lambda x, n: torch.rsub(x, 1.5, alpha=2),
    "integer plus float": lambda x, n: n + 0.5,
    "integer division": lambda x, n: n / 2,
    "floor division": lambda x, n: n // 2 * 100 + n % 3 * 10 + n.div(2, rounding_mode="trunc"),
    "bytes wrap": lambda x, n: n.to(torch.uint8) * 3 + 7,
    "scalar tensor does not promote": lambda x, n: x * n[4].double(),
    "integer compared with fraction": lambda x, n: n >= 1.5,
    "logic": lambda x, n: ~(x > 0) & (n != 0) | (x != x),
    "where": lambda x, n: torch.where(x < 0, n, 0.25).masked_fill(n == 5, -math.inf),
    "clamp": lambda x, n: n.clamp(0.5, 4) + x.clamp(max=1),
    "powers": lambda x, n: x**2 + n**3 + 2.0 ** x.clamp(-1, 1),
    "roots": lambda x, n: x**0.5,
    "casts": lambda x, n: x.clamp(-9, 9)[:7].int() + x[:7].bool(),
    "relu in place": lambda x, n: F.relu6((x * 4).relu_(), inplace=True),
    "activations": lambda x, n: F.leaky_relu(x, 0.2) + x.sigmoid() + x.tanh() + F.hardsigmoid(x),
    # Of finite numbers: PyTorch's GELU of infinity is NaN on some CPUs, and infinity on others.
    "smooth activations": lambda x, n: sum(
        f(x[2:6] * -3) for f in (F.gelu, torch.nn.GELU("tanh"), F.silu, F.hardswish)
    ),
    "constants that divide by zero": lambda x, n: (torch.ones(8) / 0).relu() + (x / 0).relu(),
    "a border that divides": lambda x, n: F.pad(x, (0, 8)).reciprocal().relu(),
    "constants that wrap": lambda x, n: (
        (torch.arange(1) - 2 < 0) & (F.pad(n.byte(), (8, 0)) - 3 > 9)
    ),
    "constants that turn negative": lambda x, n: (2 ** (3 - torch.arange(8)).double()).long(),
    "linspace between tensors": lambda x, n: torch.linspace(x[1], n[5], 7),
    "linspace of integers": lambda x, n: torch.linspace(4.3, 1, 50, dtype=torch.int64),
    "constants that are narrowed": lambda x, n: (torch.full((8,), -200) * 3).char().abs(),
    "the first true": lambda x, n: (x > 0).max(0).indices,
    "a volume sampled nowhere": lambda x, n: sum(
        F.grid_sample(
            n.view(1, 1, 2, 2, 2) * 1.0, x.repeat(3).view(1, 1, 1, 8, 3), "bilinear", mode, True
        )
        for mode in ("zeros", "border", "reflection")
    ).flatten(),
    "booleans compared": lambda x, n: ((x > 0) < (n > 0)) | ((x > 1) == (n < 1)),
    "decomposed": lambda x, n: torch.addcmul(x, x, n, value=2) + x.square(),
    "arange": lambda x, n: torch.arange(8) + torch.arange(1, -1, -0.25) + torch.ones_like(n),
}
MATHEMATICS = {
    **{
        name: lambda x, n, name=name: getattr(torch, name)(x)
        for name in (
            *("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "lgamma"),
            *("exp2", "expm1", "log2", "log10", "log1p", "erfc", "sign", "signbit", "frac"),
            *("isinf", "isfinite", "nan_to_num"),
        )
    },
    **{
        name: lambda x, n, name=name: getattr(torch, name)(x[:, None], x)
        for name in (
            *("atan2", "hypot", "copysign", "nextafter", "fmax", "fmin"),
            *("fmod", "remainder", "floor_divide"),
        )
    },
    **{
        name: lambda x, n, name=name: getattr(F, name)(x)
        for name in ("elu", "selu", "celu", "softplus", "mish", "logsigmoid", "glu", "softsign")
    },
    "in float64": lambda x, n: x.double().atan() + F.elu(x.double()) + F.mish(x.double()) % 3,
    "small inputs": lambda x, n: F.elu(n * -1e-9) * 1e9 + F.softplus(n - 30.0).log(),
    "a quotient that rounds up": lambda x, n: n.float() // 0.1,
    "prelu": lambda x, n: F.prelu(x[None], n.float()) + F.threshold(x, 0.5, 3),
    "round to decimals": lambda x, n: (x / 7).round(decimals=2) + (n * 7.0).round(decimals=-1),
}
INTEGERS = {
    "floor division": lambda n: n[:, None] // (n | 1),
    "truncated division": lambda n: n[:, None].div(n | 1, rounding_mode="trunc"),
    "remainders": lambda n: n[:, None] % (n | 1) * 1000 + n.fmod(-3) + 7 % (n | 1),
    "division of bytes": lambda n: n.byte() // (n.byte() | 1) + n.char() % -7,
    "powers": lambda n: n[:, None] ** n,
    "powers of numbers": lambda n: 2**n + n**5 + n.byte() ** 4,
    "bitwise": lambda n: (n[:, None] & n) + (n ^ 5) + (~n.byte() > 3) + n.sign(),
    "left shifts": lambda n: (n[:, None] << n) + (n.byte() << 3),
    "right shifts": lambda n: (n[:, None] >> n) + (n.byte() >> n.byte()) + (n.char() >> 1),
}
MOVEMENT = {
    "views": lambda x: x.permute(2, 0, -2).reshape(4, -1).t().unsqueeze(-1).squeeze().flatten(),
    "slices": lambda x: x[-1, 1:99, ::3],
    "empty slice": lambda x: x[:, 2:1],
    "joins": lambda x: torch.cat([torch.stack(x.unbind(1), -1), x.mT[..., :1].long()], 2),
    "splits": lambda x: x.chunk(2, -1)[1] - x.split([1, 2], 1)[1].mean(1, True).split(2, 2)[0],
    "expand and repeat": lambda x: x[:, :1].expand(3, -1, 2, -1).repeat(1, 2, 1, 3),
    "pad and crop": lambda x: F.pad(x, (1, -2, 0, 2), value=1.5),
    "assignment": _assigned,
    "flip and roll": lambda x: x.flip(0, -1).roll((1, -5), (1, 2)) + x.roll(7),
    "windows of an axis": lambda x: x.unfold(2, 2, 1).unfold(1, 2, 2),
    "diagonals": lambda x: x.diagonal_scatter(x.diagonal(-1, 2, 1) * 2, 1, 1, 2),
    "triangles": lambda x: x.tril(1) + x.triu() * torch.eye(3, 4) + torch.linspace(0, 1, 4),
    "meshgrid": lambda x: torch.stack(torch.meshgrid(x[0, 0], x[1, :, 0], indexing="xy")),
    "pixel shuffle": lambda x: F.pixel_unshuffle(F.pixel_shuffle(x.view(1, 4, 2, 3), 2).mT, 2),
    "channel shuffle": lambda x: F.channel_shuffle(x.mT, 2),
    "reflect": lambda x: F.pad(x, (3, -1, 1, 2), "reflect"),
    "replicate": lambda x: F.pad(x[None], (5, 0, -1, 2, 1, 1), "replicate"),
    "circular": lambda x: F.pad(x, (-1, 3), "circular"),
    "assignment with a step": lambda x: x.slice_scatter(-x[..., :2], 2, 1, None, 2),
    "repeat each": lambda x: x.narrow(2, 1, 2).repeat_interleave(3, 1).tensor_split(2, 1)[1],
    "written through a view": _written_through_a_view,
}
PRODUCTS = {
    "linear": lambda x: F.linear(x, MATRIX, MATRIX[:, 0]),
    "addmm": lambda x: torch.addmm(MATRIX[:, 1], x[0], MATRIX.T, beta=0.5, alpha=2),
    "bmm": lambda x: torch.bmm(x, x.mT),
    "broadcast matmul": lambda x: MATRIX @ x.mT,
    "vectors": lambda x: x @ VECTOR + VECTOR @ x.mT + VECTOR @ VECTOR,
    "einsum": lambda x: torch.einsum("bij,kj->kbi", x, MATRIX),
    "sums": lambda x: x.sum((0, -1), keepdim=True) + x.mean() + (x > 0).sum(1, keepdim=True),
    "extremes": lambda x: x.amax(1) + x.min(1).values + x.prod(1),
    "softmax": lambda x: x.softmax(1) + x.log_softmax(-1, dtype=torch.float64),
}
DYNAMIC = {
    "flatten": lambda x: x.view(-1, 12) + x.flatten(1),
    "slices": lambda x: torch.cat([x[::2], x[:2], x[-2:]]),
    "rearranged": lambda x: x.flip(0).roll(3, 0) + x.diagonal(1, 0, 2).sum(),
    "size as a number": lambda x: x.sum(0) / (x.shape[0] + 1) ** 0.5,
    "made from a size": lambda x: torch.arange(x.size(0)) + x.new_ones(x.size(0)),
    "product": lambda x: x.flatten(1).T @ x.flatten(1),
}
FAMILIES = {
    "windows": (WINDOWS, (IMAGE,)),
    "arithmetic": (ARITHMETIC, (SPECIAL, WHOLE)),
    "mathematics": (MATHEMATICS, (SPECIAL, WHOLE)),
    "integers": (INTEGERS, (WHOLE,)),
    "movement": (MOVEMENT, (CUBE,)),
    "products": (PRODUCTS, (CUBE,)),
}


def _all_of(cases):
    return lambda *args: {name: case(*args) for name, case in cases.items()}


@functools.cache
def _compiled_outputs(family):
    cases, args = FAMILIES[family]
    return relay.compile(_all_of(cases), args)(*args)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("family", "name"), [(family, name) for family in FAMILIES for name in FAMILIES[family][0]]
)
def test_matches_pytorch(family, name):
    cases, args = FAMILIES[family]
    torch.testing.assert_close(_compiled_outputs(family)[name], cases[name](*args), equal_nan=True)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x[2], (2, 4)),
        (lambda x: x.view(-1, 3), (2, 4)),
        (lambda x: F.unfold(x[None], 3), (2, 4)),
        (lambda x: x.unfold(0, 3, 1), (2, 4)),
        (lambda x: F.pad(x.T, (2, 0), "reflect"), (2, 4)),
    ],
)
def test_a_size_too_small_for_an_operator_is_refused(function, shape):
    model = relay.compile(function, (torch.ones(3, 4),), dynamic_shapes=({0: Dim("n")},))
    with pytest.raises(ValueError, match=f"(is|=) {shape[0]}"):
        model(torch.ones(shape))


def test_integer_division_by_zero_is_an_error_and_nothing_traps():
    least, divisors = torch.full((3,), -(2**63)), torch.tensor([-1, 1, 0])
    model = relay.compile(lambda a, b: (a // b, a % b), (least, divisors))
    with pytest.raises(ValueError, match="division by zero, at element 2"):
        model(least, divisors)
    assert [part.tolist() for part in model(least, divisors | 1)] == [least.tolist(), [0] * 3]


def test_a_result_that_a_decomposition_makes_up_is_refused():
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    with pytest.raises(relay.UnsupportedOperatorError, match="with its result 1 in use"):
        relay.compile(lambda x: attention(x, x, x)[1], (IMAGE,))


def test_dynamic_sizes_from_zero_up():
    function = _all_of(DYNAMIC)
    model = relay.compile(function, (torch.randn(5, 3, 4),), dynamic_shapes=(({0: Dim("n")},),))
    for size in (0, 1, 2, 7):
        x = torch.randn(size, 3, 4)
        torch.testing.assert_close(model(x), function(x))
