"""What export takes for granted about sizes, memory and values, and we must not."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.pytorch.api import from_pytorch
from tests.helpers import assert_close, assert_matches_torch
from tests.relay_frontend.pytorch.importer.test_import import (
    Applying,
    accepts,
    imported,
    signature_of,
)

ROWS = ({0: Dim("n")},)


def served(function, shape, axis=0):
    """The sizes below 5 that the model accepts along `axis`."""
    mod, _ = imported(function, torch.ones(shape), dynamic_shapes=({axis: Dim("n")},))
    shapes = {n: (*shape[:axis], n, *shape[axis + 1 :]) for n in range(5)}
    return [n for n in shapes if accepts(signature_of(mod), shapes[n])]


def checks_for_rows(x):
    if x.shape[0] == 0:
        return x.sum() if x.sum() > 0 else x.new_ones(())
    return x.sum()


@pytest.mark.parametrize(
    ("function", "is_right_at_zero"),
    [
        (lambda x: x.sum() / max(x.shape[0], 1), False),
        (lambda x: x.sum() + torch.tensor(1.0 if x.shape[0] else 2.0), False),
        (lambda x: (x.sum(0) + torch.arange(4))[0 if x.shape[0] else 1], False),
        (lambda x: x.sum() + 7 // x.shape[0], False),
        (checks_for_rows, False),
        (lambda x: x[x > 0].sum() / (x.shape[0] + 1), True),
        (lambda x: torch.cat([x, x.new_ones(1, 4)])[:, 1:].contiguous().flatten(), True),
    ],
)
def test_zero_is_refused_only_where_the_model_treats_it_apart(function, is_right_at_zero):
    assert served(function, (3, 4)) == [0] * is_right_at_zero + [1, 2, 3, 4]


def test_sizes_that_are_special_only_when_both_are_zero():
    mod, _ = imported(
        lambda a, b: (a.sum() + b.sum()) / max(a.shape[0] + b.shape[0], 1),
        *map(torch.ones, (2, 3)),
        dynamic_shapes=({0: Dim("n")}, {0: Dim("m")}),
    )
    pairs = (0, 0), (0, 1), (1, 0)
    assert [accepts(signature_of(mod), (n,), (m,)) for n, m in pairs] == [False, True, True]


def test_a_size_that_is_fixed_at_one_fails_as_any_other_does():
    with pytest.raises(ValueError, match="axis 0 of input 'x' is declared dynamic"):
        served(lambda x: x + 1 if x.shape != (1, 4) else x * 2, (1, 4))


def adding_through(view):
    def function(x):
        y = x * 2
        view(y).add_(1)
        return y

    return function


@pytest.mark.parametrize(
    ("view", "shape", "axis", "sizes"),
    [
        (lambda y: y[:, 0].contiguous(), (2, 2, 1), 0, [2, 3, 4]),
        (lambda y: y[:, 0].contiguous(), (1, 2, 1), 0, [1]),
        (lambda y: y[:, :3].contiguous(), (2, 5), 1, [4]),
        (lambda y: y.transpose(0, 1).flatten(), (2, 2, 3), 0, [2, 3, 4]),
        (lambda y: y[:, 0].reshape(-1, 3, 1), (2, 2, 3), 0, [1, 2, 3, 4]),
    ],
)
def test_a_write_is_served_only_where_it_reaches_what_it_did(view, shape, axis, sizes):
    assert set(served(adding_through(view), shape, axis)) - {0} == set(sizes)


def test_a_write_in_a_block_is_seen_too():
    def function(x):
        y = x * 2
        with torch.autocast("cpu", enabled=False):
            first = y[:, 0].contiguous()
        first += 1
        return y

    assert 1 not in served(function, (3, 2))


def test_a_write_goes_through_a_view_that_no_schema_declares():
    assert_matches_torch(adding_through(lambda y: torch.einsum("ij->ji", y)[0]), torch.randn(3, 4))


def test_a_copy_that_nothing_can_tell_from_a_view_sets_no_limit():
    assert served(lambda x: (x * 2)[:, 0].contiguous().add_(1), (2, 2, 3)) == [0, 1, 2, 3, 4]


def test_a_saved_program_with_writes_keeps_all_its_limits(tmp_path):
    adding = adding_through(lambda y: y[:, 0].contiguous())
    module = Applying(lambda x: adding(x) if x.shape[0] % 3 else x)
    program = torch.export.export(module, (torch.ones(4, 2),), dynamic_shapes=({0: Dim.AUTO},))
    torch.export.save(program, tmp_path / "model.pt2")
    signature = signature_of(from_pytorch(torch.export.load(tmp_path / "model.pt2"))[0])
    assert [accepts(signature, (size, 2)) for size in (1, 5, 6)] == [False, True, False]


def test_in_place_operators_keep_their_operands_dtype():
    def function(x):
        y = x * 2
        y.data += 1
        return (x * 2).gt_(0), (x * 2).logical_not_(), x.int().logical_and_(x.int() - 1), y

    assert_matches_torch(function, torch.randn(3, 4) * 2)


def test_a_literal_is_not_traced_twice_and_may_be_written_into(monkeypatch):
    def function(x):
        return torch.tensor([1.0, 2.0]).add_(x), x * torch.tensor([3.0, 4.0])

    monkeypatch.delattr(torch.export.ExportedProgram, "run_decompositions")
    model, x = assert_matches_torch(function, torch.randn(2)), torch.randn(2)
    assert_close(model(x), function(x))


class Levels(nn.Module):
    """Reads its levels' sizes as deformable attention does."""

    def __init__(self, kind):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(0.5))
        if kind == "buffer":
            self.register_buffer("sizes", torch.tensor([[2, 3], [1, 2]]))
        else:
            self.sizes = torch.tensor([[2, 3], [1, 2]]) if kind == "attribute" else None

    def forward(self, x):
        sizes = x.new_tensor([[2, 3], [1, 2]]).long() if self.sizes is None else self.sizes
        assert (sizes[:, 0] * sizes[:, 1]).sum() == x.shape[1]
        starts = torch.cat([sizes.new_zeros(1), sizes.prod(1).cumsum(0)[:-1]]).tolist()
        results = []
        for start, level, (h, w) in zip(starts, x.split([h * w for h, w in sizes], 1), sizes):
            ramp = torch.linspace(0.5, int(w) - 0.5, int(w)) * self.scale.item()
            results.append(level.reshape(-1, h, w) + ramp + x[:, start, None, None])
        return results, len((sizes > 1).nonzero())


@pytest.mark.parametrize("kind", ["buffer", "attribute", "literal"])
def test_what_depends_on_constants_alone_is_a_constant(kind):
    module = Levels(kind)
    model = assert_matches_torch(module, torch.randn(2, 8), dynamic_shapes=ROWS)
    assert [info.shape for info in model.outputs] == [("n", 2, 3), ("n", 1, 2)]


def test_a_constant_that_data_was_written_into_is_not_one():
    def function(x):
        flags = torch.zeros(2, dtype=torch.int64)
        first = flags[0]
        flags[:1] = x[0].long()
        return x if int(torch.tensor([1, 2]).sum()) and first else -x

    with pytest.raises(ValueError, match="depends on a tensor's values"):
        imported(function, torch.ones(2))


def test_norms_over_rows_that_data_selects():
    layers = nn.BatchNorm2d(4), nn.InstanceNorm2d(4), nn.InstanceNorm2d(4, track_running_stats=True)
    norms = nn.Sequential(*layers).eval()
    norms[0].running_mean.normal_()
    x = torch.randn(6, 4, 3, 3)
    model = assert_matches_torch(lambda x: norms(x[x[:, 0, 0, 0] > 0]), x)
    assert model(-x.abs()).shape == (0, 4, 3, 3)


def test_an_operator_with_no_fake_kernel_says_so():
    torch.library.define("tests::twice", "(Tensor x) -> Tensor")
    torch.library.impl("tests::twice", "cpu", lambda x: x * 2)
    with pytest.raises(ValueError, match=r"tests::twice has no fake kernel.*register_fake"):
        imported(lambda x: torch.ops.tests.twice(x), torch.ones(2))


def test_cond_picks_a_branch_and_the_other_raises_nothing():
    def function(x, rows):
        branches = lambda x: F.relu(x[rows]), lambda x: x[:2] * 2
        return torch.cond(rows.max() < 3, *branches, (x,))

    x = torch.randn(3, 4)
    model = assert_matches_torch(function, x, torch.tensor([2, 0]))
    assert_close(model(x, torch.tensor([2, 7])), x[:2] * 2)


def test_a_loop_on_data_is_refused_by_name():
    def function(x):
        return torch.while_loop(lambda x: x.sum() < 9, lambda x: (x * 2,), (x,))

    with pytest.raises(UnsupportedOperatorError, match="while_loop"):
        imported(function, torch.ones(2))
