"""Along one axis: the old pixels that each new one mixes, and their weights as integers."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import let, over
from topi_ext.language.sizes import Size, as_index, least, shape_of, simplified
from topi_ext.language.stage import Role, stage
from topi_ext.nn.resizing import cubic_weight, filter_weight, sinc
from topi_ext.scalars.arithmetic import Scalar, constant, rounded

REACHES = {"box": 0.5, "linear": 1, "hamming": 1, "cubic": 2, "lanczos": 3}  # pixels, each way
PILLOWS_BITS = 22  # after the point: a total has 32, a pixel 8, and its sign and overshoot 2
_LARGEST_SHORT = 2**15 - 1  # PyTorch's weights are int16


def real(value: Scalar) -> Expr:
    return constant(value, "float64")


def _height(mode: str, x: Expr) -> Expr:
    """A filter's weight at a signed distance."""
    if mode == "box":
        return tirx.all(x > real(-0.5), x <= real(0.5)).astype("float64")
    if mode != "hamming":
        return filter_weight(mode, tirx.abs(x))
    level, swing = (real(constant(n, "float32")) for n in (0.54, 0.46))  # as Pillow has them
    window = level + swing * tirx.cos(x * real(math.pi))
    return tirx.Select(tirx.abs(x) < real(1), sinc(x) * window, real(0))


@dataclass(frozen=True)
class Axis:
    """`old` pixels become `new` ones, `step` apart, of which `count` from `start` are wanted.

    Those may lie outside the new image, where it is black.
    """

    old: Size
    new: Size
    step: Expr
    start: Size
    count: Size

    @classmethod
    def cropped(cls, old: Size, new: Size, start: Size, count: Size) -> "Axis":
        return cls(old, new, tirx.Div(real(old), real(new)), start, count)

    def has(self, i: Expr) -> Expr:
        return tirx.all(i + self.start >= 0, i + self.start < self.new)


@dataclass(frozen=True)
class Shares:
    """New pixel `i` takes `values[i, k]` of old pixel `first(i) + k`, which is always there."""

    axis: Axis
    first: Callable[[Expr], Expr]
    values: te.Tensor
    peaks: te.Tensor  # the greatest of these decides how PyTorch scales them


@dataclass(frozen=True)
class Taps:
    """New pixel `i` is the sum of `weights[i, k]` times old pixel `origin + offsets[i] + k`.

    The weights have `bits` after the point. Only `span` old pixels from `origin` are read.
    """

    origin: Expr
    span: Size
    offsets: te.Tensor
    weights: te.Tensor
    bits: Expr


def antialiased(axis: Axis, mode: str) -> Shares:
    """The filter widens with the step, and is cut off at the image's edges."""
    reach = REACHES[mode]
    width = te.max(axis.step, real(1))
    support = rounded(width * real(reach))
    taps = simplified(least(_whole(width * real(2 * reach)) + 1, axis.old))

    def centre(i: Expr) -> Expr:
        return rounded((real(i + axis.start) + real(0.5)) * axis.step)

    def first(i: Expr) -> Expr:
        return _clamped(_whole(centre(i) - support + real(0.5)), axis.old - taps)

    def height(i: Expr, k: Expr) -> Expr:
        pixel = first(i) + k
        low, high = (_whole(centre(i) + side + real(0.5)) for side in (-support, support))
        distance = rounded((real(pixel) - centre(i) + real(0.5)) * tirx.Div(real(1), width))
        is_under = tirx.all(axis.has(i), pixel >= low, pixel < high)
        return tirx.Select(is_under, let([distance], lambda x: _height(mode, x)), real(0))

    def total(i: Expr) -> Expr:
        k = over(taps)
        return te.sum(heights(i, k.var), axis=k)

    def share(i: Expr, k: Expr) -> Expr:
        return tirx.Div(heights(i, k), tirx.Select(totals(i).equal(real(0)), real(1), totals(i)))

    heights = stage([axis.count, taps], height, "heights", Role.TABLE)
    totals = stage([axis.count], total, "totals")
    values = stage([axis.count, taps], share, "shares")
    return Shares(axis, first, values, values)


def interpolated(axis: Axis, mode: str, align_corners: bool) -> Shares:
    """Two or four neighbours. The pixel at an edge takes the shares of those beyond it."""
    reach = int(REACHES[mode])
    taps = simplified(least(2 * reach, axis.old))

    def position(i: Expr) -> Expr:
        if align_corners:
            return real(i) * axis.step
        at = rounded((real(i) + real(0.5)) * axis.step) - real(0.5)
        return at if mode == "cubic" else te.max(at, real(0))

    positions = stage([axis.count], position, "positions", Role.TABLE)

    def before(i: Expr) -> Expr:
        return te.min(_whole(tirx.floor(positions(i))), as_index(axis.old - 1))

    def first(i: Expr) -> Expr:
        return _clamped(before(i) + (1 - reach), axis.old - taps)

    def running_shares(i: Expr, k: Expr) -> list[Expr]:
        past = te.min(positions(i) - real(before(i)), real(1))
        parts = []
        for side in range(1 - reach, 1 + reach):
            distance = tirx.abs(real(side) - past)
            weight = cubic_weight(distance) if mode == "cubic" else real(1) - distance
            is_its = _clamped(before(i) + side, axis.old - 1).equal(first(i) + k)
            parts.append(tirx.Select(is_its, weight, real(0)))
        return [functools.reduce(operator.add, parts[: n + 1]) for n in range(len(parts))]

    shape = [axis.count, taps]
    values = stage(shape, lambda *at: running_shares(*at)[-1], "shares")
    peaks = stage(shape, lambda *at: functools.reduce(te.max, running_shares(*at)), "peaks")
    return Shares(axis, first, values, peaks)


def pytorchs_bits(shares: Shares) -> Expr:
    """As many after the point as leave every weight an int16."""

    def greatest(_: Expr) -> Expr:
        i, k = map(over, shape_of(shares.peaks))
        return te.max(shares.peaks(i.var, k.var), axis=[i, k])

    def bits(_: Expr) -> Expr:
        scaled = (peak(0) * real(2**n) + real(0.5) for n in range(1, PILLOWS_BITS + 1))
        fits = ((weight < real(_LARGEST_SHORT + 1)).astype("int32") for weight in scaled)
        return functools.reduce(operator.add, fits)

    peak = stage([1], greatest, "peak")
    return stage([1], bits, "bits", Role.TABLE)(0)


def in_fixed_point(shares: Shares, bits: Expr) -> Taps:
    axis = shares.axis
    taps = shape_of(shares.values)[1]
    # The first pixels of two filters are rounded apart by at most one more than their distance.
    span = simplified(least(_whole(real(axis.count - 1) * axis.step) + taps + 2, axis.old))

    def origin(_: Expr) -> Expr:
        return te.min(shares.first(as_index(0)), as_index(axis.old - span))

    def weight(*at: Expr) -> Expr:
        def nearest(x: Expr) -> Expr:
            return (x + tirx.Select(x < real(0), real(-0.5), real(0.5))).astype("int32")

        return let([shares.values(*at) * real(constant(1, "int32") << bits)], nearest)

    first = stage([1], origin, "origin", Role.TABLE)(0)
    offsets = stage([axis.count], lambda i: shares.first(i) - first, "offsets", Role.TABLE)
    return Taps(first, span, offsets, stage(shares.values.shape, weight, "taps", Role.TABLE), bits)


def _whole(x: Expr) -> Expr:
    return x.astype("int64")


def _clamped(pixel: Expr, last: Size) -> Expr:
    return te.max(te.min(pixel, as_index(last)), as_index(0))
