"""A kernel's own memory as arguments. A CUDA graph can replay launches, but not allocations."""

from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.code import nodes_in
from topi_ext.language.expressions import mapped


def without_allocations(function: tirx.PrimFunc) -> tuple[tirx.PrimFunc, list[tuple[Expr, str]]]:
    """The function with one more flat parameter for each allocation; their sizes and dtypes."""
    buffers = [a.buffer for a in nodes_in(function.body, tirx.AllocBuffer) if _is_global(a)]
    body = mapped(
        function.body, (tirx.AllocBuffer, lambda a: tirx.Evaluate(0) if _is_global(a) else a)
    )
    hoisted = tirx.PrimFunc([*function.params, *buffers], body, attrs=function.attrs)
    return hoisted, [(buffer.shape[0], str(buffer.dtype)) for buffer in buffers]


def _is_global(allocation: tirx.AllocBuffer) -> bool:
    return bool(allocation.buffer.scope() == "global")
