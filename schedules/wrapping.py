"""Integer data wraps around, as it does in PyTorch.

TVM tells LLVM that no sum, difference or product of 32 or 64 bits overflows, signed or not. C++
assumes it of signed ones. Both then rewrite a * 2 == b * 2 as a == b.
"""

from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var

from schedules.code import nodes_in
from topi_ext.stage import dtype_of

_SIGNED, _UNSIGNED = ("int32", "int64"), ("uint32", "uint64")


def in_twice_the_bits(operation: Expr) -> Expr:
    """It cannot overflow there. LLVM narrows it again, and then assumes nothing."""
    _, bits = _element(operation).split("int")
    is_unsigned = _element(operation) in _UNSIGNED and not isinstance(operation, tirx.Sub)
    return _through(f"{'u' * is_unsigned}int{2 * int(bits)}", operation)


def unsigned(operation: Expr) -> Expr:
    is_signed = _element(operation) in _SIGNED
    return _through(f"u{_element(operation)}", operation) if is_signed else operation


def wrap_integers(exactly: Callable[[Expr], Expr]) -> tvm.transform.Pass:
    """A pass that puts `exactly(operation)` for each one on data. Indices are left as they are."""

    @tirx.transform.prim_func_pass(opt_level=0)
    def wrap(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
        buffers = (param for param in func.params if tirx.is_buffer_var(param))
        takes_integers = any(str(buffer.dtype) in (*_SIGNED, *_UNSIGNED) for buffer in buffers)
        if takes_integers or any(map(_makes_integers, nodes_in(func.body, tirx.Cast))):
            return func.with_body(_wrapped(func.body, exactly))
        return func

    return wrap


def _wrapped(body: tirx.Stmt, exactly: Callable[[Expr], Expr]) -> tirx.Stmt:
    named_data: set[Var] = set()

    def is_data(value: Expr) -> bool:
        leaves = nodes_in(value, (TensorLoad, Var))
        return any(isinstance(leaf, TensorLoad) or leaf in named_data for leaf in leaves)

    def on_operation(operation: Expr, mutator: Any) -> Expr:
        dtype, result = _element(operation), mutator.default_mutate(operation)
        may_wrap = dtype in _UNSIGNED or (dtype in _SIGNED and is_data(operation))
        return exactly(result) if may_wrap else result

    def on_let(let: tirx.Let, mutator: Any) -> Expr:
        if is_data(let.value):
            named_data.add(let.var)
        return mutator.default_mutate(let)

    rules = [((tirx.Add, tirx.Sub, tirx.Mul), on_operation), (tirx.Let, on_let)]
    rules.append((TensorLoad, lambda load, _: load))

    def on_store(store: tirx.BufferStore) -> tirx.Stmt:
        value = tvm_ffi.structural_mutate(store.value, rules)
        return tirx.BufferStore(store.buffer, value, store.indices)

    return tvm_ffi.structural_map(body, (tirx.BufferStore, on_store))


def _makes_integers(cast: tirx.Cast) -> bool:
    is_of_data = _element(cast) in _SIGNED and _element(cast.value) not in _SIGNED
    return is_of_data or _element(cast) in _UNSIGNED


def _through(element: str, operation: Expr) -> Expr:
    own = dtype_of(operation)
    other = own.replace(_element(operation), element)
    operands = (tirx.Cast(other, operand) for operand in (operation.a, operation.b))
    return tirx.Cast(own, type(operation)(*operands))


def _element(value: Expr) -> str:
    return dtype_of(value).partition("x")[0]
