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
    replaying["replay"] = _KeepResults(replaying).visit_expr(replaying["replay"])
    replaying["main"] = mod["main"]
    return replaying


@relax.expr_functor.mutator
class _KeepResults(relax.PyExprMutator):  # type: ignore[misc]
    """The VM crashes on returning from a captured part to a call that has no result."""

    def visit_call_(self, call: relax.Call) -> relax.Call:
        if isinstance(call.ty, tvm.ir.TupleType) and not call.ty.fields:
            return relax.Call(call.op, call.args, call.attrs, [relax.AnyType()])
        return super().visit_call_(call)
