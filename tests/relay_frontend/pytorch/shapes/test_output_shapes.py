import copy
import functools
import itertools
import math
import re
import threading
from pathlib import Path

import pytest
import sympy
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models.resnet import BasicBlock

import relay_frontend as relay
from relay_frontend.pytorch.summary import summarize

n, c, h, w = sympy.symbols("n c h w")
pytestmark = pytest.mark.filterwarnings("error:the shape holds only")


def put(sizes, values):
    return tuple(int(sympy.sympify(size).subs(values)) for size in sizes)


def assert_formula_matches_torch(model, *shapes, sizes=range(1, 9)):
    formula = relay.output_shape_for(model, *shapes)
    functions = {type(part) for size in formula for part in sympy.sympify(size).find(sympy.Basic)}
    assert all(function.__module__.startswith("sympy") for function in functions)
    symbols = sorted(sympy.Tuple(*itertools.chain(*shapes)).free_symbols, key=str)
    compared = 0
    for point in itertools.product(sizes, repeat=len(symbols)):
        values = dict(zip(symbols, point))
        try:
            expected = model(*(torch.zeros(put(shape, values)) for shape in shapes)).shape
        except RuntimeError:
            continue
        assert put(formula, values) == expected, (formula, values)
        compared += 1
    assert compared > 1


def block():
    shortcut = nn.Sequential(nn.Conv2d(2, 4, 1, 2), nn.BatchNorm2d(4))
    return BasicBlock(2, 4, 2, shortcut).eval()


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (nn.Conv1d(2, 4, 3, 2, dilation=2), (n, 2, h)),
        (nn.Conv2d(2, 4, 3, padding="same", padding_mode="reflect", groups=2), (1, 2, h, 5)),
        (nn.Conv3d(2, 4, 2, 3, 1), (1, 2, h, 2 * h + 1, h // 2 + 1)),
        (nn.ConvTranspose2d(2, 4, 3, 2, 1, 1), (1, 2, h, 3)),
        (nn.MaxPool1d(3, 2), (1, 2, h)),
        (nn.MaxPool2d(2, 2, 1, ceil_mode=True), (1, 2, h, w)),
        (nn.AvgPool2d(1, 3, ceil_mode=True), (1, 2, h, 4)),
        (nn.AdaptiveAvgPool2d((None, 3)), (1, 2, h, h)),
        (nn.Upsample(scale_factor=1.5), (1, 2, h, 3)),
        (nn.Sequential(nn.Linear(3, 4), nn.Flatten()), (n, h, 3)),
        (block(), (1, 2, h, 3)),
        (lambda x: x[:5, 1::2], (h, h)),
        (lambda x: x.chunk(2)[0], (h,)),
        (lambda x: x.new_empty(round(x.shape[0] / 2)), (h,)),
        (lambda x: F.pad(x, (0, 1)) if x.shape[0] % 3 == 1 else x, (h,)),
    ],
)
def test_a_formula_holds_at_every_size(model, shape):
    assert_formula_matches_torch(model, shape)


def test_a_scale_rounds_as_floats_do():
    resize = nn.Upsample(scale_factor=0.29)  # 100 * 0.29 is just under 29
    assert_formula_matches_torch(resize, (1, 1, h + 2), sizes=(2, 97, 98, 99, 198, 398))


def test_a_branch_far_from_any_example_is_found():
    assert_formula_matches_torch(
        lambda x: x[:1] if x.shape[0] == 5000 else x, (h,), sizes=(1, 4999, 5000, 5001)
    )


def halved_if(condition):
    return lambda x: x[::2, ::2] if condition(*x.shape) else x


@pytest.mark.parametrize(
    ("model", "may_be_unknown"),
    [
        (halved_if(lambda h, w: h == 1080 and w == 1920), False),
        (halved_if(lambda h, w: (h, w) in [(720, 1280), (1080, 1920)]), False),
        (halved_if(lambda h, w: h > 1000 and w > 1500 and h < 1150), False),
        (halved_if(lambda h, w: h * w > 2_000_000 and h % 2 == 0), False),
        (lambda x: x[:2_000_000], False),
        (halved_if(lambda h, w: h + w == 5000 and h == 3 * w), True),
        (halved_if(lambda h, w: h // 1000 == 3000), True),
        (lambda x: x[:3000] if x.shape[0] == x.shape[1] + 2500 else x, True),
    ],
)
def test_a_formula_carries_its_conditions(model, may_be_unknown):
    formula = relay.output_shape_for(model, (h, w))
    heights, widths = (1, 224, 720, 1080, 1200, 3750, 3_000_001), (1, 224, 1250, 1280, 1920, 3000)
    for point in itertools.product(heights, widths):
        expected = model(torch.empty(point, device="meta")).shape
        for size, right in zip(formula, expected, strict=True):
            value = size.subs(dict(zip((h, w), point)))
            is_excused = may_be_unknown and point[0] > 3000 and value is sympy.nan
            assert value == right or is_excused, (formula, point)


@pytest.mark.parametrize(
    "never",
    [
        lambda h, w: h > 100 and h < 50,
        lambda h, w: h % 32 == 0 and h // 2 % 2 == 1,
        lambda h, w: not h > w and not h < w and h != w,
        lambda h, w: h == 1080 and w == 1920 and h * w < 100,
        lambda h, w: math.ceil(h / 2) * 2 < h or torch.sym_max(w, 9) < w,
    ],
)
def test_a_branch_that_no_size_takes_leaves_no_trace(never):
    assert relay.output_shape_for(halved_if(never), (h, w)) == (h, w)


def test_forced_sizes_are_stated():
    with pytest.warns(UserWarning, match="needs c = 3 in Conv2d"):
        assert relay.output_shape_for(nn.Conv2d(3, 8, 1), (n, c, h, 4)) == (n, 8, h, 4)
    with pytest.warns(UserWarning, match="needs h = w in add, or . = 1"):
        assert_formula_matches_torch(torch.add, (h,), (w,), sizes=range(1, 5))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (torch.squeeze, r"no one formula holds: .* but \(3,\) with n = 1"),
        (lambda x: x.view(len(x), -1), "needs the value of a size that depends on n"),
        (lambda x: x if isinstance(x.shape[0], int) else x[0], "goes another way"),
        (lambda x: x.new_empty(math.floor(x.shape[0] * (800 / x.shape[0]))), "799 and not 800"),
        (torch.nonzero, "depends on a tensor's values"),
        (lambda x: x if x.sum() > 0 else x[0], "needs a tensor's values"),
        (nn.Linear(4, 2), r"Linear cannot take \(n, 3\), in linear of \(n, 3\) and \(2, 4\)"),
    ],
)
def test_no_formula_is_an_error(model, message):
    with pytest.raises(ValueError, match=message):
        relay.output_shape_for(model, (n, 3))


def test_inputs_and_outputs_nest():
    assert relay.output_shape_for(torch.cat, [(n, c), (n, 2 * c)], dim=1) == (n, 3 * c)
    assert relay.output_shape_for(F.interpolate, (1, 2, 3), size=(h,)) == (1, 2, h)
    assert relay.output_shape_for(nn.Embedding(5, 4).half(), [2, 3]) == (2, 3, 4)
    result = relay.output_shape_for(lambda d: {"a": [d["x"].sum(), None]}, {"x": (2, 3)})
    assert result == {"a": [(), None]}


def test_a_mismatch_names_the_layer_and_both_shapes():
    model = nn.Sequential(nn.Conv2d(3, 5, 1), block())
    with pytest.raises(ValueError, match=r"1.conv1 \(Conv2d\).*\(1, 5, 8, 8\) and \(4, 2, 3, 3\)"):
        relay.output_shape_for(model, (1, 3, 8, 8))


@pytest.mark.parametrize(
    ("model", "shape", "error", "message"),
    [
        (nn.ReLU(), 3, TypeError, "a shape is a tuple"),
        (nn.ReLU(), (1, 2.5), TypeError, "size 2.5"),
        (nn.ReLU(), (-1, 2), ValueError, "size -1 of"),
        (nn.ReLU(), (h / 2,), ValueError, "h/2 may not be a whole number"),
        (nn.ReLU, (1,), TypeError, "expected an nn.Module"),
    ],
)
def test_bad_arguments(model, shape, error, message):
    with pytest.raises(error, match=message):
        relay.output_shape_for(model, shape)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), nn.LazyLinear(4))
        self.register_buffer("calls", torch.tensor(0))
        self.lock, self.seen = threading.Lock(), []

    def forward(self, x):
        self.calls += 1
        self.seen.append(x)
        self.last = self.layers(x + torch.randn_like(x))
        return self.last


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: m.forward, lambda m: lambda x: m(x)])
def test_the_module_is_left_as_it_was(wrap):
    model = Stateful()
    norm, _, lazy = model.layers
    state, random = copy.deepcopy(norm.state_dict()), torch.get_rng_state()
    assert relay.output_shape_for(wrap(model), (n, 3)) == (n, 4)
    assert norm.training and model.calls == 0 and not model.seen and not hasattr(model, "last")
    assert torch.equal(torch.get_rng_state(), random) and lazy.has_uninitialized_params()
    torch.testing.assert_close(norm.state_dict(), state)
    assert model(torch.ones(2, 3)).shape == (2, 4)


@pytest.mark.parametrize(
    "look",
    [
        lambda model: relay.output_shape_for(model, (n, 3)),
        lambda model: summarize(model, (torch.ones(2, 3),)),
        lambda model: relay.verify(model, (torch.ones(2, 3),)),
    ],
    ids=["output_shape_for", "summary", "verify"],
)
def test_caches_are_left_as_they_were(look):
    tables = {}

    @functools.cache
    def ramp(size):
        return torch.arange(size)

    class Caching(nn.Module):
        shared = None

        def forward(self, x):
            if not hasattr(self, "grid"):
                self.grid = torch.ones(3)
            if Caching.shared is None:
                Caching.shared = torch.ones(3)
            return x + self.grid + self.shared + ramp(3) + tables.setdefault(3, torch.ones(3))

    model, seen = Caching(), []
    model.register_forward_hook(lambda *call: seen.append(call[-1]))
    look(model)
    assert not (hasattr(model, "grid") or tables or ramp.cache_info().currsize)
    assert Caching.shared is None and not seen
    assert model(torch.zeros(3)).tolist() == [3, 4, 5]


def test_rules_win_inside_other_modules():
    class Opaque(nn.Module):
        def forward(self, x):
            raise NotImplementedError

    class Child(Opaque):
        pass

    class Own(Opaque):
        def output_shape_for(self, shape):
            return relay.output_shape_for(nn.Conv1d(1, 1, 2), shape)

    relay.register_output_shape(Opaque, lambda _, shape: (*shape[:2], sympy.ceiling(shape[2] / 2)))
    assert relay.output_shape_for(Own(), (1, 1, 9)) == (1, 1, 8)
    model = nn.Sequential(Child(), Own(), nn.Flatten())
    assert relay.output_shape_for(model, (2, 1, 9)) == (2, 4)
    _, size = relay.output_shape_for(model, (2, 1, h))
    assert [size.subs(h, value) for value in (3, 4, 9)] == [1, 1, 4]
    with pytest.raises(TypeError, match=r"subclass of nn\.Module"):
        relay.register_output_shape(Opaque(), print)


def test_the_manual_runs():
    page = (Path(__file__).parents[4] / "docs/shapes.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert f"# {names['shape']}" in page
