"""The element that would stand at one place of a sorted line, found without sorting."""

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.dtypes import is_float_type
from topi_ext.language.expressions import dtype_of, over
from topi_ext.language.requirements import require
from topi_ext.language.sizes import Size, as_index, shape_of, volume
from topi_ext.language.stage import requiring, stage, table_of
from topi_ext.scalars.arithmetic import cast, constant, is_float, is_nan
from topi_ext.tensor.indexing import scattered
from topi_ext.tensor.movement import read_or, replaced
from topi_ext.tensor.reduction import first_position, fold, running
from topi_ext.tensor.selection import ordered_bits

Pair = tuple[te.Tensor, te.Tensor]

_LONGEST_RANKED = 15  # up to it, breaking ties in each pair beats more passes over the line
_LONGEST_COMPARED = 128  # up to it, comparing every pair in vectors beats counting digits
_FEW_LINES = 64  # whose counts of the widest digit still fit a cache


def kth_value(data: te.Tensor, axis: int, k: Size) -> Pair:
    """The `k`th least along `axis`, which is kept, and its place. NaN is the largest.

    `k` counts from 1, and equal elements count in their own order.
    """
    shape = shape_of(data)
    message = f"kthvalue: k is {k}, but must be from 1 to the axis's size, {shape[axis]}"
    requires = require(k >= 1, message) + require(k <= shape[axis], message)
    lines = replaced(shape, axis, 1)
    ranks = stage(lines, lambda *_: as_index(k - 1).astype("int32"), "rank", requires=requires)
    return _at_rank(data, axis, ranks)


def median(data: te.Tensor, axis: int, ignores_nan: bool, may_be_empty: bool = False) -> Pair:
    """As `torch.median` or `nanmedian`: the lower of two middle elements, and its place."""
    shape = shape_of(data)
    length = as_index(shape[axis]).astype("int32")
    flags = stage(shape, lambda *at: is_nan(data(*at)).astype("int32"), "is_nan")
    nans = fold(flags, "sum", [axis], keepdims=True)

    def rank(*at: Expr) -> Expr:
        numbers = length - nans(*at) if is_float_type(dtype_of(data)) else length
        middle = te.max(numbers - 1, 0) // 2
        return middle if ignores_nan else tirx.Select(numbers < length, numbers, middle)

    message = f"median: axis {axis} holds no element"
    requires = [] if may_be_empty else require(shape[axis] > 0, message)
    return _at_rank(data, axis, stage(nans.shape, rank, "rank", requires=requires))


def _at_rank(data: te.Tensor, axis: int, ranks: te.Tensor) -> Pair:
    """Each line's element that has `ranks` others before it. An empty line gives NaN."""
    length = shape_of(data)[axis]
    ranks = requiring(ranks, require(length < 2**31, "cannot rank 2^31 or more elements"))
    keys = stage(data.shape, lambda *at: _key(data(*at)), "keys")
    if isinstance(length, int) and length <= _LONGEST_RANKED:
        places = any_place = _by_ranking(keys, axis, ranks)
    else:
        is_short = isinstance(length, int) and length <= _LONGEST_COMPARED
        select = _by_comparing if is_short else _by_digits
        places, any_place = _places_of(keys, axis, *select(keys, axis, ranks))
    nothing = cast(constant(float("nan"), "float32"), dtype_of(data))

    def value(*at: Expr) -> Expr:
        return read_or(data, replaced(at, axis, any_place(*at)), nothing, [axis])

    return stage(ranks.shape, value, "value"), places


def _key(value: Expr) -> Expr:
    """An int32 or int64 in the same order."""
    key = ordered_bits(value) if is_float(value) else value
    return key if dtype_of(key) == "int64" else key.astype("int32")


def _by_ranking(keys: te.Tensor, axis: int, ranks: te.Tensor) -> te.Tensor:
    """The wanted element's place, from the rank of every one."""
    length = shape_of(keys)[axis]

    def earlier(*at: Expr) -> Expr:
        k = over(length)
        other, own = keys(*replaced(at, axis, k.var)), keys(*at)
        is_first = k.var.astype("int32") < at[axis].astype("int32")
        is_earlier = te.any(other < own, te.all(other.equal(own), is_first))
        return te.sum(is_earlier.astype("int32"), axis=k)

    def place(*at: Expr) -> Expr:
        k = over(length)
        lands = counts(*replaced(at, axis, k.var)).equal(ranks(*at))
        return te.sum(lands.astype("int32") * k.var.astype("int32"), axis=k)

    counts = stage(keys.shape, earlier, "earlier")
    places = stage(ranks.shape, place, "place")
    return stage(ranks.shape, lambda *at: places(*at).astype("int64"), "cast")


def _by_comparing(keys: te.Tensor, axis: int, ranks: te.Tensor) -> Pair:
    """The largest key that has at most `ranks` below it, and its rank among its equals."""

    def below(bars: te.Tensor) -> te.Tensor:
        def count(*at: Expr) -> Expr:
            k = over(shape_of(keys)[axis])
            return te.sum((keys(*replaced(at, axis, k.var)) < bars(*at)).astype("int32"), axis=k)

        return stage(bars.shape, count, "below")

    def candidate(*at: Expr) -> Expr:
        is_candidate = below_each(*at) <= ranks(*replaced(at, axis, 0))
        return tirx.Select(is_candidate, keys(*at), tirx.min_value(dtype_of(keys)))

    below_each = below(keys)
    wanted = fold(stage(keys.shape, candidate, "candidates"), "max", [axis], keepdims=True)
    below_wanted = below(wanted)
    return wanted, stage(ranks.shape, lambda *at: ranks(*at) - below_wanted(*at), "rank")


def _by_digits(keys: te.Tensor, axis: int, ranks: te.Tensor) -> Pair:
    """The same as `_by_comparing`, by radix selection."""
    shape = shape_of(keys)
    dtype = dtype_of(keys)
    known = stage(ranks.shape, lambda *_: constant(0, dtype), "no_digits")
    width = _digit_bits(shape[axis], volume(shape_of(ranks)))
    high = int(dtype.removeprefix("int"))
    while high:
        low = max(high - width, 0)
        known, ranks = _with_next_digit(keys, axis, known, ranks, low, high)
        high = low
    return known, ranks


def _places_of(keys: te.Tensor, axis: int, wanted: te.Tensor, ranks: te.Tensor) -> Pair:
    """Where `wanted` stands after `ranks` of its equals, and where it first does, for less work."""
    shape = shape_of(keys)

    def is_equal(*at: Expr) -> Expr:
        return keys(*at).equal(wanted(*replaced(at, axis, 0)))

    equal = stage(shape, lambda *at: is_equal(*at).astype("int32"), "equal")
    equals = running(equal, "sum", axis)

    def first_above(counts: te.Tensor, bar: te.Tensor) -> te.Tensor:
        def place(*at: Expr) -> Expr:
            return first_position(
                [shape[axis]],
                lambda k: counts(*replaced(at, axis, k[0])) > bar(*at),
                lambda k: k[0],
            )

        return stage(ranks.shape, place, "place")

    zeros = stage(ranks.shape, lambda *_: constant(0, "int32"), "zeros")
    return first_above(equals, ranks), first_above(equal, zeros)


def _digit_bits(length: Size, lines: Size) -> int:
    """Wide digits take few passes, but each line has a counter for each value of one."""
    if isinstance(length, int):
        return 11 if length >= 2**13 else 8 if length >= 2**8 else 6
    return 11 if isinstance(lines, int) and lines <= _FEW_LINES else 6


def _with_next_digit(
    keys: te.Tensor, axis: int, known: te.Tensor, ranks: te.Tensor, low: int, high: int
) -> Pair:
    """The wanted key's bits from `low` up, and its rank among the keys that share them.

    `known` and `ranks` are the same from `high` up.
    """
    shape = shape_of(keys)
    dtype = dtype_of(keys)
    digits = 2 ** (high - low)
    is_first = dtype == f"int{high}"  # then the digit has the sign

    def least(at: list[Size]) -> Expr:
        """The first of the values that the bits from `low` up can still take."""
        return constant(-digits // 2, dtype) if is_first else known(*at) * digits

    def digit(*at: Expr) -> Expr:
        line = replaced(at, axis, 0)
        own = keys(*at) >> constant(low, dtype)
        if is_first:
            return own - least(line)
        is_in_play = (keys(*at) >> constant(high, dtype)).equal(known(*line))
        return tirx.Select(is_in_play, own & constant(digits - 1, dtype), constant(-1, dtype))

    counts = scattered(
        replaced(shape, axis, digits),
        shape,
        lambda at: replaced(at, axis, digit(*at)),
        lambda *_: constant(1, "int32"),
        "sum",
    )
    totals = running(counts, "sum", axis)

    def is_passed(*at: Expr) -> Expr:
        return (totals(*at) <= ranks(*replaced(at, axis, 0))).astype("int32")

    passed = fold(stage(totals.shape, is_passed, "is_passed"), "sum", [axis], keepdims=True)

    def bits(*at: Expr) -> Expr:
        return least(list(at)) + te.min(passed(*at), digits - 1).astype(dtype)

    def rank(*at: Expr) -> Expr:
        before = replaced(at, axis, passed(*at).astype("int64") - 1)
        return ranks(*at) - read_or(totals, before, constant(0, "int32"), [axis])

    return table_of(stage(ranks.shape, bits, "bits")), table_of(stage(ranks.shape, rank, "rank"))
