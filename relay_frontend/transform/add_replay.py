"""Beside a static `main` for a GPU, `replay`: the same kernels, launched as a CUDA graph.

Kernels that touch an input or an output stay outside the graph, since those move from call to
call. `main` stays too, because a profile must see each launch.
"""

import tvm
from tvm import relax

WANTED = "topi_ext.replays"  # the module's attribute that asks for it


@tvm.transform.module_pass(opt_level=0)
def add_replay(mod: tvm.IRModule, _: tvm.transform.PassContext) -> tvm.IRModule:
    if not mod.attrs[WANTED]:
        return mod
    copy = relax.utils.copy_with_new_vars(mod["main"]).with_attr("global_symbol", "replay")
    with tvm.transform.PassContext(config={"relax.backend.use_cuda_graph": True}):
        replaying = relax.transform.RewriteCUDAGraph()(tvm.IRModule({"replay": copy}))
    for name, function in list(replaying.functions.items()):
        replaying[name] = _with_a_result(function)
    replaying["main"] = mod["main"]
    return replaying


def _with_a_result(function: relax.Function) -> relax.Function:
    """The VM crashes on a captured part that returns nothing."""
    if not isinstance(function.ret_ty, tvm.ir.TupleType) or function.ret_ty.fields:
        return function
    body = relax.SeqExpr(function.body.blocks, relax.Tuple([relax.ShapeExpr([])]))
    result = tvm.ir.TupleType([relax.ShapeType([])])
    return relax.Function(function.params, body, result, function.is_pure, function.attrs)
