"""Integer data wraps around, as it does in PyTorch.

TVM tells LLVM that no sum, difference or product of 32 or 64 bits overflows, signed or not. C++
assumes it of signed ones. Both then rewrite a * 2 == b * 2 as a == b.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var

from schedules.kernel.code import mutated, nodes_in
from topi_ext.language.expressions import dtype_of, mapped

_SIGNED = ("int32", "int64")
_UNSIGNED = ("uint32", "uint64")
_OPERATIONS = (tirx.Add, tirx.Sub, tirx.Mul)
_DIVISIONS = (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)


def with_wrapped_dividends(index: Expr) -> Expr:
    """An index such as a hash, `data * prime % size`, out of the reach of TVM's algebra."""

    def on_operation(operation: Expr) -> Expr:
        return _unsigned(operation) if nodes_in(operation, TensorLoad) else operation

    def on_division(division: Expr) -> Expr:
        dividend = mutated(division.a, _outside_loads(on_operation))
        return type(division)(dividend, division.b)

    if not nodes_in(index, TensorLoad):
        return index
    return mapped(index, (_DIVISIONS, on_division))


def _outside_loads(rewrite: Callable[[Expr], Expr]) -> list[tuple[Any, Any]]:
    return [
        (_OPERATIONS, lambda operation, mutator: rewrite(mutator.default_mutate(operation))),
        (TensorLoad, lambda load, _: load),
    ]


@tirx.transform.prim_func_pass(opt_level=0)
def wrap_signed(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    """Signed arithmetic on data becomes unsigned. Indices are left as they are."""
    return func.with_body(_unsigned_data(func.body)) if _has_integer_data(func) else func


@tirx.transform.prim_func_pass(opt_level=0)
def wrap_unsigned(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    """In twice the bits it cannot overflow. LLVM narrows it again, and then assumes nothing."""

    def widened(operation: Expr) -> Expr:
        if _element(operation) not in _UNSIGNED:
            return operation
        kind = "int" if isinstance(operation, tirx.Sub) else "uint"
        wide = _in(f"{kind}{2 * np.iinfo(_element(operation)).bits}", operation)
        return tirx.Cast(operation.ty, wide)

    if not _has_integer_data(func):
        return func
    return func.with_body(mapped(func.body, (_OPERATIONS, widened)))


def _has_integer_data(func: tirx.PrimFunc) -> bool:
    buffers = (param for param in func.params if tirx.is_buffer_var(param))
    takes_integers = any(str(buffer.dtype) in (*_SIGNED, *_UNSIGNED) for buffer in buffers)
    return takes_integers or any(map(_makes_integers, nodes_in(func.body, tirx.Cast)))


def _unsigned(operation: Expr) -> Expr:
    """Back by reinterpreting: TVM takes the cast of an unsigned number never to be negative."""
    if _element(operation) not in _SIGNED:
        return operation
    return tirx.reinterpret(dtype_of(operation), _in(f"u{_element(operation)}", operation))


def _unsigned_data(body: tirx.Stmt) -> tirx.Stmt:
    named_data: set[Var] = set()

    def is_data(value: Expr) -> bool:
        leaves = nodes_in(value, (TensorLoad, Var))
        return any(isinstance(leaf, TensorLoad) or leaf in named_data for leaf in leaves)

    def if_signed_data(operation: Expr) -> Expr:
        may_wrap = _element(operation) in _SIGNED and is_data(operation)
        return _unsigned(operation) if may_wrap else operation

    def on_let(let: tirx.Let, mutator: Any) -> Expr:
        if is_data(let.value):
            named_data.add(let.var)
        return mutator.default_mutate(let)

    rules = [*_outside_loads(if_signed_data), (tirx.Let, on_let)]

    def on_store(store: tirx.BufferStore) -> tirx.Stmt:
        value = mutated(store.value, rules)
        return tirx.BufferStore(store.buffer, value, store.indices)

    def on_branch(branch: tirx.IfThenElse) -> tirx.Stmt:
        condition = mutated(branch.condition, rules)
        return tirx.IfThenElse(condition, branch.then_case, branch.else_case)

    return mapped(body, [(tirx.BufferStore, on_store), (tirx.IfThenElse, on_branch)])


def _makes_integers(cast: tirx.Cast) -> bool:
    is_of_data = _element(cast) in _SIGNED and _element(cast.value) not in _SIGNED
    return is_of_data or _element(cast) in _UNSIGNED


def _in(element: str, operation: Expr) -> Expr:
    dtype = dtype_of(operation).replace(_element(operation), element)
    return type(operation)(tirx.Cast(dtype, operation.a), tirx.Cast(dtype, operation.b))


def _element(value: Expr) -> str:
    return dtype_of(value).partition("x")[0]
