"""Graph operators that move elements or make them up."""

from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import following
from relay_frontend.op.registry import register
from topi_ext.language import stage
from topi_ext.tensor import movement, rearrange

# The layout pass itself looks through these two.
permute = register(movement.permute, Kind.VIEW)
reshape = register(movement.reshape, Kind.VIEW)

strided_slice = register(movement.strided_slice, Kind.VIEW, following(axis=["axis"]))
expand = register(movement.expand, Kind.VIEW)
concat = register(movement.concat, Kind.GATHER, following(axis=["axis"]))
pad = register(movement.pad, Kind.GATHER, following(per_axis=["before", "after"]))
place = register(movement.place, Kind.GATHER)
overlay = register(movement.overlay, Kind.OVERLAY)
in_strips = register(stage.in_strips, Kind.GATHER)
table = register(stage.table_of, Kind.GATHER)
full = register(movement.full, Kind.GATHER)
arange = register(movement.arange, Kind.GATHER)

roll = register(rearrange.roll, Kind.GATHER, following(per_axis=["shifts"]))
extend = register(rearrange.extend, Kind.GATHER, following(per_axis=["before", "after"]))
sliding = register(rearrange.sliding, Kind.VIEW)
diagonal = register(rearrange.diagonal, Kind.VIEW)
with_diagonal = register(rearrange.with_diagonal, Kind.GATHER)
with_slice = register(rearrange.with_slice, Kind.GATHER, following(axis=["axis"]))
