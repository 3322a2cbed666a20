"""A padded result, written by the nest that makes its inside, so that nothing is copied."""

from tvm import te

from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import InnerNest, Nest
from topi_ext.language.sizes import Shape, same, shape_of, simplified, volume
from topi_ext.language.stage import Role, note, role_of, stage
from topi_ext.tensor.movement import replaced


def write_inside(nest: Nest, knobs: Knobs) -> bool:
    if role_of(nest.stage) != Role.PADDING or note(nest.stage, "before") is None:
        return False
    kernel, (inside,) = nest.kernel, nest.stage.op.input_tensors
    before, is_shared = list(map(int, note(nest.stage, "before"))), note(nest.stage, "is_shared")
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
                slab = stage(
                    replaced(nest.shape, axis, length),
                    lambda *_: nest.stage.op.body[0].args[2],
                    "border",
                )
                write(slab, replaced([0] * inside.ndim, axis, start))
    return True
