"""Sorting, finding the elements of a mask, and choosing greedily.

These declarations define the results, and would take quadratic time. The schedules recognise each,
and run the usual algorithm.
"""

from collections.abc import Sequence

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.empty_reductions import or_identity
from topi_ext.language.expressions import dtype_of, let, over
from topi_ext.language.requirements import require
from topi_ext.language.sizes import Size, as_index, ceil_div, shape_of, unravel, volume
from topi_ext.language.stage import Role, stage
from topi_ext.scalars.arithmetic import constant, is_float, is_nan, like
from topi_ext.tensor.movement import read_or, replaced
from topi_ext.tensor.reduction import highest, running

MASK_BLOCK = 256  # elements that are counted together, and skipped together if none holds


def sort(
    data: te.Tensor, axis: int, descending: bool, count: Size | None = None
) -> tuple[te.Tensor, te.Tensor]:
    """The first `count` elements in order, and their places. It is stable, and NaN is largest."""
    shape = shape_of(data)
    keys = stage(shape, lambda *at: _key(data(*at), descending), "keys")
    places = places_in_order(keys, axis, shape[axis] if count is None else count)
    return stage(places.shape, lambda *at: data(*replaced(at, axis, places(*at))), "sorted"), places


def places_in_order(keys: te.Tensor, axis: int, count: Size) -> te.Tensor:
    """The places of the `count` least keys. Of equal ones, the earlier comes first."""
    shape = shape_of(keys)
    length = shape[axis]

    def rank(*at: Expr) -> Expr:
        k = over(length)
        other, own = keys(*replaced(at, axis, k.var)), keys(*at)
        is_earlier = te.any(other < own, te.all(other.equal(own), k < at[axis]))
        return te.sum(is_earlier.astype("int64"), axis=k)

    def place(*at: Expr) -> Expr:
        k = over(length)
        lands = ranks(*replaced(at, axis, k.var)).equal(at[axis])
        return te.sum(lands.astype("int64") * k, axis=k)

    ranks = stage(shape, rank, "ranks", Role.RANKS)
    message = f"cannot take the top {count} of {length} elements"
    requires = require(count <= length, message) + require(count >= 0, message)
    taken = replaced(shape, axis, count)
    return stage(taken, place, "sort", Role.SORT, requires=requires, axis=axis, count=count)


def running_counts(mask: te.Tensor) -> tuple[te.Tensor, te.Tensor]:
    """How many elements hold up to the end of each block of the flat mask, and (1,) in all."""
    shape = shape_of(mask)
    flat = stage([volume(shape)], lambda i: mask(*unravel(i, shape)).astype("int32"), "flat")
    blocks = ceil_div(volume(shape), MASK_BLOCK)
    zero = constant(0, "int32")

    def count(block: Expr) -> Expr:
        k = over(te.min(as_index(volume(shape)) - block * MASK_BLOCK, as_index(MASK_BLOCK)))
        return te.sum(flat(block * MASK_BLOCK + k), axis=k)

    counts = stage([blocks], count, "counts")
    wide = stage(
        [blocks + 1], lambda i: read_or(counts, [i - 1], zero, [0]).astype("int64"), "wide"
    )
    totals = running(wide, "sum", 0)
    return totals, stage([1], lambda _: totals(blocks), "count")


def true_positions(mask: te.Tensor, totals: te.Tensor, count: Size) -> te.Tensor:
    """The flat positions at which `mask` holds, given its `running_counts`.

    There are `count` of them: any more are dropped, and any that lack are zeros.
    """
    shape = shape_of(mask)
    flat = stage([volume(shape)], lambda i: mask(*unravel(i, shape)), "flat")
    return compacted(flat, totals, count)


def compacted(flat: te.Tensor, totals: te.Tensor, count: Size) -> te.Tensor:
    """`true_positions` of a mask that is flat already."""
    (length,) = shape_of(flat)

    def earlier(i: Expr) -> Expr:
        k = over(i % MASK_BLOCK)
        return te.sum(flat(i - i % MASK_BLOCK + k).astype("int64"), axis=k)

    def position(slot: Expr) -> Expr:
        k = over(length)
        lands = (totals(k // MASK_BLOCK) + within(k)).equal(slot)
        return te.sum(flat(k).astype("int64") * lands.astype("int64") * k, axis=k)

    within = or_identity(stage(flat.shape, earlier, "earlier", Role.RANKS))
    return stage([count], position, "positions", Role.COMPACTION, count=count)


def nonzero(mask: te.Tensor, totals: te.Tensor, count: Size) -> te.Tensor:
    """As `torch.nonzero`, given the mask's `running_counts` and their total."""
    positions = true_positions(mask, totals, count)
    shape = shape_of(mask)

    def element(slot: Expr, axis: Expr) -> Expr:
        result = as_index(0)
        for own, index in enumerate(unravel(positions(slot), shape)):
            result = te.if_then_else(axis.equal(own), index, result)
        return result

    return stage([count, mask.ndim], element, "nonzero")


def greedy_choice(conflicts: te.Tensor, classes: te.Tensor, limit: int | None) -> te.Tensor:
    """int32: 1 for each item that has no conflict with an earlier survivor of its run of `classes`.

    `conflicts[earlier, item]` is 1 or 0. Only the first `limit` survivors of a run count.
    """
    (count,) = classes.shape

    def loops(inputs: Sequence[tirx.Buffer], outputs: Sequence[tirx.Buffer]) -> tirx.Stmt:
        return _one_after_another(*inputs, *outputs, limit=count if limit is None else limit)

    notes = {"role": Role.GREEDY.value} | ({} if limit is None else {"limit": limit})
    return te.extern([count], [conflicts, classes], loops, "survivors", "int32", attrs=notes)


def _one_after_another(*buffers: tirx.Buffer, limit: Size) -> tirx.Stmt:
    """No formula can say it, since each result reads those before it."""
    conflicts, classes, survives = buffers
    run_start = tirx.decl_buffer([1], "int64", "run_start", layout=None)
    rivals = tirx.decl_buffer([1], "int64", "rivals", layout=None)
    item, step = tirx.Var("item", "int64"), tirx.Var("step", "int64")
    earlier = run_start[0] + step

    def loop(var: tirx.Var, extent: Size, body: tirx.Stmt) -> tirx.Stmt:
        return tirx.For(var, as_index(0), as_index(extent), tirx.ForKind.SERIAL, body)

    def when(condition: Expr, *body: tirx.Stmt) -> tirx.Stmt:
        return tirx.IfThenElse(condition, body[0] if len(body) == 1 else tirx.SeqStmt(body), None)

    starts_run = te.any(item.equal(0), tirx.NE(classes[te.max(item - 1, 0)], classes[item]))
    meet_rival = when(
        te.all(survives[earlier] > 0, rivals[0] < limit),
        tirx.BufferStore(rivals, rivals[0] + 1, [0]),
        tirx.BufferStore(survives, survives[item] & (1 - conflicts[earlier, item]), [item]),
    )
    decide = [
        when(starts_run, tirx.BufferStore(run_start, item, [0])),
        tirx.BufferStore(rivals, as_index(0), [0]),
        tirx.BufferStore(survives, tirx.const(1, "int32"), [item]),
        loop(step, item - run_start[0], meet_rival),
    ]
    all_items = loop(item, survives.shape[0], tirx.SeqStmt(decide))
    return tirx.SeqStmt([tirx.AllocBuffer(run_start), tirx.AllocBuffer(rivals), all_items])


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
