"""An `If` on a dynamic size with a constant branch, such as "no boxes, so none is kept".

The other branch always runs, and the size picks the result.
"""

from onnx import GraphProto
from tvm import tirx
from tvm.ir import Expr

from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import Tensor, rank_of, shape_of
from relay_frontend.onnx.context import Context, check_same_dtype
from relay_frontend.onnx.values import Value
from relay_frontend.op import movement
from topi_ext.language.sizes import Size, as_index


def is_constant(branch: GraphProto) -> bool:
    """Whether it reads nothing from the graph around it."""
    own = {tensor.name for tensor in branch.initializer}
    own |= {"", *(name for node in branch.node for name in node.output)}
    read = {name for node in branch.node for name in node.input}
    return read | {output.name for output in branch.output} <= own


def either(ctx: Context, is_first: Expr, first: Value, second: Value) -> Tensor:
    a, b = map(ctx.tensor, (first, second))
    check_same_dtype(a, b)
    if rank_of(a) != rank_of(b):
        raise Refused("on a dynamic size, whose branches differ in their number of axes")

    def picked(own: Size, other: Size) -> Size:
        return ctx.simplify(tirx.Select(is_first, as_index(own), as_index(other)))

    shape = list(map(picked, shape_of(a), shape_of(b)))
    rows = [ctx.reshape(x, [ctx.product(shape_of(x))]) for x in (a, b)]
    both = ctx.emit(movement.concat(*rows, axis=0))
    start = picked(0, shape_of(rows[0])[0])
    return ctx.reshape(ctx.emit(movement.strided_slice(both, 0, start, ctx.product(shape))), shape)
