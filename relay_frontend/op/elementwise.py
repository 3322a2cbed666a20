"""The graph operators for functions of single elements."""

from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import following
from relay_frontend.op.registry import register
from topi_ext.scalars import bits, division
from topi_ext.tensor import elementwise as declarations

elementwise = register(declarations.elementwise, Kind.ELEMENTWISE, following())
checked_divisor = register(division.checked_divisor, Kind.ANCHOR)
integer_power = register(bits.integer_power, Kind.ANCHOR, following())
