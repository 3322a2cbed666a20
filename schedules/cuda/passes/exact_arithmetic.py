"""Keep the declarations' arithmetic as it is on its way to C++."""

from tvm import tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, mapped

_PROMOTED = ("uint8", "int8", "int16")
_C_NAMES = {"float32": "float", "float64": "double"}


@tirx.transform.prim_func_pass(opt_level=0)
def keep_arithmetic(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    operations = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div)
    return func.with_body(mapped(func.body, (operations, _kept)))


def _kept(operation: Expr) -> Expr:
    kind = type(operation)
    dtype = dtype_of(operation)
    operands = (operation.a, operation.b)
    if dtype in _PROMOTED:  # C++ works in int, and would wrap only when it stores
        return tirx.Cast(dtype, kind(*(tirx.Cast("int32", operand) for operand in operands)))
    if dtype in _C_NAMES and kind in (tirx.Mul, tirx.Div):
        return kind(*map(_hidden_if_zero, operands))
    return operation


def _hidden_if_zero(value: Expr) -> Expr:
    """Narrowing the indices also folds `x * 0` and `0 / x` to 0, even for a NaN."""
    if isinstance(value, tirx.FloatImm) and value.value == 0:
        return tirx.call_pure_extern(dtype_of(value), _C_NAMES[dtype_of(value)], value)
    return value
