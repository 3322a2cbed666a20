"""What a detector does for each box: pools its own level, pastes its mask, finds its keypoints."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.detection.boxes import Regions
from topi_ext.detection.roi_align import bin_means
from topi_ext.language.expressions import dtype_of, let, over
from topi_ext.language.requirements import check_rank, require, require_equal
from topi_ext.language.sizes import Ints, Size, as_index, shape_of, shape_text
from topi_ext.language.stage import Role, stage
from topi_ext.nn.resizing import cubic_weight
from topi_ext.scalars.arithmetic import cast, constant, like, rounded
from topi_ext.tensor.movement import channels_last, contiguous, in_layout, read_or
from topi_ext.tensor.selection import ordered_bits

_LARGEST_SIDE = 2**15  # of a keypoint's box, so that a place in it fits 31 bits


def multi_scale_roi_align(
    rois: te.Tensor,
    levels: te.Tensor,
    *maps: te.Tensor,
    output_size: Ints,
    scales: Sequence[float],
    sampling_ratio: int,
    layout: str = "NCHW",
) -> te.Tensor:
    """`roi_align` of each box on the map of its level. A box with no such level gets zeros."""
    name = "multi_scale_roi_align"
    dtype = dtype_of(rois)

    def of_level(box: Expr, values: Sequence[Expr], otherwise: Expr) -> Expr:
        for level, value in reversed(list(enumerate(values))):
            otherwise = te.if_then_else(levels(box).equal(level), value, otherwise)
        return otherwise

    zero = constant(0, dtype)
    factors = [constant(scale, dtype) for scale in scales]
    own_scale = stage(levels.shape, lambda box: of_level(box, factors, zero), "scales", Role.TABLE)
    regions = Regions.of(name, maps[0], rois, output_size, own_scale, layout)
    images = [contiguous(channels_last(image, layout)) for image in maps]
    shapes = [shape_of(image) for image in images]
    message = f"{name}: the maps {', '.join(map(shape_text, shapes))} differ in more than size"
    for shape in shapes[1:]:
        regions.requires.extend(
            r for a in (0, 3) for r in require_equal(shape[a], shapes[0][a], message)
        )
        regions.requires.extend(require(shape[1] * shape[2] > 0, f"{name}: a map is empty"))

    def size(box: Expr, axis: Expr) -> Expr:
        sizes = [tirx.Select(axis > 0, as_index(s[2]), as_index(s[1])) for s in shapes]
        return of_level(box, sizes, as_index(1))

    def read(at: Sequence[Expr], *pixel: Expr) -> Expr:
        return of_level(at[0], [image(*pixel, at[-1]) for image in images], zero)

    sizes = stage([*levels.shape, 2], size, "sizes", Role.TABLE)
    means = bin_means(
        regions,
        lambda box: [sizes(box, 0), sizes(box, 1)],
        read,
        shapes[0][3],
        sampling_ratio,
        False,
    )
    return in_layout(means, layout)


def paste_masks(
    masks: te.Tensor, boxes: te.Tensor, height: Size, width: Size, padding: int = 1
) -> te.Tensor:
    """Each (K, 1, M, M) mask, with a border of zeros, stretched over its box in an empty image."""
    check_rank(masks, 4, "paste_masks: the masks")
    count, _, *sides = shape_of(masks)
    real = dtype_of(masks)
    zero, half, one = (constant(number, real) for number in (0, 0.5, 1))
    growth = constant((sides[1] + 2 * padding) / sides[1], real)

    def positions(axis: int, size: Size) -> te.Tensor:
        """Where each row or column of the image lies in the bordered mask, or -1."""

        def position(box: Expr, i: Expr) -> Expr:
            low, high = boxes(box, 1 - axis), boxes(box, 3 - axis)
            centre = rounded((high + low) * half)
            reach = rounded((high - low) * half * growth)
            first, last = (
                cast(edge, "int32").astype("int64") for edge in (centre - reach, centre + reach)
            )
            step = constant(sides[axis] + 2 * padding, real) / te.max(last - first + 1, 1).astype(
                real
            )
            at = te.max(((i - first).astype(real) + half) * step - half, zero)
            return tirx.Select(te.all(i >= first, i <= last), at, -one)

        return stage([count, size], position, "positions", Role.TABLE)

    def blend(at: Expr, side: int, read: Callable[[Expr], Expr]) -> Expr:
        def of(at: Expr, before: Expr) -> Expr:
            past = at - before.astype(real)
            after = te.min(before + 1, side + 2 * padding - 1)
            return te.if_then_else(
                at >= zero, read(before) * (one - past) + read(after) * past, zero
            )

        return let([at, te.min(at.astype("int64"), side + 2 * padding - 1)], of)

    def stretched(box: Expr, row: Expr, x: Expr) -> Expr:
        def read(column: Expr) -> Expr:
            return read_or(masks, [box, 0, row - padding, column - padding], zero, (2, 3))

        return blend(across(box, x), sides[1], read)

    def element(box: Expr, _: Expr, y: Expr, x: Expr) -> Expr:
        return blend(down(box, y), sides[0], lambda row: rows(box, row, x))

    down, across = positions(0, height), positions(1, width)
    rows = stage([count, sides[0] + 2 * padding, width], stretched, "rows", Role.TABLE)
    requires = require_equal(boxes.shape[0], count, "paste_masks: each mask needs a box")
    return stage([count, 1, height, width], element, "pasted", requires=requires)


def keypoints(
    maps: te.Tensor, boxes: te.Tensor, layout: str = "NCHW"
) -> tuple[te.Tensor, te.Tensor]:
    """The peak of each heat map, resized bicubically to its box: (x, y, 1), and its height."""
    image = contiguous(channels_last(maps, layout))
    count, *sides, points = shape_of(image)
    half = constant(0.5, "float32")
    if dtype_of(image) != "float32":
        raise TypeError(f"keypoints: the heat maps must be float32, not {dtype_of(image)}")

    def length(box: Expr, axis: Size) -> Expr:
        size = boxes(box, 3 - axis) - boxes(box, 1 - axis)
        return tirx.Select(size > 1.0, te.min(size, like(_LARGEST_SIDE, size)), like(1, size))

    pixels = stage(
        [count, 2], lambda *at: tirx.ceil(length(*at)).astype("int64"), "pixels", Role.TABLE
    )

    def value(box: Expr, point: Expr, y: Expr, x: Expr) -> Expr:
        def taps(axis: int, at: Expr) -> list[tuple[Expr, Expr]]:
            whole = tirx.floor(at)
            places = (whole.astype("int64") + (tap - 1) for tap in range(4))
            inside = (te.max(te.min(place, sides[axis] - 1), 0) for place in places)
            weights = (cubic_weight(tirx.abs(at - whole - (tap - 1.0))) for tap in range(4))
            return list(zip(inside, weights, strict=True))

        def of(down: Expr, across: Expr) -> Expr:
            columns = taps(1, across)

            def total(*shares: Expr) -> Expr:
                lines = (
                    _total(
                        image(box, row, column, point) * s
                        for (column, _), s in zip(columns, shares)
                    )
                    * share
                    for row, share in taps(0, down)
                )
                return _total(lines)

            return let([share for _, share in columns], total)

        steps = (constant(sides[a], "float32") / pixels(box, a).astype("float32") for a in (0, 1))
        return let([(i.astype("float32") + half) * s - half for i, s in zip((y, x), steps)], of)

    def best(box: Expr, point: Expr) -> Expr:
        """One maximum finds both: the height is in the upper bits, and the place in the lower."""
        y, x = over(pixels(box, 0)), over(pixels(box, 1))
        height = ordered_bits(value(box, point, y.var, x.var)).astype("int64")
        return te.max(height * 2**31 + (2**31 - 1 - (y * _LARGEST_SIDE + x)), axis=[y, x])

    def place(box: Expr, point: Expr, axis: Size) -> Expr:
        flat = 2**31 - 1 - peaks(box, point) % 2**31
        return tirx.Select(as_index(axis) > 0, flat % _LARGEST_SIDE, flat // _LARGEST_SIDE)

    def coordinate(box: Expr, point: Expr, column: Expr) -> Expr:
        axis = te.max(1 - column, 0)
        spacing = length(box, axis) / pixels(box, axis).astype("float32")
        offset = rounded((place(box, point, axis).astype("float32") + half) * spacing)
        return tirx.Select(column < 2, offset + boxes(box, 1 - axis), like(1, offset))

    def score(box: Expr, point: Expr) -> Expr:
        bits = (peaks(box, point) // 2**31).astype("int32")
        return tirx.reinterpret("float32", te.max(bits, -bits)) * tirx.Select(bits < 0, -1.0, 1.0)

    requires = require_equal(boxes.shape[0], count, "keypoints: each heat map needs a box")
    peaks = stage([count, points], best, "peaks", requires=requires)
    return stage([count, points, 3], coordinate, "keypoints"), stage(
        [count, points], score, "scores"
    )


def _total(terms: Iterable[Expr]) -> Expr:
    return functools.reduce(operator.add, terms)
