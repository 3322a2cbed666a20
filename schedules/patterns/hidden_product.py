"""Any sum of two factors that is a matrix product in disguise, restated as one."""

from collections.abc import Sequence

from tvm import te, tirx
from tvm.ir import Expr

from schedules.kernel.access import uses
from schedules.kernel.code import substituted
from schedules.kernel.estimate import estimate
from schedules.kernel.inlining import bind_axes
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import InnerNest, Nest
from schedules.kernel.writer import Kernel
from schedules.patterns.product import is_plain_sum
from schedules.patterns.reduction import Reduction
from topi_ext.language.expressions import dtype_of, is_read
from topi_ext.language.sizes import Shape, is_one, shape_of
from topi_ext.language.stage import role_of, stage
from topi_ext.tensor.matmul import product

_LEAST_SIDE = 4  # with fewer rows or columns, a register tile saves no loads


def as_product(nest: Nest, knobs: Knobs) -> bool:
    factors = _factors(nest)
    if factors is None:
        return False
    kernel, shape = nest.kernel, nest.shape
    op = nest.stage.op
    at, k, depth, _ = Reduction(nest).sample
    names = bind_axes(op.axis, at) | bind_axes(op.reduce_axis, k)
    varying = [axis for axis, size in enumerate(shape) if not is_one(size)]

    def axes_of(factor: Expr) -> list[int]:
        value = kernel.evaluate(factor, names)
        return [axis for axis in varying if uses(value, [at[axis]])]

    def size_of(axes: Sequence[int]) -> int:
        return estimate(shape[axis] for axis in axes)

    small, large = sorted(factors, key=lambda factor: size_of(axes_of(factor)))
    in_small, in_large = axes_of(small), axes_of(large)
    column = max(
        (a for a in in_small if a not in in_large), key=lambda a: size_of([a]), default=None
    )
    rows = [axis for axis in range(len(shape)) if axis not in in_small]
    if column is None or min(size_of(rows), size_of([column])) < _LEAST_SIDE:
        return False
    batch = [axis for axis in in_small if axis != column]

    def restated(factor: Expr, before: Sequence[int], after: Sequence[int]) -> te.Tensor:
        """The factor as a stage over some of the result's axes, with the depth between them."""
        sizes = [*(shape[a] for a in before), *depth, *(shape[a] for a in after)]

        def element(*index: Expr) -> Expr:
            middle, last = len(before), len(before) + len(depth)
            own = dict(zip([*before, *after], [*index[:middle], *index[last:]], strict=True))
            place = bind_axes(op.axis, [own.get(axis, 0) for axis in range(len(shape))])
            value = substituted(factor, place | bind_axes(op.reduce_axis, index[middle:last]))
            return _opened(kernel, value, larger_than=estimate(sizes))

        return stage(sizes, element, "factor")

    order = [*batch, *rows, column]
    left = restated(large, in_large, [])
    total = product(
        [shape[axis] for axis in rows],
        lambda row, k, _: left(*(row[order.index(axis)] for axis in in_large), *k),
        restated(small, batch, [column]),
        batch_axes=len(batch),
    )

    def locate(index: Shape) -> Shape:
        return [index[order.index(axis)] for axis in range(len(shape))]

    kernel.apply_rules(InnerNest(kernel, total, total, range(total.ndim), nest, locate))
    return True


def _factors(nest: Nest) -> tuple[Expr, Expr] | None:
    if role_of(nest.stage) or "float" not in dtype_of(nest.stage) or not is_plain_sum(nest.stage):
        return None
    reduction = Reduction(nest)
    term = _opened(nest.kernel, nest.stage.op.body[0].source[0], larger_than=-1)
    if not isinstance(term, tirx.Mul) or not is_read(term.a) or not is_read(term.b):
        return None
    if reduction.is_data_dependent():
        return None
    return (term.a, term.b) if reduction.is_even_along(range(nest.stage.ndim)) else None


def _opened(kernel: Kernel, value: Expr, larger_than: int) -> Expr:
    """`value`, with reads of large stages replaced by their formulas, so that none is stored."""
    while is_read(value) and kernel.is_inlined(tensor := value.args[0]):
        if estimate(shape_of(tensor)) <= larger_than:
            break
        formula = tensor.op.body[tensor.value_index]
        value = substituted(formula, bind_axes(tensor.op.axis, value.args[1:]))
    return value
