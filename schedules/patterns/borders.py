"""A padded result, written by the nest that makes its inside, so that nothing is copied."""

from tvm import te
from tvm.ir import Expr

from schedules.kernel.inlining import is_branch
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import InnerNest, Nest
from topi_ext.language.matching import is_declared_by
from topi_ext.language.sizes import Shape, same, shape_of, simplified, volume
from topi_ext.language.stage import Role, note, stage
from topi_ext.tensor.movement import pad, place, replaced


def write_inside(nest: Nest, knobs: Knobs) -> bool:
    if not _is_padding(nest.stage):
        return False
    kernel = nest.kernel
    (inside,) = nest.stage.op.input_tensors
    before = list(note(nest.stage, "widths")[0])
    is_shared = note(nest.stage, "is_shared")
    if not is_shared and not kernel.is_anchored(inside):
        return False

    def write(part: te.Tensor, start: Shape) -> None:
        def locate(at: Shape) -> Shape:
            return [first + i for first, i in zip(start, at, strict=True)]

        if not same(volume(shape_of(part)), 0):
            kernel.apply_rules(InnerNest.of(kernel.nest_for(part), nest, locate))

    is_free = kernel.is_inlined(inside) or kernel.is_anchored(inside)
    write(inside if is_free else stage(inside.shape, inside, "copy"), before)
    for axis, size in enumerate(() if is_shared else shape_of(inside)):
        end = before[axis] + size
        for start, length in ((0, before[axis]), (end, simplified(nest.shape[axis] - end))):
            if not same(length, 0):
                slab_shape = replaced(nest.shape, axis, length)
                slab = stage(slab_shape, lambda *_: _fill_of(nest.stage), "border")
                write(slab, replaced([0] * inside.ndim, axis, start))
    return True


def _is_padding(tensor: te.Tensor) -> bool:
    """Whether it is a border of fixed widths and one value."""

    def declare(inside: te.Tensor) -> te.Tensor:
        before, after = map(list, note(tensor, "widths", ()))
        if note(tensor, "is_shared"):
            return place(inside, before, after)
        return pad(inside, before, after, _fill_of(tensor))

    return isinstance(tensor.op, te.ComputeOp) and is_declared_by(tensor, Role.PADDING, declare)


def _fill_of(padded: te.Tensor) -> Expr | int:
    (formula,) = padded.op.body
    return formula.args[2] if is_branch(formula) else 0
