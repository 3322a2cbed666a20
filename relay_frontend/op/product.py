"""Graph operators for matrix products."""

from relay_frontend.op.kinds import Kind
from relay_frontend.op.registry import register
from topi_ext import packing, product
from topi_ext.attention import attention as attention_declaration

linear = register(product.linear, Kind.ANCHOR)
matmul = register(product.matmul, Kind.ANCHOR)
attention = register(attention_declaration, Kind.ANCHOR)
pack_weight = register(packing.pack_weight, Kind.GATHER)
