"""Operators that treat real and imaginary parts alike: their real converters run on each."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from relay_frontend.importing.complex_values import Complex, parts_of
from relay_frontend.importing.tensors import dtype_of, is_tensor, shape_of
from relay_frontend.pytorch.importer.converters import (  # noqa: F401  (each registers its own)
    creation,
    elementwise,
    indexing,
    movement,
    reduction,
    sizes,
)
from relay_frontend.pytorch.importer.converters.complex_numbers.table import (
    converts_complex,
    full_name,
)
from relay_frontend.pytorch.importer.converters.interface import CONVERTERS, Context

# By the places of the arguments that hold their data.
_OPERATORS = {
    (): ("zeros", "empty.memory_format", "empty_strided", "empty_permuted"),
    (0,): (
        *("permute", "t", "transpose.int", "view", "reshape", "_unsafe_view", "flatten.using_ints"),
        *("unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims", "expand", "repeat"),
        *("slice.Tensor", "select.int", "split_with_sizes", "split.sizes", "unbind.int"),
        *("cat", "concat", "concatenate", "stack", "flip", "roll", "unfold", "unfold_copy"),
        *("diagonal", "diagonal_copy", "_pad_circular"),
        *(f"{mode}_pad{rank}d" for mode in ("reflection", "replication") for rank in (1, 2, 3)),
        *(
            "index.Tensor",
            "_unsafe_index.Tensor",
            "index_select",
            "masked_select",
            "gather",
            "take",
        ),
        *("neg", "sum", "sum.dim_IntList", "mean", "mean.dim", "cumsum", "scalar_tensor"),
        *("zeros_like", "empty_like", "new_zeros", "new_empty", "new_empty_strided"),
    ),
    (1,): ("full",),
    (0, 1): (
        *("view_as", "reshape_as", "expand_as", "full_like", "fill.Scalar"),
        *("slice_scatter", "select_scatter", "diagonal_scatter"),
    ),
    (0, 2): (
        *("constant_pad_nd", "new_full", "index_put", "_unsafe_index_put"),
        *("masked_fill.Scalar", "masked_fill.Tensor"),
    ),
    (0, 3): ("pad", "scatter.src", "scatter.value", "scatter_add", "index_copy"),
    (1, 2): ("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar"),
}


def by_part(name: str, places: Sequence[int], ctx: Context, *args: Any, **kwargs: Any) -> Any:
    def convert(part: int) -> Any:
        own = [_part(ctx, arg, part) if place in places else arg for place, arg in enumerate(args)]
        return CONVERTERS[full_name(name)](ctx, *own, **kwargs)

    if isinstance(traced := ctx.traced, list | tuple):
        return [Complex(*map(ctx.emit, pair)) for pair in zip(convert(0), convert(1), strict=True)]
    if not traced.is_complex():  # as with `dtype=torch.float32`, which drops the imaginary part
        return convert(0)
    return Complex(ctx.emit(convert(0)), ctx.emit(convert(1)))


def _part(ctx: Context, value: Any, part: int) -> Any:
    if isinstance(value, list | tuple):
        return [_part(ctx, item, part) for item in value]
    if part and is_tensor(value):
        return ctx.full(shape_of(value), 0, dtype_of(value))
    return None if value is None else parts_of(value)[part]


for _places, _names in _OPERATORS.items():
    for _name in _names:
        converts_complex(_name)(partial(by_part, _name, _places))


def _of_real_part(name: str, ctx: Context, x: Any, *args: Any) -> Any:
    return CONVERTERS[full_name(name)](ctx, parts_of(x)[0], *args)


for _name in ("sym_size.int", "sym_numel"):
    converts_complex(_name)(partial(_of_real_part, _name))


def _filled(ctx: Context, shape: Any, value: float) -> Any:
    real = ctx.full(shape, value)
    return Complex(real, ctx.full(shape, 0)) if ctx.traced.is_complex() else real


converts_complex("ones")(lambda ctx, shape, **_: _filled(ctx, shape, 1))
converts_complex("new_ones")(lambda ctx, x, shape, **_: _filled(ctx, shape, 1))
converts_complex("ones_like")(lambda ctx, x, **_: _filled(ctx, shape_of(parts_of(x)[0]), 1))
