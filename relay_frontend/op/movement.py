"""Graph operators that move elements or make them up."""

from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import following
from relay_frontend.op.registry import register
from topi_ext import movement

# The layout pass itself looks through these two.
permute = register(movement.permute, Kind.VIEW)
reshape = register(movement.reshape, Kind.VIEW)

strided_slice = register(movement.strided_slice, Kind.VIEW, following(axis=["axis"]))
expand = register(movement.expand, Kind.VIEW)
concat = register(movement.concat, Kind.GATHER, following(axis=["axis"]))
pad = register(movement.pad, Kind.GATHER, following(per_axis=["before", "after"]))
full = register(movement.full, Kind.GATHER)
arange = register(movement.arange, Kind.GATHER)
