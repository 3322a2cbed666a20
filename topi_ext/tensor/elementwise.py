"""Any function of `functions.FUNCTIONS`, applied to broadcast tensors."""

from collections.abc import Sequence

from tvm import te
from tvm.ir import Expr, Var

from topi_ext.language.requirements import Requirement, require_equal
from topi_ext.language.sizes import Shape, Size, is_one, shape_of, shape_text
from topi_ext.language.stage import stage
from topi_ext.scalars.arithmetic import Scalar, cast, constant
from topi_ext.scalars.functions import FUNCTIONS
from topi_ext.tensor.movement import broadcast_read


def broadcast_shape(shapes: Sequence[Shape], operator: str) -> tuple[list[Size], list[Requirement]]:
    """The shape that all broadcast to. Only a static 1 stretches."""
    rank = max(map(len, shapes), default=0)
    result: list[Size] = [1] * rank
    requires = []
    message = f"{operator}: cannot broadcast {' with '.join(map(shape_text, shapes))}"
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if is_one(result[axis]):
                result[axis] = size
            elif not is_one(size):
                requires += require_equal(result[axis], size, message)
                if isinstance(size, int) or isinstance(result[axis], Var):
                    result[axis] = size  # a number, or a formula, says more than a bare name
    return result, requires


def elementwise(
    *tensors: te.Tensor,
    function: str,
    dtype: str,
    operands: Sequence[Scalar | None] | None = None,
) -> te.Tensor:
    """`function` of operands cast to `dtype`. None in `operands` stands for the next tensor."""
    shape, requires = broadcast_shape([shape_of(tensor) for tensor in tensors], function)

    def element(*at: Expr) -> Expr:
        remaining = iter(tensors)
        values = []
        for position, operand in enumerate(operands or [None] * len(tensors)):
            wanted = "bool" if (function, position) == ("where", 0) else dtype
            if operand is None:
                values.append(cast(broadcast_read(next(remaining), at), wanted))
            else:
                values.append(constant(operand, wanted))
        return FUNCTIONS[function](*values)

    return stage(shape, element, function, requires=requires)
