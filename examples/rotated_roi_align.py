"""RoI Align of rotated boxes, in place of a `torch.autograd.Function` such as an extension has."""

import torch
import torch.nn.functional as F
from tvm import te

import relay_frontend as relay


class RotatedRoIAlign(torch.autograd.Function):
    """A box is (centre x, centre y, width, height, angle) on the one image."""

    @staticmethod
    def forward(ctx, image, boxes, bins, samples):
        height, width = image.shape[2:]
        steps = (torch.arange(bins * samples) + 0.5) / (bins * samples) - 0.5
        centre_x, centre_y, wide, high, angle = boxes.T[..., None, None]
        across, down = steps * wide, steps[:, None] * high
        x = centre_x + across * angle.cos() - down * angle.sin()
        y = centre_y + across * angle.sin() + down * angle.cos()
        grid = torch.stack([2 * x / width - 1, 2 * y / height - 1], -1)
        values = F.grid_sample(image, grid.flatten(0, 1)[None], align_corners=False)
        return F.avg_pool2d(values[0].unflatten(1, grid.shape[:2]).transpose(0, 1), samples)


def bilinear(read, y, x, height, width):
    """`read(row, column)` between pixels, whose centres are at the halves. Outside it is 0."""
    y, x = y - 0.5, x - 0.5
    top, left = te.floor(y), te.floor(x)
    total = 0.0
    for row, row_share in ((top, top + 1 - y), (top + 1, y - top)):
        for column, column_share in ((left, left + 1 - x), (left + 1, x - left)):
            i, j = row.astype("int64"), column.astype("int64")
            is_inside = te.all(i >= 0, i < height, j >= 0, j < width)
            total += te.if_then_else(is_inside, read(i, j), 0.0) * (row_share * column_share)
    return total


def compute(image, boxes, bins, samples):
    _, channels, height, width = image.shape
    i, j = te.reduce_axis((0, samples)), te.reduce_axis((0, samples))

    def offset(cell, sample):
        return ((cell * samples + sample).astype("float32") + 0.5) / (bins * samples) - 0.5

    def mean(box, c, row, column):
        centre_x, centre_y, wide, high, angle = (boxes[box, field] for field in range(5))
        across, down = offset(column, j) * wide, offset(row, i) * high
        x = centre_x + across * te.cos(angle) - down * te.sin(angle)
        y = centre_y + across * te.sin(angle) + down * te.cos(angle)
        value = bilinear(lambda *pixel: image(0, c, *pixel), y, x, height, width)
        return te.sum(value * (1 / samples**2), axis=[i, j])

    return te.compute((boxes.shape[0], channels, bins, bins), mean, "mean")


relay.register_op("rotated_roi_align", compute, converts=RotatedRoIAlign)
rotated_roi_align = RotatedRoIAlign.apply


def example(channels, height, width, count):
    ranges = torch.tensor([width, height, width / 3, height / 3, 6.28])
    return torch.randn(1, channels, height, width), torch.rand(count, 5) * ranges


def main():
    report = relay.verify(lambda *args: rotated_roi_align(*args, 7, 2), example(16, 20, 30, 9))
    print(report)
    assert report.ok


if __name__ == "__main__":
    main()
