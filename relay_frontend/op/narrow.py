"""Graph operators for values of 8 or 16 bits."""

from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import following
from relay_frontend.op.registry import register
from topi_ext.narrow import attention, products, rounding
from topi_ext.narrow.integer_winograd import integer_winograd as winograd_declaration
from topi_ext.tensor import quantization

# For a model that comes with its own scales.
quantize = register(quantization.quantize, Kind.ELEMENTWISE, following())
dequantize = register(quantization.dequantize, Kind.ELEMENTWISE, following())

# The precision pass puts these in, after the layouts are chosen.
to_steps = register(rounding.to_steps, Kind.ELEMENTWISE)
widen = register(rounding.widen, Kind.VIEW)  # so that any reader does it as it loads
narrow_product = register(products.narrow_product, Kind.ANCHOR)
narrow_attention = register(attention.narrow_attention, Kind.ANCHOR)
int16_product = register(products.int16_product, Kind.ANCHOR)
integer_winograd = register(winograd_declaration, Kind.ANCHOR)
