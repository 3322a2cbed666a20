"""TVM's own Relax operators, and kernels from `emit_te`, turned back into declarations.

They then fuse and are scheduled as ours are.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tvm_ffi
from tvm import s_tir, te, tirx
from tvm.ir import Expr, TensorLoad, Var

from relay_frontend.graph.scheduled_functions import is_scheduled, lowered_body
from relay_frontend.op.registry import Operator
from schedules.kernel.code import nodes_in, substituted
from schedules.kernel.scheduled_loops import as_extern
from topi_ext.language.sizes import Shape, as_index
from topi_ext.tensor.reduction import REDUCERS

_PRODUCT = te.comm_reducer(lambda a, b: a * b, lambda ty: tirx.const(1, str(ty)))
_REDUCERS = (te.sum, te.max, te.min, _PRODUCT, *REDUCERS.values())
_OPERANDS = ("a", "b", "value", "false_value")  # where those reducers' steps hold the term


def stock_operator(name: str, function: tirx.PrimFunc) -> Operator | None:
    """An operator that computes what `function` does, by its formulas or by its own schedule."""
    body = blocks = None
    if is_scheduled(function):
        body = lowered_body(function)
    else:
        blocks = _formula_blocks(function)
    if body is None and not blocks:
        return None
    buffers = [param for param in function.params if tirx.is_buffer_var(param)]
    sizes = [param for param in function.params if not tirx.is_buffer_var(param)]

    def compute(*inputs: te.Tensor, scalars: Shape, shapes: Sequence[Shape]) -> list[te.Tensor]:
        given = zip(buffers, [*(tensor.shape for tensor in inputs), *shapes], strict=True)
        pairs = [pair for buffer, shape in given for pair in zip(buffer.shape, shape, strict=True)]
        pairs += zip(sizes, scalars, strict=True)
        names = {a: tirx.convert(b).astype(a.ty.dtype) for a, b in pairs if isinstance(a, Var)}
        if not blocks:
            return as_extern(name, body, buffers, names, inputs, shapes)
        tensors = dict(zip(buffers, inputs, strict=False))
        for block in blocks:
            shape = [as_index(substituted(size, names)) for size in block.body.buffer.shape]
            tensors[block.body.buffer] = te.compute(shape, _formula(block, names, tensors), name)
        return [tensors[buffer] for buffer in buffers[len(inputs) :]]

    return Operator(f"tvm.{name}", compute, None, None)


def _formula_blocks(function: tirx.PrimFunc) -> list[s_tir.SBlock] | None:
    """Its blocks, if each is one formula for a buffer of its own."""
    blocks = [block for block in nodes_in(function.body, s_tir.SBlock) if block.name_hint != "root"]
    stores = nodes_in(function.body, tirx.BufferStore)
    is_whole = len(stores) == sum(1 + (block.init is not None) for block in blocks)
    if not is_whole or not all(map(_is_formula, blocks)):
        return None
    return blocks if len({block.body.buffer for block in blocks}) == len(blocks) else None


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
    if block.init is None:
        return covers and not _reads(store.value, store.buffer)
    return covers and _reduction(block) is not None


def _reduction(block: s_tir.SBlock) -> tuple[Callable[..., Expr], Expr] | None:
    """The reducer and the term whose step the block takes, if there are such."""
    store = block.body
    parts = [block.body.value]
    while parts:
        term = parts.pop()
        if _reads(term, store.buffer):
            parts += [getattr(term, name) for name in _OPERANDS if hasattr(term, name)]
            continue
        parts += [term.value] if isinstance(term, tirx.Cast) else []
        if term.ty.dtype != store.value.ty.dtype:
            continue
        for reducer in _REDUCERS:
            combiner = reducer(Var("x", term.ty), axis=te.reduce_axis((0, 2))).combiner
            total = tirx.BufferLoad(store.buffer, store.indices)
            step = substituted(combiner.result[0], {combiner.lhs[0]: total, combiner.rhs[0]: term})
            known = [step, combiner.identity_element[0]]
            if tvm_ffi.structural_equal(known, [store.value, block.init.value]):
                return reducer, term
    return None


def _reads(value: Expr, buffer: tirx.Buffer) -> bool:
    return any(load.source.same_as(buffer) for load in nodes_in(value, TensorLoad))


def _formula(
    block: s_tir.SBlock, sizes: dict[Var, Expr], tensors: dict[tirx.Buffer, te.Tensor]
) -> Callable[..., Expr]:
    def formula(*at: Expr) -> Expr:
        names = dict(sizes)
        axes = []
        for index, value in zip(block.body.indices, at, strict=True):
            names[index] = value.astype(index.ty.dtype)
        for axis in block.iter_vars:
            if axis.iter_type == tirx.IterVar.CommReduce:
                low, extent = (substituted(e, names) for e in (axis.dom.min, axis.dom.extent))
                axes.append(te.reduce_axis((low, low + extent)))
                names[axis.var] = axes[-1].var

        def read(load: TensorLoad, mutator: Any) -> Expr:
            return tensors[load.source](*map(mutator.mutate, load.indices))

        reducer, value = (block.init is not None and _reduction(block)) or (None, block.body.value)
        term = tvm_ffi.structural_mutate(
            value, [(TensorLoad, read), (Var, lambda v, _: names.get(v, v))]
        )
        return reducer(term, axis=axes) if reducer else term

    return formula
