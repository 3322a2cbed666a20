"""Numbering the distinct values of a tensor, and counting the elements in each of some bins.

Counts are taken in int32, for which a GPU has atomics.
"""

import math
from collections.abc import Callable

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, let, over
from topi_ext.language.faults import first_fault
from topi_ext.language.requirements import (
    Requirement,
    check_floats,
    check_rank,
    require,
    require_shape,
)
from topi_ext.language.sizes import Size, as_index, shape_of
from topi_ext.language.stage import Role, requiring, stage
from topi_ext.scalars.arithmetic import compare, constant, like, not_equal
from topi_ext.scalars.functions import FUNCTIONS
from topi_ext.tensor.indexing import scattered
from topi_ext.tensor.reduction import IDENTITIES, REDUCERS, fold, running
from topi_ext.tensor.selection import sort

_MOST_BINS = 2**48  # more than any memory holds, and few enough that their bytes fit 64 bits


def dense_ranks(data: te.Tensor) -> te.Tensor:
    """For each element of a matrix, how many distinct values of its column are less.

    Each NaN is distinct, and larger than any number.
    """
    check_rank(data, 2, "dense_ranks: the data")
    shape = shape_of(data)
    values, places = sort(data, 0, descending=False)
    ranks = running(_differs_from_last(stage(shape, values, "values", Role.TABLE)), "sum", 0)
    unsorted = scattered(
        shape, shape, lambda at: [places(*at), at[1]], ranks, "max", _countable(shape[0])
    )
    return _wide(unsorted)


def run_numbers(data: te.Tensor) -> te.Tensor:
    """For each row of a matrix, how many runs of equal rows end before it."""
    check_rank(data, 2, "run_numbers: the data")
    changes = fold(_differs_from_last(data), "sum", [1], keepdims=False)
    starts = stage(changes.shape, lambda i: (changes(i) > 0).astype("int64"), "starts")
    return running(starts, "sum", 0)


def bins_needed(places: te.Tensor, at_least: Size = 0) -> te.Tensor:
    """(1,): one more than the largest of `places`. The host raises if one is negative."""
    check_rank(places, 1, "bincount: the input")
    (count,) = shape_of(places)

    def given(i: Expr) -> Expr:
        return places(i).astype("int64")

    message = "bincount takes no negative value, but element {position} is {value}"
    status = first_fault(count, lambda i: given(i) < 0, given, message)
    largest = _extreme("max", count, given, as_index(-1))

    def element(_: Expr) -> Expr:
        needed = tirx.Select(
            status(0) < 0, te.min(largest(), as_index(_MOST_BINS)) + 1, as_index(0)
        )
        return te.max(needed, as_index(at_least))

    requires = require(at_least >= 0, f"bincount: minlength must not be negative, not {at_least}")
    return stage([1], element, "bins", requires=requires)


def tally(places: te.Tensor, bins: Size) -> te.Tensor:
    """How many of `places` name each of the bins. Any that names none is dropped."""
    return _wide(_into_bins(places, bins, lambda _: constant(1, "int32"), "sum"))


def weighted_tally(places: te.Tensor, weights: te.Tensor, bins: Size) -> te.Tensor:
    """`tally`, in which each place counts for its weight."""
    requires = require_shape(weights, shape_of(places), "bincount: the weights")
    return requiring(_into_bins(places, bins, weights, "sum"), requires)


def first_in_bins(places: te.Tensor, bins: Size) -> te.Tensor:
    """Where `places` first names each of the bins, all of which it must name."""
    from_end = _into_bins(places, bins, lambda i: (-i).astype("int32"), "max")
    return stage([bins], lambda i: -from_end(i).astype("int64"), "first")


def histogram(data: te.Tensor, bins: Size, low: float, high: float) -> te.Tensor:
    """As `torch.histc` of a vector. If `low` equals `high`, the data's own range is divided."""
    check_rank(data, 1, "histc: the input")
    check_floats(data, "histc: the input")
    if not (low == high or -math.inf < low < high < math.inf):
        raise ValueError(f"histc: the range [{low}, {high}] must be finite, with its min first")
    dtype = dtype_of(data)
    if low == high:
        own = _own_range(data)
        ends = [own(0), own(1)]
    else:
        ends = [constant(low, dtype), constant(high, dtype)]

    def bin_of(x: Expr, first: Expr, last: Expr) -> Expr:
        # In PyTorch's order of roundings, which decides the bin of a value on an edge.
        at = tirx.Div(tirx.Mul(tirx.Sub(x, first), constant(bins, dtype)), tirx.Sub(last, first))
        at = te.min(tirx.Select(at > like(0, x), at, like(0, x)), constant(bins, dtype))
        is_inside = te.all(x >= first, x <= last, tirx.Sub(last, first) < like(math.inf, x))
        whole = tirx.Select(is_inside, at, like(-1, x)).astype("int32")
        return te.min(whole, as_index(bins - 1).astype("int32"))

    message = f"histc: bins must be from 1 to 2^30, not {bins}"
    requires = require(bins > 0, message) + require(bins <= 2**30, message)
    places = stage(
        data.shape, lambda i: let([data(i), *ends], bin_of), "bin", Role.TABLE, requires=requires
    )
    counts = tally(places, bins)
    return stage([bins], lambda i: counts(i).astype(dtype), "histogram")


def _own_range(data: te.Tensor) -> te.Tensor:
    """(2,): the least and the largest element, moved apart if they are equal."""
    (count,) = shape_of(data)
    dtype = dtype_of(data)
    infinity = constant(math.inf, dtype)
    status = first_fault(
        count,
        lambda i: tirx.Not(tirx.abs(data(i)) < infinity),
        lambda i: i,
        "histc cannot take its range from the data, whose element {position} is not finite",
    )
    low, high = (
        _extreme(function, count, data, constant(IDENTITIES[function](dtype), dtype))
        for function in ("min", "max")
    )

    def end(which: Expr) -> Expr:
        step = tirx.Select(which > 0, constant(1, dtype), constant(-1, dtype))
        own = tirx.Select(which > 0, high(), low())
        next_one = FUNCTIONS["nextafter"](own, tirx.Mul(step, infinity))
        moved = tirx.Select(
            compare(tirx.EQ, tirx.Add(own, step), own), next_one, tirx.Add(own, step)
        )
        return tirx.Select(te.all(status(0) < 0, compare(tirx.EQ, low(), high())), moved, own)

    return stage([2], end, "range", Role.TABLE)


def _extreme(function: str, count: Size, value: Callable[[Expr], Expr], spare: Expr) -> te.Tensor:
    """Of `count` values and a spare one, so that it is never empty."""
    k = over(count + 1)
    term = te.if_then_else(k < as_index(count), value(k.var), spare)
    return stage((), lambda: REDUCERS[function](term, axis=k), function)


def _differs_from_last(data: te.Tensor) -> te.Tensor:
    def element(row: Expr, column: Expr) -> Expr:
        differs = not_equal(data(row, column), data(te.max(row - 1, 0), column))
        return te.all(row > 0, differs).astype("int32")

    return stage(data.shape, element, "differs")


def _into_bins(
    places: te.Tensor, bins: Size, value: Callable[[Expr], Expr], function: str
) -> te.Tensor:
    check_rank(places, 1, "the places of the bins")
    (count,) = shape_of(places)
    return scattered([bins], [count], lambda at: [places(*at)], value, function, _countable(count))


def _countable(count: Size) -> list[Requirement]:
    return require(count < 2**31, "cannot count 2^31 or more elements")


def _wide(counts: te.Tensor) -> te.Tensor:
    return stage(counts.shape, lambda *at: counts(*at).astype("int64"), "cast")
