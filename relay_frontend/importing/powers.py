"""Raising to a power, by cheaper means where the exponent is a known one."""

from relay_frontend.importing.builder import Builder
from relay_frontend.importing.tensors import Operand, Tensor, shape_of
from relay_frontend.op import elementwise
from topi_ext.tensor.elementwise import broadcast_shape

_FUNCTIONS = {1: "cast", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}


def power(builder: Builder, base: Operand, exponent: Operand) -> Tensor:
    if isinstance(exponent, int | float):
        if exponent < 0 and not builder.dtype.startswith("float"):
            raise ValueError("integers cannot be raised to a negative power")
        if exponent in _FUNCTIONS:
            return builder.apply(_FUNCTIONS[exponent], base)
        if exponent in (2, 3):
            square = builder.apply("mul", base, base)
            return square if exponent == 2 else builder.apply("mul", square, base)
    if builder.dtype.startswith("float"):
        return builder.apply("pow", base, exponent)
    if builder.dtype == "bool":
        return builder.apply("logical_or", base, builder.apply("logical_not", exponent))
    operands = [builder.apply("cast", operand) for operand in (base, exponent)]
    shape, _ = broadcast_shape([shape_of(operand) for operand in operands], "pow")
    return elementwise.integer_power(*(builder.expand(operand, shape) for operand in operands))
