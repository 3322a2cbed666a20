"""The graph operators for sums, products, extremes and medians."""

from collections.abc import Sequence

from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import Choice, Held, Options, following
from relay_frontend.op.registry import register
from topi_ext.tensor import order_statistics, reduction


def _in_any_order(inputs: Sequence[Held], options: Options) -> Choice:
    order = inputs[0].order
    axes = options["axes"]
    kept = [axis for axis in order if options["keepdims"] or axis not in axes]
    moved = tuple(sorted(map(order.index, axes)))
    return Choice([order], {**options, "axes": moved}, tuple(map(sorted(kept).index, kept)))


reduce = register(reduction.reduce, Kind.ANCHOR, _in_any_order)
arg_reduce = register(reduction.arg_reduce, Kind.ANCHOR, following(axis=["axis"]))
running = register(reduction.running, Kind.ANCHOR, following(axis=["axis"]))
median = register(order_statistics.median, Kind.ANCHOR, following(axis=["axis"]))
kth_value = register(order_statistics.kth_value, Kind.ANCHOR, following(axis=["axis"]))
