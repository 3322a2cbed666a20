"""How an operator fuses, and how to tell that from its declaration."""

import enum
from collections.abc import Sequence

from tvm import te, tirx
from tvm.ir import Call, Var

from schedules.kernel.code import nodes_in
from topi_ext.language.expressions import is_read
from topi_ext.language.stage import stages_of


class Kind(enum.Enum):
    ELEMENTWISE = enum.auto()  # reads each input where it writes
    VIEW = enum.auto()  # picks elements, with no arithmetic: free to fuse into any reader
    GATHER = enum.auto()  # any other formula with no reduction
    ANCHOR = enum.auto()  # the heart of a kernel, which takes elementwise operators after it
    OVERLAY = enum.auto()  # no kernel: each input was written into its own part of the result
    SIZES = enum.auto()  # no kernel: the host reads sizes that data decides


def kind_of(outputs: Sequence[te.Tensor]) -> Kind:
    ops = [s.op for s in stages_of(outputs) if not isinstance(s.op, te.PlaceholderOp)]
    if any(not isinstance(op, te.ComputeOp) or op.reduce_axis for op in ops):
        return Kind.ANCHOR
    reads = [
        call for op in ops for body in op.body for call in nodes_in(body, Call) if is_read(call)
    ]
    is_plain = all(isinstance(i, Var | tirx.IntImm) for read in reads for i in read.args[1:])
    return Kind.ELEMENTWISE if is_plain else Kind.GATHER
