"""Graph operators that index by data or by formulas, sort, count, or find a size."""

from collections.abc import Sequence

from tvm import te
from tvm.ir import Var

import topi_ext
from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import Choice, Held, Options
from relay_frontend.op.registry import register
from topi_ext.tensor import counting, indexing, selection, striding


def _from_any_order(inputs: Sequence[Held], options: Options) -> Choice:
    """The data is read as it lies, unless that would reorder the axes that are indexed."""
    order = inputs[0].order
    axes = options["axes"]
    indexed = [axis for axis in order if axes[axis] is None]
    if indexed != sorted(indexed):
        return Choice([], options, None)
    return Choice([order], {**options, "axes": tuple(axes[axis] for axis in order)}, None)


def _name_sizes(counts: te.Tensor, names: tuple[Var, ...]) -> te.Tensor:
    """From here on, each name stands for an element of an int64 vector. It takes no kernel."""
    return counts


checked_index = register(indexing.checked_index, Kind.ANCHOR)
gather = register(indexing.gather, Kind.GATHER, _from_any_order)
scatter = register(indexing.scatter, Kind.ANCHOR)
put = register(indexing.put, Kind.ANCHOR)
sort = register(selection.sort, Kind.ANCHOR)
running_counts = register(selection.running_counts, Kind.ANCHOR)
nonzero = register(selection.nonzero, Kind.ANCHOR)
dense_ranks = register(counting.dense_ranks, Kind.ANCHOR)
run_numbers = register(counting.run_numbers, Kind.ANCHOR)
bins_needed = register(counting.bins_needed, Kind.ANCHOR)
tally = register(counting.tally, Kind.ANCHOR)
weighted_tally = register(counting.weighted_tally, Kind.ANCHOR)
first_in_bins = register(counting.first_in_bins, Kind.ANCHOR)
histogram = register(counting.histogram, Kind.ANCHOR)
strided = register(striding.strided, Kind.VIEW)
name_sizes = register(_name_sizes, Kind.SIZES, name="name_sizes")
reindex = register(topi_ext.reindex, Kind.VIEW)
reindex_reduce = register(topi_ext.reindex_reduce, Kind.ANCHOR)
broadcast = register(topi_ext.broadcast, Kind.VIEW)
