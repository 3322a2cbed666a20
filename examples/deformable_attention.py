"""Multi-scale deformable attention, as in Deformable DETR, for an operator with no fake kernel."""

import itertools

import torch
import torch.nn.functional as F
from tvm import te

import relay_frontend as relay

torch.library.define(
    "detr::attend", "(Tensor value, Tensor places, Tensor weights, int[] sides) -> Tensor"
)


@torch.library.impl("detr::attend", "cpu")
def attend(value, places, weights, sides):
    """`value` is (batch, pixels of all levels, heads, channels), and `sides` has each level's two.

    `places` is (batch, queries, heads, levels, points, 2), from 0 to 1, and `weights` lacks the 2.
    """
    batch, _, heads, channels = value.shape
    sizes = list(zip(sides[::2], sides[1::2]))
    total = 0
    for level, pixels in enumerate(value.split([h * w for h, w in sizes], 1)):
        image = pixels.permute(0, 2, 3, 1).reshape(batch * heads, channels, *sizes[level])
        grid = 2 * places[:, :, :, level].transpose(1, 2).flatten(0, 1) - 1
        shares = weights[:, :, :, level].transpose(1, 2).flatten(0, 1)
        total += (F.grid_sample(image, grid, align_corners=False) * shares[:, None]).sum(-1)
    return total.view(batch, heads * channels, -1).transpose(1, 2).contiguous()


def compute(value, places, weights, sides):
    batch, queries, heads, _, points = weights.shape
    channels = value.shape[-1]
    sizes = list(zip(sides[::2], sides[1::2]))
    starts = list(itertools.accumulate((h * w for h, w in sizes), initial=0))
    point = te.reduce_axis((0, points))

    def sample(b, query, head, c, level):
        height, width = sizes[level]
        at = b, query, head, level, point
        y, x = places(*at, 1) * height - 0.5, places(*at, 0) * width - 0.5
        top, left = te.floor(y), te.floor(x)
        total = 0.0
        for row, row_share in ((top, top + 1 - y), (top + 1, y - top)):
            for column, column_share in ((left, left + 1 - x), (left + 1, x - left)):
                i, j = row.astype("int64"), column.astype("int64")
                is_inside = te.all(i >= 0, i < height, j >= 0, j < width)
                pixel = value[b, starts[level] + i * width + j, head, c]
                total += te.if_then_else(is_inside, pixel, 0.0) * (row_share * column_share)
        return total * weights(*at)

    def element(b, query, column):
        head, c = column // channels, column % channels
        levels = range(len(sizes))
        return te.sum(sum(sample(b, query, head, c, level) for level in levels), axis=point)

    return te.compute((batch, queries, heads * channels), element, "attended")


relay.register_op("deformable_attention", compute, converts="detr::attend")


def example(sides, queries, heads=8, channels=32, points=4):
    pixels = sum(h * w for h, w in zip(sides[::2], sides[1::2]))
    shape = 1, queries, heads, len(sides) // 2, points
    return torch.randn(1, pixels, heads, channels), torch.rand(*shape, 2), torch.rand(shape)


def main():
    sides = [12, 16, 6, 8]
    report = relay.verify(lambda *args: torch.ops.detr.attend(*args, sides), example(sides, 20))
    print(report)
    assert report.ok


if __name__ == "__main__":
    main()
