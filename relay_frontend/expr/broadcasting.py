"""Functions of two tensors by Relay's rules, which Python's operators on expressions follow too."""

from tvm import relax

from relay_frontend.expr.tree import TreeBuilder
from relay_frontend.importing.tensors import Tensor, dtype_of, is_tensor, shape_of
from relay_frontend.op import elementwise
from topi_ext.language.dtypes import is_float_type
from topi_ext.tensor.elementwise import broadcast_shape

_DIVISIONS = ("trunc_divide", "floor_divide", "fmod", "remainder")
_PYTHON_OPERATORS = {
    "relax.add": "add",
    "relax.subtract": "sub",
    "relax.multiply": "mul",
    "relax.divide": "div",
    "relax.floor_divide": "floor_divide",
    "relax.mod": "fmod",
    "relax.power": "pow",
    "relax.less": "lt",
    "relax.less_equal": "le",
    "relax.greater": "gt",
    "relax.greater_equal": "ge",
}


def binary(name: str, function: str, lhs: Tensor, rhs: Tensor) -> Tensor:
    """Nothing is promoted, and integers divide toward zero."""
    dtype = dtype_of(lhs)
    if dtype != dtype_of(rhs):
        raise TypeError(f"{name}: the dtypes {dtype} and {dtype_of(rhs)} differ; use relay.cast")
    builder = TreeBuilder([lhs, rhs], dtype)
    if not is_float_type(dtype):
        function = "trunc_divide" if function == "div" else function
        if function in _DIVISIONS:
            rhs = builder.emit(elementwise.checked_divisor(rhs))
        elif function == "pow":
            shape, _ = broadcast_shape([shape_of(lhs), shape_of(rhs)], name)
            return builder.emit(
                elementwise.integer_power(*(builder.expand(x, shape) for x in (lhs, rhs)))
            )
    return builder.apply(function, lhs, rhs)


def restated(expr: relax.Expr) -> Tensor | None:
    """`x + y` makes a call of TVM's own operator. This is the same of ours, which fuses."""
    name = getattr(expr.op, "name", "") if isinstance(expr, relax.Call) else ""
    if not name or not all(map(is_tensor, expr.args)):
        return None
    if name in _PYTHON_OPERATORS:
        return binary(name.removeprefix("relax."), _PYTHON_OPERATORS[name], *expr.args)
    if name == "relax.negative":
        return TreeBuilder(expr.args, dtype_of(expr.args[0])).apply("neg", *expr.args)
    if name == "relax.astype":
        return TreeBuilder(expr.args, str(expr.attrs.dtype)).cast(expr.args[0])
    return None
