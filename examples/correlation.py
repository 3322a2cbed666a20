"""Optical flow's correlation: declared, scheduled by hand for both targets, and with a gradient."""

import torch
import torch.nn.functional as F
from torch import nn
from tvm import te

import relay_frontend as relay


@torch.library.custom_op("flow::correlation", mutates_args=())
def correlation(first: torch.Tensor, second: torch.Tensor, reach: int) -> torch.Tensor:
    """The mean product of each pixel with those of `second` up to `reach` away."""
    height, width = first.shape[2:]
    padded = F.pad(second, [reach] * 4)
    shifts = range(2 * reach + 1)
    windows = (padded[..., i : i + height, j : j + width] for i in shifts for j in shifts)
    return torch.stack([(first * window).mean(1) for window in windows], 1)


def pad(image, reach):
    batch, channels, height, width = image.shape

    def element(n, c, y, x):
        y, x = y - reach, x - reach
        is_inside = te.all(y >= 0, y < height, x >= 0, x < width)
        return te.if_then_else(is_inside, image[n, c, y, x], 0.0)

    return te.compute((batch, channels, height + 2 * reach, width + 2 * reach), element, "padded")


def compute(first, second, reach):
    batch, channels, height, width = first.shape
    side = 2 * reach + 1
    padded = pad(second, reach)
    c = te.reduce_axis((0, channels), "c")

    def total(n, shift, y, x):
        product = first[n, c, y, x] * padded[n, c, y + shift // side, x + shift % side]
        return te.sum(product, axis=c)

    totals = te.compute((batch, side * side, height, width), total, "total")
    return te.compute(totals.shape, lambda *at: totals(*at) / channels.astype("float32"), "mean")


def compute_gradients(grad, first, second, reach):
    side = 2 * reach + 1
    scale = 1 / first.shape[1].astype("float32")
    padded_first, padded_second, padded_grad = (pad(x, reach) for x in (first, second, grad))

    def of_first(n, c, y, x):
        i, j = te.reduce_axis((0, side)), te.reduce_axis((0, side))
        term = grad[n, i * side + j, y, x] * padded_second[n, c, y + i, x + j]
        return te.sum(term * scale, axis=[i, j])

    def of_second(n, c, y, x):
        i, j = te.reduce_axis((0, side)), te.reduce_axis((0, side))
        at = y + 2 * reach - i, x + 2 * reach - j
        term = padded_grad(n, i * side + j, *at) * padded_first(n, c, *at)
        return te.sum(term * scale, axis=[i, j])

    return te.compute(first.shape, of_first), te.compute(second.shape, of_second)


def on_cpu(schedule, knobs):
    *outer, _ = schedule.get_loops(schedule.get_sblock("padded"))
    schedule.parallel(schedule.fuse(*outer))
    block = schedule.get_sblock("total")
    batch, shift, row, column, channel = schedule.get_loops(block)
    outer, inner = schedule.split(column, [None, knobs.choose("width", 32, (8, 16, 32, 64))])
    schedule.reorder(batch, row, outer, shift, channel, inner)
    schedule.reverse_compute_at(mean := schedule.get_sblock("mean"), shift)
    schedule.parallel(schedule.fuse(batch, row))
    schedule.vectorize(inner)
    schedule.vectorize(schedule.get_loops(mean)[-1])
    schedule.decompose_reduction(block, channel)


def on_gpu(schedule, knobs):
    schedule.compute_inline(schedule.get_sblock("padded"))
    threads = knobs.choose("threads", 128, (64, 128, 256))
    for name in ("total", "mean"):
        loops = schedule.get_loops(schedule.get_sblock(name))[:4]
        blocks, within = schedule.split(schedule.fuse(*loops), [None, threads])
        schedule.bind(blocks, "blockIdx.x")
        schedule.bind(within, "threadIdx.x")


def register(schedules=None):
    """With no `schedules`, the compiler makes its own."""
    return relay.register_op(
        "correlation",
        compute,
        converts="flow::correlation",
        schedules=schedules,
        gradient=compute_gradients,
    )


class Flow(nn.Module):
    """Features of two frames, their correlation, and a head that gives each pixel's motion."""

    def __init__(self, width=64, reach=4):
        super().__init__()
        self.reach = reach
        self.features = nn.Sequential(
            nn.Conv2d(3, width // 2, 3, 2, 1), nn.ReLU(), nn.Conv2d(width // 2, width, 3, 2, 1)
        )
        self.head = nn.Sequential(
            nn.Conv2d((2 * reach + 1) ** 2, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, 2, 1)
        )

    def forward(self, before, after):
        costs = correlation(self.features(before), self.features(after), self.reach)
        return self.head(F.leaky_relu(costs, 0.1))


register()


def main():
    frames = torch.randn(1, 3, 32, 64), torch.randn(1, 3, 32, 64)
    for schedules in ({"llvm": on_cpu, "cuda": on_gpu}, None):
        register(schedules)
        report = relay.verify(Flow(16, 2).eval(), frames)
        print(report)
        assert report.ok


if __name__ == "__main__":
    main()
