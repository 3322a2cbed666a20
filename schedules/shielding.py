"""Keep TVM's range analysis out of named values: it fails on vectors and on cast comparisons."""

import tvm_ffi
from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var


@tirx.transform.prim_func_pass(opt_level=0)
def shield_names(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    """The analysis does not look into a call, and reinterpreting a type as itself costs nothing."""

    def shield(let: tirx.Let) -> tirx.Let:
        return tirx.Let(let.var, _opaque(let.value), let.body)

    def shield_divisor(quotient: tirx.Div) -> tirx.Div:
        """The analysis raises where it finds that a float is divided by zero."""
        a, b = quotient.a, quotient.b
        is_safe = isinstance(b, Var | TensorLoad) or (isinstance(b, tirx.FloatImm) and b.value)
        return quotient if is_safe or "float" not in str(b.ty) else tirx.Div(a, _opaque(b))

    rules = [(tirx.Let, shield), (tirx.Div, shield_divisor)]
    return func.with_body(tvm_ffi.structural_map(func.body, rules))


def _opaque(value: Expr) -> Expr:
    return tirx.call_intrin(value.ty, "tirx.reinterpret", value)
