"""Medians, distinct values and histograms. Each function compiles once, and runs on many inputs."""

import math

import pytest
import torch
from torch.export import Dim

import relay_frontend as relay

NAN = math.nan
ROWS, BOTH = ({0: Dim("rows")},), ({0: Dim("rows"), 1: Dim("columns")},)


def assert_exact(model, function, *args):
    ours, theirs = model(*args), function(*args)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)


def tied(*shape):
    """With equal values, both signs and neighbours that differ in their last bit."""
    values = torch.randint(-4, 5, shape) * 1.5
    return torch.where(torch.rand(shape) < 0.3, values.nextafter(values + 1), values)


def with_specials(x):
    specials = torch.tensor([NAN, math.inf, -math.inf])[torch.randint(3, x.shape)]
    return torch.where(torch.rand(x.shape) < 1 / x.shape[-1], specials, x)


def medians(x):
    """Of equal elements, which one `kthvalue` names is left open."""
    values, places = x.kthvalue(2, -1, keepdim=True)
    return tuple(x.median(-1)), tuple(x.nanmedian(-1)), values, x.gather(-1, places)


@pytest.mark.parametrize(("length", "shapes"), [(9, ROWS), (300, None), (5, BOTH)])
def test_medians_along_an_axis(length, shapes):
    model = relay.compile(medians, (tied(6, length),), dynamic_shapes=shapes)
    for size in (2, 3, 64, 1001) if shapes is BOTH else [length]:
        for x in (tied(6, size), torch.randn(6, size), with_specials(tied(6, size))):
            x[:, 0] = 1  # PyTorch names any place in a line that is all NaN
            assert_exact(model, medians, x)


def test_the_median_of_what_a_mask_picks_may_be_of_nothing():
    def function(x):
        return x[x > 0].median(), x.nanmedian()

    model = relay.compile(function, (tied(3, 4),), dynamic_shapes=ROWS)
    for x in (torch.randn(5000, 4), -torch.ones(2, 4), torch.full((1, 4), NAN), torch.ones(0, 4)):
        assert_exact(model, function, x)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.float64])
def test_medians_of_other_dtypes_and_axes(dtype):
    def function(x):
        return x.median(), tuple(x.median(1, keepdim=True)), tuple(x[0, 0, 0].median(0))

    x = torch.randint(-(2**63), 2**63 - 1, (4, 6, 7)).to(dtype)
    assert_exact(relay.compile(function, (x,)), function, x)


def test_a_rank_beyond_the_axis_is_refused():
    model = relay.compile(lambda x: x.kthvalue(3, 0)[0], (tied(4, 2),), dynamic_shapes=ROWS)
    with pytest.raises(ValueError, match=r"is 2|= 2"):
        model(tied(2, 2))


def test_unique_elements():
    def function(x):
        options = {"return_inverse": True, "return_counts": True}
        return x.unique(**options), x.unique_consecutive(**options), (x > 0).unique()

    model = relay.compile(function, (tied(3, 4),), dynamic_shapes=ROWS)
    nans = torch.tensor([[3, NAN, 1, NAN], [NAN, -0.0, 0.0, 1]])
    for x in (tied(0, 4), tied(1, 4), tied(700, 4), torch.randn(900, 4), nans, torch.ones(3, 4)):
        assert_exact(model, function, x)


def test_unique_slices():
    def function(x):
        options = {"return_inverse": True, "return_counts": True}
        return x.unique(dim=1, **options), x.unique_consecutive(dim=-2, **options)

    example = torch.zeros(3, 4, 1, dtype=torch.int64)
    model = relay.compile(function, (example,), dynamic_shapes=({1: Dim("n")},))
    for count in (1, 2, 300):
        assert_exact(model, function, torch.randint(-1, 2, (3, count, 1)) * 2**62)


def test_unique_slices_of_a_dynamic_size_are_refused():
    with pytest.raises(relay.UnsupportedOperatorError, match="unique_dim along one axis, when"):
        relay.compile(lambda x: x.unique(dim=1), (tied(3, 4),), dynamic_shapes=ROWS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_histc_has_pytorchs_edges(dtype):
    def function(x):
        return x.histc(37, -0.3, 2.9), x.histc(10)

    edges = torch.linspace(-0.3, 2.9, 371, dtype=dtype)
    near = torch.cat([edges, edges.nextafter(edges + 1), edges.nextafter(edges - 1)])
    model = relay.compile(function, (edges,), dynamic_shapes=ROWS)
    for x in (edges, near, edges[:0], edges[:1], torch.full((3,), 2.0**24, dtype=dtype)):
        assert_exact(model, function, x)
    for bad in (NAN, math.inf):
        with pytest.raises(ValueError, match="element 1 is not finite"):
            model(torch.tensor([0, bad], dtype=dtype))


def test_histc_skips_what_is_outside_its_range():
    x = torch.tensor([[NAN, math.inf, -1], [0, 3, 3.1]])
    assert relay.compile(lambda x: x.histc(3, 0, 3), (x,))(x).tolist() == [1, 0, 1]


def test_bincount():
    def function(x, weights):
        return x.bincount(), x.bincount(weights, 5), x.int().bincount(x)

    example = torch.tensor([1, 2]), torch.rand(2)
    model = relay.compile(function, example, dynamic_shapes=ROWS * 2)
    for count, end in ((1, 1), (9, 3), (5000, 700)):
        assert_exact(model, function, torch.randint(end, (count,)), torch.randn(count))
    with pytest.raises(ValueError, match="no negative value, but element 1 is -3"):
        model(torch.tensor([1, -3]), torch.rand(2))
    with pytest.raises((ValueError, MemoryError), match=r"bytes|large"):
        model(torch.tensor([1, 2**63 - 1]), torch.rand(2))


def test_bincount_of_nothing_has_its_least_length():
    def function(x):
        return x.bincount(), x.bincount(minlength=3), x[x > 7].bincount(minlength=2)

    model = relay.compile(function, (torch.tensor([1, 2]),), dynamic_shapes=ROWS)
    for count in (0, 4):
        assert_exact(model, function, torch.arange(count))


def test_a_line_of_middling_length_names_the_place_that_a_stable_sort_would():
    x = tied(6, 40)
    x[0, ::3] = NAN
    values, places = relay.compile(lambda x: tuple(x.kthvalue(30, 1)), (x,))(x)
    in_order, order = x.sort(dim=1, stable=True)
    torch.testing.assert_close((values, places), (in_order[:, 29], order[:, 29]), equal_nan=True)
