"""The graph operators for a model that comes with its own scales."""

from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import following
from relay_frontend.op.registry import register
from topi_ext.tensor import quantization as declarations

quantize = register(declarations.quantize, Kind.ELEMENTWISE, following())
dequantize = register(declarations.dequantize, Kind.ELEMENTWISE, following())
