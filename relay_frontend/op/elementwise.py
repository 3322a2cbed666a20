"""The graph operator for every function of single elements."""

from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import following
from relay_frontend.op.registry import register
from topi_ext import elementwise as declarations

elementwise = register(declarations.elementwise, Kind.ELEMENTWISE, following())
