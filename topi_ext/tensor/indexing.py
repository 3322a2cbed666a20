"""Reading and writing where integer tensors say.

`gather` and `scatter` share one description. `axes` has an entry for each axis of the indexed
tensor: the axis of the other side that it follows, or None to take the next tensor of `indices`,
which broadcasts against that side.
"""

import functools
from collections.abc import Callable, Iterable, Sequence

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, over
from topi_ext.language.faults import first_fault
from topi_ext.language.requirements import Requirement, require
from topi_ext.language.sizes import Shape, Size, as_index, ravel, same, shape_of, unravel, volume
from topi_ext.language.stage import Role, stage
from topi_ext.scalars.arithmetic import constant
from topi_ext.tensor.movement import broadcast_read, read_or
from topi_ext.tensor.reduction import IDENTITIES, REDUCERS

Axes = Sequence[int | None]


def checked_index(index: te.Tensor, size: Size, wraps: bool) -> te.Tensor:
    """`index` as int64, counted from the front if it `wraps`. The host raises if it is outside."""
    shape = shape_of(index)
    size = as_index(size)

    def given(position: Expr) -> Expr:
        return index(*unravel(position, shape)).astype("int64")

    def is_bad(position: Expr) -> Expr:
        return te.any(given(position) < -size * int(wraps), given(position) >= size)

    axis = f"an axis of size {int(size)}" if isinstance(size, tirx.IntImm) else "its axis"
    status = first_fault(
        volume(shape), is_bad, given, f"index {{value}} is out of range for {axis}"
    )

    def element(*at: Expr) -> Expr:
        value = index(*at).astype("int64")
        return tirx.Select(status(0) < 0, tirx.Select(value < 0, value + size, value), as_index(-1))

    return stage(shape, element, "index")


def gather(data: te.Tensor, *indices: te.Tensor, shape: Shape, axes: Axes) -> te.Tensor:
    """Zero where an index is out of range."""
    indexed = [place for place, axis in enumerate(axes) if axis is None]
    zero = constant(0, dtype_of(data))
    return stage(
        shape, lambda *at: read_or(data, _place(indices, axes, at), zero, indexed), "gather"
    )


def scatter(
    values: te.Tensor, *indices: te.Tensor, shape: Shape, axes: Axes, function: str
) -> te.Tensor:
    """One of `REDUCERS`, of the values that go to each place. Others get its identity."""
    return scattered(
        shape, shape_of(values), lambda at: _place(indices, axes, at), values, function
    )


def put(data: te.Tensor, values: te.Tensor, *indices: te.Tensor, axes: Axes) -> te.Tensor:
    """`data` with `values` in the places that they go to. Of several, the last stays."""
    domain = shape_of(values)
    last = scattered(
        shape_of(data),
        domain,
        lambda at: _place(indices, axes, at),
        lambda *at: ravel(at, domain).astype("int32"),
        "max",
        require(volume(domain) < 2**31, "cannot assign 2^31 or more elements by index"),
    )

    def element(*at: Expr) -> Expr:
        return te.if_then_else(last(*at) >= 0, values(*unravel(last(*at), domain)), data(*at))

    return stage(data.shape, element, "put")


def scattered(
    shape: Shape,
    domain: Sequence[Size | Callable[[Shape], Size]],
    place: Callable[[Sequence[Expr]], Shape],
    value: Callable[..., Expr],
    function: str,
    requires: Iterable[Requirement] = (),
) -> te.Tensor:
    """out[place(i)] combines value(i) for every i of `domain`. A place outside is dropped.

    An extent of `domain` may be a function of the indices before it.
    """
    probe = [tirx.Var("i", "int64") for _ in domain]
    followed: dict[int, int] = {}  # axes of the domain, each with the output's that just copies it
    for target, index in enumerate(map(as_index, place(probe))):
        for axis in (a for a, var in enumerate(probe) if index.same_as(var)):
            if isinstance(domain[axis], Size) and same(domain[axis], shape[target]):
                followed.setdefault(axis, target)
    indexed = [target for target in range(len(shape)) if target not in followed.values()]

    def element(*at: Expr) -> Expr:
        k = list[tirx.IterVar]()
        source = list[Expr]()
        for axis, size in enumerate(domain):
            if axis not in followed:
                k.append(over(size if isinstance(size, Size) else size(source)))
            source.append(at[followed[axis]] if axis in followed else k[-1].var)
        tests = [tirx.EQ(as_index(place(source)[target]), at[target]) for target in indexed]
        lands = functools.reduce(tirx.And, tests, tirx.const(True, "bool"))
        # Not as the reduction's `where`, which TVM's own lowering drops.
        term = value(*source)
        nothing = constant(IDENTITIES[function](dtype_of(term)), dtype_of(term))
        return REDUCERS[function](tirx.Select(lands, term, nothing), axis=k or [over(1)])

    return stage(shape, element, "scatter", Role.SCATTER, requires=requires, indexed_axes=indexed)


def _place(indices: Sequence[te.Tensor], axes: Axes, at: Sequence[Expr]) -> list[Expr]:
    given = (broadcast_read(index, at).astype("int64") for index in indices)
    return [next(given) if axis is None else at[axis] for axis in axes]
