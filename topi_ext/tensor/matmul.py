"""Matrix products. Convolutions, linear layers and attention are all the one `product`."""

from collections.abc import Callable, Iterable, Sequence

from tvm import te
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, over
from topi_ext.language.requirements import Requirement, check_rank, check_same_dtype, require_equal
from topi_ext.language.sizes import Shape, is_one, shape_of, shape_text
from topi_ext.language.stage import Role, stage
from topi_ext.language.widening import widening
from topi_ext.tensor.elementwise import broadcast_shape
from topi_ext.tensor.movement import broadcast_read, expand, view


def product(
    rows: Shape,
    left: Callable[[Sequence[Expr], Sequence[Expr], Expr], Expr],
    matrix: te.Tensor,
    *,
    batch_axes: int = 0,
    groups: int = 1,
    total_dtype: str | None = None,
    has_small_pairs: bool = False,
    is_tf32: bool = False,
    requires: Iterable[Requirement] = (),
) -> te.Tensor:
    """out[*batch, *row, column] = the sum over k of left(batch + row, k, group) * matrix[...].

    `matrix` is (*batch, *depth, columns), and its columns fall into `groups` equal groups. Both
    factors are first converted to `total_dtype`, by default the matrix's. A result of yet another
    type is a stage after this one. For the fast rules, `left` must give a stage's element.
    """
    shape = shape_of(matrix)
    batch = shape[:batch_axes]
    *depth, columns = shape[batch_axes:]
    dtype = total_dtype or dtype_of(matrix)

    def element(*at: Expr) -> Expr:
        k = [over(size) for size in depth]
        column = at[-1]
        group = column // (columns // groups) if groups > 1 else 0
        factor = left(at[:-1], [axis.var for axis in k], group)
        entry = matrix(*at[:batch_axes], *k, column)
        return te.sum(factor.astype(dtype) * entry.astype(dtype), axis=k)

    return stage(
        [*batch, *rows, columns],
        element,
        "product",
        Role.PRODUCT,
        requires=requires,
        batch_axes=batch_axes,
        groups=groups,
        has_small_pairs=has_small_pairs or None,  # see `narrow_product`
        is_tf32=is_tf32 or None,
    )


def add_bias(data: te.Tensor, bias: te.Tensor | None, operator: str) -> te.Tensor:
    """`data` plus one number for each entry of its last axis."""
    if bias is None:
        return data
    check_rank(bias, 1, f"{operator}: the bias")
    shape = shape_of(data)
    (entries,) = shape_of(bias)
    message = f"{operator}: the bias has {entries} entries, but there are {shape[-1]} outputs"
    requires = require_equal(entries, shape[-1], message)
    return stage(shape, lambda *at: data(*at) + bias(at[-1]), "bias", requires=requires)


@widening
def linear(input: te.Tensor, weight: te.Tensor, bias: te.Tensor | None = None) -> te.Tensor:
    """As `F.linear`: (..., K) times the transpose of (N, K), plus the bias."""
    check_rank(weight, 2, "linear: the weight")
    check_same_dtype("linear", input=input, weight=weight, bias=bias)
    if input.ndim == 0:
        raise ValueError("linear: the input must have at least 1 dimension, but it has none")
    *rows, features = shape_of(input)
    _, expected = shape_of(weight)
    message = f"linear: the input has {features} features, but the weight takes {expected}"
    requires = require_equal(features, expected, message)
    total = product(
        rows, lambda row, k, _: input(*row, *k), view(weight, (1, 0)), requires=requires
    )
    return add_bias(total, bias, "linear")


def matmul(a: te.Tensor, b: te.Tensor) -> te.Tensor:
    """(..., M, K) times (..., K, N), of one rank, with the leading axes broadcast."""
    check_same_dtype("matmul", a=a, b=b)
    return batched_product(a, b)


def batched_product(
    a: te.Tensor, b: te.Tensor, total_dtype: str | None = None, is_tf32: bool = False
) -> te.Tensor:
    check_rank(b, max(a.ndim, 2), "matmul: the second operand")
    *a_batch, rows, depth = shape_of(a)
    *b_batch, b_depth, columns = shape_of(b)
    batch, requires = broadcast_shape([a_batch, b_batch], "matmul")
    requires += require_equal(
        depth, b_depth, f"matmul: cannot multiply {shape_text(a.shape)} by {shape_text(b.shape)}"
    )
    if any(is_one(own) and not is_one(size) for own, size in zip(b_batch, batch, strict=True)):
        b = expand(b, [*batch, b_depth, columns])
    return product(
        [rows],
        lambda row, k, _: broadcast_read(a, [*row, *k]),
        b,
        batch_axes=len(batch),
        total_dtype=total_dtype,
        is_tf32=is_tf32,
        requires=requires,
    )
