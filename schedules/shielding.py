"""Keep TVM's range analysis out of named vectors, on which it fails."""

import tvm_ffi
from tvm import tirx


@tirx.transform.prim_func_pass(opt_level=0)
def shield_named_vectors(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    """The analysis does not look into a call, and reinterpreting a type as itself costs nothing."""

    def shield(let: tirx.Let) -> tirx.Let:
        if let.value.ty.is_scalar():
            return let
        return tirx.Let(
            let.var, tirx.call_intrin(let.value.ty, "tirx.reinterpret", let.value), let.body
        )

    return func.with_body(tvm_ffi.structural_map(func.body, (tirx.Let, shield)))
