"""Whether a stage is what its role claims: it is declared again, and the two are compared."""

from collections.abc import Callable

import tvm_ffi
from tvm import te, tirx
from tvm.ir import Call, Expr

from topi_ext.language.expressions import dtype_of, is_read, mapped
from topi_ext.language.stage import Role, key_of, role_of


def is_declared_by(tensor: te.Tensor, role: Role, declare: Callable[..., te.Tensor]) -> bool:
    """Whether `tensor` has that role, and the formula and notes of `declare(*its inputs)`.

    The inputs are in the order in which its formula first reads them.
    """
    if role_of(tensor) != role:
        return False
    try:
        canonical = declare(*tensor.op.input_tensors)
    except (TypeError, ValueError, IndexError):  # its inputs or notes do not even fit
        return False
    return _are_alike(tensor, canonical)


def _are_alike(a: te.Tensor, b: te.Tensor) -> bool:
    if key_of(a) == key_of(b):
        return True
    if type(a.op) is not type(b.op) or not isinstance(a.op, te.ComputeOp | te.ExternOp):
        return False
    # An extern's buffers are free variables, whose types tie its sizes down.
    is_extern = isinstance(a.op, te.ExternOp)
    if not tvm_ffi.structural_equal(_definition(a), _definition(b), map_free_vars=is_extern):
        return False
    return all(map(_are_alike, a.op.input_tensors, b.op.input_tensors))


def _definition(tensor: te.Tensor) -> list[object]:
    """What a stage is, apart from its inputs, which are numbered: TVM cannot compare tensors."""
    op = tensor.op
    if isinstance(op, te.ExternOp):
        return [op.attrs, op.input_placeholders, op.output_placeholders, op.body]
    inputs = [key_of(source) for source in op.input_tensors]

    def numbered(call: Call) -> Expr:
        if not is_read(call):
            return call
        source, *index = call.args
        return tirx.call_extern(dtype_of(call), f"input {inputs.index(key_of(source))}", *index)

    # The axes come first, which pairs their variables off.
    formula = tvm_ffi.Array([op.axis, op.reduce_axis, op.body])
    return [op.attrs, mapped(formula, (Call, numbered))]
