"""TVM writes the names of a user's tensors and sizes into CUDA source as they are."""

import re

from tvm import tirx
from tvm.ir import Var

from topi_ext.language.expressions import mapped

_NOT_IN_IDENTIFIERS = re.compile(r"^\d|[^\w.]", re.ASCII)  # TVM itself replaces dots


@tirx.transform.prim_func_pass(opt_level=0)
def name_as_identifiers(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    renamed: dict[Var, Var] = {}

    def on_var(var: Var) -> Var:
        name = _NOT_IN_IDENTIFIERS.sub("_", var.name)
        return var if name == var.name else renamed.setdefault(var, Var(name, var.ty))

    return mapped(func, (Var, on_var))
