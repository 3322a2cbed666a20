"""bfloat16 and float16 as storage types: 16-bit integers, converted to float32 for arithmetic.

TVM's LLVM back end crashes on a bfloat16 value, and without F16C converts a float16 by a call for
each element. TVM's own legalisation is for bfloat16 alone, and rounds some NaNs to zero.
"""

from typing import Any

import numpy as np
import tvm_ffi
from tvm import tirx
from tvm.ir import Call, Expr, Op, PointerType, PrimType, TensorLoad, Var

from schedules.kernel.code import nodes_in, substituted
from schedules.kernel.inlining import is_branch
from schedules.kernel.passes.half_conversions import BITS, Conversions, with_element
from topi_ext.language.dtypes import HALF_FLOATS
from topi_ext.language.expressions import dtype_of, mapped

_WAS_LOWERED = "topi_ext.has_half_floats"  # a function's attribute
_REINTERPRET = Op.get("tirx.reinterpret")
_ARITHMETIC = (
    *(tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Mod),
    *(tirx.FloorDiv, tirx.FloorMod, tirx.Min, tirx.Max),
)
_COMPARISONS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE)


@tirx.transform.prim_func_pass(opt_level=0)
def lower_half_floats(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    """The parameters keep their types, which callers' tensors are checked against."""
    casts = nodes_in(func.body, tirx.Cast)
    values = [*func.params, *casts, *(cast.value for cast in casts)]
    if not any(map(_half_type, values)):
        return func
    lowering = _Lowering(Conversions.on(func.attrs["target"]))
    return func.with_body(lowering.body_of(func)).with_attr(_WAS_LOWERED, True)


@tirx.transform.prim_func_pass(opt_level=0)
def lower_half_parameters(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    """After `MakePackedAPI`, which writes the checks, and declares a buffer for each parameter."""
    if not func.attrs.get(_WAS_LOWERED, False):
        return func
    declared = (declaration.buffer for declaration in nodes_in(func.body, tirx.DeclBuffer))
    buffers = {buffer: _buffer_of(buffer, BITS) for buffer in declared if _half_type(buffer)}
    body = substituted(func.body, buffers)
    return func.with_body(mapped(body, (Call, _address_of_bits)))


def _address_of_bits(call: Call) -> Call:
    if not isinstance(call.ty, PointerType):
        return call
    element = str(getattr(call.ty.element_type, "dtype", ""))
    if element.partition("x")[0] not in HALF_FLOATS:
        return call
    pointer = PointerType(PrimType(with_element(element, BITS)), call.ty.storage_scope)
    return Call(call.op, call.args, call.attrs, ret_ty=pointer)


def _half_type(value: Expr) -> str | None:
    """Of a scalar, a vector's lanes or a buffer's elements, if they are 16-bit floats."""
    element = str(getattr(value.ty, "dtype", "")).partition("x")[0]
    return element if element in HALF_FLOATS else None


class _Lowering:
    """Each method takes a node as it was written, and gives it with bits for its 16-bit floats."""

    def __init__(self, conversions: Conversions) -> None:
        self._conversions = conversions
        self._names: dict[Var, Var] = {}

    def body_of(self, func: tirx.PrimFunc) -> tirx.Stmt:
        views = [
            tirx.DeclBuffer(self._name(param, None), data=tirx.buffer_data(param))
            for param in func.params
            if tirx.is_buffer_var(param) and _half_type(param)
        ]
        rules = [
            (Var, self._name),
            (tirx.FloatImm, self._number),
            (tirx.Cast, self._cast),
            (Call, self._call),
            ((*_ARITHMETIC, *_COMPARISONS), self._operation),
            ((TensorLoad, tirx.Broadcast, tirx.Select, tirx.Shuffle, tirx.Let), self._movement),
        ]
        return tirx.SeqStmt([*views, tvm_ffi.structural_mutate(func.body, rules)])

    def _name(self, var: Var, _: Any) -> Var:
        if not _half_type(var):
            return var
        if var not in self._names:
            bits = with_element(str(var.ty.dtype), BITS)
            self._names[var] = _buffer_of(var, bits) if tirx.is_buffer_var(var) else Var("t", bits)
        return self._names[var]

    def _number(self, number: tirx.FloatImm, _: Any) -> Expr:
        if not (dtype := _half_type(number)):
            return number
        return tirx.const(int(np.array(number.value, dtype).view(BITS)), BITS)

    def _cast(self, cast: tirx.Cast, mutator: Any) -> Expr:
        if not (_half_type(cast) or _half_type(cast.value)):
            return mutator.default_mutate(cast)
        return self._result(cast, self._operand(cast.value, mutator))

    def _call(self, call: Call, mutator: Any) -> Expr:
        if isinstance(call.ty, PointerType):
            return _address_of_bits(mutator.default_mutate(call))
        if not any(map(_half_type, [call, *call.args])):
            return mutator.default_mutate(call)
        if is_branch(call) or call.op.same_as(_REINTERPRET):
            dtype = with_element(dtype_of(call), BITS) if _half_type(call) else call.ty
            return tirx.call_intrin(dtype, call.op, *map(mutator.mutate, call.args))
        dtype = with_element(dtype_of(call), "float32") if _half_type(call) else call.ty
        operands = (self._operand(operand, mutator) for operand in call.args)
        return self._result(call, tirx.call_intrin(dtype, call.op, *operands))

    def _operation(self, operation: Expr, mutator: Any) -> Expr:
        if not _half_type(operation.a):
            return mutator.default_mutate(operation)
        operands = (self._operand(operand, mutator) for operand in (operation.a, operation.b))
        return self._result(operation, type(operation)(*operands))

    def _movement(self, node: Expr, mutator: Any) -> Expr:
        """Made anew, since a node whose parts are replaced keeps its old type."""
        new = mutator.default_mutate(node)
        if not _half_type(node):
            return new
        match new:
            case tirx.Broadcast():
                return tirx.Broadcast(new.value, new.lanes)
            case tirx.Select():
                return tirx.Select(new.condition, new.true_value, new.false_value)
            case tirx.Shuffle():
                return tirx.Shuffle(new.vectors, new.indices)
            case tirx.Let():
                return tirx.Let(new.var, new.value, new.body)
        return tirx.BufferLoad(new.source, new.indices)

    def _operand(self, value: Expr, mutator: Any) -> Expr:
        """`value`, lowered, and as a float32 if it was a 16-bit float."""
        dtype = _half_type(value)
        new = mutator.mutate(value)
        return self._conversions.widened(new, dtype) if dtype else new

    def _result(self, node: Expr, value: Expr) -> Expr:
        """`value` in the type of `node`. As in PyTorch, any type is rounded by way of float32."""
        dtype = _half_type(node)
        wanted = with_element(dtype_of(node), "float32") if dtype else dtype_of(node)
        value = value if dtype_of(value) == wanted else tirx.Cast(wanted, value)
        return self._conversions.rounded(value, dtype) if dtype else value


def _buffer_of(buffer: tirx.Buffer, dtype: str) -> tirx.Buffer:
    return tirx.decl_buffer(
        buffer.shape,
        dtype,
        buffer.name,
        scope=buffer.scope(),
        data_alignment=buffer.data_alignment,
        layout=None,
    )
