"""Python's arithmetic on dynamic sizes."""

from functools import partial

from relay_frontend.importing import size_arithmetic
from relay_frontend.importing.tensors import (
    Tensor,
    axis_of,
    shape_of,
)
from relay_frontend.pytorch.importer.converters.interface import CONVERTERS, Context, converts
from topi_ext.language.sizes import Size


@converts("sym_size.int")
def size(ctx: Context, x: Tensor, dim: int) -> Size:
    return shape_of(x)[axis_of(x, dim)]


@converts("sym_numel")
def numel(ctx: Context, x: Tensor) -> Size:
    return ctx.product(shape_of(x))


# PyTorch has its own forms of the functions that Python does not let it overload.
_PYTHONS_NAMES = {
    "sym_not": "not_",
    "sym_int": "trunc",
    "sym_float": "float",
    "sym_min": "min",
    "sym_max": "max",
    "sym_sqrt": "sqrt",
    "_sym_sqrt": "sqrt",
}
_OVERLOADED = (
    *("add", "sub", "mul", "neg", "floordiv", "mod", "truediv", "pow", "floor", "ceil", "trunc"),
    *("lt", "le", "gt", "ge", "eq", "ne", "and_", "or_"),
)

for _name in (*_OVERLOADED, *_PYTHONS_NAMES):
    CONVERTERS[_name] = partial(size_arithmetic.compute, _PYTHONS_NAMES.get(_name, _name))
CONVERTERS["sym_sum"] = lambda ctx, terms: ctx.simplify(sum(terms))
