"""`DFT` and `STFT`. The last axis of their tensors has a real number, or a complex one's parts."""

from relay_frontend.importing import complex_values, fourier, reshaping, slicing
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.complex_values import Complex
from relay_frontend.importing.tensors import Tensor, rank_of, shape_of
from relay_frontend.onnx.context import Context, Given, converts
from relay_frontend.onnx.values import Value


@converts("DFT", tensors=1)
def dft(
    ctx: Context,
    x: Tensor,
    length: Given | None = None,
    axis: Given | None = None,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    """The axis is an attribute until opset 20, and then an input with another default."""
    rank = rank_of(x)
    given = (1 if ctx.opset < 20 else -2) if axis is None else ctx.number(axis, "axis")
    if not -rank <= given < rank or given % rank == rank - 1:
        raise ValueError(
            f"its axis is {given}, but the signal has the first {rank - 1} of {rank} axes"
        )
    own = given % rank
    signal = _signal(ctx, x)
    gives_real = bool(inverse and onesided)
    size = shape_of(x)[own]
    usual = ctx.simplify(2 * (size - 1)) if gives_real else size
    points = usual if length is None else ctx.size(length, "dft_length")
    options = dict(is_inverse=bool(inverse), scaling="length" if inverse else "none")
    if gives_real:
        result = fourier.to_real(
            ctx, complex_values.as_complex(ctx, signal), own, points, **options
        )
        return reshaping.unsqueeze(ctx, result, -1)
    if onesided and isinstance(signal, Complex):
        raise ValueError("a one-sided transform takes a real signal, but this one is complex")
    spectrum = fourier.transform(ctx, signal, own, points, is_one_sided=bool(onesided), **options)
    return complex_values.as_pairs(ctx, spectrum)


@converts("STFT", tensors=1)
def stft(
    ctx: Context,
    x: Tensor,
    step: Given,
    window: Value | None = None,
    length: Given | None = None,
    onesided: int = 1,
) -> Tensor:
    if rank_of(x) == 2:  # as PyTorch's exporters write a real signal
        x = reshaping.unsqueeze(ctx, x, -1)
    if rank_of(x) != 3:
        raise ValueError(f"its signal must have 3 axes, not {rank_of(x)}")
    signal = _signal(ctx, x)
    weights = None if window is None else ctx.tensor(window)
    usual = shape_of(x)[1] if weights is None else ctx.product(shape_of(weights))
    points = usual if length is None else ctx.size(length, "frame_length")
    frames = fourier.frames(ctx, signal, points, ctx.number(step, "frame_step"))
    if weights is not None:
        weights = ctx.reshape(weights, [points])
        is_real = not isinstance(frames, Complex)
        frames = (
            ctx.apply("mul", frames, weights)
            if is_real
            else complex_values.multiply(ctx, frames, weights)
        )
    if onesided and isinstance(signal, Complex):
        raise ValueError("a one-sided transform takes a real signal, but this one is complex")
    spectrum = fourier.transform(ctx, frames, 2, points, is_one_sided=bool(onesided))
    return complex_values.as_pairs(ctx, spectrum)


def _signal(ctx: Context, x: Tensor) -> Tensor | Complex:
    parts = shape_of(x)[-1]
    if not isinstance(parts, int):
        raise Refused("whose last axis is dynamic")
    if parts not in (1, 2):
        raise ValueError(f"its last axis must have 1 or 2 elements, not {parts}")
    return complex_values.from_pairs(ctx, x) if parts == 2 else slicing.select(ctx, x, -1, 0)
