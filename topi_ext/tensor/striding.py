"""A vector read as memory is, through strides."""

from tvm import te
from tvm.ir import Expr

from topi_ext.language.requirements import check_rank, require
from topi_ext.language.sizes import Shape, Size, as_index, shape_of, shape_text, volume
from topi_ext.language.stage import stage


def strided(memory: te.Tensor, shape: Shape, strides: Shape, offset: Size) -> te.Tensor:
    """As `torch.as_strided` of a vector that is all of its storage."""
    check_rank(memory, 1, "as_strided: the memory")
    (length,) = shape_of(memory)

    def position(at: Shape) -> Expr:
        steps = (as_index(i) * as_index(stride) for i, stride in zip(at, strides, strict=True))
        return sum(steps, as_index(offset))

    message = (
        f"as_strided: the shape {shape_text(shape)} with strides {shape_text(strides)} "
        f"from element {offset} does not lie in its source's {length} elements"
    )
    is_inside = te.all(
        position([size - 1 for size in shape]) < as_index(length),
        *(as_index(number) >= 0 for number in (offset, *strides)),
    )
    requires = require(te.any(as_index(volume(shape)).equal(0), is_inside), message)
    requires += [r for size in shape for r in require(size >= 0, message)]
    return stage(shape, lambda *at: memory(position(at)), "strided", requires=requires)
