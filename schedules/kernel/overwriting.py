"""The operands whose memory a kernel's result may take: a residual, which is added in passing.

On a map too large for the cache, that saves a third of the kernel's memory traffic.
"""

from tvm import te
from tvm.ir import TensorLoad, Var

from schedules.kernel.code import nodes_in
from schedules.kernel.nest import InnerNest, Nest
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import same
from topi_ext.language.stage import key_of, stages_of


def allow_overwriting(nest: Nest) -> None:
    """For a rule that stores each result just once, and so reads each residual just once.

    LLVM is still told that operands do not alias. That is harmless here, since an element's one
    load feeds its one store.
    """
    kernel = nest.kernel
    if isinstance(nest, InnerNest) or not kernel.is_only_result(nest.memory):
        return
    at = [kernel.code.index(size) for size in nest.shape]
    loads = nodes_in(nest.epilogue(at, Var("sum", dtype_of(nest.stage))), TensorLoad)
    position = kernel.code.simplify(nest.position(at))
    summed = stages_of([nest.stage])
    for operand in stages_of([nest.output]):
        if isinstance(operand.op, te.PlaceholderOp) and dtype_of(operand) == dtype_of(nest.output):
            own = [load for load in loads if load.source.same_as(kernel.memory[key_of(operand)])]
            is_in_passing = own and all(same(load.indices[0], position) for load in own)
            if is_in_passing and key_of(operand) not in map(key_of, summed):
                kernel.overwritable.add(key_of(operand))
