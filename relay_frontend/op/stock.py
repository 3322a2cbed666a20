"""TVM's own Relax operators, and kernels from `emit_te`, turned back into declarations.

They then fuse and are scheduled as ours are.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tvm_ffi
from tvm import s_tir, te, tirx
from tvm.ir import Expr, TensorLoad, Var

from relay_frontend.op.registry import Operator
from schedules.code import nodes_in, substituted
from topi_ext.sizes import Shape, as_index

_REDUCERS = {
    tirx.Add: te.sum,
    tirx.Max: te.max,
    tirx.Min: te.min,
    tirx.Mul: te.comm_reducer(lambda a, b: a * b, lambda ty: tirx.const(1, str(ty))),
}


def stock_operator(name: str, function: tirx.PrimFunc) -> Operator | None:
    """An operator that computes what `function` does, if each of its blocks is one formula."""
    blocks = [block for block in nodes_in(function.body, s_tir.SBlock) if block.name_hint != "root"]
    stores = nodes_in(function.body, tirx.BufferStore)
    is_whole = len(stores) == sum(1 + (block.init is not None) for block in blocks)
    if not blocks or not is_whole or not all(map(_is_formula, blocks)):
        return None
    if len({block.body.buffer for block in blocks}) < len(blocks):
        return None
    buffers = [param for param in function.params if tirx.is_buffer_var(param)]
    sizes = [param for param in function.params if not tirx.is_buffer_var(param)]

    def compute(*inputs: te.Tensor, scalars: Shape, shapes: Sequence[Shape]) -> list[te.Tensor]:
        given = zip(buffers, [*(tensor.shape for tensor in inputs), *shapes], strict=True)
        pairs = [pair for buffer, shape in given for pair in zip(buffer.shape, shape, strict=True)]
        pairs += zip(sizes, scalars, strict=True)
        names = {a: tirx.convert(b).astype(a.ty.dtype) for a, b in pairs if isinstance(a, Var)}
        tensors = dict(zip(buffers, inputs, strict=False))
        for block in blocks:
            shape = [as_index(substituted(size, names)) for size in block.body.buffer.shape]
            tensors[block.body.buffer] = te.compute(shape, _formula(block, names, tensors), name)
        return [tensors[buffer] for buffer in buffers[len(inputs) :]]

    return Operator(f"tvm.{name}", compute, None, None)


def _is_formula(block: s_tir.SBlock) -> bool:
    """Whether the block gives every element of a buffer, by a plain reduction if by any."""
    store = block.body
    if not isinstance(store, tirx.BufferStore):
        return False
    spatial = [axis for axis in block.iter_vars if axis.iter_type == tirx.IterVar.DataPar]
    covers = tvm_ffi.structural_equal(
        [[axis.var, axis.dom.extent] for axis in spatial[: len(store.indices)]],
        [list(pair) for pair in zip(store.indices, store.buffer.shape, strict=True)],
    )
    own = [load for load in nodes_in(store.value, TensorLoad) if load.source.same_as(store.buffer)]
    if block.init is None:
        return covers and not own
    reducer = _REDUCERS.get(type(store.value))
    if not covers or reducer is None or len(own) != 1 or not own[0].same_as(store.value.a):
        return False
    plain = reducer(tirx.Var("x", store.value.ty), axis=te.reduce_axis((0, 2)))
    return bool(tvm_ffi.structural_equal(plain.combiner.identity_element[0], block.init.value))


def _formula(
    block: s_tir.SBlock, sizes: dict[Var, Expr], tensors: dict[Any, te.Tensor]
) -> Callable[..., Expr]:
    def formula(*at: Expr) -> Expr:
        names, axes = dict(sizes), []
        for index, value in zip(block.body.indices, at, strict=True):
            names[index] = value.astype(index.ty.dtype)
        for axis in block.iter_vars:
            if axis.iter_type == tirx.IterVar.CommReduce:
                low, extent = (substituted(e, names) for e in (axis.dom.min, axis.dom.extent))
                axes.append(te.reduce_axis((low, low + extent)))
                names[axis.var] = axes[-1].var

        def read(load: TensorLoad, mutator: Any) -> Expr:
            return tensors[load.source](*map(mutator.mutate, load.indices))

        value = block.body.value if block.init is None else block.body.value.b
        term = tvm_ffi.structural_mutate(
            value, [(TensorLoad, read), (Var, lambda v, _: names.get(v, v))]
        )
        return term if block.init is None else _REDUCERS[type(block.body.value)](term, axis=axes)

    return formula
