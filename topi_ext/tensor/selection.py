"""Sorting, and finding the elements of a mask.

These formulas define the results, and would take quadratic time. The schedules know each by its
role, and run the usual algorithm.
"""

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, let, over
from topi_ext.language.requirements import require
from topi_ext.language.sizes import Size, as_index, ceil_div, shape_of, unravel, volume
from topi_ext.language.stage import Role, stage
from topi_ext.scalars.arithmetic import constant, is_float, is_nan, like
from topi_ext.tensor.movement import read_or, replaced
from topi_ext.tensor.reduction import highest, running

_BLOCK = 256  # elements of a mask that are counted together, and skipped together if none holds


def sort(
    data: te.Tensor, axis: int, descending: bool, count: Size | None = None
) -> tuple[te.Tensor, te.Tensor]:
    """The first `count` elements in order, and their places. It is stable, and NaN is largest."""
    shape = shape_of(data)
    length, count = shape[axis], shape[axis] if count is None else count
    keys = stage(shape, lambda *at: _key(data(*at), descending), "keys")

    def rank(*at: Expr) -> Expr:
        k = over(length)
        other, own = keys(*replaced(at, axis, k.var)), keys(*at)
        is_earlier = te.any(other < own, te.all(other.equal(own), k < at[axis]))
        return te.sum(is_earlier.astype("int64"), axis=k)

    def place(*at: Expr) -> Expr:
        k = over(length)
        lands = ranks(*replaced(at, axis, k.var)).equal(at[axis])
        return te.sum(lands.astype("int64") * k, axis=k)

    ranks, message = (
        stage(shape, rank, "ranks", Role.RANKS),
        f"cannot take the top {count} of {length} elements",
    )
    requires = require(count <= length, message) + require(count >= 0, message)
    places = stage(
        replaced(shape, axis, count), place, "sort", Role.SORT, requires=requires, axis=axis
    )
    return stage(places.shape, lambda *at: data(*replaced(at, axis, places(*at))), "sorted"), places


def running_counts(mask: te.Tensor) -> tuple[te.Tensor, te.Tensor]:
    """How many elements hold up to the end of each block of the flat mask, and (1,) in all."""
    shape = shape_of(mask)
    flat = stage([volume(shape)], lambda i: mask(*unravel(i, shape)).astype("int32"), "flat")
    blocks, zero = ceil_div(volume(shape), _BLOCK), constant(0, "int32")

    def count(block: Expr) -> Expr:
        k = over(te.min(as_index(volume(shape)) - block * _BLOCK, as_index(_BLOCK)))
        return te.sum(flat(block * _BLOCK + k), axis=k)

    counts = stage([blocks], count, "counts")
    wide = stage(
        [blocks + 1], lambda i: read_or(counts, [i - 1], zero, [0]).astype("int64"), "wide"
    )
    totals = running(wide, "sum", 0)
    return totals, stage([1], lambda _: totals(blocks), "count")


def true_positions(mask: te.Tensor, totals: te.Tensor, count: Size) -> te.Tensor:
    """The flat positions at which `mask` holds, given its `running_counts`.

    `count` is at least their number. Any entries beyond that are undefined.
    """
    shape = shape_of(mask)
    flat = stage([volume(shape)], lambda i: mask(*unravel(i, shape)), "flat")

    def earlier(i: Expr) -> Expr:
        k = over(i % _BLOCK)
        return te.sum(flat(i - i % _BLOCK + k).astype("int64"), axis=k)

    def position(slot: Expr) -> Expr:
        k = over(volume(shape))
        lands = (totals(k // _BLOCK) + within(k)).equal(slot)
        return te.sum(flat(k).astype("int64") * lands.astype("int64") * k, axis=k)

    within = stage(flat.shape, earlier, "earlier", Role.RANKS)
    return stage([count], position, "positions", Role.COMPACTION, block=_BLOCK)


def nonzero(mask: te.Tensor, totals: te.Tensor, count: Size) -> te.Tensor:
    """As `torch.nonzero`, given the mask's `running_counts` and their total."""
    positions, shape = true_positions(mask, totals, count), shape_of(mask)

    def element(slot: Expr, axis: Expr) -> Expr:
        result = as_index(0)
        for own, index in enumerate(unravel(positions(slot), shape)):
            result = te.if_then_else(axis.equal(own), index, result)
        return result

    return stage([count, mask.ndim], element, "nonzero")


def ordered_bits(value: Expr) -> Expr:
    """A float as an integer of its width and its order, in which NaN is the largest."""
    whole = dtype_of(value).replace("float", "int")
    largest = constant(highest(whole), whole)

    def of(x: Expr) -> Expr:
        size = tirx.reinterpret(whole, x) & largest
        return tirx.Select(is_nan(x), largest, tirx.Select(x < like(0, x), -size, size))

    return let([value], of)


def _key(value: Expr, descending: bool) -> Expr:
    key = (ordered_bits(value) if is_float(value) else value).astype("int64")
    return ~key if descending else key
