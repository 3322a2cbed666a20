"""Graph operators for matrix products, and the recurrent loop of them."""

from relay_frontend.op.kinds import Kind
from relay_frontend.op.registry import register
from topi_ext.nn import packing, recurrent
from topi_ext.nn.attention import attention as attention_declaration
from topi_ext.tensor import matmul as declarations

linear = register(declarations.linear, Kind.ANCHOR)
matmul = register(declarations.matmul, Kind.ANCHOR)
attention = register(attention_declaration, Kind.ANCHOR)
recurrence = register(recurrent.recurrence, Kind.ANCHOR)
checked_lengths = register(recurrent.checked_lengths, Kind.ANCHOR)
pack_weight = register(packing.pack_weight, Kind.GATHER)
