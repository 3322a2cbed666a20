"""Keep TVM's range analysis out of named values: it fails on vectors and on cast comparisons."""

import tvm_ffi
from tvm import tirx


@tirx.transform.prim_func_pass(opt_level=0)
def shield_names(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    """The analysis does not look into a call, and reinterpreting a type as itself costs nothing."""

    def shield(let: tirx.Let) -> tirx.Let:
        value = tirx.call_intrin(let.value.ty, "tirx.reinterpret", let.value)
        return tirx.Let(let.var, value, let.body)

    return func.with_body(tvm_ffi.structural_map(func.body, (tirx.Let, shield)))
