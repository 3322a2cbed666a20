"""`torch.fft`, `torch.stft` and its windows. Several axes are transformed one at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from relay_frontend.importing import complex_values, fourier, reshaping, slicing, windows
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.complex_values import Complex, as_complex, parts_of
from relay_frontend.importing.tensors import Tensor, axis_of, rank_of, shape_of
from relay_frontend.op import movement
from relay_frontend.pytorch.importer.converters.complex_numbers.table import converts_complex
from relay_frontend.pytorch.importer.converters.interface import Context, converts
from topi_ext.language.sizes import Shape, Size
from topi_ext.tensor.fourier import SCALINGS

Signal = Tensor | Complex
Lengths = dict[int, Size | None]  # by axis, in the call's order; None keeps the signal's own


def _whole(ctx: Context, x: Signal, lengths: Lengths, **options: Any) -> Complex:
    for axis, length in reversed(lengths.items()):
        x = fourier.transform(ctx, x, axis, _or_own(x, axis, length), **options)
    return as_complex(ctx, x)


def _from_real(ctx: Context, x: Signal, lengths: Lengths, **options: Any) -> Complex:
    axis, length = lengths.popitem()
    half = fourier.transform(ctx, x, axis, _or_own(x, axis, length), is_one_sided=True, **options)
    return _whole(ctx, half, lengths, **options)


def _to_real(ctx: Context, x: Signal, lengths: Lengths, **options: Any) -> Tensor:
    axis, length = lengths.popitem()
    length = ctx.simplify(2 * (_or_own(x, axis, None) - 1)) if length is None else length
    return fourier.to_real(ctx, _whole(ctx, x, lengths, **options), axis, length, **options)


def _or_own(x: Signal, axis: int, length: Size | None) -> Size:
    return shape_of(parts_of(x)[0])[axis] if length is None else length


def _lengths(x: Signal, sizes: Shape | None, dims: Sequence[int] | None) -> Lengths:
    """With no `dims`, the last axes. A size of -1 keeps the signal's own."""
    real = parts_of(x)[0]
    if dims is None:
        dims = range(-(rank_of(real) if sizes is None else len(sizes)), 0)
    given = [None] * len(dims) if sizes is None else sizes
    return {
        axis_of(real, dim): None if isinstance(size, int) and size == -1 else size
        for dim, size in zip(dims, given, strict=True)
    }


_FAMILIES = {
    "fft": (_whole, False),
    "ifft": (_whole, True),
    "rfft": (_from_real, False),
    "ihfft": (_from_real, True),
    "hfft": (_to_real, False),
    "irfft": (_to_real, True),
}


def several_axes(
    family: str, ctx: Context, x: Signal, sizes: Shape | None, dims: Any, norm: str | None
) -> Signal:
    run, is_inverse = _FAMILIES[family]
    is_divided = (norm == "forward") != is_inverse
    scaling = "root" if norm == "ortho" else "length" if is_divided else "none"
    return run(ctx, x, _lengths(x, sizes, dims), is_inverse=is_inverse, scaling=scaling)


def one_axis(
    family: str, ctx: Context, x: Signal, size: Size | None, dim: int, norm: Any
) -> Signal:
    return several_axes(family, ctx, x, None if size is None else [size], [dim], norm)


for _family in _FAMILIES:
    for _register in (converts, converts_complex):  # `irfft` may take real data
        _register(f"fft_{_family}")(partial(one_axis, _family))
        _register(f"fft_{_family}2", f"fft_{_family}n")(partial(several_axes, _family))


@converts_complex("_fft_c2c")
def complex_to_complex(ctx: Context, x: Signal, dims: Any, norm: int, is_forward: bool) -> Complex:
    return _whole(
        ctx, x, _lengths(x, None, dims), is_inverse=not is_forward, scaling=SCALINGS[norm]
    )


@converts_complex("_fft_r2c")
def real_to_complex(ctx: Context, x: Tensor, dims: Any, norm: int, is_one_sided: bool) -> Complex:
    run = _from_real if is_one_sided else _whole
    return run(ctx, x, _lengths(x, None, dims), scaling=SCALINGS[norm])


@converts_complex("_fft_c2r")
def complex_to_real(ctx: Context, x: Signal, dims: Any, norm: int, length: Size) -> Tensor:
    lengths = _lengths(x, [*[-1] * (len(dims) - 1), length], dims)
    return _to_real(ctx, x, lengths, is_inverse=True, scaling=SCALINGS[norm])


def shift(sign: int, ctx: Context, x: Signal, dims: Sequence[int] | None) -> Signal:
    if isinstance(x, Complex):
        return Complex(shift(sign, ctx, x.real, dims), shift(sign, ctx, x.imaginary, dims))
    dims = range(rank_of(x)) if dims is None else dims
    if not rank_of(x):
        return x
    return slicing.roll(ctx, x, [sign * (shape_of(x)[dim] // 2) for dim in dims], dims)


for _register in (converts, converts_complex):
    _register("fft_fftshift")(partial(shift, 1))
    _register("fft_ifftshift")(partial(shift, -1))


def frequencies(is_one_sided: bool, ctx: Context, count: int, spacing: float, **_: Any) -> Tensor:
    length = count // 2 + 1 if is_one_sided else count
    steps = ctx.emit(movement.arange(length=length, start=0, step=1, dtype=ctx.dtype))
    if not is_one_sided:
        is_negative = ctx.apply("ge", steps, (count + 1) // 2)
        steps = ctx.apply("where", is_negative, ctx.apply("sub", steps, count), steps)
    return ctx.apply("mul", steps, ctx.apply("reciprocal", count * spacing, dtype="float64"))


converts("fft_fftfreq")(partial(frequencies, False))
converts("fft_rfftfreq")(partial(frequencies, True))


def _window(
    ctx: Context, length: Size, is_periodic: bool, formula: Callable[[Tensor], Tensor]
) -> Tensor:
    """`formula` takes each point's distance from the middle, which is 1 at the ends."""
    if not isinstance(length, int):
        raise Refused("of a dynamic length")
    if length < 2:
        return ctx.full([length], 1)
    middle = (length if is_periodic else length - 1) / 2
    steps = ctx.emit(movement.arange(length=length, start=0, step=1, dtype=ctx.dtype))
    return formula(ctx.apply("div", ctx.apply("abs", ctx.apply("sub", steps, middle)), middle))


def _cosines(ctx: Context, weights: Sequence[float], distance: Tensor) -> Tensor:
    total: Any = weights[0]
    for turns, weight in enumerate(weights[1:], 1):
        wave = ctx.apply("cos", ctx.apply("mul", distance, turns * math.pi))
        total = ctx.apply("add", ctx.apply("mul", wave, weight), total)
    return total


@converts("hamming_window", "hamming_window.periodic")
@converts("hamming_window.periodic_alpha", "hamming_window.periodic_alpha_beta")
def hamming_window(
    ctx: Context,
    length: Size,
    is_periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **_: Any,
) -> Tensor:
    return _window(ctx, length, is_periodic, partial(_cosines, ctx, (alpha, beta)))


@converts("blackman_window", "blackman_window.periodic")
def blackman_window(ctx: Context, length: Size, is_periodic: bool = True, **_: Any) -> Tensor:
    return _window(ctx, length, is_periodic, partial(_cosines, ctx, (0.42, 0.5, 0.08)))


@converts("bartlett_window", "bartlett_window.periodic")
def bartlett_window(ctx: Context, length: Size, is_periodic: bool = True, **_: Any) -> Tensor:
    return _window(ctx, length, is_periodic, partial(ctx.apply, "sub", 1))


@converts("stft")
@converts_complex("stft")
def stft(
    ctx: Context,
    x: Signal,
    points: int,
    hop: int | None,
    width: int | None,
    window: Signal | None,
    is_normalized: bool,
    is_one_sided: bool | None,
    _returns_complex: bool | None,
    aligns_to_window: bool | None,
) -> Signal:
    """`torch.stft` has padded the signal, if its frames are centred."""
    if aligns_to_window:
        raise Refused("with align_to_window")
    width = points if width is None else width
    frames = fourier.frames(ctx, x, points, points // 4 if hop is None else hop)
    if window is not None or width < points:
        weights = _centred(ctx, ctx.full([width], 1) if window is None else window, points - width)
        is_real = not isinstance(frames, Complex) and not isinstance(weights, Complex)
        multiply = partial(ctx.apply, "mul") if is_real else partial(complex_values.multiply, ctx)
        frames = multiply(frames, weights)
    spectrum = fourier.transform(
        ctx,
        frames,
        rank_of(parts_of(x)[0]),
        points,
        scaling="root" if is_normalized else "none",
        is_one_sided=not isinstance(frames, Complex) if is_one_sided is None else is_one_sided,
    )
    pairs = reshaping.swap_axes(ctx, complex_values.as_pairs(ctx, spectrum), -3, -2)
    return complex_values.from_pairs(ctx, pairs) if ctx.traced.is_complex() else pairs


def _centred(ctx: Context, window: Signal, extra: int) -> Signal:
    if isinstance(window, Complex):
        return Complex(_centred(ctx, window.real, extra), _centred(ctx, window.imaginary, extra))
    return (
        ctx.emit(windows.pad(ctx, window, [extra // 2], [extra - extra // 2])) if extra else window
    )
