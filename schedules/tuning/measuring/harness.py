"""The library that a candidate is timed through.

A model reads all its other weights between two calls of a kernel, so a kernel that is timed over
one copy of its own would seem not to need memory. Here each call takes its weight from the next
stretch of a pool as large as the model's weights, while its activations stay where they are.
"""

import functools
import math

import numpy as np
import tvm
from tvm import te, tirx
from tvm.target import Target

from schedules import codegen
from schedules.kernel.knobs import Knobs
from schedules.planning.plans import plan_tensors
from schedules.targets import thread_count_of
from schedules.tuning.measuring.candidate import Candidate, TensorType
from topi_ext.language.sizes import as_index

_STRIDE = 64  # floats, so that each stretch is aligned as TVM requires


def floats_in(tensor: TensorType) -> int:
    """How much of the pool a tensor takes."""
    size = math.prod(tensor.shape) * np.dtype(tensor.dtype).itemsize
    return (size // (4 * _STRIDE) + 1) * _STRIDE


@functools.lru_cache(maxsize=512)
def library(
    function: str, args: tuple[TensorType | int | float, ...], weight: int | None, target: str
) -> bytes:
    """`kernel(*args)`; and with a weight, `rotating(*args, pool, cursor)`, which ignores it."""
    # A call from generated code would pass 16-bit floats as integers, which the checks refuse.
    functions = {"kernel": tvm.ir.load_json(function).with_attr(codegen.TRUSTS_CALLER, True)}
    if weight is not None:
        functions["rotating"] = _rotating(args, weight)
    return _linked(functions, Target(target))


def library_of(candidate: Candidate, target: str) -> bytes:
    return library(candidate.function, candidate.args, candidate.weight, target)


@functools.cache
def filler(target: str) -> bytes:
    """`fill(pool)`. Memory that was never written is all one page, which is always cached."""
    pool = te.compute([te.var("size", "int64")], lambda _: tirx.const(0.01, "float32"))
    return _linked({"fill": plan_tensors([pool], Target(target), Knobs()).function}, Target(target))


def _linked(functions: dict[str, tirx.PrimFunc], target: Target) -> bytes:
    if target.kind.name == "cuda":
        return codegen.link(codegen.generate(functions, target), {}, target)
    threads = thread_count_of(target)
    together = [codegen.ObjectFile.of(functions, target, on_runtime=True)]  # one calls the other
    return codegen.link_with_runtime({}, target, codegen.standing_pool(threads), ready=together)


def _rotating(args: tuple[TensorType | int | float, ...], weight: int) -> tirx.PrimFunc:
    def buffer(shape: tuple[object, ...], dtype: str) -> tirx.Buffer:
        return tirx.decl_buffer([as_index(size) for size in shape], dtype, layout=None)

    params = [
        buffer(*arg) if isinstance(arg, TensorType) else te.var("n", f"{type(arg).__name__}64")
        for arg in args
    ]
    size = te.var("size", "int64")
    kind = args[weight]
    assert isinstance(kind, TensorType)
    pool = buffer((size,), "float32")
    cursor = buffer((1,), "int64")
    stretch = buffer(*kind)
    start = tirx.BufferLoad(cursor, [0])
    step = as_index(floats_in(kind))
    call = tirx.call_cpacked("kernel", *params[:weight], stretch, *params[weight + 1 :])
    body = [
        tirx.BufferStore(cursor, tirx.Select(start + step <= size, start, as_index(0)), [0]),
        tirx.DeclBuffer(stretch, data=tirx.address_of(tirx.BufferLoad(pool, [start]))),
        tirx.Evaluate(call),
        tirx.BufferStore(cursor, start + step, [0]),
    ]
    return tirx.PrimFunc([*params, pool, cursor], tirx.SeqStmt(body))
