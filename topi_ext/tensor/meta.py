"""Meta-operators in the manner of Jittor, of which most others can be written in a few lines."""

import operator
from collections.abc import Sequence

import tvm
import tvm_ffi
from tvm import te, tirx
from tvm.ir import Expr, Range, Var

from topi_ext.language.expressions import dtype_of
from topi_ext.language.index_text import Formula, parse_index
from topi_ext.language.requirements import require_equal
from topi_ext.language.sizes import (
    Shape,
    Size,
    as_index,
    greatest,
    is_one,
    shape_of,
    shape_text,
    simplified,
    volume,
)
from topi_ext.language.stage import stage
from topi_ext.language.widening import widening
from topi_ext.scalars.arithmetic import Scalar, constant
from topi_ext.tensor.indexing import scattered
from topi_ext.tensor.movement import pad, read_or
from topi_ext.tensor.reduction import dtype_for_sum, fold

_REDUCERS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_WIDEST_BORDER = 16  # that `reindex` stores; beyond it, each read is tested instead


def reindex(
    x: te.Tensor, shape: Shape, indexes: Sequence[str], overflow_value: Scalar = 0
) -> te.Tensor:
    """out[i] = x[indexes(i)], or `overflow_value` where that lies outside `x`."""
    shape = _checked_shape("reindex", x, shape)
    formulas = _formulas("reindex", indexes, shape, x.shape)
    borders = [_border(f, shape, size) for f, size in zip(formulas, shape_of(x))]
    before, after = ([(border or (0, 0))[side] for border in borders] for side in (0, 1))
    # A small border can be stored, which spares a product the tests in its inner loop.
    source = pad(x, before, after, overflow_value) if any(before + after) else x
    fill = constant(overflow_value, dtype_of(x))
    tested = [a for a, b in enumerate(borders) if not b]

    def element(*at: Expr) -> Expr:
        return read_or(source, [f(at) + shift for f, shift in zip(formulas, before)], fill, tested)

    return stage(shape, element, "reindex")


@widening
def reindex_reduce(y: te.Tensor, op: str, shape: Shape, indexes: Sequence[str]) -> te.Tensor:
    """out[indexes(i)] combines y[i] by `op`. An index outside `shape` is dropped."""
    if op not in tuple(_REDUCERS):
        raise ValueError(f"reindex_reduce: op must be one of {', '.join(_REDUCERS)}, not {op!r}")
    shape = _checked_shape("reindex_reduce", y, shape)
    function = _REDUCERS[op]
    sizes = shape_of(y)
    dtype = dtype_of(y)
    formulas = _formulas("reindex_reduce", indexes, sizes, shape)
    probe = [Var("i", "int64") for _ in sizes]
    used = list[Var]()
    tvm_ffi.structural_walk([formula(probe) for formula in formulas], (Var, used.append))
    unused = [axis for axis, var in enumerate(probe) if not any(map(var.same_as, used))]
    # Axes that no index names are an ordinary reduction, and perhaps a matrix product.
    rest = fold(y, function, unused, keepdims=True) if unused else y
    # An axis that an index merely copies adds no terms to any one result.
    copied = [index for index in (formula(probe) for formula in formulas) if isinstance(index, Var)]
    terms = volume(n for var, n in zip(probe, shape_of(rest)) if not any(map(var.same_as, copied)))
    wide = dtype_for_sum(dtype, terms) if op == "add" else dtype

    def value(*at: Expr) -> Expr:
        return rest(*at).astype(wide)

    total = scattered(shape, shape_of(rest), lambda at: [f(at) for f in formulas], value, function)
    return total if wide == dtype else stage(shape, lambda *at: total(*at).astype(dtype), "cast")


def broadcast(x: te.Tensor, shape: Shape, dims: Sequence[int] = ()) -> te.Tensor:
    """`x` repeated to `shape`. `dims` are the new axes, and any others that it lacks lead."""
    shape = _checked_shape("broadcast", x, shape)
    rank = len(shape)
    message = (
        f"broadcast: cannot make {shape_text(shape)} of {shape_text(x.shape)} "
        f"with the new axes {dims}"
    )
    new = {operator.index(axis) % rank for axis in dims if -rank <= axis < rank}
    old = [axis for axis in range(rank) if axis not in new]
    if len(new) < len(dims) or len(old) < x.ndim:
        raise ValueError(message)
    pairs = list(zip(old[len(old) - x.ndim :], shape_of(x), strict=True))
    requires = [
        requirement
        for axis, size in pairs
        if not is_one(size)
        for requirement in require_equal(size, shape[axis], message)
    ]

    def element(*at: Expr) -> Expr:
        return x(*(0 if is_one(size) else at[axis] for axis, size in pairs))

    return stage(shape, element, "broadcast", requires=requires)


def _checked_shape(name: str, tensor: te.Tensor, shape: Shape) -> list[Size]:
    if not isinstance(tensor, te.Tensor):
        raise TypeError(f"{name}: expected a te.Tensor, not {type(tensor).__name__}")
    try:
        sizes = [simplified(n if isinstance(n, Expr) else operator.index(n)) for n in shape]
    except TypeError:
        raise TypeError(f"{name}: the shape must be a list of sizes, not {shape!r}") from None
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ValueError(f"{name}: the shape {shape_text(sizes)} has a negative size")
    return sizes


def _formulas(name: str, indexes: Sequence[str], domain: Shape, indexed: Shape) -> list[Formula]:
    if isinstance(indexes, str) or len(indexes) != len(indexed):
        raise ValueError(
            f"{name}: {shape_text(indexed)} needs a list of {len(indexed)} indexes, "
            f"not {indexes!r:.200}"
        )
    return [parse_index(text, domain) for text in indexes]


def _border(formula: Formula, shape: Shape, size: Size) -> tuple[int, int] | None:
    """How far the formula can overshoot each end of an axis, if that is known and little."""
    analyzer = tvm.sym.Analyzer()
    at = [Var("i", "int64") for _ in shape]
    for var, extent in zip(at, shape):
        analyzer.bind(var, Range(as_index(0), as_index(greatest(extent, 1))))
    index = formula(at)
    if not isinstance(size, int):
        return (0, 0) if analyzer.can_prove(tirx.all(index >= 0, index < size)) else None
    bounds = analyzer.const_int_bound(index)
    before = max(-bounds.min_value, 0)
    after = max(bounds.max_value + 1 - size, 0)
    return (before, after) if max(before, after) <= min(_WIDEST_BORDER, size) else None
