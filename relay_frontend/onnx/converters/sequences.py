"""Lists of tensors whose length is known, as exporters make of `unbind` and `split`."""

from relay_frontend.importing import reshaping, slicing
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import Tensor, rank_of, shape_of
from relay_frontend.onnx import shapes, values
from relay_frontend.onnx.context import Context, Given, converts
from relay_frontend.onnx.values import Known, Value, axis_in, dtype_of

converts("SequenceConstruct", tensors=0)(lambda ctx, *parts: list(parts))
converts("SequenceEmpty")(lambda ctx, dtype=1: [])
converts("SequenceLength", tensors=0)(lambda ctx, parts: Known.of(len(parts)))
converts("SequenceAt", tensors=0)(lambda ctx, parts, place: parts[ctx.number(place, "position")])


@converts("SequenceInsert", tensors=0)
def insert(
    ctx: Context, parts: list[Value], x: Value, position: Given | None = None
) -> list[Value]:
    place = len(parts) if position is None else ctx.number(position, "position")
    if abs(place) > len(parts):
        raise ValueError(f"position {place} is outside a sequence of {len(parts)}")
    return [*parts[:place], x, *parts[place:]]


@converts("SplitToSequence", tensors=1)
def split(
    ctx: Context, x: Tensor, split: Value | None = None, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    axis = axis_in(rank_of(x), axis)
    size = shape_of(x)[axis]
    if split is not None and values.shape_of(split):
        return slicing.split(ctx, x, shapes.pieces(ctx, size, ctx.sizes(split), 0), axis)
    if not isinstance(size, int):
        raise Refused("into a dynamic number of parts")
    each = 1 if split is None else ctx.number(split, "size")
    if size // each > shapes.MOST_PARTS:
        raise Refused(f"into more than {shapes.MOST_PARTS} parts")
    if split is None and not keepdims:
        return [slicing.select(ctx, x, axis, index) for index in range(size)]
    return slicing.split(ctx, x, [min(each, size - i) for i in range(0, size, each)], axis)


@converts("ConcatFromSequence", tensors=0)
def concat(ctx: Context, parts: list[Value], axis: int, new_axis: int = 0) -> Tensor:
    tensors = list(map(ctx.tensor, parts))
    axis = axis_in(rank_of(tensors[0]) + new_axis, axis)
    ctx.start(ctx.opset, dtype_of(tensors[0]), ctx.wanted)
    joined = [reshaping.unsqueeze(ctx, x, axis) if new_axis else x for x in tensors]
    return reshaping.concat(ctx, joined, axis)
