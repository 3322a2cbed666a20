"""Between floats and the integers that stand for them: real = (integer - zero_point) * scale.

`scale` and `zero_point` broadcast against the data, so they serve a whole tensor or each channel.
`arithmetic` is the float type in which PyTorch multiplies, which decides a near tie.
"""

from collections.abc import Callable

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import let
from topi_ext.language.sizes import shape_of
from topi_ext.language.stage import stage
from topi_ext.scalars.arithmetic import cast, clamp, is_nan, like
from topi_ext.scalars.functions import FUNCTIONS
from topi_ext.tensor.elementwise import broadcast_shape
from topi_ext.tensor.movement import broadcast_read


def quantize(
    data: te.Tensor,
    scale: te.Tensor,
    zero_point: te.Tensor,
    low: int,
    high: int,
    dtype: str,
    if_nan: int = 0,
    arithmetic: str = "float32",
    divides: bool = False,
) -> te.Tensor:
    """The nearest integer from `low` to `high`, both included; a tie goes to the even step.

    PyTorch multiplies by the scale's reciprocal, and ONNX `divides` by the scale.
    """

    def bounded(number: Expr) -> Expr:
        inside = clamp(number, like(low, number), like(high, number))
        return tirx.Select(is_nan(number), like(if_nan, number), inside)

    def formula(x: Expr, step: Expr, zero: Expr) -> Expr:
        factor = cast(tirx.Div(like(1, step), step), arithmetic)
        real = cast(x, arithmetic)
        steps = tirx.Div(real, cast(step, arithmetic)) if divides else tirx.Mul(real, factor)
        steps = FUNCTIONS["round"](steps)
        number = let([tirx.Add(steps, cast(zero, arithmetic))], bounded)
        return let([number], lambda whole: cast(whole, dtype))

    return _broadcasting("quantize", formula, data, scale, zero_point)


def dequantize(
    data: te.Tensor, scale: te.Tensor, zero_point: te.Tensor, arithmetic: str = "float32"
) -> te.Tensor:
    """The float32 numbers that the integers in `data` stand for."""

    def formula(*operands: Expr) -> Expr:
        integer, step, zero = (cast(operand, arithmetic) for operand in operands)
        return cast(tirx.Mul(tirx.Sub(integer, zero), step), "float32")

    return _broadcasting("dequantize", formula, data, scale, zero_point)


def _broadcasting(name: str, formula: Callable[..., Expr], *tensors: te.Tensor) -> te.Tensor:
    shape, requires = broadcast_shape([shape_of(tensor) for tensor in tensors], name)

    def element(*at: Expr) -> Expr:
        return formula(*(broadcast_read(tensor, at) for tensor in tensors))

    return stage(shape, element, name, requires=requires)
