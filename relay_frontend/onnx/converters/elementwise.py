"""Arithmetic, comparisons, activations and casts."""

import functools
import math
from collections.abc import Callable

from relay_frontend.importing import powers
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import Tensor
from relay_frontend.onnx.context import Context, Given, check_same_dtype, chosen, converts
from relay_frontend.onnx.values import Known, Value, dtype_named, dtype_of, shape_of
from relay_frontend.op import elementwise
from topi_ext.language.dtypes import is_float_type

_SAME_NAMES = (
    *("Abs", "Neg", "Floor", "Ceil", "Round", "Reciprocal", "Sqrt", "Exp", "Expm1", "Log", "Log1p"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh"),
    *("Atanh", "Erf", "Sigmoid", "Relu", "Mish", "HardSwish", "IsNaN", "Add", "Sub", "Mul"),
)
_FUNCTIONS = {
    **{name: name.lower() for name in _SAME_NAMES},
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor", "Not")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor", "Not")},
    **dict(Equal="eq", Less="lt", LessOrEqual="le", Greater="gt", GreaterOrEqual="ge"),
    "PRelu": "leaky_relu",
}


def _applying(function: str) -> Callable[..., Tensor]:
    def convert(ctx: Context, *inputs: Value) -> Tensor:
        check_same_dtype(*inputs)
        return ctx.function(function, *inputs)

    return convert


def _combining(function: str) -> Callable[..., Value]:
    return lambda ctx, *inputs: functools.reduce(
        functools.partial(_applying(function), ctx), inputs
    )


for _name, _function in _FUNCTIONS.items():
    converts(_name, tensors=0)(_applying(_function))
for _name, _function in dict(Sum="add", Max="maximum", Min="minimum").items():
    converts(_name, tensors=0)(_combining(_function))

converts("Identity", tensors=0)(lambda ctx, x: x)
converts("Mean")(lambda ctx, *parts: ctx.apply("div", _combining("add")(ctx, *parts), len(parts)))
converts("LeakyRelu")(lambda ctx, x, alpha=0.01: ctx.apply("leaky_relu", x, alpha))
converts("Elu")(lambda ctx, x, alpha=1.0: ctx.apply("elu", x, alpha, 1, 1))
converts("Celu")(lambda ctx, x, alpha=1.0: ctx.apply("elu", x, alpha, 1, 1 / alpha))
converts("Softplus")(
    lambda ctx, x: ctx.apply("softplus", x, 1, 20 if ctx.dtype == "float32" else 40)
)
converts("com.microsoft::Gelu")(lambda ctx, x: ctx.apply("gelu", x))
converts("com.microsoft::BiasGelu")(lambda ctx, x, b: ctx.apply("gelu", ctx.apply("add", x, b)))


@converts("Sign")
def sign(ctx: Context, x: Tensor) -> Tensor:
    return ctx.apply("where", ctx.apply("isnan", x), x, ctx.apply("sign", x))


@converts("Selu")
def selu(
    ctx: Context, x: Tensor, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return ctx.apply("elu", x, alpha, gamma, 1)


@converts("Gelu")
def gelu(ctx: Context, x: Tensor, approximate: str = "none") -> Tensor:
    return ctx.apply(chosen({"none": "gelu", "tanh": "gelu_tanh"}, approximate, "approximate"), x)


@converts("HardSigmoid")
def hard_sigmoid(ctx: Context, x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    if math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5:
        return ctx.apply("hardsigmoid", x)
    return ctx.apply("clamp", ctx.apply("add", ctx.apply("mul", x, alpha), beta), 0, 1)


@converts("IsInf")
def is_infinite(
    ctx: Context, x: Tensor, detect_negative: int = 1, detect_positive: int = 1
) -> Tensor:
    if detect_negative and detect_positive:
        return ctx.apply("isinf", x)
    return ctx.apply(
        "eq", x, -math.inf if detect_negative else math.inf if detect_positive else math.nan
    )


@converts("Where", tensors=0)
def where(ctx: Context, test: Value, a: Value, b: Value) -> Tensor:
    check_same_dtype(a, b)
    return ctx.function("where", test, a, b, dtype=dtype_of(a))


@converts("Clip", tensors=1)
def clip(ctx: Context, x: Tensor, min: Given | None = None, max: Given | None = None) -> Tensor:
    low, high = (
        bound if isinstance(bound, float | None) else ctx.operand(bound, [x])
        for bound in (min, max)
    )
    if low is None:
        return x if high is None else ctx.apply("clamp_max", x, high)
    return ctx.apply("clamp_min", x, low) if high is None else ctx.apply("clamp", x, low, high)


@converts("Cast")
def cast(ctx: Context, x: Tensor, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The other attributes are for floats of 8 bits."""
    return ctx.widened(ctx.cast(x, dtype_named(to)))


@converts("BitShift", tensors=0)
def shift(ctx: Context, x: Value, count: Value, direction: str) -> Tensor:
    side = chosen({"LEFT": "left", "RIGHT": "right"}, direction, "direction")
    return ctx.function(f"bitwise_{side}_shift", x, count)


def _divided(ctx: Context, function: str, a: Value, b: Value) -> Tensor:
    check_same_dtype(a, b)
    is_safe = isinstance(b, Known) and b.is_numeric and b.array.all()
    if not is_float_type(ctx.dtype) and not is_safe:
        b = ctx.emit(elementwise.checked_divisor(ctx.tensor(b)))
    return ctx.function(function, a, b)


@converts("Div", tensors=0)
def divide(ctx: Context, a: Value, b: Value) -> Tensor:
    return _divided(ctx, "div" if is_float_type(ctx.dtype) else "trunc_divide", a, b)


@converts("Mod", tensors=0)
def remainder(ctx: Context, a: Value, b: Value, fmod: int = 0) -> Tensor:
    return _divided(ctx, "fmod" if fmod else "remainder", a, b)


@converts("Pow", tensors=0)
def power(ctx: Context, base: Value, exponent: Value) -> Tensor:
    operands = [ctx.operand(x, (base, exponent)) for x in (base, exponent)]
    if is_float_type(dtype_of(exponent)) and not is_float_type(ctx.dtype):
        return ctx.cast(ctx.apply("pow", *operands, dtype="float64"))
    return powers.power(ctx, *operands)


@converts("Dropout", tensors=1)
def dropout(
    ctx: Context,
    x: Tensor,
    ratio: Given = 0.5,
    training_mode: Given | None = None,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    is_training = training_mode is not None and ctx.number(training_mode, "training_mode")
    if is_training and (ratio is None or ctx.number(ratio, "ratio")):
        raise Refused("in training mode")
    return x, ctx.full(shape_of(x), 1, "bool" if ctx.opset >= 10 else ctx.dtype)
